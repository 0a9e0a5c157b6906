"""The terms that batches add are merged, so a prediction runs a bounded number of them."""

from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from small_tasks import small
from test_process_group import on_ranks

import nnboost
from nnboost import Booster, Dataset
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.cells import MatrixCells
from nnboost._model.marginals import Marginals
from nnboost._model.offsets import Level, Season, Slopes, summed
from nnboost._training import merging
from nnboost._training.state import TrainingState

PARAMS = small(learning_rate=0.3, monotone_constraints=[0, 1, 0])
EFFECTS = [0.0, 4, -3, 5, -4, 3, -5]

pytestmark = pytest.mark.filterwarnings("ignore:In most of these rows")


@pytest.fixture(autouse=True)
def _small_students(monkeypatch):
    monkeypatch.setattr(merging, "_FEW_ROWS", 500)
    monkeypatch.setattr(merging, "_STUDENTS", ((32, 200),))


def month(number, seed=0):
    """Each month has two shops and a range of places that no other has."""
    rng = np.random.default_rng([number, seed])
    shop, size = rng.integers(2, size=300), rng.normal(size=300)
    frame = pd.DataFrame({"place": number + rng.random(300), "size": size})
    frame["shop"] = [f"shop {2 * number + i}" for i in shop]
    return frame, size + EFFECTS[number] * (2 * shop - 1) + rng.normal(size=300)


EVERYWHERE = pd.concat([month(i, seed=1)[0][:40] for i in range(len(EFFECTS))])


@cache
def history():
    """The booster after each month, which is one round."""
    booster = nnboost.train(PARAMS, Dataset(*month(0)), 1, keep_training_booster=True)
    copies = [deepcopy(booster)]
    for number in range(1, len(EFFECTS)):
        booster.update(Dataset(*month(number)))
        copies.append(deepcopy(booster))
    return copies


def n_terms(booster):
    return len(booster._predictor.model.terms)


def test_the_terms_that_run_are_bounded_and_old_rows_keep_their_scores():
    assert [n_terms(each) for each in history()] == [1, 2, 3, 4, 3, 4, 3]
    for number in (4, 6):
        before, after = history()[number - 1 : number + 1]
        first, student, _ = (model := after._predictor.model).terms
        for frame, _ in (month(i, seed=1) for i in range(number + 1)):
            columns = after._predictor.schema.read(frame)
            scores = model.with_terms([first, student]).scores(columns, after._hardware)[:, 0]
            assert np.std(scores - before.predict(frame)) < 0.3  # The noise is 1.


def test_every_round_stays_as_it_was():
    last = Booster(model_str=history()[-1].model_to_string())
    expected = [each.predict(EVERYWHERE) for each in history()]
    for n_rounds, scores in enumerate(expected, 1):
        assert_array_equal(last.predict(EVERYWHERE, num_iteration=n_rounds), scores)
    cut = Booster(model_str=last.model_to_string(num_iteration=6))
    assert_array_equal(cut.predict(EVERYWHERE, num_iteration=3), expected[2])
    for start in (2, 4, 5):
        part = Booster(model_str=last.model_to_string(start_iteration=start))
        for n in (1, 2):
            added = expected[start + n - 1] - expected[start - 1]
            assert_allclose(part.predict(EVERYWHERE, num_iteration=n), added, atol=1e-9)
    mixed = last.refit(*month(0), decay_rate=0.5)._predictor
    halves = mixed.model.with_terms(mixed.model.terms[:-1]).cut(3)
    scores = halves.scores(mixed.schema.read(EVERYWHERE), last._hardware)[:, 0]
    assert_allclose(scores, expected[2] / 2)


