"""The rival that boosting must beat: the default's networks and encoding, without the rounds.

Every learner group of the default, deferred or not, is fitted once to the real loss on all the
training rows. The validation rows choose each group's best moment, and then the groups to average.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from common import Part, Split

import nnboost
from nnboost._boosting.holdouts import Holdouts
from nnboost._boosting.rows import TrainingRows
from nnboost._boosting.settings import Settings, resolve
from nnboost._data.schema import Schema
from nnboost._encoding.features import read_all
from nnboost._encoding.fitting import fit_encoder
from nnboost._encoding.target import EncodingTarget
from nnboost._learners.backend import CPU, Backend
from nnboost._learners.inputs import EncodedRows
from nnboost._learners.mlp.architectures import NetworkShape, stacked, unstacked
from nnboost._learners.mlp.descent import Descent
from nnboost._learners.mlp.fitting import BatchPlan
from nnboost._learners.mlp.learner import NetworkLearner
from nnboost._model.network import Perceptrons
from nnboost._objectives import make_objective
from nnboost._objectives.base import Targets
from nnboost._params import parse

N_CHECKS = 24
#: Boosting's rounds grow while they pay, so a fit has twice the steps that first rounds would have.
STEP_MULTIPLIER = 2
#: Muon's strength in rounds of that length.
MUON = 0.7

#: Each member's network, and each member's inputs, by its number.
Networks, Inputs = dict[int, Perceptrons], dict[int, np.ndarray]


class Unboosted:
    def __init__(self, split: Split) -> None:
        self._params, self._targets = parse(split.params), _targets(split.train)
        self._objective = make_objective(self._params, self._targets)
        self._start = self._objective.starting_score()
        is_regression = split.params["objective"] == "regression"
        self._unit = float(split.train.label.std()) if is_regression else 1.0
        self._backend = Backend(n_threads=split.params["num_threads"])
        settings = resolve(self._params, len(split.train.label), len(self._start))
        self._max_rounds = settings.rules.max_rounds
        with self._backend.active():
            rows = self._encode(split.train, settings)
            self._valid_inputs = self._inputs(split.valid.table, range(settings.n_members))
            self._valid_targets, size = _targets(split.valid), settings.group_size
            groups = [
                self._fit(rows, range(i * size, (i + 1) * size), group.learner)
                for i, group in enumerate(settings.groups)
            ]
            choices = (
                {member: network for group in chosen for member, network in group.items()}
                for n_groups in range(len(groups))
                for chosen in combinations(groups, n_groups + 1)
            )
            self._networks = min(choices, key=self._valid_loss)

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        with self._backend.active():
            scores = self._scores(self._networks, self._inputs(table, list(self._networks)))
        return self._objective.link(scores).squeeze(1).numpy()

    def _encode(self, train: Part, settings: Settings) -> EncodedRows:
        dataset, targets = train.dataset(nnboost).construct(), self._targets
        self._schema, peers = Schema.fit(dataset), self._backend.peers
        rows = TrainingRows(self._schema.read(dataset), targets)
        # Nothing is held out, but the encoding is told of related rows and of an order in time.
        holdouts = Holdouts.draw(
            rows,
            settings.group_size,
            settings.min_holdout_rows,
            self._params,
            self._objective,
            peers,
        )
        start = self._start.expand(len(train.label), -1)
        gradient = self._objective.derivatives(start, targets)[0].numpy()
        is_held = np.zeros_like(holdouts.is_held)
        self._encoder, features = fit_encoder(
            rows.columns,
            EncodingTarget.of(gradient, targets.weight.numpy(), is_held, peers, holdouts.groups),
            settings.styles,
            fingerprint="",
            seed=self._params.seed,
            peers=peers,
        )
        return EncodedRows(self._encoder, settings.group_size, features, self._backend)

    def _descent(
        self, members: range, learner: NetworkLearner, rng: np.random.Generator
    ) -> Descent:
        starts = []
        for member in members:
            origins, is_piece = self._encoder.origins(member), self._encoder.is_piece(member)
            widths = (len(origins), *learner.hidden_widths, len(self._start))
            shape = NetworkShape(widths, "silu", origins, is_piece, np.zeros_like(is_piece))
            starts.append(learner.architecture.new(shape, rng))
        sparsity = torch.tensor(np.resize(learner.sparsity, len(members))).float()[:, None, None]
        limits = replace(learner.architecture.optimizer(learner.weight_decay, sparsity), muon=MUON)
        return Descent(stacked(starts, CPU), limits, self._backend.fitting_dtype)

    def _fit(self, rows: EncodedRows, members: range, learner: NetworkLearner) -> Networks:
        rng = np.random.default_rng([self._params.seed, members[0]])
        descent, n_heads = self._descent(members, learner, rng), learner.architecture.n_heads
        size = math.ceil(learner.batch_size / n_heads) * n_heads
        n_steps = round(STEP_MULTIPLIER * learner.n_steps * self._max_rounds)
        # A step's dropout is a window of one long draw.
        dropout = np.resize(learner.dropout, len(members))[:, None, None]
        is_kept = rng.random((len(members), 4 * size, descent.network.widths[0])) >= dropout
        masks = torch.from_numpy(is_kept / (1 - dropout)).to(self._backend.fitting_dtype)
        moments = []
        for step, rate in enumerate(BatchPlan(n_steps, size, learner.rate).rates()):
            batch = torch.from_numpy(rng.integers(rows.n_rows, size=(1, len(members), size)))
            mask = masks.narrow(1, int(rng.integers(3 * size)), size)
            slope = partial(self._slope, self._targets.take(batch.flatten()))
            descent.differentiate(rows.batches(members, batch)[0].mul_(mask), slope)
            descent.update(rate)
            if (n_steps - 1 - step) % (n_steps // N_CHECKS) == 0:
                networks = unstacked(descent.network, len(members))
                moments.append({m: each.dense() for m, each in zip(members, networks, strict=True)})
        return min(moments, key=self._valid_loss)

    def _slope(self, targets: Targets, outputs: torch.Tensor) -> torch.Tensor:
        scores = self._start + self._unit * outputs.flatten(0, 1).double()
        gradient = self._objective.derivatives(scores, targets)[0]
        return gradient.view(outputs.shape) / (self._unit * outputs.shape[1])

    def _inputs(self, table: pd.DataFrame, members: Iterable[int]) -> Inputs:
        features = read_all(self._encoder.blocks, self._schema.read(table))[1][:]
        return {member: self._encoder.expansions[member].transform(features) for member in members}

    def _scores(self, networks: Networks, inputs: Inputs) -> torch.Tensor:
        outputs = [each.forward(inputs[member])[0].mean(0) for member, each in networks.items()]
        return self._start + self._unit * torch.from_numpy(np.mean(outputs, 0, np.float64))

    def _valid_loss(self, networks: Networks) -> float:
        scores = self._scores(networks, self._valid_inputs)
        return float(self._objective.loss(scores, self._valid_targets).sum())


def _targets(part: Part) -> Targets:
    label = torch.tensor(part.label).double()
    return Targets(label[:, None], torch.ones_like(label))
