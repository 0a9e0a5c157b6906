from typing import Any

from nnboost.dataset.core import Dataset


def as_dataset(data: Any) -> Dataset:
    if isinstance(data, Dataset):
        return data
    raise TypeError(f"Training only accepts Dataset object, not {type(data).__name__}")
