"""Lookup tables: what they remember, and the contracts that they keep."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import log_loss, root_mean_squared_error
from test_devices import simulate
from test_process_group import on_ranks

import nnboost
from nnboost._encoding.cells import MatrixCells
from nnboost._learners.lookup.booster import TableBooster, _Run
from nnboost._learners.lookup.grids import Grid
from nnboost._model.lookup import LookupTables
from nnboost._utils.peers import Peers

QUICK = {"verbosity": -1, "num_threads": 1, "num_members": 2, "hidden_size": 16, "max_tables": 64}
QUICK |= {"encoding": "plain", "epochs_per_round": 1}
N_ROWS = 3000


def blocks(n_rows=N_ROWS + 1000, seed=0):
    """A map of 12 × 12 blocks with a level each, which small networks cannot learn."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n_rows, 4)), columns=["east", "north", "size", "noise"])
    levels = np.random.default_rng(0).normal(size=(12, 12))
    return X, levels[*(12 * X[["east", "north"]]).to_numpy(int).T] + 2 * X["size"].to_numpy()


X, SCORE = blocks()
Y = SCORE + 0.2 * np.random.default_rng(1).normal(size=len(X))
NEW, NEW_Y = X[N_ROWS:], Y[N_ROWS:]


def fit(x=X[:N_ROWS], y=Y[:N_ROWS], n_rounds=12, callbacks=(), **params):
    return nnboost.train(QUICK | params, nnboost.Dataset(x, y), n_rounds, callbacks=list(callbacks))


def tables_of(booster):
    corrections = booster._predictor.model.terms[-1].model.mixture.corrections
    return next((each for each in corrections if isinstance(each, LookupTables)), None)


@pytest.fixture(scope="module")
def booster():
    train_set = nnboost.Dataset(X[:N_ROWS], Y[:N_ROWS])
    booster = nnboost.train(QUICK, train_set, 12, [train_set.create_valid(NEW, NEW_Y)])
    assert tables_of(booster) is not None
    return booster


def test_a_table_holds_its_cells_penalised_newton_steps():
    rng = np.random.default_rng(0)
    codes, y = rng.integers(20, size=500), rng.normal(size=500)
    grid = Grid(np.array([0]), np.ones(1, "f4"), np.zeros(1, "f4"), np.array([7.0]), 23, False)

    def differentiate(scores):
        return scores - torch.from_numpy(y), torch.ones_like(scores)

    booster = TableBooster(
        torch.tensor(codes[None]).float(), torch.ones(500, dtype=bool), differentiate, 5.0, Peers()
    )
    (table,), scores = booster.fit(torch.zeros(1, 500, dtype=torch.float64), [(grid, 0.5)])
    expected = 0.5 * np.bincount(codes, y) / (np.bincount(codes) + 10 + 5)
    found = (table.values * table.unit)[np.arange(20) * 7 % 23, 0]
    np.testing.assert_allclose(found, expected, atol=abs(expected).max() / 250)
    np.testing.assert_allclose(scores[0], found[codes], atol=1e-6)


def test_they_learn_small_neighbourhoods_that_the_networks_miss(booster):
    alone = fit(max_tables=0)
    assert tables_of(alone) is None
    errors = [root_mean_squared_error(NEW_Y, each.predict(NEW)) for each in (booster, alone)]
    assert errors[0] < 0.8 * errors[1]


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"objective": "multiclass", "num_class": 3}, np.digitize(Y, [0.5, 1.5])),
        ({"objective": "poisson"}, np.random.default_rng(0).poisson(np.exp(SCORE))),
        ({"objective": "regression_l1"}, Y),
        ({"objective": lambda s, data: (s - data.get_label(), np.ones(len(s)))}, 1e9 * Y),
    ],
    ids=["multiclass", "poisson", "l1", "custom"],
)
def test_they_serve_other_objectives(params, y):
    def loss(predicted):
        if predicted.ndim == 2:
            return log_loss(y[N_ROWS:], predicted)
        return np.abs(predicted - y[N_ROWS:]).mean()

    booster = fit(y=y[:N_ROWS], **params)
    model = booster._predictor.model.terms[0].model
    before = booster.predict(NEW, num_iteration=model.mixture.added - 1)
    assert loss(booster.predict(NEW)) < 0.93 * loss(before)


