"""Boosting lookup tables. Scores and derivatives here are (outputs, rows)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._learners.lookup.grids import NUMPY_CHUNK_ROWS, Grid, GridSampler, suits_numpy
from nnboost._model.lookup import Coordinates, LookupTables
from nnboost._utils.arrays import chunks
from nnboost._utils.deadline import Deadline
from nnboost._utils.peers import Peers
from nnboost._utils.privacy import MIN_ROWS

#: Maps float64 scores to the loss's gradient and curvature there.
Differentiate = Callable[[Tensor], tuple[Tensor, Tensor]]

#: A table holds this share of its cells' Newton steps, or else a share of the best leave-one-out
#: rate if that is more. The last is for one column, whose cells no other grid cuts differently.
_RATE, _SURE_SHARE, _SINGLE_AXIS_SHARE = 0.15, 0.25, 0.7
#: A cell's step is drawn towards zero as if by so many rows.
_PRIOR_ROWS = 10.0
#: The derivatives are renewed, and the gain measured, after every so many tables.
_TABLES_PER_BLOCK = 8
#: The search ends when so many blocks, plus a quarter of those before, add less than this share
#: to the gain. A thorough one waits for another block.
_PATIENCE, _LEAST_PROGRESS = 2, 0.01
#: The held-out gain must be this many standard errors.
_LEAST_EVIDENCE = 2.0
_MOST_RESCALING = 0.2


@dataclass(frozen=True, eq=False)
class Table:
    grid: Grid
    #: (slots, outputs), in units of (outputs,).
    values: NDArray[np.int8]
    unit: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Fold:
    """Some held-out rows, and all rows' scores from networks that were not fitted to those."""

    is_held: Tensor
    scores: Tensor


@dataclass(frozen=True)
class Plan:
    """What a search found."""

    #: Each with its rate.
    grids: tuple[tuple[Grid, float], ...] = ()
    #: What the scores, with the tables, are to be multiplied by.
    factor: float = 1.0
    #: How far the held-out rows' total loss fell.
    gain: float = 0.0
    #: Each fold's scores with its own tables, before the factor.
    fold_scores: tuple[Tensor, ...] = ()


