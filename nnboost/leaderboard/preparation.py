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
_SHORT_TEXT = 40  # characters, below which character n-grams say more than words

Encoder = Callable[[pd.Series], np.ndarray]


def for_trees(fold: Fold, keep_originals: bool) -> Fold:
    """The fold with the trees' features, and beside them nnboost's if `keep_originals`.

    The numbers for texts are learned from its training rows alone.
    """
    start, train = time.perf_counter(), fold.train
    frame = train.tree_features
    encoders = {frame.columns[i]: text_encoder(frame.iloc[:, i]) for i in train.texts}
    encoders |= {frame.columns[i]: _components for i in train.vectors}

    def prepared(part: Part) -> Part:
        table = part.tree_features
        if not isinstance(table, pd.DataFrame):
            return replace(part, features=table, holdout_group=None)
        blocks = [table.drop(columns=list(encoders))]
        for name, encode in encoders.items():
            blocks.append(pd.DataFrame(encode(table[name]), table.index).add_prefix(f"{name}_"))
        if keep_originals:
            return replace(part, features=pd.concat([part.features, *blocks], axis=1))
        features = pd.concat(blocks, axis=1)
        return replace(part, features=features, holdout_group=None, texts=(), vectors=())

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
    """TF-IDF of words and their pairs, or of character n-grams, reduced by SVD."""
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
