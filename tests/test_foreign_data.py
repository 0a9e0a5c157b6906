import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from tables import assert_same_rows, fitted, mixed_frame, read

import nnboost
from nnboost.dataset import Dataset, as_dataset
from nnboost.errors import NNBoostError
from nnboost_adapters.lightgbm_bins import parse_features

pytestmark = pytest.mark.filterwarnings("ignore:Only the bins")

QUIET = {"verbose": -1, "num_threads": 1}
FRAME = mixed_frame()
LABEL = np.arange(300.0) % 7


@pytest.fixture
def lgb():
    return pytest.importorskip("lightgbm")


@pytest.fixture
def xgb():
    return pytest.importorskip("xgboost")


@pytest.mark.parametrize("is_constructed", [False, True])
@pytest.mark.parametrize("categorical", ["auto", ["colour", "count"], ["net income"]])
def test_a_lightgbm_dataset_with_its_data_is_read_and_left_alone(lgb, is_constructed, categorical):
    frame = FRAME.assign(**{"net income": FRAME["count"] * 2})
    options = {"weight": LABEL, "categorical_feature": categorical, "free_raw_data": False}
    theirs = lgb.Dataset(frame, LABEL, params=QUIET, **options)
    before = dict(vars(theirs.construct() if is_constructed else theirs))
    ours = as_dataset(theirs).construct()
    assert_same_rows(ours, Dataset(frame, **options))
    assert ours.get_feature_name() == list(frame)
    assert_array_equal(ours.get_weight(), LABEL)
    assert all(vars(theirs)[name] is value for name, value in before.items())


@pytest.mark.filterwarnings("ignore:Overriding the parameters")
@pytest.mark.parametrize("is_constructed", [False, True])
def test_nested_subsets_and_references(lgb, is_constructed):
    options = {"categorical_feature": [1, 3], "free_raw_data": False}
    root = lgb.Dataset(FRAME, LABEL, group=[100, 200], params=QUIET, **options)
    part, valid = root.subset(range(0, 300, 2)).subset(range(40, 70)), root.create_valid(FRAME[:50])
    if is_constructed:
        part.construct(), valid.construct()
    assert_same_rows(part, Dataset(FRAME[80:140:2], **options))
    assert_array_equal(as_dataset(part).get_label(), LABEL[80:140:2])
    assert_array_equal(as_dataset(part).get_group(), [10, 20])
    assert_same_rows(valid, Dataset(FRAME[:50], **options))


def test_lightgbm_sequences_and_text_files(lgb, tmp_path):
    x = FRAME.drop(columns="colour").to_numpy()

    class Rows(lgb.Sequence):
        __getitem__, __len__ = x.__getitem__, x.__len__

    np.savetxt(tmp_path / "x.csv", np.column_stack([LABEL, x]), delimiter=",")
    np.savetxt(tmp_path / "x.csv.weight", LABEL)
    assert_same_rows(lgb.Dataset(Rows()), Dataset(x))
    assert_same_rows(lgb.Dataset(tmp_path / "x.csv"), Dataset(x))
    assert_array_equal(as_dataset(lgb.Dataset(tmp_path / "x.csv")).construct().get_weight(), LABEL)


def test_the_scores_of_an_init_model_are_not_an_init_score(lgb):
    dataset = lgb.Dataset(FRAME, LABEL, free_raw_data=False)
    lgb.train(QUIET, dataset, 1, init_model=lgb.train(QUIET, dataset, 1))
    assert dataset.init_score is not None
    assert as_dataset(dataset).construct().get_init_score() is None


def awkward_frame(seed):
    random = np.random.default_rng(seed)
    return mixed_frame(300, seed).assign(
        constant=pd.Categorical(["same"] * 300),
        tail=np.exp(random.normal(size=300) * 4),
        flag=random.integers(0, 2, 300),
        size=pd.Categorical(random.choice(list("SML"), 300), list("SML"), ordered=True),
        rare=np.where(random.random(300) < 0.85, 0, -random.random(300)),
        huge=random.choice([-np.inf, 1, 1e30, np.inf], 300),
        id=pd.Categorical(random.choice([50, 10], 300)),
    )


