"""The attribution method, on formulas whose Shapley values are known."""

from functools import partial
from itertools import combinations, product
from math import comb

import numpy as np
import pytest
from scipy import sparse

from nnboost import NNBoostError
from nnboost._data.conventions import Conventions
from nnboost._data.layout import Column
from nnboost._data.names import default_names
from nnboost._data.schema import Schema
from nnboost._explain.effects import Effect
from nnboost._explain.explainer import Explainer
from nnboost._explain.interactions import Interactions
from nnboost._explain.walks import BlackBox
from nnboost._model.summary import Summary
from nnboost._utils.peers import Peers


def table_of(cells, categorical=()):
    """Numbers, and categories with five levels in the given columns."""
    types = {i: Column(f"Column_{i}", "category", list("abcde")) for i in categorical}
    return Schema(default_names(cells.shape[1]), None, types, Conventions()).from_matrix(cells)


def explainer_of(formula, table, background=None, parts=()):
    def score(formula, columns):
        cells = table.layout.to_matrix(columns)
        if columns.is_sparse:
            cells[:, table.layout.numeric] = columns.sparse_numbers(slice(None)).toarray()
        return formula(cells).reshape(len(cells), -1)

    whole, *parts = (partial(score, each) for each in (formula, *parts))
    summary = Summary.of(table, Peers())
    return Explainer(whole, summary, background, lambda n: [BlackBox(each, n) for each in parts])


def by_definition(formula, rows, background):
    """Shapley values (rows, columns), and SHAP's interaction values off the diagonal."""
    n = rows.shape[1]

    def worth(*taken):
        mixed = np.where(np.isin(range(n), taken), rows[:, None], background)
        return formula(mixed.reshape(-1, n)).reshape(len(rows), -1).mean(axis=1)

    values, pairs = np.zeros(rows.shape), np.zeros((*rows.shape, n))
    for size in range(n):
        for s in combinations(range(n), size):
            rest = [j for j in range(n) if j not in s]
            for i in rest:
                values[:, i] += (worth(*s, i) - worth(*s)) / (n * comb(n - 1, size))
            for i, j in combinations(rest, 2):
                both = worth(*s, i, j) - worth(*s, i) - worth(*s, j) + worth(*s)
                pairs[:, i, j] += both / (2 * (n - 1) * comb(n - 2, size))
    return values, pairs + pairs.swapaxes(1, 2)


def matrices_of(explainer, table):
    pairs = Interactions.of(explainer)
    return np.concatenate([pairs.spread(*block[1:])[..., 0] for block in explainer.blocks(table)])


def tangled(x):
    return np.tanh(x[:, 0] * x[:, 1] + (x[:, 2] == 3)) + x[:, 1] * np.isnan(x[:, 3]) + x[:, 0]


def mixed_cells(rng, n_rows):
    cells = rng.normal(size=(n_rows, 5))
    cells[:, 1] += cells[:, 0] / 2
    cells[:, 2], cells[::3, 3], cells[::4, 0] = rng.integers(0, 5, n_rows), np.nan, 0
    return cells


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("n_background", "error"), [(1, 1e-12), (30, 1e-12), (300, 0.05)])
def test_against_a_background_the_values_are_those_of_the_definition(rng, n_background, error):
    cells, background = mixed_cells(rng, 20), mixed_cells(rng, n_background)
    table = table_of(cells, categorical=(2,))
    explainer = explainer_of(tangled, table, table_of(background, (2,)))
    found, matrices = explainer.contributions(table), matrices_of(explainer, table)
    values, pairs = by_definition(tangled, cells, background)
    assert abs(found[:, :5] - values).mean() < error
    assert abs(matrices - pairs)[:, ~np.eye(5, dtype=bool)].mean() < error / 2
    np.testing.assert_allclose(found[:, 5], tangled(background).mean())
    np.testing.assert_allclose(found.sum(axis=1), tangled(cells), atol=1e-12)
    np.testing.assert_allclose(matrices.sum(axis=2), found[:, :5], atol=1e-12)
    np.testing.assert_allclose(found[:, 4], 0, atol=1e-12)


