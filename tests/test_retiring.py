"""A chain of gbnn predicts from its recent networks, and keeps the others for earlier rounds."""

import numpy as np
import pytest
from small_tasks import dataset, small, table

import nnboost
from nnboost._model.network import Perceptrons
from nnboost._model.tiled_sum import _TiledStack

FRAME, LABEL = table(seed=1)
N_ROUNDS = 7


def chain(booster):
    return booster._predictor.model.terms[0].model.members[0]


def n_networks(chain):
    return sum(len(stage.gain) for stage in chain.function(1).stages)


def train(n_rounds=N_ROUNDS, params=(), **options):
    params = small(max_tables=0, epochs_per_round=3, num_members=1, relearn_fraction=0.8) | dict(
        params
    )
    return nnboost.train(params, dataset(), n_rounds, **options)


@pytest.fixture(scope="module")
def run():
    """The model, and its predictions and cached losses as each round ended."""
    predictions, history = [], {}
    callbacks = [
        lambda env: predictions.append(env.model.predict(FRAME)),
        nnboost.record_evaluation(history),
    ]
    booster = train(valid_sets=[dataset(seed=1)], callbacks=callbacks)
    return booster, np.array(predictions), history["valid_0"]["l2"]


def test_a_chain_runs_three_networks(run):
    assert len(chain(run[0]).steps) > 5
    assert n_networks(chain(run[0])) == 3


def test_a_saved_model_gives_every_round_as_it_stood(run):
    loaded = nnboost.Booster(model_str=run[0].model_to_string())
    found = [loaded.predict(FRAME, num_iteration=1 + i) for i in range(N_ROUNDS)]
    np.testing.assert_array_equal(found, run[1])


def test_the_cached_scores_are_the_predictions(run):
    np.testing.assert_allclose(run[2], ((run[1] - LABEL) ** 2).mean(1), rtol=1e-5)


def test_an_early_stop_runs_no_network_on_the_training_rows_again(monkeypatch):
    n_rows, through = [], Perceptrons.through

    def counted(self, values, *arguments):
        n_rows.append(len(values))
        return through(self, values, *arguments)

    def stop(env):
        if env.iteration == N_ROUNDS - 1:
            monkeypatch.setattr(Perceptrons, "through", counted)
            raise nnboost.EarlyStopException(2, [])

    assert train(callbacks=[stop]).best_iteration == 3
    assert n_rows == []


def test_a_continued_run_is_an_uninterrupted_one(run):
    continued = train(2, init_model=train(N_ROUNDS - 2))
    np.testing.assert_array_equal(continued.predict(FRAME), run[1][-1])


@pytest.mark.parametrize("route", ["init_model", "update"])
def test_going_on_again_and_again_adds_nothing_to_a_prediction(route, monkeypatch):
    def n_weights_evaluated(n_rows):
        sizes, through, tiled = [], Perceptrons.through, _TiledStack.__call__

        def counted(self, *arguments):
            sizes.extend(each.size for each in self.weights)
            return through(self, *arguments)

        def counted_tiles(self, *arguments):
            sizes.extend(each.size for each in self.weights)
            return tiled(self, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(_TiledStack, "__call__", counted_tiles)
            patch.setattr(Perceptrons, "through", counted)
            booster.predict(FRAME[:n_rows])
        return sum(sizes)

    booster = train(4, keep_training_booster=True)
    before, n_steps = [n_weights_evaluated(n) for n in (1, 100)], len(chain(booster).steps)
    for _ in range(4):
        if route == "update":
            booster.update(dataset())
        else:
            booster = train(1, init_model=booster)
        assert [n_weights_evaluated(n) for n in (1, 100)] == before
    assert min(before) > 0
    assert len(chain(booster).steps) > n_steps


@pytest.mark.parametrize("fraction", [0, 0.1])
def test_a_chain_that_relearns_little_keeps_every_network(fraction):
    plain = chain(train(5, {"relearn_fraction": fraction, "epochs_per_round": 8}))
    assert n_networks(plain) == len(plain.steps) > 3