@dataclass(frozen=True, eq=False)
class TableBooster:
    """Each table holds its cells' Newton steps −Σg / (Σh + λ), times a rate.

    No split is searched for. Of a few random grids, the one is taken whose leave-one-out steps
    best follow the gradient.
    """

    #: (coordinates, rows)
    coordinates: Tensor
    #: (rows,): whether a row has any weight.
    is_counted: Tensor
    differentiate: Differentiate
    #: Added to λ.
    l2: float
    peers: Peers

    def search(
        self,
        scores: Tensor,
        folds: Sequence[Fold],
        sampler: GridSampler,
        most_tables: int,
        most_slots: int,
        deadline: Deadline,
    ) -> Plan:
        """Grids, for as long as the folds' held-out rows gain by them.

        The search sees no held-out row. Each fold then fits its own tables on the grids found.
        """
        is_searched = self.is_counted & ~torch.stack([each.is_held for each in folds]).any(0)
        searched = _Run(scores, is_searched, self)
        runs = [_Run(each.scores, self.is_counted & ~each.is_held, self) for each in folds]
        found: list[tuple[Grid, float]] = []
        first_factor, first_gains = self._rescaling(runs, folds)
        gains = torch.zeros_like(first_gains)
        highest, n_at_highest, plan = 0.0, 0, Plan()
        patience = (_PATIENCE + sampler.is_thorough) * _TABLES_PER_BLOCK
        while (
            len(found) < min(most_tables, 1.25 * n_at_highest + patience)
            and sum(grid.size for grid, _ in found) < most_slots
            and not deadline.has_passed()
        ):
            for _ in range(min(_TABLES_PER_BLOCK, most_tables - len(found))):
                cells, rate = self._best(searched, sampler)
                searched.add(cells, rate * cells.steps)
                found.append((cells.grid, rate))
                for run in runs:
                    own = run.cells(cells.grid, cells.slots)
                    run.add(own, rate * own.steps)
            searched.renew()
            gains += sum(run.renew() * each.is_held for run, each in zip(runs, folds, strict=True))
            factor, rescaled_gains = self._rescaling(runs, folds)
            by_row = gains + rescaled_gains - first_gains
            gain, variance = self.peers.total(torch.stack([by_row.sum(), by_row @ by_row])).tolist()
            if gain > highest * (1 + _LEAST_PROGRESS):
                highest, n_at_highest = gain, len(found)
            if gain > max(plan.gain, _LEAST_EVIDENCE * variance**0.5):
                own_scores = tuple(run.scores for run in runs)
                plan = Plan(tuple(found), min(factor / first_factor, 1), gain, own_scores)
        return plan

    def _rescaling(self, runs: Sequence["_Run"], folds: Sequence[Fold]) -> tuple[float, Tensor]:
        """The factor on the scores that suits the held-out rows, and each row's gain from it.

        Tables make a model surer of its training rows, which would hide what they gain on others.
        """
        terms = [run.along_scores() * each.is_held for run, each in zip(runs, folds, strict=True)]
        slopes, curvatures = sum(terms[1:], terms[0])
        slope, curvature = self.peers.total(torch.stack([slopes.sum(), curvatures.sum()])).tolist()
        change = min(max(-slope / max(curvature, 1e-300), -_MOST_RESCALING), _MOST_RESCALING)
        return 1 + change, -change * (slopes + change / 2 * curvatures)

    def fit(
        self, scores: Tensor, grids: Sequence[tuple[Grid, float]]
    ) -> tuple[list[Table], Tensor]:
        """Tables on these grids for all the rows, and the scores with them."""
        tables, run = [], _Run(scores, self.is_counted, self)
        for block in chunks(len(grids), _TABLES_PER_BLOCK):
            for grid, rate in grids[block]:
                steps = rate * (cells := run.cells(grid, grid.slots(self.coordinates))).steps
                unit = steps.abs().amax(1, keepdim=True).clamp(min=1e-30) / 127
                run.add(cells, (values := (steps / unit).round_()) * unit)
                arrays = (values.T.to(torch.int8).contiguous(), (unit * run.unit)[:, 0])
                tables.append(Table(grid, *(each.numpy(force=True) for each in arrays)))
            run.renew()
        return tables, run.scores

    def _best(self, run: "_Run", sampler: GridSampler) -> tuple["_Cells", float]:
        candidates = [
            run.cells(grid, grid.slots(self.coordinates)) for grid in sampler.candidates()
        ]
        sums = self.peers.total(torch.stack([run.leave_one_out(each) for each in candidates]))
        agreement, size = sums.numpy(force=True).T
        i = (agreement / np.sqrt(size + 1e-9)).argmax()
        if agreement[i] > 0:
            sampler.remember(candidates[i].grid)
        share = _SURE_SHARE if len(candidates[i].grid.places) > 1 else _SINGLE_AXIS_SHARE
        return candidates[i], float((share * agreement[i] / (size[i] + 1e-9)).clip(_RATE, 1))


@dataclass(frozen=True, eq=False)
class _Cells:
    grid: Grid
    #: (rows,)
    slots: Tensor
    #: (2 × outputs, slots): −Σg, and then Σh + λ.
    sums: Tensor

    @property
    def steps(self) -> Tensor:
        return torch.div(*self.sums.chunk(2))


