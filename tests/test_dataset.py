import doctest
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from tables import assert_same_rows, damaged, fitted, mixed_frame, read

from nnboost._data.schema import Schema
from nnboost._utils import files
from nnboost.dataset import Dataset, Sequence
from nnboost.errors import NNBoostError

X = np.arange(12.0).reshape(6, 2)
FIELDS = {
    "label": [0, 1, 2, 3, 4, 5],
    "weight": [1, 2, 1, 0.5, 1, 0],
    "init_score": np.arange(18).reshape(6, 3) / 7,
    "group": [2, 1, 3],
    "position": [0, 1, 0, 0, 1, 2],
}


def test_every_method_has_lightgbms_signature():
    theirs = pytest.importorskip("lightgbm").Dataset

    def arguments(method):
        parameters = inspect.signature(method).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is not p.KEYWORD_ONLY]

    for name, method in inspect.getmembers(theirs, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            assert arguments(getattr(Dataset, name)) == arguments(method), name


@pytest.mark.parametrize("rows", [None, [4, 0, 1, 5]])
def test_fields_equal_lightgbms(rows):
    lightgbm = pytest.importorskip("lightgbm")
    pair = [kind(X, params={"verbose": -1}, **FIELDS) for kind in (Dataset, lightgbm.Dataset)]
    ours, theirs = (d.construct() if rows is None else d.subset(rows).construct() for d in pair)
    for field in FIELDS.keys() - ({"position"} if rows else set()):  # LightGBM's subsets lose it
        assert_array_equal(ours.get_field(field), theirs.get_field(field), strict=True)
    assert_array_equal(ours.get_group(), theirs.get_group())
    assert (ours.num_data(), ours.num_feature()) == (theirs.num_data(), theirs.num_feature())
    assert ours.get_feature_name() == theirs.get_feature_name()


def test_data_in_memory_needs_no_torch_no_tree_library_and_no_file_reader():
    code = (
        "import sys, nnboost; from nnboost._data.schema import Schema;"
        "Schema.fit(nnboost.Dataset([[1, 'a']], [1])).read([[1, 'a']]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"torch", "sklearn", "lightgbm", "xgboost", "pyarrow.parquet", "pyarrow.csv"}
    assert not {*heavy, "nnboost._data.readers"} & set(loaded)


@pytest.mark.parametrize("documented", [Dataset, Sequence])
def test_the_examples_in_the_docstrings_run(documented):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(documented):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0


def test_repr_says_what_is_held_and_constructs_nothing():
    whole = Dataset(X, X[:, 0], group=[6])
    assert repr(whole) == "<Dataset: 6 rows, 2 columns, with label, group>"
    part = whole.subset([0, 1]).set_weight([1, 2])
    assert repr(part) == "<Dataset: 2 rows, 2 columns, with label, weight, group>"
    assert whole.data is X
    assert repr(whole.construct()) == "<Dataset: 6 rows, 2 columns, with label, group>"
    assert repr(Dataset([[1, "a", 2]] * 1200)) == "<Dataset: 1,200 rows, 3 columns>"
    assert repr(Dataset("absent.csv")) == "<Dataset: the file 'absent.csv'>"
    assert repr(Dataset(None)) == "<Dataset: not constructed>"


@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        ("label", [0, 1, np.nan, 3, np.nan, 5], "label must be finite, but row 2 is NaN"),
        ("label", pa.array([0, None, 2, 3, 4, 5]), "row 1 is NaN"),
        ("label", pd.array([0, None, 2, 3, 4, 5]), "row 1 is NaN"),
        ("label", [[np.nan, 1]] * 5 + [[0, -np.inf]], "row 5, column 1 is -inf"),
        ("label", list("01a345"), "label must be a number, but row 2 is 'a'"),
        ("label", [1, 2], r"Length of label \(2\).*\(6\)"),
        ("weight", [1, 1, 1, -1, 1, 1], "weight must be zero or more, but row 3 is -1"),
        ("weight", np.ones((6, 2)), "one column"),
        ("init_score", [0, -np.inf, 0, 0, 0, 0], "init_score must be finite, but row 1"),
        ("group", [1, 1, 2, 2, 3, 3], "size of each query"),
        ("group", [7, -1], "row 1 is -1"),
        ("position", [0, 0.5, 0, 0, 0, 0], "whole number"),
    ],
)
def test_a_bad_field_is_named_with_its_first_row(field, values, message):
    with pytest.raises(NNBoostError, match=message):
        Dataset(X, **{field: values}).construct()
    with pytest.raises(NNBoostError, match=message):
        Dataset(X).construct().set_field(field, values)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": np.zeros((0, 2))}, NNBoostError, "empty"),
        ({"data": [1, 2]}, NNBoostError, "2 dimensional"),
        ({"data": [[1, 2], [3]]}, NNBoostError, "differ in length"),
        ({"data": {1, 2}}, TypeError, "from set"),
        ({"data": "absent.csv"}, NNBoostError, "no such file"),
        ({"data": sparse.csr_array((1, 10**10))}, NNBoostError, "limit"),
        ({"label": {"a": 1}}, TypeError, r"Wrong type\(dict\) for label"),
        ({"feature_name": ["a"]}, NNBoostError, r"feature_name\(1\)"),
        ({"feature_name": ["a", "a"]}, NNBoostError, "more than one"),
        ({"categorical_feature": [2]}, NNBoostError, "has column 2"),
        ({"categorical_feature": ["column_1"]}, TypeError, "did you mean 'Column_1'"),
        ({"reference": X}, TypeError, "Reference"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        Dataset(**{"data": X} | arguments).construct()


def test_labels_keep_their_digits_and_their_gaps():
    assert_array_equal(Dataset(X, 1e9 + X[:, :1]).construct().get_label(), 1e9 + X[:, 0])
    label = pd.DataFrame(X).mask(X == 3)
    assert_array_equal(Dataset(X, label).construct().get_label(), label)


def test_a_flat_init_score_holds_one_class_after_another():
    dataset = Dataset(X, init_score=FIELDS["init_score"].ravel("F")).construct()
    assert_array_equal(dataset.get_init_score(), FIELDS["init_score"])


def test_the_callers_objects_are_left_alone():
    unsorted = sparse.csr_matrix(([1.0, 0, 2], [1, 0, 1], [0, 3]), shape=(1, 2))
    label, params = np.array([0.1]), {"zero_as_missing": True}
    dataset = Dataset(unsorted, label, params=params)._update_params({"cat_column": [0]})
    assert_array_equal(read(fitted(dataset), dataset), [[np.nan, 3]])  # a constant category
    dataset.get_label()[0] = 9
    assert (unsorted.data.tolist(), label[0]) == ([1, 0, 2], 0.1)
    assert dataset.params == params == {"zero_as_missing": True}
    assert fitted(dataset._update_params({})).categorical == ()


def test_subsets_nest_and_fit_their_own_vocabulary():
    frame = pd.DataFrame({"text": list("abcdef"), "id": range(6)})
    whole = Dataset(frame, categorical_feature=["id"], free_raw_data=False, **FIELDS)
    part = whole.subset([5, 1, 2, 4]).subset(np.array([0, 3]))
    assert_array_equal(part.get_label(), [1, 5])
    assert_array_equal(part.get_group(), [1, 1])
    assert fitted(part.set_weight(None)).vocabularies == {0: ["b", "f"], 1: [1, 5]}
    pd.testing.assert_frame_equal(part.get_data(), frame.iloc[[1, 5]])
    assert len(part.get_ref_chain()) == 3
    with pytest.raises(NNBoostError, match="row 6"):
        whole.subset([6]).construct()


def test_a_freed_dataset_still_trains_but_hides_its_data():
    dataset = Dataset(X).construct()
    with pytest.raises(NNBoostError, match="free_raw_data=False"):
        dataset.get_data()
    dataset.set_categorical_feature([1]).set_feature_name(["a", "b"])
    assert_same_rows(pickle.loads(pickle.dumps(dataset)), Dataset(X, categorical_feature=[1]))


@pytest.mark.parametrize("right", [X + 1, sparse.csr_matrix(X + 1), pd.DataFrame(X + 1)])
@pytest.mark.parametrize("left", [X, sparse.csc_matrix(X), pd.DataFrame(X, index=range(1, 7))])
def test_adding_features(left, right):
    options = {"feature_name": ["a", "b"], "free_raw_data": False}
    first, second = Dataset(left, **options), Dataset(right, categorical_feature=[0], **options)
    with pytest.raises(ValueError, match="must be constructed"):
        first.add_features_from(second)
    first.construct().add_features_from(second.construct())
    assert first.get_feature_name() == ["a", "b", "D2_a", "D2_b"]
    assert (type(first.get_data()), first.get_data().shape) == (type(left), (6, 4))
    assert_same_rows(first, Dataset(np.hstack([X, X + 1]), categorical_feature=[2]))


def saved_datasets():
    frame = mixed_frame(6).assign(
        text=list("aébé c"), day=pd.Timestamp("2020-01-01"), cut=pd.cut(range(6), 2)
    )
    yield Dataset(frame, **FIELDS)
    yield Dataset(
        frame, feature_name=list("abcdefg"), categorical_feature=["d", "e", "f"], **FIELDS
    )
    yield Dataset(sparse.csr_array(X), categorical_feature=[0], **FIELDS).subset([0, 2])


@pytest.mark.parametrize("dataset", list(saved_datasets()))
def test_a_saved_dataset_loads_the_same(tmp_path, dataset):
    dataset.save_binary(tmp_path / "rows.bin")
    loaded = Dataset(tmp_path / "rows.bin").construct()
    assert fitted(loaded).state() == fitted(dataset).state()
    assert_same_rows(loaded, dataset)
    for field in FIELDS:
        assert_array_equal(loaded.get_field(field), dataset.get_field(field), strict=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dataset", list(saved_datasets()))
def test_fuzzed_files_with_a_true_checksum_load_or_are_refused(tmp_path, dataset):
    path, random, n_refused = tmp_path / "rows.bin", np.random.default_rng(0), 0
    dataset.save_binary(path)
    header, arrays = files.unpack("Dataset", path.read_bytes())
    for trial in range(150):
        name = sorted(arrays)[random.integers(len(arrays))]
        array = arrays[name]
        wrong = [array[1:], -array, array * 1000, array[None], array.ravel()[0], array + 0.5]
        if trial % 3:
            path.write_bytes(files.pack("Dataset", damaged(header, random), arrays))
        else:
            path.write_bytes(
                files.pack("Dataset", header, arrays | {name: wrong[random.integers(6)]})
            )
        try:
            loaded = Dataset(path)
            assert len(read(Schema.fit(loaded), loaded)) == loaded.num_data()
        except NNBoostError:
            n_refused += 1
    assert 50 < n_refused < 150


def test_weights_are_float32_unless_beyond_its_range():
    def weights(values):
        return Dataset(np.eye(2), weight=values).construct().get_weight()

    assert_array_equal(weights([0.7, 0.1]), np.float32([0.7, 0.1]), strict=True)
    for extreme in (1e-60, 1e60):
        assert weights([0.7, extreme]).tolist() == [0.7, extreme]


def test_an_array_takes_the_names_of_its_reference():
    named = Dataset(np.eye(2), feature_name=["a", "b"])
    assert named.create_valid(np.eye(2)).get_feature_name() == ["a", "b"]
