"""Exported models against `predict`."""

import json
import pickle
import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import nnboost
from nnboost import NNBoostError
from nnboost._encoding.blocks.category_effects import CategoryEffects
from nnboost._utils.arrays import Doubles, Indices, namespace
from nnboost._utils.records import Record

SMALL = {"hidden_size": 16, "num_members": 2, "verbosity": -1, "num_threads": 1}
KINDS = ["ash", "elm", "ötz"]


def make_frame(n_rows, seed):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n_rows, 2)).astype(np.float32).astype(np.float64)
    numbers[rng.random(n_rows) < 0.1, 1] = np.nan
    kinds = pd.Categorical.from_codes(rng.integers(-1, 3, n_rows), KINDS)
    return pd.DataFrame({"a": numbers[:, 0], "kind": kinds, "b": numbers[:, 1]})


def as_matrix(frame):
    return frame.assign(kind=frame.kind.cat.codes.replace(-1, np.nan)).to_numpy(float, copy=True)


TRAIN, TEST = make_frame(300, 0), make_frame(40, 1)
TEST.loc[:2, "a"] = [np.inf, -(2.0**100), np.nan]
SIGNAL = (TRAIN.a + TRAIN.b.fillna(1) * (TRAIN.kind == "elm")).to_numpy()
CASES = {
    "gbnn": ({"objective": "multiclass", "num_class": 3}, np.digitize(SIGNAL, [-0.5, 0.5])),
    "grownet": ({"objective": "binary", "boosting": "grownet"}, SIGNAL > 0),
    "resfgb": ({"objective": "normal", "boosting": "resfgb"}, SIGNAL),
    "monotone": (
        {"objective": "quantile", "alpha": [0.1, 0.9], "monotone_constraints": [1, 0, 0]},
        SIGNAL,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def booster(request):
    params, label = CASES[request.param]
    return nnboost.train(SMALL | params, nnboost.Dataset(TRAIN, label), 3)


def serve(booster, path, **options):
    onnx = pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    booster.to_onnx(path, **options)
    onnx.checker.check_model(path, full_check=True)
    return runtime.InferenceSession(path)


def run_on_columns(session, frame):
    def column(values, kind):
        if kind == "tensor(string)":
            return np.array(["" if pd.isna(each) else str(each) for each in values], object)
        if values.dtype == object:
            return np.stack(values)
        if values.dtype.kind == "M":
            values = (values - pd.Timestamp(0)).dt.total_seconds()
        return values.to_numpy(float)

    inputs = {each.name: column(frame[each.name], each.type) for each in session.get_inputs()}
    return session.run(None, inputs)[0]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5, strict=True)


@pytest.mark.parametrize("options", [{}, {"raw_score": True}, {"num_iteration": 1}])
def test_the_module_predicts(booster, options):
    module = pickle.loads(pickle.dumps(booster.to_torch(**options)))
    found = module(torch.tensor(as_matrix(TEST), dtype=torch.float32))
    assert_close(found.detach().numpy(), booster.predict(TEST, **options))


def test_the_modules_gradients_are_the_slopes_of_predict(booster):
    matrix = torch.tensor(as_matrix(TEST), requires_grad=True)
    booster.to_torch()(matrix).reshape(len(TEST), -1)[:, 0].sum().backward()
    assert matrix.grad.isfinite().all()
    above, below = (booster.predict(TEST.assign(a=TEST.a + step)) for step in (1e-3, -1e-3))
    slopes = (above - below).reshape(len(TEST), -1)[:, 0] / 2e-3
    assert np.median(np.abs(matrix.grad[:, 0].numpy() - slopes)) < 0.02 * np.abs(slopes).mean()


class WithoutFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args, kwargs=None):
        result = function(*args, **kwargs or {})
        assert getattr(result, "dtype", None) != torch.float64, function
        return result


def test_on_a_device_without_float64_the_module_uses_none(booster, monkeypatch):
    monkeypatch.setattr("nnboost._export.torch_module._LACKS_FLOAT64", "cpu")
    module = torch.nn.Sequential(booster.to_torch()).to("cpu")
    rows = torch.tensor(as_matrix(TEST), dtype=torch.float32)
    with WithoutFloat64():
        found = module(rows)
    assert_close(found.detach().double().numpy(), booster.predict(TEST))


