"""A few rows and a batch take different paths, and both give what the model's definition says."""

import gc
import weakref
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from scipy.special import expit
from small_tasks import small, table

import nnboost
from nnboost._data import translation
from nnboost._encoding.cells import MatrixCells, TableCells
from nnboost._encoding.encoder import read_features
from nnboost._learners.mlp.periodic import EmbeddingShape
from nnboost._model import tiled_sum
from nnboost._model.chain import Chain, Step
from nnboost._model.lookup import Coordinates, LookupTables
from nnboost._model.network import Network
from nnboost._model.periodic import PeriodicNetwork
from nnboost._utils.arrays import silu
from nnboost._utils.hardware import Hardware

FRAME, LABEL = table()
NEW = table(400, seed=1)[0]


def by_definition(model, columns):
    """Raw scores in float64, from the saved arrays, one step and one head at a time."""
    features = read_features(model.encoder.blocks, TableCells(columns, slice(None)))
    total = model.intercept
    for chain, weight, expansion in zip(
        model.members, model.weights, model.encoder.expansions, strict=True
    ):
        inputs, score = expansion.transform(features).astype(float), 0
        for step in chain.steps[chain.steps[-1].n_retired :] if chain.steps else ():
            values, net = inputs, step.model
            if isinstance(net, PeriodicNetwork):
                own, net = net.embedding, net.network
                waves = np.cos(inputs[:, own.places, None] * own.frequency[:, 0] + own.phase[:, 0])
                embedded = np.einsum("rnw,nwe->rne", waves, own.mixing)
                values = np.hstack([inputs, embedded.reshape(len(inputs), -1)])
            values = values * net.scale.swapaxes(1, 2)
            for matrix, bias in zip(net.weights, net.biases, strict=True):
                sums = values @ matrix + bias
                values = sums * (expit(sums) if net.activation == "silu" else sums > 0)
            move = step.gain * sums.mean(0)
            score = step.keep * score + (move.clip(-step.limit, step.limit) if step.limit else move)
        total = total + weight * score
    return total


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"preset": "best", "num_members": 4}, LABEL),  # two kinds of network, and waves
        ({"objective": "multiclass", "num_class": 3}, np.digitize(LABEL, [0, 2])),
        ({"monotone_constraints": [1, 0, 0, 0]}, LABEL),
        ({"max_delta_step": 0.5}, LABEL),
        ({"hidden_size": 130}, LABEL),  # whose layers a batch multiplies in parts
    ],
)
def test_any_count_of_rows_scores_as_defined(params, label):
    params = small(max_tables=0, epochs_per_round=3, **params)
    booster = nnboost.train(params, nnboost.Dataset(FRAME, label), 3)
    assert_scores_as_defined(booster._predictor.model.terms[0].model, booster._predictor.schema)


def assert_scores_as_defined(model, schema):
    expected = by_definition(model, schema.read(NEW))
    assert expected.std() > 0.1
    for n_rows, n_threads in product((0, 1, 2, 32, 33, 241, 400), (1, 2)):
        found = model.scores(schema.read(NEW[:n_rows]), Hardware(n_threads=n_threads))
        np.testing.assert_allclose(found, expected[:n_rows], rtol=0, atol=3e-6)


def test_periodic_networks_of_any_depth_score_as_defined():
    """Members with random weights replace those of a model, whose encoding stays."""
    booster = nnboost.train(small(max_tables=0, num_members=4), nnboost.Dataset(FRAME, LABEL), 1)
    (term,), rng, members = booster._predictor.model.terms, np.random.default_rng(0), []
    kinds = [("silu", [8, 12, 4], 2), ("silu", [8, 12, 4], 2), ("relu", [8], 1), ("silu", [8], 2)]
    for i, (activation, hidden, n_numbers) in enumerate(kinds):
        places = rng.permutation(3)[:n_numbers]
        embedding = EmbeddingShape(turns=0.2).new(places, rng)
        widths = [len(term.model.encoder.expansions[i].gain) + 4 * n_numbers, *hidden, 1]
        weights = [np.float16(rng.normal(0, a**-0.5, (1, a, b))) for a, b in pairwise(widths)]
        biases = [np.float16(rng.normal(size=(1, 1, width))) for width in widths[1:]]
        scale = np.float16(rng.normal(2, 1, (1, widths[0], 1)))
        network = Network(scale, tuple(weights), tuple(biases), activation)
        members.append(Chain((Step(PeriodicNetwork(embedding, network), np.ones(1), 0.0, 1, 1),)))
    model = replace(term.model, members=tuple(members))
    assert all(model.weights)
    assert_scores_as_defined(model, booster._predictor.schema)