class _Run:
    """Scores that tables are added to, and the loss's quadratic model on the rows they fit."""

    def __init__(self, scores: Tensor, is_fitted: Tensor, booster: TableBooster) -> None:
        self.scores, self._is_fitted, self._booster = scores, is_fitted, booster
        self._expand()

    def renew(self) -> Tensor:
        """Take the tables into the scores, and return how far each row's loss fell.

        That is by the trapezoid rule, since a custom objective has no loss.
        """
        move, before = self._move * self.unit, self._gradient
        self.scores = self.scores + move
        self._expand()
        return ((before + self._gradient) * move).sum(0) / -2

    def along_scores(self) -> Tensor:
        """Shape (2, rows): the loss's first two derivatives in a factor on the scores."""
        terms = [self._gradient * self.scores, self.scores.square().mul_(self._hessian)]
        return torch.stack([each.sum(0) for each in terms])

    def _expand(self) -> None:
        """In units in which float32 serves any labels and weights."""
        booster, is_fitted = self._booster, self._is_fitted
        gradient, curvature = booster.differentiate(self.scores)
        energy = gradient.square().mul_(is_fitted)
        totals = torch.stack([energy.sum(1), (energy * curvature).sum(1), energy.sign().sum(1)])
        energies, weighted, n_rows = booster.peers.total(totals).clamp(min=1e-300)[:, :, None]
        # The usual curvature is that of the rows which have errors left.
        usual_gradient, usual_curvature = (
            (energies / n_rows).sqrt(),
            (weighted / energies).clamp(min=1e-150),
        )
        importance = (energies / usual_curvature)[:, 0]
        self._importance = (importance / importance.max()).float()
        self._penalty = (_PRIOR_ROWS + booster.l2 / usual_curvature).float()
        scaled = [(gradient / -usual_gradient).float(), (curvature / usual_curvature).float()]
        self._rows = torch.cat(scaled).where(is_fitted, 0)
        self._slope, self._curvature = self._rows.chunk(2)
        self._gradient, self._hessian = gradient, curvature
        self._move = torch.zeros_like(self._slope)
        self.unit = usual_gradient / usual_curvature

    def cells(self, grid: Grid, slots: Tensor) -> _Cells:
        total = self._booster.peers.total
        sums = total(_sums_by_slot(self._rows, slots, grid.size))
        denominators = sums.chunk(2)[1].add_(self._penalty)
        if grid.is_one_number:
            counts = total(_sums_by_slot(self._is_fitted.float()[None], slots, grid.size))
            denominators.masked_fill_(counts < MIN_ROWS, 1e30)
        return _Cells(grid, slots, sums)

    def leave_one_out(self, cells: _Cells) -> Tensor:
        """Σ −g·s and Σ h·s², for each row's step s from the other rows of its cell."""
        if suits_numpy(self._rows):
            return torch.from_numpy(self._numpy_leave_one_out(cells))
        steps, denominators = _taken(cells.sums, cells.slots).sub_(self._rows).chunk(2)
        steps /= denominators.clamp_(min=_PRIOR_ROWS)
        sums = [(self._slope * steps).sum(1), steps.square_().mul_(self._curvature).sum(1)]
        return torch.stack(sums) @ self._importance

    @np.errstate(all="ignore")
    def _numpy_leave_one_out(self, cells: _Cells) -> NDArray[np.float32]:
        table, slots, own = cells.sums.numpy(), cells.slots.numpy(), self._rows.numpy()
        sums, n_outputs = np.zeros(len(table), np.float32), len(table) // 2
        for rows in chunks(len(slots), NUMPY_CHUNK_ROWS):
            terms = table.take(slots[rows], 1)
            terms -= own[:, rows]
            steps, others = terms[:n_outputs], terms[n_outputs:]
            steps /= others.clip(_PRIOR_ROWS, np.inf, others)
            np.square(steps, others)
            sums += np.vecdot(terms, own[:, rows])
        return sums.reshape(2, -1) @ self._importance.numpy()

    def add(self, cells: _Cells, steps: Tensor) -> None:
        own = _taken(steps, cells.slots)
        self._move += own
        self._slope.addcmul_(self._curvature, own, value=-1)


def _taken(table: Tensor, slots: Tensor) -> Tensor:
    return table.gather(1, slots.expand(len(table), -1))


def _sums_by_slot(rows: Tensor, slots: Tensor, size: int) -> Tensor:
    """Add up (k, rows) into (k, size)."""
    if rows.device.type == "cpu":
        return rows.new_zeros(len(rows), size).scatter_add_(1, slots.expand_as(rows), rows)
    # On a GPU, `scatter_add_` adds in another order each time.
    return (
        rows.new_zeros(size, len(rows)).index_put_((slots,), rows.T, accumulate=True).T.contiguous()
    )


def as_model(coordinates: Coordinates, tables: Sequence[Table]) -> LookupTables:
    """It keeps only the coordinates that some grid uses."""
    grids = [each.grid for each in tables]
    n_axes, sizes = max(len(each.places) for each in grids), np.array([each.size for each in grids])

    def by_axis(name: str, padding: Literal["edge", "constant"] = "constant") -> NDArray[Any]:
        arrays = (getattr(grid, name) for grid in grids)
        return np.stack([np.pad(each, (0, n_axes - len(each)), padding) for each in arrays], 1)

    coordinates, places = coordinates.only(by_axis("places", "edge"))
    return LookupTables(
        coordinates,
        places,
        by_axis("scales"),
        by_axis("offsets"),
        by_axis("multipliers"),
        starts=1 + sizes.cumsum() - sizes,
        sizes=sizes,
        units=np.stack([each.unit for each in tables]),
        values=np.concatenate([0 * tables[0].values[:1], *(each.values for each in tables)]),
    )