@pytest.mark.parametrize("n_rows", [500, N_ROWS])
def test_none_is_kept_where_nothing_is_left(n_rows):
    y = X["size"] + np.random.default_rng(2).normal(size=len(X))
    assert tables_of(fit(X[:n_rows], y[:n_rows])) is None


def test_their_size_is_bounded(monkeypatch):
    monkeypatch.setattr("nnboost._boosting.lookup._MOST_VALUES", 0)
    monkeypatch.setattr("nnboost._boosting.lookup._VALUES_PER_ROW", 1)
    assert len(tables_of(fit()).sizes) == 8


def test_every_saved_form_and_the_validation_scores_have_them(booster):
    expected = booster.predict(NEW)
    for copy in (
        nnboost.Booster(model_str=booster.model_to_string()),
        pickle.loads(pickle.dumps(booster)),
    ):
        np.testing.assert_array_equal(copy.predict(NEW), expected)
    l2 = np.mean((expected - NEW_Y) ** 2)
    assert booster.best_score["valid_0"]["l2"] == pytest.approx(l2, rel=1e-5)


def test_the_holdout_loss_that_compact_relies_on_counts_them(booster):
    held_loss = booster._predictor.model.terms[-1].model.mixture.held_loss
    on_new_rows = root_mean_squared_error(NEW_Y, booster.predict(NEW))
    assert (2 * held_loss) ** 0.5 == pytest.approx(on_new_rows, rel=0.2)


def test_a_resumed_run_fits_the_same_tables(booster, tmp_path):
    for n_rounds in (2, 12):
        resumed = fit(n_rounds=n_rounds, callbacks=[nnboost.checkpoint(tmp_path / "run.nnb")])
    np.testing.assert_array_equal(resumed.predict(NEW), booster.predict(NEW))


def test_the_gradients_still_balance(booster):
    assert booster.predict(X[:N_ROWS]).mean() == pytest.approx(Y[:N_ROWS].mean(), abs=1e-3)


def poisson_by_hand(scores, data):
    return np.exp(scores) - data.get_label(), np.exp(scores)


@pytest.mark.filterwarnings("ignore:The label at row")
@pytest.mark.parametrize("case", ["poisson", "outlier", "custom", "tweedie", "gamma", "binary"])
def test_the_level_is_right_on_new_rows(case):
    """Balancing the training rows alone leaves it too low, as tables fit their own labels."""
    (x, score), rng = blocks(26_000), np.random.default_rng(1)
    mean = expit(2.5 * score - 7) if case == "binary" else 0.1 * np.exp(score)
    draws = {"gamma": rng.gamma(2, mean / 2), "binary": rng.random(len(x)) < mean}
    y = draws.get(case, rng.poisson(mean))[:6000]
    if case == "outlier":
        y[0] = 20 * y.max()
    objective = {"outlier": "poisson", "custom": poisson_by_hand}.get(case, case)
    booster = fit(x[:6000], y, 3, objective=objective)
    assert tables_of(booster)
    predicted = np.exp(booster.predict(x[6000:])) if case == "custom" else booster.predict(x[6000:])
    # Gamma and Tweedie balance relative errors. No model can know its labels' luck.
    factor, luck = predicted ** {"tweedie": -0.5, "gamma": -1}.get(case, 0), y / mean[:6000]
    luck = np.average(luck, weights=mean[:6000] ** {"tweedie": 0.5, "gamma": 0}.get(case, 1))
    tolerance = 0.1 if case == "binary" else 0.05  # Few held-out rows are positive.
    assert factor @ predicted == pytest.approx(luck * factor @ mean[6000:], rel=tolerance)