def test_without_a_background_the_training_columns_are_taken_as_independent(rng):
    def formula(x):
        return x[:, 0] * x[:, 1] + (x[:, 2] == 3) * (2 + x[:, 0])

    cells = np.c_[rng.normal(1, size=(8, 2)), [0, 0, 0, 1, 3, 3, 4, 4]]
    table = table_of(cells.repeat(32, axis=0), categorical=(2,))
    found = explainer_of(formula, table).contributions(table_of(cells, (2,)))
    values, _ = by_definition(formula, cells, np.array(list(product(*cells.T))))
    np.testing.assert_allclose(found[:, :3], values, atol=0.05)


def products(rng, n_terms):
    """Σ Π (1 + slope · x) over ten columns: a formula with interactions of every order."""
    slopes = rng.normal(size=(n_terms, 10)) / 6
    return slopes, lambda x: (1 + slopes * x[:, None]).prod(axis=2).sum(axis=1)


def values_of_products(slopes, rows, means):
    """Owen's (1972) integral along the diagonal, which five Gauss points give exactly."""
    start, change = 1 + slopes * means, slopes * (rows[:, None] - means)
    points, weights = np.polynomial.legendre.leggauss(5)
    factors = start + change * (points[:, None, None, None] + 1) / 2
    others = factors.prod(axis=3, keepdims=True) / factors
    return np.einsum("p,prtc->rc", weights / 2, others * change)


def test_ten_columns_are_within_two_percent_and_have_the_right_top_reason(rng):
    (slopes, formula), cells = products(rng, 3), rng.uniform(-2, 2, size=(256, 10))
    table = table_of(cells.repeat(8, axis=0))
    explainer = explainer_of(formula, table, parts=[lambda x: formula(x) / 2] * 2)
    found = explainer.contributions(table_of(cells[:100]))
    exact = values_of_products(slopes, cells[:100], cells.mean(axis=0))
    assert abs(found[:, :-1] - exact).mean() < 0.02 * abs(exact).mean()
    assert np.mean(abs(found[:, :-1]).argmax(axis=1) != abs(exact).argmax(axis=1)) <= 0.02
    np.testing.assert_allclose(found.sum(axis=1), formula(cells[:100]))


@pytest.mark.parametrize("n_parts", [1, 5, 40])
def test_each_output_of_many_parts_is_close_to_its_exact_values(rng, n_parts):
    (slopes, formula), cells = products(rng, 2), rng.uniform(-1, 1, size=(256, 10))

    def part(x):
        return np.c_[x[:, 0], formula(x)] / n_parts

    table = table_of(cells.repeat(8, axis=0))
    explainer = explainer_of(lambda x: part(x) * n_parts, table, parts=[part] * n_parts)
    found = explainer.contributions(table_of(cells[:30])).reshape(30, 2, 11)
    exact = values_of_products(slopes, cells[:30], cells.mean(axis=0))
    assert abs(found[:, 1, :-1] - exact).mean() < 0.02 * abs(exact).mean()
    np.testing.assert_allclose(found[:, 0, 1:-1], 0, atol=1e-12)


def test_a_part_gets_walks_as_it_needs_them_and_an_additive_column_stays_exact(rng):
    (_, formula), cells = products(rng, 3), rng.uniform(-2, 2, size=(256, 12))
    n_scored = np.zeros(3, int)

    def part(i, x):
        n_scored[i] += len(x)
        return [formula(x[:, :10]), formula(x[:, :10]) / 100, x[:, 10] ** 3][i]

    parts, table = [partial(part, i) for i in range(3)], table_of(cells.repeat(8, axis=0))
    explainer = explainer_of(
        lambda x: 1.01 * formula(x[:, :10]) + x[:, 10] ** 3, table, None, parts
    )
    found, cubes = explainer.contributions(table_of(cells[:40])), cells[:, 10] ** 3
    np.testing.assert_allclose(found[:, 10], cubes[:40] - cubes.mean(), atol=1e-9)
    assert not found[:, 11].any()
    n_scored[:] = 0
    explainer.contributions(table_of(cells[:40]))
    assert n_scored[0] > 4 * max(n_scored[1:])


