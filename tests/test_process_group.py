"""Ranks as threads of this process, which talk over loopback as real ones do."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist
from scipy import sparse
from small_tasks import small, table

import nnboost
from nnboost._compat import identities
from nnboost._data import row_hashes
from nnboost._data.schema import Schema
from nnboost._training.labelled_rows import LabelledRows
from nnboost._training.process_group import FRAME_BYTES, ProcessGroup
from nnboost._training.state import TrainingState

FRAME, LABEL = table(400)
QUERIES = np.arange(400).reshape(40, 10)
MOVED = np.random.default_rng(0).permutation(QUERIES)


def on_ranks(work, arguments, timeout=60):
    """Give `work` a group and one of the arguments, in a thread for each."""
    store, size = dist.HashStore(), len(arguments)

    def as_rank(rank):
        patience = timedelta(seconds=timeout)
        with ProcessGroup.private(store, rank, size, "127.0.0.1", patience) as group:
            return work(group, arguments[rank])

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(as_rank, range(size)))


@pytest.mark.parametrize("n_bytes", [0, 8, FRAME_BYTES - 16, FRAME_BYTES - 8, 4 * FRAME_BYTES])
def test_values_on_either_side_of_a_frames_size(n_bytes):
    arrays = list(np.random.default_rng(0).normal(size=(3, n_bytes // 8)))
    texts = ["a" * n_bytes, "", "c" * 2 * n_bytes]
    totals = on_ranks(lambda group, array: group.total(array.copy()), arrays)
    np.testing.assert_allclose(totals[0], sum(arrays))
    assert len({each.tobytes() for each in totals}) == 1
    assert on_ranks(lambda group, text: group.gather(text), texts) == [texts] * 3


@pytest.mark.parametrize(("on_cuda", "n_by_nccl"), [([True, False], 0), ([True, True], 2)])
def test_nccl_serves_all_ranks_or_none(on_cuda, n_by_nccl, monkeypatch):
    class Cuda(torch.Tensor):
        is_cuda = True

    def total(group, is_cuda):
        group._has_nccl, ones = True, torch.ones(FRAME_BYTES)
        return group.total(ones.as_subclass(Cuda) if is_cuda else ones).mean().item()

    by_nccl = []
    monkeypatch.setattr(dist, "all_reduce", lambda tensor: by_nccl.append(tensor.mul_(2)))
    assert on_ranks(total, on_cuda) == [2, 2]
    assert len(by_nccl) == n_by_nccl


def hashes_of(*arguments, **fields):
    dataset = nnboost.Dataset(*arguments, **fields).construct()
    return LabelledRows.read(dataset, Schema.fit(dataset)).hashes


def test_a_rows_hash_follows_from_its_content_and_from_every_cell():
    rng = np.random.default_rng(0)
    cells = rng.choice([0, -0.0, 1, -1, 2, np.nan], size=(3000, 7))

    def of(cells, convert=np.asarray):
        fields = {"weight": abs(np.nan_to_num(cells[:, 5])), "init_score": cells[:, 6] > 0}
        return hashes_of(convert(cells[:, :4]), cells[:, 4] > 0, **fields)

    hashes = of(cells)
    np.testing.assert_array_equal(of(cells[::-1], sparse.csr_array), hashes[::-1])
    meaning = [*np.nan_to_num(cells[:, :4].T, nan=9), cells[:, 4] > 0, cells[:, 6] > 0]
    meaning.append(abs(np.nan_to_num(cells[:, 5])))
    assert len(set(hashes)) == len(set(zip(*meaning, strict=True)))


def train_on(shards, n_rounds, path, objective, frame=FRAME):
    """Return the rounds that were played, and each row's fold."""
    played, folds = [], np.empty(len(LABEL))

    def train(group, queries):
        rows, is_ranking = queries.ravel(), objective == "lambdarank"
        data = nnboost.Dataset(
            frame.iloc[rows],
            (LABEL[rows] > 1) if is_ranking else LABEL[rows],
            group=[10] * len(queries) if is_ranking else None,
        )
        note = [lambda env: played.append(env.iteration)] * (group.rank == 0)
        booster = nnboost.train(
            small(objective=objective, distributed=True, epochs_per_round=1),
            data,
            n_rounds,
            keep_training_booster=True,
            callbacks=[nnboost.checkpoint(path), *note],
        )
        folds[rows] = booster._active()._trainer._prepared.holdouts.folds

    on_ranks(train, shards)
    return played, folds


def test_ranks_share_one_set_of_survival_curves_and_refuse_cox():
    def curves(objective):
        def train(group, rows):
            data = nnboost.Dataset(FRAME.iloc[rows], np.exp(LABEL[rows] / 4))
            training = TrainingState(small(objective=objective), data, None, group)
            training.boost()
            return nnboost.Booster._in_training(training).predict_survival(FRAME, 1.5)

        return on_ranks(train, [slice(150), slice(150, None)])

    first, second = curves("survival:aft")
    np.testing.assert_array_equal(first, second)
    assert first.mean() == pytest.approx(np.mean(np.exp(LABEL / 4) > 1.5), abs=0.1)
    with pytest.raises(nnboost.NNBoostError, match="cannot train on several ranks"):
        curves("survival:cox")


def squared(scores, data, power=1):
    return power * (scores - data.get_label()), np.ones(len(scores))


@pytest.mark.parametrize("objective", ["lambdarank", squared])
def test_a_run_resumes_with_the_same_holdouts_after_its_rows_have_moved(objective, tmp_path):
    _, before = train_on(np.split(QUERIES, [30]), 1, tmp_path / "run", objective)
    played, after = train_on(np.split(MOVED, [1, 20]), 2, tmp_path / "run", objective)
    assert played == [1]
    np.testing.assert_array_equal(after, before)
    assert np.bincount(after.astype(int)).tolist() == [50] * 8

    changed = FRAME.copy()
    changed.iloc[MOVED[-1, 3], 0] += 1e-3
    with pytest.raises(nnboost.NNBoostError, match="other training data"):
        train_on(np.split(MOVED, [20]), 3, tmp_path / "run", objective, changed)
    if callable(objective):
        with pytest.raises(nnboost.NNBoostError, match="another custom objective"):
            train_on([MOVED], 3, tmp_path / "run", lambda *both: squared(*both, power=2))


@pytest.mark.parametrize("file_format", [1, 2])
def test_a_released_model_keeps_its_holdouts(file_format, tmp_path, monkeypatch):
    """Format 1 dealt them by the rows' order, and format 2 by other hashes."""

    def as_released(training, given, rows):
        set_train_set(training, given, rows)
        hashes = identities.hashes_of(rows)
        training._fingerprint = row_hashes.total(hashes, training.backend.peers)
        training._hashes = hashes
        if file_format == 1:
            training._fingerprint, training._hashes = "0" * 16, None

    shards, path = np.split(QUERIES, [30]), tmp_path / "run"
    set_train_set = TrainingState._set_train_set
    with monkeypatch.context() as patches:
        patches.setattr(TrainingState, "_set_train_set", as_released)
        _, before = train_on(shards, 1, path, "regression")
    np.testing.assert_array_equal(train_on(shards, 2, path, "regression")[1], before)
