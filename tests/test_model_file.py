import base64
import copy
import pickle

import numpy as np
import pytest
import safetensors
from numpy.testing import assert_allclose, assert_array_equal
from small_tasks import METHODS, dataset, small, table

import nnboost
from nnboost import NNBoostError
from nnboost._utils import files

FRAME, _ = table(20, seed=1)


@pytest.fixture(scope="module", params=METHODS)
def booster(request):
    return nnboost.train(small(boosting=request.param), dataset(), 3)


def bytes_of(booster):
    return base64.b64decode(booster.model_to_string())


def load(content):
    return nnboost.Booster(model_str=base64.b64encode(content).decode())


def test_file_string_and_pickle_hold_the_same_bytes(booster, tmp_path):
    path = tmp_path / "model.nnb"
    booster.save_model(path)
    assert path.read_bytes() == bytes_of(booster)
    assert path.read_bytes() in pickle.dumps(booster)
    with safetensors.safe_open(path, "numpy") as file:
        assert list(file.metadata()) == ["nnboost"]
    loaded = nnboost.Booster(model_file=path)
    assert_array_equal(loaded.predict(FRAME), booster.predict(FRAME))
    assert bytes_of(loaded) == bytes_of(booster)
    assert loaded.params["hidden_size"] == 16
    assert "num_threads" not in loaded.params


def test_a_saved_slice_is_that_slice(booster):
    loaded = nnboost.Booster(model_str=booster.model_to_string(2, start_iteration=1))
    assert loaded.current_iteration() == 2
    assert_allclose(loaded.predict(FRAME), booster.predict(FRAME, 1, 2))


def test_an_earlier_round_of_a_loaded_model_is_right_or_refused(booster):
    try:
        predictions = load(bytes_of(booster)).predict(FRAME, num_iteration=1)
    except NNBoostError:
        assert booster.params["boosting"] != "gbnn"
    else:
        assert_array_equal(predictions, booster.predict(FRAME, num_iteration=1))


def test_a_bad_file_says_what_is_wrong(booster, tmp_path):
    content, path = bytes_of(booster), tmp_path / "bad"
    for bad, message in [
        (content[:-10], "truncated"),
        (content[:-1] + bytes([content[-1] ^ 1]), "altered"),
        (content.replace(b'format\\":3', b'format\\":9', 1), "newer"),
        (b"tree\nversion=v4\nnum_class=1\n", "LightGBM's"),
        (files.pack("model", {}, {}), "corrupt"),
    ]:
        path.write_bytes(bad)
        with pytest.raises(NNBoostError, match=f"bad: .*{message}"):
            nnboost.Booster(model_file=path)
    with pytest.raises(NNBoostError, match="no such file"):
        nnboost.Booster(model_file=tmp_path / "absent")
    with pytest.raises(NNBoostError, match="not an nnboost model"):
        nnboost.Booster(model_str="hello, world")


def places(node):
    """Every (container, key) in some JSON."""
    keys = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    return [place for key in keys for place in [(node, key), *places(node[key])]]


@pytest.mark.slow
def test_a_false_header_with_a_true_checksum_is_refused_or_harmless(booster):
    rng, n_refused = np.random.default_rng(0), 0
    junk = [None, -1, 0, 3, 10**12, 1.5, float("nan"), "x", [], [10**9], {}, True]
    original = files.unpack("model", bytes_of(booster))
    for _ in range(250):
        header, arrays = copy.deepcopy(original)
        if rng.random() < 0.7:
            options = places(header)
            container, key = options[rng.integers(len(options))]
            container[key] = junk[rng.integers(len(junk))]
        else:
            name = rng.choice(sorted(arrays))
            array = np.atleast_1d(arrays.pop(name))
            shapes = [array[:-1], array[..., :-1], array.ravel(), array[None], array != 0]
            if (choice := rng.integers(len(shapes) + 1)) < len(shapes):
                arrays[name] = shapes[choice]
        try:
            predictions = load(files.pack("model", header, arrays)).predict(FRAME)
        except NNBoostError:
            n_refused += 1
        else:
            assert len(predictions) == len(FRAME)
            assert not np.isnan(predictions).any()
    assert n_refused > 100


def test_every_array_of_the_networks_is_checked(booster):
    header, arrays = files.unpack("model", bytes_of(booster))
    names = [name for name in arrays if ".members.0." in name]
    assert len(names) > 10
    for name in names:
        for damaged in (arrays[name] * np.nan, arrays[name] > 0):
            with pytest.raises(NNBoostError, match="corrupt"):
                load(files.pack("model", header, arrays | {name: damaged}))


@pytest.mark.parametrize("change", [{"name": "poisson"}, {"learned": {"start": [0.0, 1.0]}}])
def test_the_state_of_another_objective_is_refused(booster, change):
    header, arrays = files.unpack("model", bytes_of(booster))
    header["objective"] |= change
    with pytest.raises(NNBoostError, match="does not fit its objective"):
        load(files.pack("model", header, arrays))