def test_a_long_chain_of_unlike_learners_predicts():
    params, booster = SMALL | {"holdout": "none", "num_members": 1, "epochs_per_round": 2}, None
    stages = [({}, 10), ({"boosting": "grownet"}, 2), ({"max_delta_step": 0.5}, 2)]
    for changes, n_rounds in stages:
        train_set = nnboost.Dataset(TRAIN, SIGNAL)
        booster = nnboost.train(params | changes, train_set, n_rounds, init_model=booster)
    found = booster.to_torch()(torch.tensor(as_matrix(TEST)))
    assert_close(found.detach().numpy(), booster.predict(TEST))


def test_changing_the_module_leaves_the_booster_alone(booster):
    before = booster.predict(TEST)
    for tensor in booster.to_torch().state_dict().values():
        tensor.zero_()
    np.testing.assert_array_equal(booster.predict(TEST), before)


def test_the_onnx_file_predicts_for_any_number_of_rows(booster, tmp_path):
    session = serve(booster, tmp_path / "model.onnx", inputs="matrix")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    matrix = as_matrix(TEST).astype(np.float32)
    matrix[np.isnan(matrix[:, 1]), 1] = np.resize([np.nan, -1, 3, 1e20], TEST.kind.isna().sum())
    expected = booster.predict(TEST)
    for rows in (np.arange(n_rows) % len(TEST) for n_rows in (0, 1, 40, 1001)):
        assert_close(*session.run(None, {"features": matrix[rows]}), expected[rows])
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata == {"feature_names": list(TEST), "vocabularies": {"kind": KINDS}, "dates": []}


FINE = np.arange(300.0) * 7 % 300


@pytest.mark.parametrize(
    "cells",
    [
        pd.to_datetime(1.7e9 + FINE, unit="s"),
        1e9 + FINE,
        47 + FINE * 1e-6,
        np.where(FINE < 150, FINE, 1.7e9 + FINE),
        [np.array([1e9 + each]) for each in FINE],
    ],
    ids=["dates", "ids", "fractions", "clusters", "vectors"],
)
def test_what_float32_would_round_is_read_in_float64_or_refused(cells, tmp_path):
    frame, path = pd.DataFrame({"a": SIGNAL, "fine": cells}), tmp_path / "model.onnx"
    booster = nnboost.train(SMALL, nnboost.Dataset(frame, np.sin(FINE / 30)), 1)
    matrix, expected = booster.to_matrix(frame), booster.predict(frame)
    assert_close(*serve(booster, path).run(None, {"features": matrix}), expected)
    assert_close(booster.to_torch()(torch.tensor(matrix)).detach().numpy(), expected)
    for narrowed in (
        lambda: booster.to_onnx(path, dtype="float32"),
        lambda: booster.to_torch()(torch.tensor(matrix).float()),
        lambda: booster.to_torch().float()(torch.tensor(matrix)),
    ):
        with pytest.raises(NNBoostError, match="'fine' needs float64"):
            narrowed()


def test_ordinary_numbers_keep_one_float32_input(tmp_path):
    rng = np.random.default_rng(0)
    columns = [2014 + FINE % 2, rng.normal(-122, 2, 300), rng.lognormal(18, 1, 300), SIGNAL]
    matrix = np.column_stack([*columns, np.full(300, 0.1), np.full(300, np.nan)])
    booster = nnboost.train(SMALL, nnboost.Dataset(matrix, columns[1] / 2 + SIGNAL), 2)
    (found,) = serve(booster, tmp_path / "model.onnx").run(None, {"features": np.float32(matrix)})
    np.testing.assert_allclose(found, booster.predict(matrix), atol=1e-4)


def test_long_ids_that_are_looked_up_need_float64():
    frame, label = make_sales(3000, 0, 36)
    frame["item"] = frame.item * 5_000_001
    booster = nnboost.train(SMALL | {"epochs_per_round": 1}, nnboost.Dataset(frame, label), 1)
    with pytest.raises(NNBoostError, match="'item' needs float64"):
        booster.to_torch()(torch.tensor(booster.to_matrix(frame)).float())