@pytest.mark.parametrize("seed", range(2))
def test_a_class_of_a_few_rows_is_neither_ruled_out_nor_certain(seed):
    (x, score), rng = blocks(8000), np.random.default_rng(seed)
    y = (rng.random(6000) < expit(1.5 * score[:6000])).astype(int)
    y[:6] = [2, 3, 3, 4, 4, 4]
    booster = fit(x[:6000], y, 3, objective="multiclass", num_class=5)
    assert tables_of(booster)
    rare = booster.predict(x[6000:])[:, 2:]
    assert 1e-8 < rare.min() < rare.max() < 0.5
    assert (abs(np.log(6000 * rare.mean(0) / [1, 2, 3])) < np.log(4)).all()


def test_a_median_stays_between_the_training_labels_halves():
    x, score = blocks(16_000)
    x, y = x[:6000], np.random.default_rng(0).gamma(1, np.exp(score))[:6000]
    assert tables_of(booster := fit(x, y, 3, objective="l1"))
    assert np.mean(booster.predict(x) > y) == pytest.approx(0.5, abs=0.01)


def test_odd_cells_give_finite_scores_and_one_row_scores_as_in_a_batch(booster):
    odd = NEW[:40].copy()
    odd.iloc[:6, 0] = [np.nan, np.inf, -np.inf, 1e308, -5, 7]
    with np.errstate(all="raise"):
        scores = tables_of(booster)(MatrixCells(odd.to_numpy()))
    assert np.isfinite(scores).all()
    singly = [tables_of(booster)(MatrixCells(row[None]))[0] for row in odd.to_numpy()]
    np.testing.assert_allclose(singly, scores, atol=1e-12)


def test_attributions_and_both_exports_have_them(booster, tmp_path):
    expected, matrix = booster.predict(NEW), NEW.to_numpy(np.float32)
    contributions = booster.predict(NEW[:20], pred_contrib=True)
    np.testing.assert_allclose(contributions.sum(1), expected[:20], atol=1e-5)
    found = booster.to_torch()(torch.tensor(matrix)).detach()
    np.testing.assert_allclose(found, expected, atol=1e-4)
    runtime = pytest.importorskip("onnxruntime")
    booster.to_onnx(tmp_path / "model.onnx")
    (found,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"features": matrix})
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_they_keep_both_kinds_of_constraint():
    booster = fit(monotone_constraints={"size": 1}, interaction_constraints=[[0, 1], [2], [3]])
    assert tables_of(booster) is not None

    def change(*names):
        return booster.predict(NEW.assign(**{n: NEW[n] + 0.1 for n in names})) - booster.predict(
            NEW
        )

    assert change("size").min() >= 0
    np.testing.assert_allclose(change("east", "noise"), change("east") + change("noise"), atol=1e-5)


@pytest.mark.parametrize("kind", ["copies", "dates"])
def test_what_they_remember_does_not_touch_a_new_entity_or_date(kind, tmp_path):
    rng = np.random.default_rng(0)
    ids, levels = rng.integers(100, size=1500), rng.normal(size=200)
    if kind == "copies":
        rows = pd.DataFrame(rng.normal(size=(200, 3)))
    else:
        rows = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200)})
    booster = fit(rows.iloc[ids], levels[ids])
    assert root_mean_squared_error(levels[:100], booster.predict(rows[:100])) < 0.15
    matrix = booster.to_matrix(rows)
    assert not tables_of(booster)(MatrixCells(matrix[100:].astype(float))).any()
    found = booster.to_torch()(torch.tensor(matrix)).detach()
    np.testing.assert_allclose(found, booster.predict(rows), atol=1e-4)