@pytest.mark.parametrize(
    "params", [{}, {"max_bin": 7}, {"zero_as_missing": True}, {"use_missing": False}]
)
def test_a_freed_dataset_is_binned_as_lightgbm_bins_it(lgb, params):
    frame, new = awkward_frame(0), awkward_frame(1)
    new.loc[:20, ["tail", "count"]] = np.nan
    freed = lgb.Dataset(frame, LABEL)
    booster = lgb.train(QUIET | params, freed, 10)
    assert freed.data is None
    with pytest.warns(UserWarning, match="free_raw_data=False") as caught:
        schema = fitted(freed)
    assert len(caught) == 1
    assert schema.vocabularies == {1: ["blue", "green", "red"], 7: ["S", "M", "L"], 10: [10, 50]}
    assert_array_equal(read(schema, as_dataset(freed)), read(schema, frame))
    binned = read(schema, new)
    assert_array_equal(binned, read(schema, as_dataset(freed.create_valid(new).construct())))
    # Trees see only bins, so they cannot tell the values that stand for bins from the real ones.
    twin = new.copy()
    for i in set(schema.numeric) - {4, 7}:
        twin.isetitem(i, binned[:, i])
    assert_array_equal(booster.predict(twin), booster.predict(new))


@pytest.mark.parametrize("n_levels", [2, 3, 4, 5])
def test_freed_categories_of_any_number_keep_their_labels(lgb, n_levels):
    labels = pd.Categorical([f"level {row % n_levels}" for row in range(300)])
    frame = pd.DataFrame({"a": labels, "b": labels[::-1], "constant": pd.Categorical(["x"] * 300)})
    freed = as_dataset(lgb.Dataset(frame, LABEL, params=QUIET).construct())
    schema = fitted(frame)
    assert_array_equal(read(schema, freed), np.c_[read(schema, frame)[:, :2], [np.nan] * 300])


def test_bundled_sparse_columns_and_binary_files(lgb, tmp_path, monkeypatch):
    monkeypatch.setattr("nnboost_adapters.lightgbm_bins._CELLS_PER_CHUNK", 400)
    x = sparse.csr_matrix(np.eye(6)[np.arange(300) % 6] * (1 + LABEL[:, None]))
    lgb.Dataset(x, LABEL, params=QUIET, weight=LABEL).save_binary(tmp_path / "x.bin")
    theirs = lgb.Dataset(tmp_path / "x.bin", params=QUIET)
    schema, ours = fitted(theirs), as_dataset(theirs.subset(range(100)))
    assert theirs._handle is None
    assert_array_equal(read(schema, ours), read(schema, x[:100]))
    np.testing.assert_allclose(read(schema, ours), x[:100].toarray(), atol=0.26)
    assert_array_equal(ours.get_weight(), LABEL[:100])


def test_bins_that_cannot_be_trusted_are_refused(lgb, monkeypatch):
    flags = np.arange(300) % 2
    twins = pd.DataFrame({"a": flags, "b": pd.Categorical(flags + 5, ordered=True)})
    with pytest.raises(NNBoostError, match=r"which columns.*free_raw_data=False"):
        as_dataset(lgb.Dataset(twins, LABEL, params=QUIET).construct())
    monkeypatch.setattr(lgb.Dataset, "feature_num_bin", lambda *_: 3)
    with pytest.raises(NNBoostError, match=r"feature_num_bin.*free_raw_data=False"):
        as_dataset(lgb.Dataset(FRAME, LABEL, params=QUIET).construct())


def test_fuzzed_bins_are_read_or_refused(lgb, tmp_path, monkeypatch):
    freed = lgb.Dataset(awkward_frame(0), LABEL, params=QUIET | {"max_bin": 4})
    freed.save_binary(tmp_path / "x.bin")
    content, random = (tmp_path / "x.bin").read_bytes(), np.random.default_rng(0)
    for size in range(0, len(content) - 8, 37):
        with pytest.raises(ValueError, match="past the end"):
            parse_features(content[:size])
    assert as_dataset(freed).num_data() == 300
    changed, n_refused = bytearray(), 0
    monkeypatch.setattr(lgb.Dataset, "save_binary", lambda _, path: path.write_bytes(changed))
    for _ in range(100):
        changed[:] = content
        for position in random.integers(0, len(content), 4):
            changed[position] = random.choice([0, 1, 2, 127, 255])
        try:
            dataset = as_dataset(freed)
            assert not np.isinf(read(fitted(dataset), dataset)).any()
        except NNBoostError:
            n_refused += 1
    assert 10 < n_refused < 100


def test_a_dmatrix_has_the_rows_of_its_frame(xgb):
    dmatrix = xgb.DMatrix(FRAME, enable_categorical=True)
    assert_same_rows(dmatrix, Dataset(FRAME))
    recoded = FRAME.assign(colour=FRAME.colour.cat.reorder_categories(["blue", "red", "green"]))
    schema = fitted(dmatrix)
    assert_array_equal(
        read(schema, xgb.DMatrix(recoded, enable_categorical=True)), read(schema, FRAME)
    )
    assert as_dataset(dmatrix).construct().get_label() is None


