"""The rival that boosting must beat: an average of plain networks on nnboost's own encoding.

They have the default method's widths, inputs, dropout and optimiser. Each is fitted once, to the
real loss, and keeps the weights with which the average did best on the validation rows.
"""

import numpy as np
import pandas as pd
import torch
from common import Split

import nnboost
from nnboost._boosting.config import RoundConfig
from nnboost._data.schema import Schema
from nnboost._encoding.cells import TableCells
from nnboost._encoding.encoder import read_features
from nnboost._encoding.fitting import fit_encoder
from nnboost._encoding.target import EncodingTarget
from nnboost._learners.backend import CPU, Backend
from nnboost._learners.descent import Descent, Limits
from nnboost._learners.fitting import Schedule, take
from nnboost._learners.learner import Perceptron, stacked
from nnboost._model.network import Network
from nnboost._objectives import make_objective
from nnboost._objectives.base import Targets
from nnboost._params import parse
from nnboost._utils.peers import Peers

N_CHECKS = 24


class Unboosted:
    def __init__(self, split: Split) -> None:
        self._backend = Backend(n_threads=split.params["num_threads"])
        with self._backend.active():
            self._fit(split)

    def predict(self, table: pd.DataFrame, num_threads: int) -> np.ndarray:
        with Backend(n_threads=num_threads).active():
            scores = self._scores(self._network, self._inputs(table))
        return self._objective.link(scores).squeeze(1).numpy()

    def _fit(self, split: Split) -> None:
        params, targets, n_rows = (
            parse(split.params),
            _targets(split.train.label),
            len(split.train.label),
        )
        self._objective = objective = make_objective(params, targets)
        self._start, n_outputs = objective.starting_score(), objective.n_outputs
        self._unit = float(targets.label.std()) if params.objective == "regression" else 1.0
        config = RoundConfig.of(params, n_rows, n_outputs, follows_a_fit=False)
        n_members, dtype = len(config.members), self._backend.fitting_dtype

        dataset = split.train.dataset(nnboost).construct()
        self._schema = Schema.fit(dataset)
        gradient, _ = objective.derivatives(self._start.expand(n_rows, -1), targets)
        target = EncodingTarget.of(
            gradient.numpy(), targets.weight.numpy(), np.zeros((n_members, n_rows), bool), Peers()
        )
        styles = [member.style for member in config.members]
        self._encoder, features = fit_encoder(
            self._schema.read(dataset), target, styles, fingerprint="", seed=0, peers=Peers()
        )
        inputs = self._expanded(features).flatten(0, 1).to(dtype)
        valid_inputs, valid_targets = self._inputs(split.valid.table), _targets(split.valid.label)

        rng = np.random.default_rng(params.seed)
        widths = (self._encoder.width, *config.hidden_widths, n_outputs)
        start = stacked([Perceptron().new(widths, "silu", rng) for _ in range(n_members)], CPU)
        descent = Descent(start, Limits(), config.weight_decay, dtype, Peers())
        dropout = torch.tensor([member.dropout for member in config.members])[:, None, None]
        masks = (torch.rand(n_members, 4 * config.batch_size, widths[0]) > dropout) / (1 - dropout)
        masks, offsets = masks.to(dtype), torch.arange(n_members)[:, None] * n_rows
        n_steps, best = round(config.n_steps * config.max_rounds), np.inf
        rates = Schedule(n_steps, config.batch_size, config.rate).rates().tolist()
        for step, rate in enumerate(rates):
            rows = torch.from_numpy(rng.integers(n_rows, size=(n_members, config.batch_size)))
            mask = masks.narrow(1, int(rng.integers(3 * config.batch_size)), config.batch_size)
            batch_targets = targets.take(rows.flatten())

            def slope(
                outputs: torch.Tensor, batch_targets: Targets = batch_targets
            ) -> torch.Tensor:
                scores = self._start + self._unit * outputs.flatten(0, 1).double()
                return (
                    objective.derivatives(scores, batch_targets)[0].view(outputs.shape) / self._unit
                )

            descent.differentiate(take(inputs, rows + offsets).mul_(mask), slope)
            descent.update(rate)
            if (n_steps - 1 - step) % (n_steps // N_CHECKS) == 0:
                scores = self._scores(descent.network, valid_inputs)
                if (loss := float(objective.loss(scores, valid_targets).sum())) < best:
                    best, self._network = loss, descent.network.map(torch.clone)

    def _inputs(self, table: pd.DataFrame) -> torch.Tensor:
        cells = TableCells(self._schema.read(table), slice(None))
        return self._expanded(read_features(self._encoder.blocks, cells))

    def _expanded(self, features: np.ndarray) -> torch.Tensor:
        return torch.tensor(
            np.stack([each.transform(features) for each in self._encoder.expansions])
        )

    def _scores(self, network: Network, inputs: torch.Tensor) -> torch.Tensor:
        return self._start + self._unit * network.dense().forward(inputs)[0].double().mean(0)


def _targets(label: np.ndarray) -> Targets:
    return Targets(torch.tensor(label).double()[:, None], torch.ones(len(label)).double())
