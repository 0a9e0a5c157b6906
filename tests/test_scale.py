"""What keeps large tables within memory, shown on small ones. benchmarks/scale.py has the large."""

import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from small_tasks import METHODS, dataset, small, table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import nnboost
from nnboost._boosting.settings import resolve
from nnboost._params import Params


class LargestTensor(TorchDispatchMode):
    n_bytes = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        tensors = [each for each in tree_leaves(result) if hasattr(each, "untyped_storage")]
        self.n_bytes = max([self.n_bytes, *(each.untyped_storage().nbytes() for each in tensors)])
        return result


def numpys_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def mapped(values, path):
    np.save(path / "table.npy", values)
    return np.load(path / "table.npy", mmap_mode="r")


@pytest.mark.parametrize("boosting", METHODS)
@pytest.mark.parametrize("cache_bytes", [0, 1 << 30])
def test_a_memory_map_gives_the_model_of_its_array(boosting, cache_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr("nnboost._learners.inputs.HOST_CACHE_BYTES", cache_bytes)
    frame, label = table()
    values = frame.assign(colour=np.arange(len(frame)) % 7).to_numpy()

    def run(values):
        train_set = nnboost.Dataset(values, label, categorical_feature=[3])
        params = small(boosting=boosting, epochs_per_round=4)
        booster = nnboost.train(params, train_set, 2, valid_sets=[train_set.subset(range(50))])
        return booster.model_to_string(), booster.best_score

    assert run(mapped(values, tmp_path)) == run(values)


def test_a_memory_map_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr("nnboost._learners.inputs.HOST_CACHE_BYTES", 0)
    monkeypatch.setattr("nnboost._encoding.fitting._SAMPLE_VALUES", 0)
    values = mapped(np.random.default_rng(0).random((60_000, 100), np.float32), tmp_path)
    params = small(encoding="plain", epochs_per_round=0.05, num_members=1)
    with LargestTensor() as largest:
        nnboost.train(params, nnboost.Dataset(values, values[:, 0]), 1)
    assert largest.n_bytes < values.nbytes / 2


def test_a_wide_sparse_table_is_never_made_dense():
    matrix = sparse.random_array((3000, 20_000), density=0.0005, rng=0, format="csr")
    train_set, params = nnboost.Dataset(matrix, matrix.sum(1)), small(epochs_per_round=1)
    booster, peak = numpys_peak(lambda: nnboost.train(params, train_set, 1))
    assert peak < 3000 * 20_000 * 4 / 3
    assert numpys_peak(lambda: booster.predict(matrix))[1] < 20e6


@pytest.mark.parametrize("boosting", METHODS)
def test_working_in_chunks_changes_nothing(boosting, monkeypatch):
    frame, label = table()
    params = small(boosting=boosting, objective="multiclass", num_class=3, epochs_per_round=4)

    def run():
        train_set = nnboost.Dataset(frame, np.digitize(label, [0, 2]))
        return nnboost.train(params, train_set, 2).predict(frame)

    whole = run()
    monkeypatch.setattr("nnboost._boosting.newton._CHUNK_VALUES", 100)
    monkeypatch.setattr("nnboost._utils.arrays._CHUNK_VALUES", 100)
    assert_allclose(run(), whole, atol=1e-3)


@pytest.mark.parametrize("boosting", METHODS)
@pytest.mark.parametrize(
    ("params", "to_change"),
    [
        ({"hidden_size": 10**7}, "hidden_size"),
        ({"hidden_size": 10**200}, "hidden_size"),
        ({"num_layers": 10**6}, "num_layers"),
        ({"num_members": 10**6}, "num_members"),
        ({"num_threads": 10**6}, "num_threads"),
        ({"objective": "multiclass", "num_class": 10**9}, "num_class"),
        ({"objective": "multiclassova", "num_class": 1000}, "num_class"),
        ({"batch_size": 10**12, "hidden_size": 256}, "batch_size"),
        ({"epochs_per_round": 10**9}, "epochs_per_round"),
        ({"epochs_per_round": 200}, "epochs_per_round"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_allocated(
    boosting, params, to_change, monkeypatch
):
    monkeypatch.setattr("nnboost._learners.backend.Backend.device_bytes", lambda _: 5 * 10**8)
    train_set = nnboost.Dataset(np.arange(100_000.0)[:, None], np.arange(100_000) % 2)
    start = time.process_time()
    with LargestTensor() as largest, pytest.raises(nnboost.NNBoostError, match=to_change):
        nnboost.train(small(boosting=boosting) | params, train_set, 1)
    assert largest.n_bytes < 10e6
    assert time.process_time() - start < 10


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
@pytest.mark.parametrize("n_rows", [20_000, 200_000, 700_000, 2_000_000])
def test_grownet_keeps_its_stacked_layers_within_a_bound(preset, n_rows):
    def settings(**params):
        return resolve(Params(boosting="grownet", preset=preset, **params), n_rows, 1)

    def widths(**params):
        return settings(**params).groups[0].learner.hidden_widths

    assert n_rows * (2 * settings().n_members + 3) * widths()[-1] * 4 <= 0.64e9
    assert (len(set(widths())) == 1) == (n_rows == 20_000)
    assert widths(hidden_size=100) == (100, 100)
    assert settings(num_members=5).n_members == 5


def test_grownet_goes_on_from_layers_of_another_width(monkeypatch):
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = x[:, 0] * x[:, 1]
    params = {"boosting": "grownet", "num_members": 1, "holdout": "none", "verbosity": -1}
    train_set = nnboost.Dataset(x, y)
    wide = nnboost.train(params, train_set, 1)
    monkeypatch.setattr("nnboost._boosting.settings.MAX_STACKED_BYTES", 0)
    narrow = nnboost.train(
        params, train_set, 2, [train_set], init_model=wide, keep_training_booster=True
    )
    error = np.mean((narrow.predict(x) - y) ** 2)
    assert error < np.mean((wide.predict(x) - y) ** 2)
    assert narrow.eval_train()[0][2] == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize("boosting", METHODS)
def test_a_batch_larger_than_the_table_is_the_whole_table(boosting):
    frame, _ = table()
    whole, larger = (
        nnboost.train(small(boosting=boosting, batch_size=size), dataset(), 2).predict(frame)
        for size in (len(frame), 10**12)
    )
    assert_allclose(larger, whole, rtol=0)


def test_a_high_libsvm_index_makes_no_row_dense(tmp_path):
    values, path = np.random.default_rng(0).normal(size=(300, 2)), tmp_path / "wide.svm"
    path.write_text("".join(f"{a + b:.3f} 1:{a:.3f} 100000:{b:.3f}\n" for a, b in values))
    params = {"num_threads": 1, "verbosity": -1, "hidden_size": 16, "num_members": 2}
    nnboost.train(params, nnboost.Dataset(values, values[:, 0]), 1)  # so that all is imported
    dataset = nnboost.Dataset(path).construct()
    tracemalloc.start()
    predicted = nnboost.train(params, dataset, 4).predict(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.corrcoef(predicted, values.sum(axis=1))[0, 1] > 0.9
    assert peak < 25 * 8 * 100_000