def test_only_a_row_with_close_values_costs_more_and_it_still_ignores_its_batch(rng):
    n_scored = []

    def formula(x):
        n_scored.append(len(x))
        return x[:, 0] + x[:, 1] + np.tanh(x.prod(axis=1)) / 30

    cells = np.repeat(np.linspace(-2, 2, 256), 8)[:, None] * np.ones(4)
    explainer, rows = explainer_of(formula, table_of(cells)), rng.uniform(0.5, 1, (2, 40, 4))
    rows[..., 0] = rows[..., 1] + [[0], [1]]
    together, costs = explainer.contributions(table_of(np.vstack(rows))), []
    for own, expected in zip(rows, np.split(together, 2), strict=True):
        np.testing.assert_allclose(explainer.contributions(table_of(own[:1])), expected[:1])
        n_scored.clear()
        np.testing.assert_allclose(explainer.contributions(table_of(own)), expected)
        costs.append(sum(n_scored))
    assert costs[0] > 2 * costs[1]
    np.testing.assert_allclose(together.sum(axis=1), formula(np.vstack(rows)))


def test_the_dependence_between_a_backgrounds_columns_is_kept(rng):
    def formula(x):
        return (x[:, 0] == x[:, 1]) * (2 + x[:, 2])

    cells = rng.uniform(-1, 1, size=(200, 5))
    cells[:, 1] = cells[:, 0]
    explainer = explainer_of(formula, table_of(cells), table_of(cells))
    values, _ = by_definition(formula, cells[:20], cells)
    found = explainer.contributions(table_of(cells[:20]))
    if_independent, _ = by_definition(formula, cells[:20], rng.permuted(cells, axis=0))
    assert abs(found[:, :5] - values).mean() < abs(if_independent - values).mean() / 5


@pytest.mark.parametrize("n_columns", [3, 30, 128])
def test_an_additive_formula_gets_its_centred_terms(rng, n_columns):
    weights, cells = rng.normal(size=n_columns), rng.exponential(size=(12, n_columns))
    cells = np.tile(cells, (5, 1))  # so that the summary may keep these very values
    explainer = explainer_of(lambda x: np.sin(x) @ weights, table_of(cells))
    terms = np.sin(cells) * weights
    found = explainer.contributions(table_of(cells[:6]))
    np.testing.assert_allclose(found[:, :-1], (terms - terms.mean(axis=0))[:6], atol=1e-12)
    effect = Effect.of(explainer, 1)
    expected = np.sin(effect.grid) * weights[1] - terms[:, 1].mean()
    np.testing.assert_allclose(effect.values[:, 0], expected, atol=1e-12)


@pytest.mark.parametrize("n_columns", [20, 60])
def test_the_one_interaction_among_many_columns_is_found(rng, n_columns):
    cells = rng.normal(size=(100, n_columns))
    explainer = explainer_of(lambda x: x.sum(axis=1) + 3 * x[:, 4] * x[:, 17], table_of(cells))
    matrices = matrices_of(explainer, table_of(cells[:20]))
    assert np.corrcoef(matrices[:, 4, 17], cells[:20, 4] * cells[:20, 17])[0, 1] > 0.95
    matrices[:, 4, 17] = 0
    np.testing.assert_allclose(np.triu(matrices, 1), 0, atol=1e-9)


def test_after_the_first_call_a_row_of_interactions_costs_few_scores(rng):
    n_scored = []

    def formula(x):
        n_scored.append(len(x))
        return np.tanh(x.sum(axis=1))

    cells = rng.normal(size=(60, 20))
    explainer = explainer_of(formula, table_of(cells))
    [(_, rows, values)] = explainer.blocks(table_of(cells[:5]))
    Interactions.of(explainer).spread(rows.take(slice(1)), values[:1])
    n_scored.clear()
    Interactions.of(explainer).spread(rows, values)
    assert sum(n_scored) <= 5 * 200


