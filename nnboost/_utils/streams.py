"""Private streams of random numbers."""

import hashlib

import numpy as np


def random_stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """A generator for one use, such as `(seed, "batches", round)`.

    It is numpy's, so every device draws the same numbers and torch's global stream is untouched.
    """
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))