@pytest.mark.filterwarnings("ignore:.*unseen")
@pytest.mark.parametrize("spell", [int, "Việt-서울 {}".format], ids=["numbers", "words"])
def test_a_graph_finds_hashed_categories_and_spells_none_out(spell, tmp_path):
    which = np.random.default_rng(0).permutation([*range(400)] * 3 + [*range(400, 406)] * 10)
    ids = pd.Categorical([spell(7_000_000 + i) for i in which.tolist()])
    frame, path = pd.DataFrame({"id": ids, "kind": np.resize(KINDS, len(ids))}), tmp_path / "m"
    booster = nnboost.train(SMALL, nnboost.Dataset(frame, np.sin(which**2), text_feature=False), 2)
    cells = pd.Series([str(spell(7_000_000 + i)) for i in range(380, 420)])
    others = [f" {cells[0]}{' ' * n}" for n in range(80, 100)]
    others += [*cells.str.upper(), *cells + ".00", *cells.str.replace("ệ", "ê\u0323")]
    rows = pd.DataFrame({"id": [*cells, *others], "kind": "Elm"})
    expected, session = booster.predict(rows), serve(booster, path)
    assert len(set(expected[:20])) > 15
    assert_close(run_on_columns(session, rows), expected)
    assert b"7000380" not in path.read_bytes()
    assert json.loads(session.get_modelmeta().custom_metadata_map["vocabularies"])["id"] is None
    with pytest.raises(NNBoostError, match="'id' has rare categories"):
        booster.to_torch()
    found = booster.to_torch(codes=True)(torch.tensor(booster.to_matrix(rows)))
    assert_close(found.detach().numpy(), expected)


def test_a_sum_that_reads_a_column_as_a_number_and_by_hashes_is_refused():
    which = np.random.default_rng(0).permutation(1200) // 3
    ids, label = 1000.0 + which[:, None], np.sin(which**2) + which / 100
    sets = [nnboost.Dataset(ids, label, categorical_feature=each) for each in ([], [0])]
    models = [nnboost.train(SMALL, each, 1) for each in sets]
    blend = nnboost.blend(models, nnboost.Dataset(ids, sum(m.predict(ids) for m in models) / 2))
    with pytest.raises(NNBoostError, match="'Column_0' is a number to one model"):
        blend.to_torch(codes=True)


def test_a_module_does_not_mistake_numbered_categories_for_codes():
    matrix = np.column_stack([SIGNAL, FINE % 3, 1 + FINE % 4])
    train_set = nnboost.Dataset(matrix, SIGNAL + matrix[:, 2], categorical_feature=[1, 2])
    booster = nnboost.train(SMALL, train_set, 1)
    with pytest.raises(NNBoostError, match="'Column_2' has numbers for categories"):
        booster.to_torch()
    found = booster.to_torch(codes=True)(torch.tensor(booster.to_matrix(matrix)))
    assert_close(found.detach().numpy(), booster.predict(matrix))


CATEGORIES = {
    "words": [
        "bern",
        "Bern",
        "Việt",
        "New York",
        "Zürich",
        "Straße",
        "ΟΔΟΣ",
        "서울",
        " Chur",
        "1.10",
        "7",
    ],
    "numbers": [0, 10, -3, 0.1, 2.5, 10**18 + 1, 10**18 + 2],
    "truths": [False, True],
}
OTHERS = [
    "",
    " ",
    "Ber",
    "Bernn",
    "nreB",
    "New  York",
    "NewYork",
    "Zurich",
    "STRASSE",
    "😀",
    "Viê\u0323t",
    "1.1",
]
OTHERS += ["10.0", "+10", "010", "1e1", "-0", ".1", "0.10000000149011612", "0.0999755859375", "7.0"]
OTHERS += ["1", "true", "1e999", "nan", "None", "10x", str(10**18), f"00{10**18 + 1}", "Bern" * 600]


@pytest.mark.filterwarnings("ignore:.*unseen")
@pytest.mark.parametrize("kind", CATEGORIES)
def test_a_graph_finds_every_spelling_of_a_category_that_predict_does(kind, tmp_path):
    categories, rng = CATEGORIES[kind], np.random.default_rng(0)
    which = FINE.astype(int) % len(categories)
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(which, pd.Index(categories, object))})
    booster = nnboost.train(SMALL, nnboost.Dataset(frame, which + 1), 2)
    session = serve(booster, tmp_path / "model.onnx")

    def respelled(text):
        cased = "".join(rng.choice([each, each.upper(), each.lower()]) for each in text)
        left, right = rng.choice(["", " ", "\t", "  \n"] + ["\xa0"] * (kind == "words"), 2)
        return left + unicodedata.normalize(rng.choice(["NFC", "NFD"]), cased) + right

    cells = [*map(str, categories), *OTHERS]
    cells = np.array([*cells, *map(respelled, cells * 8)], object)
    expected = booster.predict(pd.DataFrame({"c": cells}))
    assert len(set(expected[: len(categories)])) == len(categories)
    (found,) = session.run(None, {"c": cells})
    assert not cells[abs(found - expected) > 1e-5].tolist()
    for few in (cells[:0], np.array([""], object)):
        assert session.run(None, {"c": few})[0].shape == few.shape


