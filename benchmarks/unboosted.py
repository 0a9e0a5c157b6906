"""The rival that boosting must beat: the default's networks and encoding, without the rounds.

Every team of the default, reserves included, is fitted once to the real loss on all the training
rows. The validation rows choose each team's best moment, and then the teams to average.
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
from nnboost._boosting.additive.teams import TeamsConfig
from nnboost._boosting.config import RoundConfig
from nnboost._boosting.holdouts import Holdouts
from nnboost._boosting.rows import TrainingRows
from nnboost._data.schema import Schema
from nnboost._encoding.features import read_all
from nnboost._encoding.fitting import fit_encoder
from nnboost._encoding.target import EncodingTarget
from nnboost._learners.backend import CPU, Backend
from nnboost._learners.descent import Descent
from nnboost._learners.fitting import Schedule
from nnboost._learners.inputs import EncodedRows
from nnboost._learners.learner import NetworkShape, stacked, unstacked
from nnboost._model.network import Perceptrons
from nnboost._objectives import make_objective
from nnboost._objectives.base import Targets
from nnboost._params import parse

N_CHECKS = 24
#: Boosting's rounds grow while they pay, so a fit has twice the steps that first rounds would have.
EFFORT = 2
#: Muon's strength in rounds of that effort.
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
        config = TeamsConfig.of(self._params, len(split.train.label), len(self._start), False)
        with self._backend.active():
            rows = self._encode(split.train, config)
            self._valid_inputs = self._inputs(split.valid.table, range(len(config.members)))
            self._valid_targets, size = _targets(split.valid), config.team_size
            teams = [
                self._fit(rows, range(i * size, (i + 1) * size), team)
                for i, team in enumerate(config.teams)
            ]
            choices = (
                {member: network for team in chosen for member, network in team.items()}
                for n_teams in range(len(teams))
                for chosen in combinations(teams, n_teams + 1)
            )
            self._networks = min(choices, key=self._valid_loss)

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        with self._backend.active():
            scores = self._scores(self._networks, self._inputs(table, list(self._networks)))
        return self._objective.link(scores).squeeze(1).numpy()

    def _encode(self, train: Part, config: TeamsConfig) -> EncodedRows:
        dataset, targets = train.dataset(nnboost).construct(), self._targets
        self._schema, peers = Schema.fit(dataset), self._backend.peers
        rows = TrainingRows(self._schema.read(dataset), targets)
        # Nothing is held out, but the encoding is told of related rows and of an order in time.
        holdouts = Holdouts.draw(
            rows, config.team_size, config.fewest_rows, self._params, self._objective, peers
        )
        start = self._start.expand(len(train.label), -1)
        gradient = self._objective.derivatives(start, targets)[0].numpy()
        is_held = np.zeros_like(holdouts.is_held)
        self._encoder, features = fit_encoder(
            rows.columns,
            EncodingTarget.of(gradient, targets.weight.numpy(), is_held, peers, holdouts.groups),
            [member.style for member in config.members],
            looks_ahead=holdouts.looks_ahead,
            fingerprint="",
            seed=self._params.seed,
            peers=peers,
        )
        return EncodedRows(self._encoder, config.team_size, features, self._backend)

    def _descent(self, members: range, team: RoundConfig, rng: np.random.Generator) -> Descent:
        starts = []
        for member in members:
            origins, is_piece = self._encoder.origins(member), self._encoder.is_piece(member)
            widths = (len(origins), *team.hidden_widths, len(self._start))
            shape = NetworkShape(widths, "silu", origins, is_piece, np.zeros_like(is_piece))
            starts.append(team.learner.new(shape, rng))
        sparsity = torch.tensor([each.sparsity for each in team.members])[:, None, None]
        limits = replace(team.learner.limits(team.weight_decay, sparsity), muon=MUON)
        return Descent(stacked(starts, CPU), limits, self._backend.fitting_dtype)

    def _fit(self, rows: EncodedRows, members: range, team: RoundConfig) -> Networks:
        rng = np.random.default_rng([self._params.seed, members[0]])
        descent, n_heads = self._descent(members, team, rng), team.learner.n_heads
        size = math.ceil(team.batch_size / n_heads) * n_heads
        n_steps = round(EFFORT * team.n_steps * team.max_rounds)
        # A step's dropout is a window of one long draw.
        dropout = np.array([each.dropout for each in team.members])[:, None, None]
        is_kept = rng.random((len(members), 4 * size, descent.network.widths[0])) >= dropout
        masks = torch.from_numpy(is_kept / (1 - dropout)).to(self._backend.fitting_dtype)
        moments = []
        for step, rate in enumerate(Schedule(n_steps, size, team.rate).rates().tolist()):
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