def test_every_route_trains_the_same_model(lgb, xgb):
    def predictions(dataset):
        params = {"hidden_size": 16, "num_members": 2, "epochs_per_round": 10} | QUIET
        return nnboost.train(params, dataset, 2).predict(FRAME)

    label = 2.0 * FRAME["count"] + (FRAME.colour == "red")
    expected = predictions(Dataset(FRAME, label))
    assert_array_equal(predictions(lgb.Dataset(FRAME, label)), expected)
    assert_array_equal(predictions(xgb.DMatrix(FRAME, label, enable_categorical=True)), expected)
    freed = lgb.Dataset(FRAME, label, params=QUIET).construct()
    assert np.corrcoef(predictions(freed), label)[0, 1] > 0.9


def test_the_fields_of_a_dmatrix(xgb):
    x = np.arange(8.0).reshape(4, 2)
    ours = as_dataset(
        xgb.DMatrix(x, x, base_margin=-x, qid=[1, 2, 2, 2], weight=[2, 3])
    ).construct()
    assert_array_equal(ours.get_label(), x)
    assert_array_equal(ours.get_init_score(), -x)
    assert_array_equal(ours.get_group(), [1, 3])
    assert_array_equal(ours.get_weight(), [2, 3, 3, 3])


@pytest.mark.parametrize("objective", ["count:poisson", "multi:softprob", "survival:cox"])
def test_predict_adds_the_base_margin_as_xgboost_does(xgb, objective):
    rng, width = np.random.default_rng(0), 7 if objective == "multi:softprob" else 1
    x, margin = rng.normal(size=(300, 2)), rng.normal(size=(300, width)).squeeze()
    rows = xgb.DMatrix(x, LABEL, base_margin=margin, nthread=1)
    trees = xgb.train({"objective": objective, "num_class": width, "nthread": 1}, rows, 2)
    ours = nnboost.blend([trees], rows)
    for options in ({}, {"output_margin": True}):
        assert_allclose(ours.predict(rows, **options), trees.predict(rows, **options), 1e-4, 1e-5)
    with_margin = ours.predict(rows, raw_score=True) + margin
    assert_allclose(with_margin, trees.predict(rows, output_margin=True), atol=1e-5)
    if objective == "survival:cox":
        expected = ours.predict_survival(x, [3], init_score=margin)
        assert_allclose(ours.predict_survival(rows, [3]), expected, atol=1e-5)
    with pytest.raises(NNBoostError, match="base_margin has shape"):
        ours.predict(xgb.DMatrix(x, base_margin=x))


def test_a_classifier_takes_no_margin_for_a_probability():
    model = nnboost.LGBMClassifier(n_estimators=1, hidden_size=16, num_members=2, **QUIET)
    model.fit(FRAME, LABEL > 3)
    assert_array_equal(model.predict(FRAME, output_margin=True), model.decision_function(FRAME))


def test_later_input_is_missing_where_xgboost_would_say_so(xgb):
    x = np.array([[0, -999.9, 2]])
    dmatrix = xgb.DMatrix(x, missing=-999.9)
    schema = fitted(dmatrix)
    for data in (dmatrix, x):
        assert_array_equal(read(schema, data), [[0, np.nan, 2]])
    assert_array_equal(read(schema, sparse.csr_array(x)), [[np.nan, np.nan, 2]])


def test_a_wide_thin_dmatrix_stays_sparse(xgb):
    x = sparse.eye(5000, format="csr")
    schema = fitted(xgb.DMatrix(x))
    assert schema.read(xgb.DMatrix(x)).is_sparse
    assert_array_equal(read(schema, np.where(x[:2].toarray(), 1, np.nan)), read(schema, x[:2]))


def test_a_quantile_dmatrix_bins_later_input_the_same_way(xgb):
    frame, new = FRAME.assign(fine=np.linspace(1, 2, 300), one=1.0), mixed_frame(seed=1)
    new = new.assign(fine=np.linspace(0, 3, 300), one=np.nan)
    binned = xgb.QuantileDMatrix(frame, max_bin=16, enable_categorical=True)
    schema = fitted(binned)
    assert_array_equal(read(schema, binned), read(schema, frame))
    assert len(np.unique(read(schema, frame)[:, 4])) == 16
    valid = xgb.QuantileDMatrix(new, max_bin=16, enable_categorical=True, ref=binned)
    assert_array_equal(read(schema, valid), read(schema, new))


def test_labels_that_xgboost_cuts_short_are_refused(xgb):
    frame = pd.DataFrame({"town": pd.Categorical(["Bern", "Zürich"])})
    with pytest.raises(NNBoostError, match="non-ASCII categories of column 'town'"):
        as_dataset(xgb.DMatrix(frame, enable_categorical=True))
