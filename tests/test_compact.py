import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, special
from small_tasks import flats, small, table
from tables import fitted, read

import nnboost
from nnboost._compaction.augmentation import MixedRows, neighbours
from nnboost._compaction.loss import LossEstimator
from nnboost._objectives import Targets
from nnboost._utils.hardware import Hardware
from nnboost.cli import main

X, Y = table(600)
NEW_X, NEW_Y = table(4000, seed=1)
PARAMS = small(hidden_size=32)


def train(label=Y, rounds=4, rows=X, init_model=None, **params):
    data = nnboost.Dataset(rows, label)
    return nnboost.train(PARAMS | params, data, rounds, init_model=init_model)


def compacted(booster, rows=X, label=Y, tolerance=0.05, **fields):
    result = booster.compact(nnboost.Dataset(rows, label, **fields), tolerance)
    assert result is not booster
    assert 0 <= result.added_loss <= tolerance
    return result


def rmse(booster, rows=NEW_X, label=NEW_Y):
    return np.sqrt(np.mean((booster.predict(rows) - label) ** 2))


def gap(one, other, rows=NEW_X):
    """Between two models' raw scores, in spreads of the second's."""
    ours, theirs = (each.predict(rows, raw_score=True) for each in (one, other))
    return np.sqrt(np.mean((ours - theirs) ** 2) / theirs.var(0).mean())


@pytest.fixture(scope="module")
def full():
    return train(rounds=6, num_members=4)


@pytest.fixture(scope="module")
def lean(full):
    return compacted(full, tolerance=0.01)


def test_the_result_is_smaller_and_as_good_on_new_rows(full, lean):
    assert len(lean.model_to_string()) < len(full.model_to_string()) / 3
    assert rmse(lean) < 1.015 * rmse(full)
    assert full.added_loss is None


def test_the_result_saves_explains_and_exports(lean, tmp_path):
    expected = lean.predict(NEW_X[:50])
    lean.save_model(tmp_path / "small.nnb")
    for copy in (
        nnboost.Booster(model_file=tmp_path / "small.nnb"),
        pickle.loads(pickle.dumps(lean)),
    ):
        np.testing.assert_array_equal(copy.predict(NEW_X[:50]), expected)
        assert copy.added_loss == lean.added_loss
    np.testing.assert_allclose(
        lean.predict(NEW_X[:5], pred_contrib=True).sum(1), expected[:5], 1e-4
    )
    matrix = torch.tensor(read(lean._predictor.schema, NEW_X[:50]))
    np.testing.assert_allclose(lean.to_torch()(matrix).detach(), expected, atol=1e-4)


def test_the_result_has_the_last_round_alone(lean):
    loaded = nnboost.Booster(model_str=lean.model_to_string())
    assert loaded.current_iteration() == 6
    np.testing.assert_array_equal(loaded.predict(X, num_iteration=6), lean.predict(X))
    for rounds in ({"num_iteration": 1}, {"num_iteration": 5}, {"start_iteration": 2}):
        with pytest.raises(nnboost.NNBoostError, match="cannot be rebuilt: compact"):
            loaded.predict(X, **rounds)


def test_the_original_comes_back_if_nothing_qualifies(full):
    with pytest.warns(UserWarning, match=r"adds about \d.* past the tolerance of 0.00%"):
        assert full.compact(nnboost.Dataset(X, Y), tolerance=0) is full
    tiny = train(rounds=1, hidden_size=2, num_members=1)
    with pytest.warns(UserWarning, match="as small as"):
        assert tiny.compact(nnboost.Dataset(X, Y)) is tiny


def test_monthly_retraining_learns_and_need_not_grow(lean):
    model, sizes = lean, []
    for month in (1, 2):
        rows, label = table(600, seed=10 + month)
        label += month * rows["unit price"].to_numpy()
        model = compacted(train(label, 2, rows, init_model=model), rows, label)
        sizes.append(len(model.model_to_string()))
    assert model.current_iteration() == 10
    assert rmse(model, NEW_X, NEW_Y + 2 * NEW_X["unit price"]) < 0.6
    assert max(sizes) < 2 * len(lean.model_to_string())


