"""A user's Dataset as columns and tensors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._data import row_hashes
from nnboost._data.fields import survival_label
from nnboost._data.schema import Schema
from nnboost._data.views import TableColumns
from nnboost._model.weighted_sum import WeightedSum
from nnboost._objectives.base import Targets
from nnboost._params.objective import SURVIVAL
from nnboost._utils.hardware import Hardware
from nnboost._utils.peers import Peers
from nnboost.dataset import Dataset
from nnboost.errors import NNBoostError


@dataclass(frozen=True)
class LabelledRows:
    """One version of a Dataset. Its tensors are on the CPU."""

    dataset: Dataset
    version: int
    columns: TableColumns
    targets: Targets
    init_score: Tensor | None

    @classmethod
    def read(
        cls, dataset: Dataset, schema: Schema, objective: str = "", needs_label: bool = True
    ) -> Self:
        """With the label that this objective reads. One that is not needed may have no columns."""
        columns = schema.read(dataset)
        columns.keep_codes()
        label, weight, group = dataset.get_label(), dataset.get_weight(), dataset.get_group()
        if objective in SURVIVAL:
            label = survival_label(dataset)
        if label is None and needs_label:
            raise NNBoostError("The Dataset has no label")
        targets = Targets(
            _tensor(
                np.empty((columns.n_rows, 0))
                if label is None
                else np.reshape(label, (columns.n_rows, -1))
            ),
            _tensor(np.ones(columns.n_rows) if weight is None else weight),
            None if group is None else torch.from_numpy(np.arange(len(group)).repeat(group)),
        )
        init_score = dataset.get_init_score()
        offset = None if init_score is None else _tensor(init_score).reshape(columns.n_rows, -1)
        return cls(dataset, dataset.version, columns, targets, offset)

    @property
    def is_stale(self) -> bool:
        return self.dataset.version != self.version

    @property
    def fields(self) -> list[NDArray[np.float64]]:
        """The label, the weight and any `init_score`, each of shape (rows, any)."""
        tensors = (self.targets.label, self.targets.weight[:, None], self.init_score)
        return [each.numpy() for each in tensors if each is not None]

    @property
    def query(self) -> NDArray[np.int64] | None:
        return None if self.targets.query is None else self.targets.query.numpy()

    @cached_property
    def hashes(self) -> row_hashes.Hashes:
        return row_hashes.of_rows(self.columns, self.fields, self.dataset.holdout_group)

    def fingerprint(self, peers: Peers) -> str:
        """A digest of the columns' names and kinds, and of every cell and field of all ranks.

        In one process the rows' order counts, as the model depends on it. In a process group
        neither a row's position nor its rank does, so a run can resume after its rows have moved.
        """
        schema = self.columns.layout
        total = row_hashes.total(row_hashes.of_queries(self.hashes, self.query), peers)
        header = [schema.names, schema.categorical, schema.dates, schema.text, total]
        return row_hashes.digest(header, *([] if peers.is_group else [self.hashes]))

    def offset(self, n_outputs: int) -> Tensor | None:
        """The `init_score`, checked against the model's width."""
        if self.init_score is not None and self.init_score.shape[1] != n_outputs:
            raise NNBoostError(
                f"init_score has {self.init_score.shape[1]} columns, but the model has "
                f"{n_outputs} outputs"
            )
        return self.init_score

    def scores(self, model: WeightedSum, hardware: Hardware) -> Tensor:
        """A model's raw scores for these rows, with the `init_score`."""
        offset = self.offset(model.n_outputs)
        scores = torch.from_numpy(model.scores(self.columns, hardware))
        return scores if offset is None else scores + offset

    def targets_of_all(self, peers: Peers) -> Targets:
        """Every rank's targets, in rank order."""
        return joined(self.targets, peers)


def joined(targets: Targets, peers: Peers) -> Targets:
    """Every rank's labels, weights and queries, in rank order."""
    if peers.size == 1:
        return targets
    parts = peers.gather(targets)
    if len({(part.label.shape[1], part.query is None) for part in parts}) > 1:
        raise NNBoostError("The ranks differ in their number of label columns, or in having groups")
    queries, n_queries = [], 0
    for part in parts:
        if part.query is not None:
            queries.append(part.query + n_queries)
            n_queries = int(queries[-1][-1]) + 1
    return Targets(
        torch.cat([part.label for part in parts]),
        torch.cat([part.weight for part in parts]),
        torch.cat(queries) if queries else None,
    )


def _tensor(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, np.float64, order="C"))
