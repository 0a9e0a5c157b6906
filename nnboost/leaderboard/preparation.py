"""Texts and vectors as the numbers that a user of trees would make of them by hand."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

from nnboost.leaderboard.job import Fold, Part

_TEXT_COMPONENTS = 64
_SHORT_TEXT = 40  # characters, below which letter groups say more than words

Encoder = Callable[[pd.Series], np.ndarray]


def for_trees(fold: Fold, keep_originals: bool) -> Fold:
    """The fold with numbers for its texts and vectors, learned from its training rows alone."""
    train = fold.train
    if not train.texts and not train.vectors:
        return fold
    start = time.perf_counter()
    encoders = {name: text_encoder(train.features[name]) for name in train.texts}
    encoders |= dict.fromkeys(train.vectors, _components)

    def prepared(part: Part) -> Part:
        made = [
            pd.DataFrame(encode(part.features[name]), part.features.index).add_prefix(f"{name}_")
            for name, encode in encoders.items()
        ]
        if keep_originals:
            return replace(part, features=pd.concat([part.features, *made], axis=1))
        features = pd.concat([part.features.drop(columns=list(encoders)), *made], axis=1)
        return replace(part, features=features, texts=(), vectors=())

    fold = replace(fold, train=prepared(train), valid=prepared(fold.valid))
    fitted = time.perf_counter()
    return replace(
        fold,
        test=prepared(fold.test),
        seconds_before_fit=fitted - start,
        seconds_before_predict=time.perf_counter() - fitted,
    )


def _components(cells: pd.Series) -> np.ndarray:
    return np.stack(cells.to_list())


def text_encoder(cells: pd.Series) -> Encoder:
    """TF-IDF of words and their pairs, or of letter groups, reduced by SVD."""
    cells = cells.fillna("")
    analyzer, lengths = (
        ("char_wb", (3, 4)) if cells.str.len().mean() < _SHORT_TEXT else ("word", (1, 2))
    )
    tfidf = TfidfVectorizer(analyzer=analyzer, ngram_range=lengths, min_df=2, sublinear_tf=True)
    try:
        counts = tfidf.fit_transform(cells)
        svd = TruncatedSVD(min(_TEXT_COMPONENTS, *counts.shape), random_state=0).fit(counts)
    except ValueError:  # Fewer than two terms recur, so there is nothing to learn.
        return lambda new: np.zeros((len(new), 1))
    return lambda new: svd.transform(tfidf.transform(new.fillna("")))
