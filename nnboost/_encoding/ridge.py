"""Ridge regressions on many sparse or dense columns, cross-fitted over the inner folds."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data.columns import Columns
from nnboost._encoding.block import Positions, SupervisedBlock
from nnboost._encoding.target import N_INNER_FOLDS, EncodingTarget
from nnboost._utils.arrays import Floats, floats
from nnboost._utils.peers import Peers

Matrix = NDArray[np.float32]

#: The solver stops sooner if a step changes the out-of-fold error by less than the first share, or
#: raises it by the second. They are shares of the variance that is explained or left, if less.
_MOST_STEPS, _LEAST_CHANGE, _MOST_RISE = 12, 1e-4, 1e-3
#: A score of the target's unit variance is small beside the other inputs.
GAIN = 2.0
#: Scores that agree with the target by fewer standard errors than this are noise.
_MIN_Z_SCORE = 2.5


@dataclass(frozen=True, eq=False)
class RidgeFit:
    #: (columns, components), the mean over the folds.
    coefficients: Matrix
    #: (rows, components), each from the folds that leave its row out.
    scores: Matrix
    has_signal: bool


@dataclass(frozen=True, eq=False)
class PartlyDense:
    """The matrix `sparse + left @ right`, in which one factor only says where dense columns go."""

    sparse: Any
    left: Any
    right: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[0], self.right.shape[1]

    @cached_property
    def T(self) -> Self:
        return type(self)(self.sparse.T, self.right.T, self.left.T)

    def __matmul__(self, other: Matrix) -> Matrix:
        return self.sparse @ other + self.left @ (self.right @ other)

    def __pow__(self, power: int) -> Self:
        return type(self)(self.sparse**power, self.left**power, self.right**power)


class RidgeScore(SupervisedBlock):
    """A block whose features are a ridge regression's scores: design @ coefficients.

    The coefficients β minimise Σᵢ wᵢ ‖targetᵢ − designᵢ β‖² + λ ‖β‖². Texts, vectors, categories
    and wide tables differ only in their design, of shape (rows, inputs).
    """

    #: The values of λ to try, in the units of `cross_fit_ridge`.
    strengths: ClassVar[tuple[float, ...]] = (1,)

    #: (inputs, the target's components)
    coefficients: Floats

    @abstractmethod
    def design_blocks(self, table: Columns) -> list[Any]:
        """The design of all rows, in dense or sparse float32 blocks, one below the other."""

    def cross_fit(
        self, table: Columns, target: EncodingTarget, peers: Peers
    ) -> tuple[Self, Matrix]:
        design = self.design_blocks(table)
        return self._with_fit(cross_fit_ridge(design, target, peers, self.strengths), design)

    def origins(self) -> Positions:
        return np.full(self.coefficients.shape[1], -1)

    def _with_fit(self, ridge: RidgeFit, design: list[Any]) -> tuple[Self, Matrix]:
        # A block may hold a copy of the coefficients for each member.
        n_copies = self.coefficients.shape[1] // ridge.scores.shape[1]
        return replace(self, coefficients=ridge.coefficients), np.tile(ridge.scores, n_copies)


def cross_fit_ridge(
    design: Sequence[Any], target: EncodingTarget, peers: Peers, strengths: Sequence[float] = (1,)
) -> RidgeFit:
    """`design` holds the rows in float32 blocks, one below the other.

    Conjugate gradients go on, and the penalty goes through `strengths`, for as long as the
    out-of-fold error falls. A strength of 1 is the prior under which the columns together explain
    half of the variance.
    """
    bounds = np.cumsum([block.shape[0] for block in design])[:-1]
    transposed, by_fold = [block.T for block in design], (N_INNER_FOLDS, target.n_components)

    def by_block(values: NDArray[Any]) -> list[Matrix]:
        return np.split(values.astype(np.float32, copy=False), bounds)

    def backward(parts: Iterable[Matrix], blocks: Iterable[Any] = transposed) -> Matrix:
        return peers.total(sum(block @ part for block, part in zip(blocks, parts, strict=True)))

    def curvature(penalty: float, direction: Matrix) -> tuple[Matrix, Matrix]:
        """And the direction's out-of-fold scores, which come from the same product."""
        image, held = np.zeros_like(direction), []
        for block, back, weight, place in zip(design, transposed, weights, places, strict=True):
            held.append((scores := block @ direction).reshape(-1, by_fold[1]).take(place, 0))
            image += back @ (weight * scores)
        return peers.total(image) + penalty * direction, np.concatenate(held)

    is_used = (target.folds[:, None] != np.arange(N_INNER_FOLDS)).repeat(target.n_components, 1)
    places = [own + N_INNER_FOLDS * np.arange(len(own)) for own in np.split(target.folds, bounds)]
    weights = by_block(floats(target.weight)[:, None] * is_used)
    energy = backward(by_block(target.weight), (block**2 for block in transposed))[:, None]
    unit = float(energy.sum() / peers.total(target.weight.sum(keepdims=True))[0]) + 1e-9
    unpenalised = backward(by_block(np.tile(floats(target.weighted), N_INNER_FOLDS) * is_used))
    squares = np.square(target.weighted).sum(1) / target.weight.clip(1e-300)
    total = float(peers.total(squares.sum(keepdims=True))[0])
    solutions, scores = np.zeros_like(unpenalised), np.zeros(target.weighted.shape, np.float32)
    explained = -np.inf
    for penalty in unit * np.array(strengths, np.float32):
        residual, before = unpenalised - penalty * solutions, explained
        steps = _conjugate_gradients(partial(curvature, penalty), residual, energy + penalty)
        for step, direction, held, residual in islice(steps, _MOST_STEPS):
            moved = scores + held * step.reshape(by_fold).take(target.folds, 0)
            own = np.vdot(moved, 2 * target.weighted - target.weight[:, None] * moved)
            now = peers.first(float(peers.total(np.array([own]))[0]))
            gain = (now - explained) / max(min(abs(now), total - now), 1e-30)
            if gain > -_MOST_RISE:
                solutions += step * direction
                scores, explained, unpenalised = moved, now, residual + penalty * solutions
            if gain <= -_MOST_RISE or abs(gain) < _LEAST_CHANGE or now <= before:
                break
        if explained <= before:
            break
    agreement = (scores * target.weighted).sum(1)
    agreed, variance = peers.total(np.array([agreement.sum(), agreement @ agreement])).tolist()
    coefficients = solutions.reshape(len(solutions), *by_fold).mean(1)
    return RidgeFit(GAIN * coefficients, GAIN * scores, agreed > _MIN_Z_SCORE * variance**0.5)


def _conjugate_gradients(
    apply: Callable[[Matrix], tuple[Matrix, Matrix]], right: Matrix, diagonal: Matrix
) -> Iterator[tuple[Matrix, ...]]:
    """Steps towards apply(x)[0] = right, for all columns at once, which scipy's solver cannot take.

    Each is a length for each column, a direction, apply(direction)[1], and the residual after it.
    """
    dot = partial(np.einsum, "ic,ic->c")
    residual, direction = right, right / diagonal
    size = dot(residual, direction)
    while True:
        image, other = apply(direction)
        step = size / np.maximum(dot(direction, image), 1e-30)
        residual = residual - step * image
        yield step, direction, other, residual
        size, previous = dot(residual, scaled := residual / diagonal), size
        direction = scaled + size / np.maximum(previous, 1e-30) * direction