def test_constraints_hold_far_from_the_rows_too():
    groups = [["size", "noise"], ["unit price", "colour"]]
    label = Y + X["size"] * X["unit price"]
    model = train(label, monotone_constraints=[1, -1, 0, 0], interaction_constraints=groups)
    predict, rng = compacted(model, X, label).predict, np.random.default_rng(0)
    rows = NEW_X.assign(**{name: 2 * rng.normal(size=len(NEW_X)) for name in X.columns[:3]})
    larger, dearer = rows.assign(size=rows["size"] + 0.3), {"unit price": rows["unit price"] + 0.3}
    rise = predict(larger) - predict(rows)
    assert rise.min() > -1e-5
    assert rise.mean() > 0.1
    assert (predict(rows.assign(**dearer)) - predict(rows)).max() < 1e-5
    np.testing.assert_allclose(
        predict(larger.assign(**dearer)) - predict(rows.assign(**dearer)), rise, atol=1e-4
    )


def test_a_blend_with_trees_gets_to_onnx(full, tmp_path):
    lightgbm, runtime = map(pytest.importorskip, ("lightgbm", "onnxruntime"))
    trees = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(X, Y), 60)
    between = (trees.predict(NEW_X) + full.predict(NEW_X)) / 2
    blend = nnboost.blend([full, trees], nnboost.Dataset(NEW_X, between))
    assert min(blend.blend_weights) > 0.4
    result = compacted(blend, NEW_X[:2000], NEW_Y[:2000], 0.1)
    assert result.blend_weights is None
    assert rmse(result, NEW_X[2000:], NEW_Y[2000:]) < 1.05 * rmse(blend, NEW_X[2000:], NEW_Y[2000:])
    result.to_onnx(tmp_path / "small.onnx", inputs="columns")
    columns = {name: np.asarray(column) for name, column in NEW_X.items()}
    (served,) = runtime.InferenceSession(tmp_path / "small.onnx").run(None, columns)
    np.testing.assert_allclose(served, result.predict(NEW_X), atol=1e-4)


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"objective": "poisson"}, np.random.default_rng(0).poisson(np.exp(Y / 4))),
        ({"objective": "quantile", "alpha": [0.1, 0.9]}, Y),
        ({"objective": "normal"}, Y),
        ({"objective": lambda scores, data: (scores - data.get_label(), 1 + 0 * scores)}, Y),
        ({"boosting": "grownet"}, Y),
        ({"boosting": "resfgb"}, Y),
    ],
    ids=["poisson", "quantiles", "normal", "custom", "grownet", "resfgb"],
)
def test_other_objectives_and_methods(params, label):
    model = nnboost.train(small(**params), nnboost.Dataset(X, label), 4)
    assert gap(compacted(model, X, label, 0.1), model) < 0.1


def test_text_vectors_and_dates_carry_over_from_one_encoder_or_two():
    (rows, label), (new_rows, new_label) = flats(500), flats(200, seed=1)
    model = train(label, 3, rows)
    for each in (model, model.refit(new_rows, new_label, 0.7)):
        assert gap(compacted(each, rows, label), each, new_rows) < 0.15


def test_labels_are_needed_only_where_the_loss_depends_on_them(full):
    assert gap(compacted(full, NEW_X[:600], None), full) < 0.1
    with pytest.raises(nnboost.NNBoostError, match="needs the rows' labels"):
        train(rounds=2, objective="l1").compact(nnboost.Dataset(X))


@pytest.mark.parametrize(
    ("data", "tolerance", "message"),
    [
        (X, 0.01, "takes a Dataset, not DataFrame"),
        (nnboost.Dataset(X, Y), -0.1, "tolerance must be"),
        (nnboost.Dataset(X, Y), np.nan, "tolerance must be"),
        (nnboost.Dataset(X[:63], Y[:63]), 0.01, "at least 64 rows, and has 63"),
        (nnboost.Dataset(X.drop(columns="size"), Y), 0.01, "lacks columns"),
    ],
)
def test_bad_input_is_refused(full, data, tolerance, message):
    with pytest.raises((TypeError, nnboost.NNBoostError), match=message):
        full.compact(data, tolerance)


def test_the_added_loss_is_the_divergence_over_the_holdout_loss():
    classes = np.digitize(Y, [0, 2])
    predictor = train(classes, 6, objective="multiclass", num_class=3)._predictor
    scores = predictor.model.scores(predictor.schema.read(X), Hardware())
    chances = special.softmax(scores, axis=1)
    targets = Targets(torch.tensor(classes[:, None] * 1.0), torch.ones(len(X)).double())
    loss = LossEstimator(predictor, [scores], targets, torch.zeros(len(X), 1))
    assert loss.held_out > -np.log(chances[np.arange(len(X)), classes]).mean()
    assert loss.held_out == pytest.approx(predictor.model.terms[0].model.mixture.held_loss)

    other = scores + np.random.default_rng(0).normal(size=scores.shape) / 4
    divergence = special.rel_entr(chances, special.softmax(other, axis=1)).sum(1).mean()
    assert loss.added(np.arange(len(X)), other) == pytest.approx(divergence / loss.held_out)