@pytest.mark.filterwarnings("ignore:.*free_raw_data")
def test_a_model_from_lightgbms_bins_exports_them(tmp_path):
    freed = pytest.importorskip("lightgbm").Dataset(TRAIN, SIGNAL, params={"verbosity": -1})
    booster = nnboost.train(SMALL, freed.construct(), 2)
    (found,) = serve(booster, tmp_path / "model.onnx", dtype="float32").run(
        None, {"features": as_matrix(TEST).astype(np.float32)}
    )
    assert_close(found, booster.predict(TEST))


def test_a_value_that_means_missing_does_so_in_the_module():
    matrix = np.nan_to_num(as_matrix(TRAIN), nan=-999)
    train_set = pytest.importorskip("xgboost").DMatrix(matrix, SIGNAL, missing=-999)
    booster = nnboost.train(SMALL, train_set, 2)
    found = booster.to_torch()(torch.tensor(matrix))
    assert_close(found.detach().numpy(), booster.predict(as_matrix(TRAIN)))


def test_a_code_outside_an_ordered_vocabulary_is_missing():
    frame = TRAIN.assign(kind=TRAIN.kind.cat.as_ordered())
    booster = nnboost.train(SMALL, nnboost.Dataset(frame, SIGNAL), 2)
    matrix = as_matrix(TEST)
    matrix[:, 1] = np.resize([-1, 3], len(TEST))
    found = booster.to_torch()(torch.tensor(matrix))
    assert_close(found.detach().numpy(), booster.predict(TEST.assign(kind=None)))


def test_a_matrix_of_another_width_is_refused(booster):
    with pytest.raises(NNBoostError, match=r"3 columns, got shape \(5, 4\)"):
        booster.to_torch()(torch.zeros(5, 4))


def test_trees_are_not_exported():
    lightgbm = pytest.importorskip("lightgbm")
    trees = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(TRAIN, SIGNAL), 2)
    with pytest.raises(NNBoostError, match="tree"):
        nnboost.train(SMALL, nnboost.Dataset(TRAIN, SIGNAL), 1, init_model=trees).to_torch()


def make_orders(n_rows, seed, n_towns=12):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "prediction": rng.normal(size=n_rows),
            "_1": rng.integers(0, 2, n_rows) * 1.0,
            "home town": rng.choice([f"Zürich {i}" for i in range(n_towns)], n_rows),
            "shop": pd.Categorical(rng.integers(0, n_towns, n_rows) * 10),
            "is_new": pd.Categorical(rng.random(n_rows) < 0.5),
            "size": pd.Categorical(rng.choice(list("SML"), n_rows), list("SML"), ordered=True),
            "sold": pd.to_datetime(rng.integers(1.6e9, 1.7e9, n_rows), unit="s"),
        }
    )
    effects = [np.sin(3 * pd.factorize(frame[name], sort=True)[0]) for name in frame.columns[1:-1]]
    label = frame.prediction + sum(effects) + effects[1] * effects[2] + frame.sold.dt.hour / 9
    return frame.mask(rng.random(frame.shape) < 0.1), label


def test_columns_go_in_as_they_are_with_unseen_and_missing_values(tmp_path):
    booster = nnboost.train(SMALL, nnboost.Dataset(*make_orders(600, 0)), 3)
    session = serve(booster, tmp_path / "model.onnx")
    rows, _ = make_orders(300, 1, n_towns=15)
    kinds = ["double", "double", "string", "string", "string", "string", "double"]
    declared = [(each.name, each.type, each.shape) for each in session.get_inputs()]
    assert declared == [(n, f"tensor({k})", ["rows"]) for n, k in zip(rows, kinds, strict=True)]
    expected = booster.predict(rows)
    assert_close(run_on_columns(session, rows), expected)

    rows["home town"] = rows["home town"].str.normalize("NFD")
    rows["shop"] = rows["shop"].astype(float)
    rows["is_new"] = rows["is_new"].map({True: "true", False: "false"})
    assert_close(run_on_columns(session, rows), expected)


