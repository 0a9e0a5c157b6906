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

#: The solver stops sooner if a step explains less than this share of the variance that is explained
#: so far, and of that which is left.
_MOST_STEPS, _LEAST_PROGRESS = 12, 1e-3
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

    The penalty goes through `strengths` for as long as the out-of-fold error falls. A strength of
    1 is the prior under which the columns together explain half of the variance.
    """
    bounds = np.cumsum([block.shape[0] for block in design])[:-1]
    transposed = [block.T for block in design]

    def forward(coefficients: Matrix) -> Matrix:
        return np.concatenate([block @ coefficients for block in design])

    def by_block(values: NDArray[Any]) -> list[Matrix]:
        return np.split(values.astype(np.float32, copy=False), bounds)

    def backward(parts: Iterable[Matrix], blocks: Iterable[Any] = transposed) -> Matrix:
        return peers.total(sum(block @ part for block, part in zip(blocks, parts, strict=True)))

    def curvature(penalty: float, coefficients: Matrix) -> Matrix:
        parts = (own * (block @ coefficients) for block, own in zip(design, weights, strict=True))
        return backward(parts) + penalty * coefficients

    in_fold = target.folds[:, None] == np.arange(N_INNER_FOLDS)
    is_used, by_fold = (
        (~in_fold).repeat(target.n_components, 1),
        (N_INNER_FOLDS, target.n_components),
    )
    weights = by_block(floats(target.weight)[:, None] * is_used)
    energy = backward(by_block(target.weight), (block**2 for block in transposed))[:, None]
    unit = float(energy.sum() / peers.total(target.weight.sum(keepdims=True))[0]) + 1e-9
    right = backward(by_block(np.tile(floats(target.weighted), N_INNER_FOLDS) * is_used))
    squares = np.square(target.weighted).sum(1) / target.weight.clip(1e-300)
    total = (N_INNER_FOLDS - 1) * float(peers.total(squares.sum(keepdims=True))[0])
    solutions, unpenalised, tried = np.zeros_like(right), right, []
    for penalty in unit * np.array(strengths, np.float32):
        residual = unpenalised - penalty * solutions
        steps = _conjugate_gradients(partial(curvature, penalty), residual, energy + penalty)
        explained = float((solutions * (right + residual)).sum())
        for change, residual, progress in islice(steps, _MOST_STEPS):  # noqa: B007
            solutions += change
            explained += progress
            if peers.first(progress <= _LEAST_PROGRESS * min(explained, total - explained)):
                break
        unpenalised = residual + penalty * solutions
        scores = forward(solutions).reshape(len(in_fold), *by_fold)[in_fold]
        agreement = (scores * target.weighted).sum(1)
        sums = [agreement.sum(), (agreement**2).sum(), target.weight @ (scores**2).sum(1)]
        agreed, variance, size = peers.total(np.array(sums)).tolist()
        coefficients = solutions.reshape(len(right), *by_fold).mean(1)
        has_signal = agreed > _MIN_Z_SCORE * variance**0.5
        tried.append((size - 2 * agreed, RidgeFit(GAIN * coefficients, GAIN * scores, has_signal)))
        if len(tried) > 1 and tried[-1][0] >= tried[-2][0]:
            break
    return min(tried, key=lambda pair: pair[0])[1]


def _conjugate_gradients(
    apply: Callable[[Matrix], Matrix], right: Matrix, diagonal: Matrix
) -> Iterator[tuple[Matrix, Matrix, float]]:
    """Steps towards apply(x) = right, for all columns at once, which scipy's solver cannot take.

    Each is a change of x, the residual after it, and how far the squared error falls.
    """
    dot = partial(np.einsum, "ic,ic->c")
    residual, direction = right, right / diagonal
    size = dot(residual, direction)
    while True:
        image = apply(direction)
        step = size / np.maximum(dot(direction, image), 1e-30)
        residual = residual - step * image
        yield step * direction, residual, float(step @ size)
        size, previous = dot(residual, scaled := residual / diagonal), size
        direction = scaled + size / np.maximum(previous, 1e-30) * direction
