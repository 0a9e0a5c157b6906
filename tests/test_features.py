"""What the encoder finds from the labels: identifiers, counts, crosses and columns of noise."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from test_process_group import on_ranks

import nnboost
from nnboost._data.schema import Schema
from nnboost._encoding.block import Style
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.blocks.counts import Counts
from nnboost._encoding.blocks.crosses import Crosses
from nnboost._encoding.fitting import fit_encoder
from nnboost._encoding.target import EncodingTarget
from nnboost._utils.arrays import dense_ranks
from nnboost._utils.peers import Peers

FAST = {"preset": "fast", "num_threads": 1, "verbosity": -1}
STYLE = Style(bins=8, thresholds=4, focus=0.3)
ID_TYPES = {
    "category": pd.Categorical,
    "integer": lambda ids: ids,
    "long integer": lambda ids: 10**12 + 7_654_321 * ids,
    "float": lambda ids: ids / 7,
    "digits": lambda ids: (10_000 + 31 * ids).astype(str),
}


def normal(rng, n_rows, n_columns=3):
    return pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")


def error(X, y, library=nnboost, params=FAST, rounds=4, seed=0):
    """On the second half of the rows, after training on the first."""
    y, n = np.asarray(y), len(X) // 2
    booster = library.train(params | {"seed": seed}, library.Dataset(X[:n], y[:n]), rounds)
    return np.sqrt(np.mean((booster.predict(X[n:]) - y[n:]) ** 2))


def error_of_trees(X, y):
    return error(X, y, pytest.importorskip("lightgbm"), {"verbosity": -1, "num_threads": 1}, 100)


def encode(X, y, groups=None, **options):
    """An encoder whose one member holds out the first quarter of the rows."""
    dataset, y = nnboost.Dataset(X, y).construct(), np.asarray(y, float)
    is_held = np.arange(len(y))[None] < len(y) // 4
    target = EncodingTarget.of(-y[:, None], np.ones(len(y)), is_held, Peers(), groups)
    table = Schema.fit(dataset).read(dataset)
    return fit_encoder(table, target, [STYLE], fingerprint="", seed=0, peers=Peers(), **options)[0]


def blocks(encoder, kind):
    return [each for each in encoder.blocks if isinstance(each, kind)]


def identifiers(X, y, **options):
    found = blocks(encode(X, y, **options), Codes)
    return {X.columns[i] for each in found for i in each.columns[each.n_declared :]}


def crosses(X, y, **options):
    found = blocks(encode(X, y, **options), Crosses)
    pairs = ((b.operation, pair) for b in found for pair in b.columns.reshape(-1, 2))
    return {(operation, *sorted(X.columns[pair])) for operation, pair in pairs}


def weakened(X, y):
    """The columns whose inputs have less than a third of the usual gain."""
    encoder = encode(X, y)
    origins, gain = encoder.origins(0), encoder.expansions[0].gain
    return {name for i, name in enumerate(X) if gain[origins == i].max() < 1 / 3}


def stores(seed, n_rows=6000, n_stores=250):
    rng = np.random.default_rng(seed)
    X = normal(rng, n_rows).assign(store=rng.integers(0, n_stores, n_rows))
    return X, rng.normal(size=n_stores)[X["store"]] + 0.3 * rng.normal(size=n_rows)


def firms(seed, n_rows=2000):
    """The label follows the margin, which neither sales nor costs show alone."""
    rng = np.random.default_rng(seed)
    sales, margin = np.exp(rng.normal(size=n_rows)), 0.02 * rng.normal(size=n_rows)
    X = normal(rng, n_rows).assign(sales=sales, costs=sales * (1 - margin))
    return X, X["x0"] + 2 * (margin > 0.01) + 0.3 * rng.normal(size=n_rows)


def test_an_integer_id_is_learned_about_as_well_as_by_lightgbm():
    X, y = stores(0)
    assert error(X, y) < 1.15 * error_of_trees(X, y)


def test_postal_codes_are_learned_whether_or_not_one_has_a_leading_zero():
    X, y = stores(1)
    codes = np.random.default_rng(0).choice(np.arange(10_000, 99_999), 250, False).astype(str)
    X["store"] = codes[X["store"]]
    assert error(X, y) < 1.3 * error(X.replace({"store": {codes[0]: "01234"}}), y)


def test_an_ids_type_the_order_of_columns_and_a_row_number_matter_about_as_much_as_a_seed():
    X, y = stores(2, n_stores=100)
    y = y + X["x0"]
    tables = [X.assign(store=as_type(X["store"].to_numpy())) for as_type in ID_TYPES.values()]
    tables += [X.iloc[:, ::-1], X.assign(row=np.arange(len(X)))]
    by_seed = [error(X, y, seed=seed) for seed in (1, 2, 3)]
    assert_allclose([error(each, y) for each in tables], np.mean(by_seed), rtol=0.05)


@pytest.mark.parametrize("n_stores", [8, 30, 300])
def test_integer_codes_are_found_and_smooth_integers_are_not(n_stores):
    X, y = stores(3, 3000, n_stores)
    X["age"], X["count"] = (30 + 10 * X["x1"]).round(), (100 * X["x2"]).round()
    assert identifiers(X, y + np.sin(X["age"] / 4) + np.sin(X["count"] / 8)) == {"store"}


def test_an_id_is_not_read_if_only_new_ones_will_be_predicted():
    X, y = stores(4, 2000, 200)
    assert identifiers(X, y) == {"store"}
    assert not identifiers(X, y, groups=X["store"].to_numpy())


def test_an_id_of_fewer_than_five_rows_is_not_stored():
    X, y = stores(5, 1500, 250)
    (block,) = blocks(encode(X, y), Codes)
    counts = X["store"].value_counts()
    assert counts.min() < 5
    assert_array_equal(block.identifiers[0].values, sorted(counts.index[counts >= 5]))


@pytest.mark.parametrize("id_type", ["category", "integer"])
def test_a_count_is_an_input_only_if_the_label_follows_it(id_type):
    rng = np.random.default_rng(0)
    counts = rng.integers(5, 30, 200)
    ids = rng.permutation(np.arange(200).repeat(counts))
    X, noise = pd.DataFrame({"id": ID_TYPES[id_type](ids)}), rng.normal(size=len(ids))
    (block,) = blocks(encode(X, np.log(counts)[ids] + noise), Counts)
    assert np.corrcoef(block.table[1:], np.log(counts))[0, 1] > 0.999
    assert not blocks(encode(X, rng.normal(size=200)[ids] + noise), Counts)


def test_columns_of_noise_cost_little_more_than_they_cost_lightgbm():
    rng = np.random.default_rng(0)
    X = normal(rng, 4000, 200)
    y = 2 * (X["x0"] > 0) * (X["x1"] > 0) + X["x2"] * X["x3"].abs() + 0.5 * rng.normal(size=4000)
    assert error(X, y, rounds=7) < 1.15 * error_of_trees(X, y)


def test_columns_that_matter_only_together_are_told_from_noise():
    rng = np.random.default_rng(1)
    X = normal(rng, 2000, 100).assign(**{f"c{i}": rng.choice([*"abcde"], 2000) for i in range(20)})
    y = np.sign(X["x0"] * X["x1"]) + X["x2"] * X["x3"] * X["x4"] + (X["c0"] == "a")
    noise = weakened(X, y)
    assert noise.isdisjoint(["x0", "x1", "x2", "x3", "x4", "c0"])
    assert len(noise) > 100


def test_many_weak_columns_are_not_taken_for_noise():
    X = normal(np.random.default_rng(2), 2000, 100)
    assert not weakened(X, X.sum(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_a_ratio_is_found_in_any_order_of_rows_and_columns(seed):
    X, y = firms(seed)
    rows = np.argsort(y)[np.r_[0:2000:4, np.arange(2000).reshape(-1, 4)[:, 1:].ravel()]]
    assert ("ratio", "costs", "sales") in crosses(X, y) & crosses(X.iloc[rows, ::-1], y[rows])


def test_the_time_between_two_dates_is_found():
    rng = np.random.default_rng(0)
    start, days = rng.uniform(0, 1000, 2000), rng.uniform(0, 10, 2000)
    origin, noise = pd.Timestamp("2020-01-01"), rng.normal(size=2000)
    X = pd.DataFrame({"ordered": start, "shipped": start + days})
    X = X.apply(lambda column: origin + pd.to_timedelta(column, "D"))
    assert crosses(X, days + noise) == {("difference", "ordered", "shipped")}
    assert not crosses(X, np.sin(start / 100) + noise)


@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_found_where_effects_only_add_up(seed):
    rng = np.random.default_rng(seed)
    X = (20 * normal(rng, 2000, 10)).round()
    y = np.sin(X["x0"] / 15) + X["x1"] / 20 + rng.normal(size=2000)
    assert crosses(X, y) | identifiers(X, y) | weakened(X, y) == set()


def test_a_cross_that_only_a_members_holdout_shows_is_not_taken():
    X, y = firms(0, 8000)
    effect, noise = y - X["x0"] > 1, np.random.default_rng(1).normal(size=8000) * 0.6
    assert crosses(X, noise + effect * (X.index >= 6000))
    assert not crosses(X, noise + effect * (X.index < 2000))


def test_the_inputs_of_one_cross_are_one_variable():
    encoder = encode(*firms(0))
    origins, variables = encoder.origins(0), encoder.variables(0)
    assert_array_equal(variables[origins >= 0], origins[origins >= 0])
    n_crosses = sum(len(each.origins()) for each in blocks(encoder, Crosses))
    assert len(np.unique(variables[variables > origins.max()])) == n_crosses > 0


def test_constrained_columns_are_neither_crossed_nor_looked_up():
    X, y = firms(0)
    assert not any("costs" in each for each in crosses(X, y, directions=(0, 0, 0, 0, -1)))
    assert not crosses(X, y, interactions=((0, 1, 2, 3), (4,)))
    assert not identifiers(*stores(0, 2000, 50), directions=(0, 0, 0, 1))


def test_ranks_that_each_hold_some_of_the_ids_share_their_findings():
    (X, y), (ids, effect) = firms(0), stores(0, 2000, 40)
    X, y = X.assign(store=ids["store"]), y + effect

    def train(group, rows):
        params = FAST | {"distributed": True}
        return nnboost.train(params, nnboost.Dataset(X[rows], y[rows]), 1)

    for booster in on_ranks(train, [X["store"] < 10, X["store"] >= 10]):
        encoder = booster._predictor.model.terms[0].model.encoder
        assert_array_equal(blocks(encoder, Codes)[0].identifiers[0].values, np.arange(40))
        assert blocks(encoder, Crosses)


def test_ids_counts_and_crosses_are_saved_and_exported(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    (X, y), rng = firms(0, 3000), np.random.default_rng(0)
    ids = (100 * rng.random(3000) ** 2).astype(int)
    X, y = X.assign(id=ids / 7), y + rng.normal(size=100)[ids] / 2 + np.log(np.bincount(ids))[ids]
    booster = nnboost.train(FAST, nnboost.Dataset(X, y), 2)
    encoder = booster._predictor.model.terms[0].model.encoder
    assert all(blocks(encoder, kind) for kind in (Codes, Counts, Crosses))

    rows = X[:40].copy()
    rows.loc[:2, "id"], rows.loc[1:5, ["sales", "costs"]] = [np.nan, -1, np.inf], 0
    rows.loc[4:7, "costs"] = [1, np.nan, np.inf, 0]
    expected, matrix = booster.predict(rows), booster.to_matrix(rows)
    assert np.isfinite(expected).all()
    assert_array_equal(nnboost.Booster(model_str=booster.model_to_string()).predict(rows), expected)
    assert_allclose(booster.predict(rows.astype({"id": np.float32})), expected, atol=1e-4)
    assert_allclose(booster.to_torch()(torch.tensor(matrix)).detach(), expected, atol=1e-4)
    booster.to_onnx(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (source,) = session.get_inputs()
    matrix = matrix.astype(np.float32 if source.type == "tensor(float)" else float)
    assert_allclose(session.run(None, {source.name: matrix})[0].ravel(), expected, atol=1e-3)


@pytest.mark.parametrize("odd", [3, -7, 0.5, 1e-20, 1e6, -1e308, np.inf, -np.inf, np.nan])
def test_the_quick_ranks_are_numpys(odd):
    values = np.r_[np.random.default_rng(0).integers(-2, 40, 200), odd, odd]
    assert_array_equal(dense_ranks(values), np.unique(values, return_inverse=True)[1])