def make_sales(n_rows, seed, n_levels):
    rng = np.random.default_rng(seed)
    shop, item = rng.integers(n_levels, size=n_rows), rng.integers(n_levels // 4, size=n_rows)
    frame = pd.DataFrame({"shop": [f"s{i}" for i in shop], "item": item * 1.0})
    return frame.mask(rng.random(frame.shape) < 0.03), np.sin(1.7 * shop * item)


def test_pairs_of_levels_export_with_unseen_and_missing_ones(tmp_path):
    train_set = nnboost.Dataset(*make_sales(3000, 0, 36))
    booster = nnboost.train(SMALL | {"epochs_per_round": 1}, train_set, 1)
    predictor, (rows, _) = booster._predictor, make_sales(300, 1, 44)
    blocks = predictor.model.terms[0].model.encoder.blocks
    (effects,) = (each for each in blocks if isinstance(each, CategoryEffects))
    assert effects.terms[:2].all(axis=0).any()
    expected = booster.predict(rows)
    session = serve(booster, tmp_path / "model.onnx", inputs="columns")
    assert_close(run_on_columns(session, rows), expected)
    matrix = torch.tensor(booster.to_matrix(rows))
    assert_close(booster.to_torch()(matrix).detach().numpy(), expected)


def make_reviews(n_rows, seed):
    rng = np.random.default_rng(seed)
    words = rng.choice(["good", "bad", "fit", "size", "colour", "late", "soft"], (n_rows, 6))
    frame = pd.DataFrame({"a": rng.normal(size=n_rows), "review": [*map(" ".join, words)]})
    return frame, frame.a + (words == "good").sum(1)


def test_a_model_that_reads_text_is_refused(tmp_path):
    pytest.importorskip("onnx")
    booster = nnboost.train(SMALL, nnboost.Dataset(*make_reviews(300, 0)), 1)
    for inputs in (None, "matrix", "columns"):
        with pytest.raises(NNBoostError, match="'review' is read as text"):
            booster.to_onnx(tmp_path / "model.onnx", inputs=inputs)
    with pytest.raises(NNBoostError, match="'review' is read as text"):
        booster.to_torch()


def test_a_text_without_signal_is_no_obstacle(tmp_path):
    (frame, _), (rows, _) = make_reviews(300, 0), make_reviews(40, 1)
    booster = nnboost.train(SMALL, nnboost.Dataset(frame, frame.a), 1)
    expected = booster.predict(rows)
    assert_close(run_on_columns(serve(booster, tmp_path / "model.onnx"), rows), expected)
    found = booster.to_torch()(torch.tensor(booster.to_matrix(rows)))
    assert_close(found.detach().numpy(), expected)


def test_vectors_follow_the_last_column_or_are_inputs_of_their_own(tmp_path):
    numbers = np.random.default_rng(0).normal(size=(300, 6))
    frame = pd.DataFrame(
        {"u": list(numbers[:, 1:3]), "a": numbers[:, 0], "v": list(numbers[:, 3:])}
    )
    label = numbers @ np.arange(6)
    tables = (frame, frame[["v", "a", "u"]])
    models = [nnboost.train(SMALL, nnboost.Dataset(each, label), 1) for each in tables]
    halfway = sum(each.predict(frame) for each in models) / 2
    matrix = np.column_stack([np.zeros(300), frame.a, np.zeros(300), numbers[:, 1:]])
    for booster in (models[0], nnboost.blend(models, nnboost.Dataset(frame, halfway))):
        expected = booster.predict(frame)
        np.testing.assert_array_equal(booster.to_matrix(frame)[:, 3:], matrix[:, 3:])
        assert_close(booster.to_torch()(torch.tensor(matrix)).detach().numpy(), expected)
        session = serve(booster, tmp_path / "model.onnx", inputs="columns")
        assert_close(run_on_columns(session, frame), expected)
    assert session.get_modelmeta().custom_metadata_map["vectors"] == '{"u": 2, "v": 3}'


def test_a_sum_of_models_that_read_their_columns_differently_exports(tmp_path):
    (frame, label), (other, other_label) = make_orders(300, 0), make_orders(300, 1, n_towns=15)
    other = other[other.columns[::-1]].assign(shop=other.shop.astype(float))
    first = nnboost.train(SMALL, nnboost.Dataset(frame, label), 2)
    second = nnboost.train(SMALL, nnboost.Dataset(other, other_label), 2)
    rows, _ = make_orders(100, 2, n_towns=18)
    halfway = (first.predict(rows) + second.predict(rows)) / 2
    blend = nnboost.blend([first, second], nnboost.Dataset(rows, halfway))
    assert all(term.translation for term in blend._predictor.model.terms)
    assert min(blend.blend_weights) > 0.4
    session = serve(blend, tmp_path / "model.onnx", inputs="columns")
    assert_close(run_on_columns(session, rows), blend.predict(rows))
    found = blend.to_torch(codes=True)(torch.tensor(blend.to_matrix(rows)))
    assert_close(found.detach().numpy(), blend.predict(rows))


@pytest.mark.parametrize("booster", ["gbnn"], indirect=True)
@pytest.mark.parametrize(
    "changes",
    [
        {"objective": "regression", "reg_sqrt": True},
        {"objective": "quantile", "alpha": (0.9, 0.1, 0.5)},
        {"objective": "poisson"},
        {"objective": "cross_entropy_lambda"},
        {"objective": "multiclassova", "sigmoid": 2.0},
        {"objective": "smooth_hinge"},
    ],
    ids=lambda changes: changes["objective"],
)
def test_every_link_exports(booster, changes, tmp_path):
    params = booster._predictor.params.model_copy(update=changes)
    linked = booster._of(replace(booster._predictor, params=params), booster._hardware)
    session = serve(linked, tmp_path / "model.onnx", inputs="columns")
    assert_close(run_on_columns(session, TEST), linked.predict(TEST))


class HashedTable(Record):
    """Integer arithmetic in which one wrong bit gives another score."""

    weights: Indices
    keys: Indices
    values: Doubles

    def hashes(self, matrix):
        xp = namespace(matrix)
        cells = xp.astype(xp.floor(matrix), xp.int64)
        return xp.sum(cells * self.weights + 1, axis=1) % (2**61 - 1)

    def __call__(self, matrix):
        xp, hashes = namespace(matrix), self.hashes(matrix)
        places = xp.searchsorted(self.keys, hashes) % len(self.keys)
        is_found = xp.take(self.keys, places) == hashes
        return xp.where(is_found, xp.take(self.values, places), -1.0)[:, None]


@pytest.mark.parametrize("n_columns", [1, 3, 16])
def test_any_record_exports_with_exact_integers(n_columns, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    matrix = rng.uniform(0, 2**20, (300, n_columns))
    table = HashedTable(rng.integers(2**42 // n_columns, size=n_columns), None, rng.random(400))
    known = table.hashes(matrix[:200])
    table = replace(table, keys=np.sort(np.r_[known, known - 1]))
    expected = table(matrix)[:, 0]
    assert (expected >= 0).sum() == 200
    monkeypatch.setattr("nnboost._export.function.scoring_step", lambda _: table)
    booster = nnboost.train(SMALL, nnboost.Dataset(matrix, SIGNAL), 1)
    session = serve(booster, tmp_path / "model.onnx", dtype="float64")
    np.testing.assert_array_equal(*session.run(None, {"features": matrix}), expected)
    np.testing.assert_array_equal(booster.to_torch()(torch.tensor(matrix)), expected)


def test_a_model_with_no_rounds_exports(tmp_path):
    booster = nnboost.Booster(SMALL, nnboost.Dataset(TRAIN, SIGNAL))
    session = serve(booster, tmp_path / "model.onnx", inputs="columns")
    assert_close(run_on_columns(session, TEST), booster.predict(TEST))


def test_a_graph_past_the_limit_is_refused_and_the_earlier_file_kept(
    booster, tmp_path, monkeypatch
):
    path = tmp_path / "model.onnx"
    serve(booster, path)
    earlier = path.read_bytes()
    monkeypatch.setattr("nnboost._export.onnx_file._MOST_BYTES", len(earlier) - 1)
    with pytest.raises(NNBoostError, match="at most 2 GB"):
        booster.to_onnx(path)
    assert path.read_bytes() == earlier


@pytest.mark.parametrize("booster", ["gbnn"], indirect=True)
@pytest.mark.parametrize("option", ["inputs", "dtype"])
def test_an_unknown_option_is_named(booster, option, tmp_path):
    with pytest.raises(NNBoostError, match=f"{option} must be .*, not 'frame'"):
        serve(booster, tmp_path / "model.onnx", **{option: "frame"})


def test_a_module_with_lookup_tables_is_not_narrowed_to_float32():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    y = rng.normal(size=(12, 12))[*(12 * X).astype(int).T]
    params = {"num_members": 2, "hidden_size": 16, "max_tables": 16, "epochs_per_round": 1}
    params |= {"encoding": "plain", "verbosity": -1, "num_threads": 1}
    module = nnboost.train(params, nnboost.Dataset(X, y), 12).to_torch().float()
    with pytest.raises(NNBoostError, match="lookup tables need float64"):
        module(torch.tensor(X).float())
