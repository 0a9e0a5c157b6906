"""The attribution method, on formulas whose Shapley values are known."""

from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from nnboost import NNBoostError
from nnboost import _explain as explain
from nnboost._model.summary import Summary
from nnboost._utils.peers import Peers


class Table:
    """Numbers, and categories with five levels in the given columns."""

    def __init__(self, cells, categorical=(), is_sparse=False):
        self.cells, self.n_rows, self.is_sparse = cells, len(cells), is_sparse
        numeric = tuple(j for j in range(cells.shape[1]) if j not in categorical)
        self.layout = SimpleNamespace(
            numeric=numeric, categorical=categorical, n_levels=(5,) * len(categorical)
        )

    def numbers(self, rows, which=None):
        block = self.cells[rows][:, self.layout.numeric]
        return block if which is None else block[:, which]

    def sparse_numbers(self, rows):
        return sparse.csr_array(self.numbers(rows))

    def codes(self, rows):
        return self.cells[rows][:, self.layout.categorical].astype(np.int64)


def scorer(formula):
    def score(columns):
        layout, rows = columns.layout, slice(None)
        cells = np.empty((columns.n_rows, len(layout.numeric) + len(layout.categorical)))
        is_sparse = columns.is_sparse
        numbers = columns.sparse_numbers(rows).toarray() if is_sparse else columns.numbers(rows)
        cells[:, layout.numeric], cells[:, layout.categorical] = numbers, columns.codes(rows)
        return formula(cells).reshape(len(cells), -1)

    return score


def explained(formula, table, like=None):
    summary = Summary.of(table, Peers())
    return explain.contributions(scorer(formula), table, summary, like), summary.baseline


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_pairwise_interactions_get_the_values_of_the_definition(rng):
    def formula(x):
        return x[:, 0] * x[:, 1] + (x[:, 2] == 3) * np.sin(x[:, 0]) + np.isnan(x[:, 3])

    cells = rng.normal(size=(40, 5))
    cells[:, 2], cells[::3, 3], cells[::4, 0] = rng.integers(-1, 5, 40), np.nan, 0
    found, baseline = explained(formula, Table(cells, categorical=(2,)))

    expected = np.zeros((40, 5))
    for order in permutations(range(5)):
        mixed = np.tile(baseline, (40, 1))
        for column in order:
            before = formula(mixed)
            mixed[:, column] = cells[:, column]
            expected[:, column] += (formula(mixed) - before) / 120
    np.testing.assert_allclose(found[:, :5], expected, atol=1e-12)
    np.testing.assert_allclose(found.sum(axis=1), formula(cells), atol=1e-12)
    assert not found[:, 4].any()


@pytest.mark.parametrize("n_columns", [1, 7, 64, 65, 128, 700])
def test_rows_add_up_and_do_not_depend_on_their_batch(rng, n_columns):
    weights, cells = rng.normal(size=(n_columns, 3)), rng.normal(size=(9, n_columns))
    summary = Summary.of(Table(cells), Peers())
    score = scorer(lambda x: np.tanh(x @ weights / np.sqrt(n_columns)))
    found = explain.contributions(score, Table(cells), summary)
    np.testing.assert_allclose(found.reshape(9, 3, -1).sum(axis=2), score(Table(cells)))
    alone = explain.contributions(score, Table(cells[4:5]), summary)
    np.testing.assert_allclose(alone[0], found[4], atol=1e-12)
    assert explain.contributions(score, Table(cells[:0]), summary).shape == (0, found.shape[1])


def test_every_one_of_128_columns_is_resolved(rng):
    weights, cells = rng.normal(size=128), rng.normal(size=(6, 128))
    found, baseline = explained(lambda x: x @ weights, Table(cells))
    np.testing.assert_allclose(found[:, :-1], (cells - baseline) * weights, atol=1e-12)


def test_a_wide_table_costs_few_scores_and_its_strong_columns_are_found(rng):
    n_scored, strong = [], [3, 1500, 2999]

    def formula(x):
        n_scored.append(len(x))
        return x[:, strong].sum(axis=1)

    cells = rng.normal(size=(4, 3000))
    found, baseline = explained(formula, Table(cells))
    np.testing.assert_allclose(found[:, strong], (cells - baseline)[:, strong], atol=1e-12)
    assert not np.delete(found[:, :-1], strong, axis=1).any()
    assert sum(n_scored) <= 4 * 2 * 192 + 1


def test_a_column_that_was_constant_gets_nothing_in_a_wide_table(rng):
    cells = rng.normal(size=(20, 600))
    training = np.where(np.arange(600) < 10, 1.0, cells)
    summary = Summary.of(Table(training), Peers())
    found = explain.contributions(scorer(lambda x: x[:, 10:].sum(1)), Table(cells[:3]), summary)
    assert not found[:, :10].any()


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix])
def test_sparse_rows_give_the_dense_values_as_sparse_matrices(rng, kind):
    cells = rng.normal(size=(30, 12)) * (rng.random((30, 12)) < [0.9] + [0.2] * 11)
    cells[:, 0] += 5 * (cells[:, 0] != 0)
    weights = rng.normal(size=(12, 2))
    dense, _ = explained(lambda x: np.sin(x @ weights), Table(cells))
    found, _ = explained(lambda x: np.sin(x @ weights), Table(cells, is_sparse=True), kind(cells))
    assert [type(matrix) for matrix in found] == [kind, kind]
    np.testing.assert_allclose(sparse.hstack(found).toarray(), dense, atol=1e-12)


def test_importances_of_a_linear_formula(rng):
    cells = rng.normal(size=(3000, 4))
    summary = Summary.of(Table(cells), Peers())
    score = scorer(lambda x: x @ [3.0, 1.0, 0.0, -2.0])
    split, gain = (explain.importance(score, summary, kind) for kind in ("split", "gain"))
    assert (split.dtype, gain.dtype) == (np.int32, np.float64)
    np.testing.assert_allclose(split, np.array([3, 1, 0, 2]) * 10_000 / 6, rtol=0.1)
    np.testing.assert_allclose(gain, [9, 1, 0, 4], rtol=0.15)
    with pytest.raises(NNBoostError, match="'split' or 'gain', not 'cover'"):
        explain.importance(score, summary, "cover")


def test_the_baseline_is_typical_and_the_summary_ignores_which_values_share_a_row(rng):
    cells = np.array([[1, 2, 3, 4, 100], [4, 4, 0, 1, 2], [np.nan] * 3 + [1, 2]]).T
    summary = Summary.of(Table(cells, categorical=(1,)), Peers())
    np.testing.assert_array_equal(summary.baseline, [3, 4, np.nan])
    shuffled = Summary.of(Table(rng.permuted(cells, axis=0), (1,)), Peers())
    np.testing.assert_equal(shuffled.state(), summary.state())


@pytest.mark.parametrize(
    "change",
    [
        {"baseline": np.zeros(3)},
        {"baseline": np.array([0.0, 5.0])},
        {"n_quantiles": np.array([10**9])},
        {"n_quantiles": np.array([1])},
        {"n_quantiles": np.array([])},
        {"positions": np.full(4, 2, np.int32)},
        {"values": np.zeros(1)},
    ],
)
def test_a_summary_that_does_not_fit_its_columns_is_refused(change):
    table = Table(np.array([[1.0, 0], [2, 1], [3, 2]]), categorical=(1,))
    state = Summary.of(table, Peers()).state()
    with pytest.raises(NNBoostError, match="summary"):
        Summary.from_state(state | change, table.layout)
