"""Whether the columns tell some rows from the others, by ranks or by a forest's votes."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nnboost._encoding.blocks.calendar import DAY, WEEK
from nnboost._training.labelled_rows import LabelledRows
from nnboost._utils.arrays import chunks
from nnboost._utils.peers import Peers

#: The chosen rows are compared with about so many others, or with as many as they are.
_N_OTHERS = 500
_N_TREES, _N_WORDS = 40, 1 << 12
#: For the votes' p-value. That of 100 random choices was above 1e-3, and of 30 effects below 1e-7.
_LEVEL = 1e-4
#: For the best column's. Where the chance of a large loss rose with one of 12 columns, the forest
#: missed it on 8 tables of 8, and the deviance from the true mean was four to six times as high.
_COLUMN_LEVEL = 0.01


def resemble_each_other(rows: LabelledRows, is_chosen: NDArray[np.bool_], peers: Peers) -> bool:
    """The answer depends neither on the order of the rows nor on their ranks."""
    from scipy.stats import mannwhitneyu
    from sklearn.ensemble import RandomForestClassifier

    is_counted = rows.targets.weight.numpy() > 0
    n_chosen, n_rows = peers.total(np.array([is_chosen.sum(), is_counted.sum()]))
    is_drawn = is_counted & (rows.hashes / 2.0**64 < max(_N_OTHERS, n_chosen) / n_rows)
    own = np.flatnonzero(is_chosen | is_drawn)
    parts = peers.gather((rows.hashes[own], is_chosen[own], _features(rows, own)))
    hashes, answers, features = zip(*parts, strict=True)
    order = np.hstack(hashes).argsort()
    x, y = sparse.vstack(features, "csr")[order], np.hstack(answers)[order]
    if y.all() or not x.nnz:
        return False
    x = x[:, np.unique(x.indices)]
    x.data = np.nan_to_num(x.data, nan=-1e30).clip(-1e30, 1e30)  # Trees read float32.
    if _chance_of_best_column(x, y) < _COLUMN_LEVEL:
        return True
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    forest = RandomForestClassifier(_N_TREES, max_features=0.3, oob_score=True, random_state=0)
    votes = forest.fit(x, y).oob_decision_function_[:, 1]
    chance = mannwhitneyu(votes[y], votes[~y], alternative="greater", method="asymptotic").pvalue
    return peers.first(bool(chance < _LEVEL))


def _chance_of_best_column(x: sparse.csr_array, y: NDArray[np.bool_]) -> float:
    """By rank sums, times the count of columns. Ties get no credit, or one rare word would pass."""
    from scipy.stats import ranksums

    x = x[:, np.bincount(x.indices) ** 2 > y.sum()]  # Emptier ones could not pass.
    parts = (x[:, some].toarray() for some in chunks(x.shape[1], 1 << 10))
    chances = (x.shape[1] * ranksums(each[y], each[~y]).pvalue.min() for each in parts)
    return float(min(chances, default=1))


def _features(rows: LabelledRows, some: NDArray[np.int64]) -> sparse.csr_array:
    """With the weight and `init_score`, since an exposure can explain a label too."""
    from sklearn.feature_extraction.text import HashingVectorizer

    table, layout = rows.columns, rows.columns.layout
    dates = table.numbers(some, np.array(layout.dates, np.int64))
    parts = [table.sparse_numbers(some), table.codes(some), *(f[some] for f in rows.fields[1:])]
    parts += [dates % period for period in (DAY, WEEK, 365.2425 * DAY)]
    parts += [table.vectors(some, column) for column in layout.vectors]
    for column in layout.text:
        index, texts = table.texts(some, column)
        parts.append(HashingVectorizer(n_features=_N_WORDS).transform([*texts, ""])[index])
    return sparse.hstack([sparse.csr_array(each) for each in parts], "csr")