@pytest.mark.parametrize("n_columns", [1, 7, 64, 65, 128, 700])
def test_rows_add_up_and_do_not_depend_on_their_batch(rng, n_columns):
    weights, cells = rng.normal(size=(n_columns, 3)), rng.normal(size=(9, n_columns))
    explainer = explainer_of(lambda x: np.tanh(x @ weights / n_columns**0.5), table_of(cells))
    found = explainer.contributions(table_of(cells))
    expected = np.tanh(cells @ weights / n_columns**0.5)
    np.testing.assert_allclose(found.reshape(9, 3, -1).sum(axis=2), expected)
    np.testing.assert_allclose(
        explainer.contributions(table_of(cells[4:5]))[0], found[4], atol=1e-12
    )
    assert explainer.contributions(table_of(cells[:0])).shape == (0, found.shape[1])


def test_a_wide_table_costs_few_scores_and_its_strong_columns_are_found(rng):
    n_scored, strong = [], [3, 1500, 2999]

    def formula(x):
        n_scored.append(len(x))
        return x[:, strong].sum(axis=1)

    cells = rng.normal(size=(6, 3000))
    cells[2:] = cells[:2].repeat(2, axis=0)  # two rows, whose values the summary may keep
    explainer = explainer_of(formula, table_of(cells))
    explainer.contributions(table_of(cells[:1]))
    n_scored.clear()
    found = explainer.contributions(table_of(cells))
    np.testing.assert_allclose(found[:, strong], (cells - cells.mean(0))[:, strong], atol=1e-12)
    assert not np.delete(found[:, :-1], strong, axis=1).any()
    assert sum(n_scored) <= 6 * 2 * 200


def test_a_column_that_was_constant_gets_nothing_in_a_wide_table(rng):
    cells = rng.normal(size=(20, 600))
    training = np.where(np.arange(600) < 10, 1.0, cells)
    explainer = explainer_of(lambda x: x[:, 10:].sum(1), table_of(training))
    assert not explainer.contributions(table_of(cells[:3]))[:, :10].any()


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix])
def test_sparse_rows_are_measured_from_the_medians_and_stay_sparse(rng, kind):
    cells = rng.normal(size=(31, 12)) * (rng.random((31, 12)) < [0.9] + [0.2] * 11)
    cells[:, 0] += 5 * (cells[:, 0] != 0)
    weights, table = rng.normal(size=(12, 2)), table_of(kind(cells))
    found = explainer_of(lambda x: x @ weights, table).contributions(table, like=kind(cells))
    assert [type(matrix) for matrix in found] == [kind, kind]
    medians = np.median(cells, axis=0)
    for matrix, own in zip(found, weights.T, strict=True):
        np.testing.assert_allclose(matrix.toarray()[:, :-1], (cells - medians) * own, atol=1e-12)
        assert matrix.nnz <= np.count_nonzero(cells - medians) + len(cells)


def test_importances_of_a_linear_formula(rng):
    explainer = explainer_of(lambda x: x @ [3.0, 1, 0, -2], table_of(rng.normal(size=(3000, 4))))
    split, gain = map(explainer.importance, ("split", "gain"))
    assert (split.dtype, gain.dtype) == (np.int32, np.float64)
    np.testing.assert_allclose(split, np.array([3, 1, 0, 2]) * 10_000 / 6, rtol=0.1)
    np.testing.assert_allclose(gain, [9, 1, 0, 4], rtol=0.15)
    with pytest.raises(NNBoostError, match="'split' or 'gain', not 'cover'"):
        explainer.importance("cover")


def test_the_baseline_is_typical_and_the_summary_ignores_which_values_share_a_row(rng):
    cells = np.array([[1, 2, 3, 4, 100], [4, 4, 0, 1, 2], [np.nan] * 3 + [1, 2]]).T
    summary = Summary.of(table_of(cells, categorical=(1,)), Peers())
    np.testing.assert_array_equal(summary.baseline, [3, 4, np.nan])
    shuffled = Summary.of(table_of(rng.permuted(cells, axis=0), (1,)), Peers())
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
        {"measured": np.int32([0, 2])},
        {"ranges": np.zeros(2)},
        {"category_shares": np.zeros(4)},
        {"vectors": np.zeros((2, 2))},
    ],
)
def test_a_summary_that_does_not_fit_its_columns_is_refused(change):
    table = table_of(np.array([[1.0, 0], [2, 1], [3, 2]]), categorical=(1,))
    state = Summary.of(table, Peers()).state()
    with pytest.raises(NNBoostError, match="summary"):
        Summary.from_state(state | change, table.layout)