def test_a_merge_is_evaluated_resumed_and_rolled_back(tmp_path):
    (frame, label), before = month(2, seed=1), history()[3]
    train_set, checkpoint = Dataset(*month(4)), [nnboost.checkpoint(tmp_path / "run")]
    given = {"init_model": before, "callbacks": checkpoint, "keep_training_booster": True}
    for n_rounds in (1, 2):
        booster = nnboost.train(PARAMS, train_set, n_rounds, [Dataset(frame, label)], **given)
        error = np.mean((booster.predict(frame) - label) ** 2)
        assert booster.eval_valid()[0][2] == pytest.approx(error, rel=1e-5)
    for expected in (history()[4], before, before):  # init_model's rounds stay.
        booster.rollback_one_iter()
        assert n_terms(booster) == n_terms(expected)
        assert_allclose(booster.predict(frame), expected.predict(frame), atol=1e-5)
        error = np.mean((expected.predict(frame) - label) ** 2)
        assert booster.eval_valid()[0][2] == pytest.approx(error, rel=1e-5)


def test_a_merged_model_is_monotone_explains_and_exports():
    torch = pytest.importorskip("torch")
    last, frame = history()[-1], EVERYWHERE[::20]
    rising = [last.predict(frame.assign(size=size)) for size in np.linspace(-4, 4, 9)]
    assert (np.diff(rising, axis=0) >= 0).all()
    assert_allclose(last.predict(frame, pred_contrib=True).sum(1), last.predict(frame), atol=1e-4)
    exported = last.to_torch()(torch.from_numpy(last.to_matrix(frame)))
    assert_allclose(exported.detach(), last.predict(frame), atol=1e-4)


def test_the_terms_stay_if_the_student_is_far_from_them(monkeypatch):
    before = history()[3]
    monkeypatch.setattr(merging, "_STUDENTS", ((32, 1),))
    assert n_terms(nnboost.train(PARAMS, Dataset(*month(4)), 1, init_model=before)) == 5


def test_ranks_share_one_student():
    before = history()[3]._predictor

    def work(peers, seed):
        training = TrainingState(PARAMS, Dataset(*month(4, seed)), before, peers)
        training.boost()
        return training.predictor

    ours, theirs = (Booster._of(each, history()[3]._hardware) for each in on_ranks(work, [1, 2]))
    assert n_terms(ours) == 3
    assert_array_equal(ours.predict(EVERYWHERE), theirs.predict(EVERYWHERE))


def test_no_earlier_batch_leaves_a_cell_but_its_median_in_the_marginals():
    terms = [each for term in history()[-1]._predictor.model.terms for each in term.with_retired()]
    kept = [marginals for term in terms for marginals in term.marginals]
    assert len(kept) == len(EFFECTS)
    cells = np.concatenate([each.cells[each.columns < 2] for each in kept])
    for number in range(len(EFFECTS)):
        ordered = np.sort(month(number)[0][["place", "size"]].to_numpy(), axis=0)
        assert set(np.isin(ordered, cells).nonzero()[0]) <= {149, 150}


def test_marginals_keep_rare_flags_but_no_rare_amount():
    X = np.zeros((1000, 3))
    X[:2, 0], X[:3, 1], X[:20, 2] = 1, [-5.01, 12.3, 1234.56], 3
    summary = nnboost.train(small(), Dataset(X, X[:, 0]), 1)._predictor.summary
    marginals = Marginals.of(summary)
    flag, amount, count = (marginals.cells[marginals.columns == i].tolist() for i in range(3))
    assert (flag, count) == ([0, 1], [0, 3])
    assert max(amount) in (512, 1024)


def test_summed_offsets_score_as_their_parts_do():
    rng, date = np.random.default_rng(0), np.array([0])

    def level(n_categories=0):
        codes = Codes(np.array([1]), np.array([n_categories]), ()) if n_categories else None
        paths = rng.normal(size=(4 * (n_categories + 1), 2))
        return Level(date, np.sort(rng.normal(size=4)), paths, codes)

    seasons = [Season(date, rng.normal(size=(4, 2))) for _ in range(2)]
    slopes = [Slopes(date, *np.array([[-i], [i]]), *rng.normal(size=(2, 1, 2))) for i in (0.5, 1)]
    offsets = [level(), level(2), *seasons, level(4), *slopes, level(), level(3)]
    cells = MatrixCells(np.c_[np.r_[np.nan, 2 * rng.normal(size=99)], np.arange(100) % 6])
    assert len(summed(offsets)) == 4
    assert_allclose(*(sum(each(cells) for each in own) for own in (offsets, summed(offsets))))