def test_each_cell_of_a_mixture_is_from_one_of_its_rows():
    rng = np.random.default_rng(0)
    matrix = rng.integers(99, size=(30, 150)) * (rng.random((30, 150)) < 0.5)
    first, second = rng.integers(30, size=(2, 200))
    mixed = MixedRows.of(fitted(matrix).read(matrix), first, second, rng)
    cells = mixed.numbers(slice(None))
    from_first, from_second = cells == matrix[first], cells == matrix[second]
    assert (from_first | from_second).all()
    assert from_first.mean() == pytest.approx(from_second.mean(), abs=0.03)
    thin = replace(mixed, table=fitted(matrix).read(sparse.csr_array(matrix)))
    np.testing.assert_array_equal(thin.sparse_numbers(slice(5, 90)).toarray(), cells[5:90])


def test_fractions_slide_but_stay_near_their_rows():
    matrix = np.array([[0.25, 0.5, np.inf], [1.25, np.nan, 0.5]])
    first, second = np.zeros(500, int), np.ones(500, int)
    mixed = MixedRows.of(fitted(matrix).read(matrix), first, second, np.random.default_rng(0))
    cells = mixed.numbers(slice(None))
    np.testing.assert_allclose(np.quantile(cells[:, 0], [0, 0.5, 1]), [-0.25, 0.75, 1.75], atol=0.1)
    np.testing.assert_array_equal(np.unique(cells[:, 1:]), [0.5, np.inf, np.nan])


def test_neighbours_come_nearest_first():
    points = torch.tensor([[0.0], [10], [1], [13]])
    found = neighbours(lambda rows: points[rows], 4, np.random.default_rng(0))
    assert found[:, :3].tolist() == [[2, 1, 3], [3, 2, 0], [0, 1, 3], [1, 2, 0]]


def test_a_classifier_keeps_its_classes():
    names = np.array(["low", "middle", "high"])[np.digitize(Y, [0, 2])]
    model = nnboost.NNBoostClassifier(n_estimators=3, **PARAMS).fit(X, names)
    before, result = model.booster_, model.compact(X, names, 0.05)
    assert model.booster_ is before
    assert result.booster_.added_loss <= 0.05
    assert (result.predict(NEW_X) == model.predict(NEW_X)).mean() > 0.95


def test_a_ranker_keeps_its_order():
    grades, sizes = np.digitize(Y, [0, 2, 4]), [15] * 40
    model = nnboost.NNBoostRanker(n_estimators=3, **PARAMS).fit(X, grades, group=sizes)
    result = model.compact(X, grades, 0.05, group=sizes)
    assert result is not model
    assert np.corrcoef(result.predict(NEW_X), model.predict(NEW_X))[0, 1] > 0.99


def test_the_command_keeps_what_predict_needs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X.assign(verdict=np.where(Y > 1, "dear", "cheap")).to_csv("a.csv", index=False)
    for command in (
        "train a.csv -t verdict -p num_members=2 --rounds 3 --threads 1 -o full.nnb",
        "compact full.nnb a.csv --tolerance 0.05 --threads 1 -o small.nnb",
        "predict full.nnb a.csv -o full.csv",
        "predict small.nnb a.csv -o small.csv",
    ):
        assert main(command.split()) == 0
    printed = capsys.readouterr()
    assert f"Added loss: {nnboost.Booster(model_file='small.nnb').added_loss:.2%}" in printed.out
    assert "Compacted to one network" in printed.err
    ours, theirs = (pd.read_csv(name).prediction for name in ("small.csv", "full.csv"))
    assert (ours == theirs).mean() > 0.97


def test_levels_of_one_row_do_not_flatter_the_estimate():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=2400), "key": pd.Categorical(np.arange(2400))})
    label = np.sin(3 * frame.x) + rng.normal(0, 0.3, 2400)
    seen = nnboost.Dataset(frame[:1200], label[:1200])
    full = nnboost.train(small(), seen, 6)
    compact = full.compact(seen, tolerance=0.5)
    errors = [np.std(each.predict(frame[1200:]) - label[1200:]) for each in (full, compact)]
    assert errors[1] / errors[0] - 1 < compact.added_loss + 0.02