@pytest.mark.parametrize("trusts_blas", [True, False])
def test_rounding_never_turns_a_monotone_rise_into_a_fall(trusts_blas, monkeypatch):
    if not trusts_blas:
        monkeypatch.setattr(tiled_sum, "_product_rounds_alike", lambda *_: False)
    x = np.random.default_rng(0).normal(size=(300, 3))
    params = small(monotone_constraints=[1, 0, 0], hidden_size=64)
    booster = nnboost.train(params, nnboost.Dataset(x, x.sum(1)), 2)
    for row, n_rows in product(x[:2], (1, 7, 32, 241)):
        # The steps are so small that most leave the float32 inputs as they were.
        line = row + np.outer(np.arange(2 * 241), [1e-9, 0, 0])
        starts = range(0, len(line) - n_rows + 1, n_rows)
        rises = np.diff(np.concatenate([booster.predict(line[i : i + n_rows]) for i in starts]))
        assert rises.min() == 0 < rises.max()
    whole = booster.predict(x)
    for n_rows in (1, 20, 40):  # A sweep may be sent in pieces of any size.
        np.testing.assert_allclose(booster.predict(x[:n_rows]), whole[:n_rows], rtol=0, atol=1e-13)


def test_the_last_rows_of_a_translated_batch_round_like_the_others(monkeypatch):
    x = np.random.default_rng(0).normal(size=(300, 3))
    booster = nnboost.train(small(monotone_constraints=[1, 0, 0]), nnboost.Dataset(x, x.sum(1)), 2)
    (term,), schema = booster._predictor.model.terms, booster._predictor.schema
    term = replace(term, translation=translation.Translation(schema, schema))
    monkeypatch.setattr(translation, "_BLOCK_CELLS", 300)  # 101 rows
    for row in x[:8]:
        assert np.ptp(term.scores(schema.read(np.tile(row, (105, 1))), Hardware())) < 1e-12


def test_a_model_that_has_run_is_freed_without_the_garbage_collector():
    booster = nnboost.train(small(), nnboost.Dataset(FRAME, LABEL), 1)
    model = replace(booster._predictor.model.terms[0].model)
    for n_rows in (1, 40):
        model.scores(booster._predictor.schema.read(NEW[:n_rows]), Hardware())
    assert model.function(8) is model.function(8)
    gc.disable()
    try:
        remains = weakref.ref(model)
        del model
        assert remains() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("n_rows", [0, 1, 40, 5000])
def test_lookup_tables_with_any_axes_follow_their_formula(n_rows):
    rng, n_tables = np.random.default_rng(n_rows), 30
    shape, sizes = (4, n_tables), rng.integers(1, 50, n_tables)
    tables = LookupTables(
        Coordinates(None, np.arange(5), np.full(5, 9)),
        rng.integers(0, 5, shape),
        *rng.random((2, *shape), np.float32),
        rng.integers(1, 2**24, shape) * (rng.random(shape) < 0.5) * 1.0,
        1 + sizes.cumsum() - sizes,
        sizes,
        rng.random((n_tables, 2)),
        rng.integers(-127, 128, (1 + sizes.sum(), 2), np.int8),
    )
    codes, expected = rng.integers(0, 9, (n_rows, 5)), 0
    for i in range(n_tables):
        along = np.float32(codes + 1)[:, tables.places[:, i]] * tables.scales[:, i]
        hashes = np.int64(along + tables.offsets[:, i]) @ np.int64(tables.multipliers[:, i])
        expected += tables.units[i] * tables.values[tables.starts[i] + hashes % sizes[i]]
    np.testing.assert_allclose(tables(MatrixCells(codes * 1.0)), expected, atol=1e-10)


@pytest.mark.parametrize("failing", [0, 1, 39])
def test_threads_do_each_part_once_and_pass_on_an_error(failing):
    hardware, begun = Hardware(n_threads=3), []
    assert hardware.run(lambda i: begun.append(i) or -i, range(40)) == [*range(0, -40, -1)]
    assert sorted(begun) == [*range(40)]
    with pytest.raises(ZeroDivisionError):
        hardware.run(lambda i: 1 / (i - failing), range(40))


def test_silu_is_quiet_and_right_far_from_zero():
    x = np.float32([-1e30, -200, -88, -1, 0, 1e-3, 20, 200, 1e30])
    with np.errstate(all="raise"):
        found = silu(x.copy())
    np.testing.assert_allclose(found, x * expit(x.astype(float)), rtol=3e-7, atol=1e-30)
