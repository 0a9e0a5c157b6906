"""The quick walks through networks and lookup tables give the scores of the mixed rows."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from small_tasks import small

import nnboost
from nnboost._encoding.blocks.crosses import Crosses
from nnboost._encoding.blocks.waves import Waves
from nnboost._explain import heads
from nnboost._explain.parts import parts_of
from nnboost._explain.tables import Tables
from nnboost._explain.walks import mixtures
from nnboost._learners.mlp.periodic import EmbeddingShape
from nnboost._model.chain import Chain, Step
from nnboost._model.lookup import Coordinates, LookupTables, NumberRanks
from nnboost._model.network import Network
from nnboost._model.periodic import PeriodicNetwork
from nnboost._utils.hardware import Hardware

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.lognormal(size=(2500, 4)), columns=list("abcd"))
FRAME["kind"], FRAME["fixed"] = pd.Categorical(RNG.choice(list("xyz"), len(FRAME))), 1.0
LABEL = np.c_[np.sin(3 * np.tanh(FRAME.a - FRAME.b)) + (FRAME.c > FRAME.d), FRAME.kind == "x"]
FRAME.loc[::5, "d"] = np.nan


def checked_parts(booster, table, model=None):
    """Along the same walks, all terms' scores add up to the model's but for a constant."""
    predictor, hardware, rng = booster._predictor, Hardware(n_threads=2), np.random.default_rng(0)
    cells = predictor.summary.typical_row.read(predictor.schema.read(table), np.arange(9))
    rows, references = (cells.dense(each) for each in np.split(cells.cells(), [6]))
    model, width = model or predictor.model, rows.matrix.shape[1]
    steps = rng.permuted(np.tile(np.arange(width), (3, 1)), axis=1)
    parts, is_taken = parts_of(model, hardware, width), mixtures(steps)[:, :, None]
    for picks in (np.arange(6)[:, None], rng.integers(6, size=(2, 3))):
        mixed = np.where(is_taken, rows.matrix[picks.T[:, None]], references.matrix[:, None, None])
        expected, found = model.scores(cells.dense(mixed.reshape(-1, width)), hardware), 0
        for part in parts:
            own = steps[:, part.columns].swapaxes(0, 1)
            starts = references.take(np.tile(np.arange(3), len(own)))
            scores = part.walker(starts, own.argsort().argsort())(rows, picks)
            # A term's walk stands still at the columns that it does not read.
            n_done = (np.dstack([own, own + width])[..., None] < np.arange(2 * width)).sum(axis=2)
            found += np.take_along_axis(scores, n_done[..., None, None] % scores.shape[2], 2).sum(0)
        misses = np.ptp(found.reshape(expected.shape) - expected, axis=0)
        assert (misses < 2e-5 * expected.std(axis=0)).all()
    return parts


@pytest.fixture(scope="module")
def booster():
    """It lends its encoder, which has crosses and waves, to random networks and tables."""
    params = small(boosting="grownet", num_members=2)
    return nnboost.train(params, nnboost.Dataset(FRAME, LABEL), 1)


def with_model(booster, **changes):
    (term,) = booster._predictor.model.terms
    term = replace(term, model=replace(term.model, **changes), weight=-2.0)
    return booster._predictor.model.with_terms([term])


@pytest.mark.parametrize("chunk_values", [1, 1000, 1 << 20])
def test_heads_of_any_shape_on_inputs_that_mix_columns(booster, chunk_values, monkeypatch):
    monkeypatch.setattr(heads, "_CHUNK_VALUES", chunk_values)
    monkeypatch.setattr(heads, "_JOB_CHUNKS", 2)
    encoder, rng = booster._predictor.model.terms[0].model.encoder, np.random.default_rng(0)
    assert sum(len(each.origins()) for each in encoder.blocks if isinstance(each, Crosses)) > 1
    assert any(isinstance(each, Waves) for each in encoder.expansions[1].blocks)

    def step(member, n_heads, hidden, activation, is_periodic):
        places = encoder.smooth_numbers(member)
        widths = [len(encoder.expansions[member].gain) + 4 * len(places) * is_periodic, *hidden, 2]
        counts = [1] * len(hidden) + [n_heads]
        shapes = [(n, *each) for n, each in zip(counts, pairwise(widths), strict=True)]
        weights = [np.float16(rng.normal(0, shape[1] ** -0.5, shape)) for shape in shapes]
        counts[0] = n_heads
        biases = [
            np.float16(rng.normal(size=(n, 1, w))) for n, w in zip(counts, widths[1:], strict=True)
        ]
        scale = np.float16(rng.normal(2, 1, (n_heads, widths[0], 1)))
        model = Network(scale, tuple(weights), tuple(biases), activation)
        if is_periodic:
            model = PeriodicNetwork(EmbeddingShape(turns=0.2).new(places, rng), model)
        return Step(model, rng.normal(size=2), 0.7, 1, 1)

    kinds = [(3, [8, 8], "silu", False), (1, [8, 12, 4], "silu", True), (1, [8], "relu", False)]
    members = tuple(Chain(tuple(step(i, *kind) for kind in kinds)) for i in range(2))
    parts = checked_parts(booster, FRAME, with_model(booster, members=members))
    assert [len(part.columns) for part in parts if isinstance(part, heads.Heads)] == [3, 1, 1] * 2
    assert parts[0].columns[0].tolist() == [0, 1, 2, 3, 4]


def test_tables_with_repeated_axes_and_dates_out_of_range(booster):
    rng, shape = np.random.default_rng(0), (4, 30)
    sizes, knots = rng.integers(1, 50, shape[1]), np.arange(6.0)
    numbers = NumberRanks(
        np.array([0, 2, 3]), np.zeros(3, bool), np.zeros(3), np.full(3, 1.5), np.arange(3) == 1,
        knots[::2], knots, knots % 2, np.ones(6),
    )  # fmt: skip
    assert 0 < (FRAME.c[:9] > 1.5).sum() < 9
    tables = LookupTables(
        Coordinates(numbers, np.array([4]), np.array([3])),
        rng.integers(0, 4, shape),
        *5 * rng.random((2, *shape), np.float32),
        rng.integers(1, 2**24, shape)
        * (np.arange(4)[:, None] < rng.integers(1, 5, shape[1]))
        * 1.0,
        1 + sizes.cumsum() - sizes,
        sizes,
        rng.random((shape[1], 2)),
        np.int8(
            rng.integers(-127, 128, (1 + sizes.sum(), 2))
            * np.arange(1 + sizes.sum()).clip(0, 1)[:, None]
        ),
    )
    mixture = replace(booster._predictor.model.terms[0].model.mixture, corrections=(tables,))
    parts = checked_parts(booster, FRAME, with_model(booster, mixtures=(mixture,)))
    assert {1, 2, 3} <= {part.columns.shape[1] for part in parts if isinstance(part, Tables)}


def test_an_additive_network_is_exact_and_a_column_that_it_may_not_read_gets_zero():
    frame = FRAME[["a", "b", "c"]][:256].round().clip(upper=3)  # so that no value is rare
    params = small(interaction_constraints=[[0], [1]], max_tables=0)
    booster = nnboost.train(params, nnboost.Dataset(frame, frame.prod(axis=1)), 2)
    found = booster.predict(frame, pred_contrib=True)
    assert not found[:, 2].any()
    effect = booster.predict(frame.assign(b=1.0))
    np.testing.assert_allclose(found[:, 0], effect - effect.mean(), atol=1e-5 * effect.std())