@pytest.mark.parametrize("size", [23, 49, 262_147])
def test_numpys_slots_and_leave_one_out_sums_are_torchs(size, monkeypatch):
    rng, n_rows = np.random.default_rng(0), 40_000
    coordinates = torch.from_numpy(2 * rng.random((9, n_rows), np.float32))
    labels = torch.from_numpy(rng.normal(1, [[1], [3]], (2, n_rows)))
    scales, offsets = np.full(8, 2**22, "f4"), rng.random(8, np.float32)
    grid = Grid(np.arange(8, 0, -1), scales, offsets, 2.0**24 - np.arange(1, 9), size, False)
    is_counted = torch.from_numpy(rng.random(n_rows) < 0.8)
    booster = TableBooster(coordinates, is_counted, lambda s: (s - labels, s + 1), 0.0, Peers())
    run = _Run(0 * labels, is_counted, booster)
    cells = run.cells(grid, grid.slots(coordinates))
    sums = run.leave_one_out(cells)
    for module in ("grids", "booster"):
        monkeypatch.setattr(f"nnboost._learners.lookup.{module}.suits_numpy", lambda _: False)
    np.testing.assert_array_equal(cells.slots, grid.slots(coordinates))
    np.testing.assert_allclose(sums, run.leave_one_out(cells), rtol=1e-4)


def test_a_table_along_one_number_holds_nothing_for_a_rare_value():
    codes = np.r_[np.zeros(5), np.ones(4)]
    grid = Grid(np.array([0]), np.ones(1, "f4"), np.zeros(1, "f4"), np.ones(1), 5, True)

    def differentiate(scores):
        return scores - 1, torch.ones_like(scores)

    booster = TableBooster(
        torch.tensor(codes[None]).float(), torch.ones(9, dtype=bool), differentiate, 0.0, Peers()
    )
    (table,), _ = booster.fit(torch.zeros(1, 9, dtype=torch.float64), [(grid, 1.0)])
    assert np.flatnonzero(table.values).tolist() == [0]


def test_later_rows_that_only_tables_can_learn_are_learned():
    rng = np.random.default_rng(0)
    products, levels = pd.DataFrame(rng.normal(size=(200, 3))), rng.normal(size=200)
    old, new = rng.integers(100, size=1500), 100 + rng.integers(100, size=1500)
    first = fit(products.iloc[old], levels[old])
    later = nnboost.Dataset(products.iloc[new], levels[new])
    both = nnboost.train(QUICK, later, 12, init_model=first)
    assert root_mean_squared_error(levels, both.predict(products)) < 0.3


def test_uneven_ranks_agree_on_tables_that_help():
    order = X["east"][:N_ROWS].argsort().to_numpy()
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(X)) % 90, "D")
    dated, y = (
        X.assign(day=days),
        Y + np.random.default_rng(0).normal(size=90)[np.arange(len(X)) % 90],
    )

    def train(_, rows):
        return fit(dated.iloc[rows], y[rows], distributed=True, max_tables=32)

    first, second = on_ranks(train, [order[:2200], order[2200:]])
    assert first.model_to_string() == second.model_to_string()
    assert tables_of(first) is not None
    assert root_mean_squared_error(y[N_ROWS:], first.predict(dated[N_ROWS:])) < 0.6 * y.std()


@pytest.mark.parametrize("device", ["cuda:0", "mps"])
def test_they_are_fitted_on_a_device(device, monkeypatch):
    products, ids = np.random.default_rng(0).normal(size=(70, 2)), np.arange(700) % 70
    on_cpu = fit(products[ids], np.sin(ids), 1)
    with simulate(device, monkeypatch):
        on_device = fit(products[ids], np.sin(ids), 1, device=device)
    np.testing.assert_allclose(
        *(tables_of(b)(MatrixCells(products)) for b in (on_device, on_cpu)), atol=0.02
    )


@pytest.mark.parametrize("params", [{"objective": "normal"}, {"objective": "quantile"}])
def test_intervals_still_cover_new_rows(params):
    is_normal = params["objective"] == "normal"
    booster = fit(n_rounds=4, **params, **({} if is_normal else {"alpha": [0.1, 0.9]}))
    low, high = booster.predict(NEW).T
    if is_normal:
        low, high = low - 1.2816 * high, low + 1.2816 * high
    assert tables_of(booster)
    assert ((low <= NEW_Y) & (high >= NEW_Y)).mean() == pytest.approx(0.8, abs=0.05)
