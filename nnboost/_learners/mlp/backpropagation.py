"""The forward and backward passes of several networks at once, written by hand.

Steps on small networks are bound by dispatch and memory, not arithmetic. So all networks share each
product, autograd is left out, and every step reuses the same buffers, which stay in the cache.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nnboost._learners.mlp.fast_paths import Activation
from nnboost._model.network import Network

#: On a CPU, a product with fewer columns is 3 to 10 times as fast when it is transposed.
_FEW_COLUMNS = 16


class Backpropagation:
    """Writes the gradient of `network` into `gradient`, for batches of `n_rows` rows.

    A network's heads each take their own part of its batch. So the weights that they share see
    every row, at the cost of one head.
    """

    def __init__(
        self, network: Network, gradient: Network, n_rows: int, learns: Tensor | None
    ) -> None:
        self._network, self._gradient, self._learns = network, gradient, learns
        first = network.weights[0]
        n_networks, d_in, d_first = first.shape
        self._first, self._scale = first[:, None], network.scale.view(n_networks, -1, d_in, 1)
        # Each head's first layer with its scales folded in, and later the gradient of that.
        self._by_head, self._spare = first.new_empty(2, *self._scale.shape[:3], d_first)
        self._scale_gradient = gradient.scale.view(self._scale.shape)
        self._weights = (self._by_head.flatten(0, 1), *network.weights[1:])
        self._hidden = [
            Activation(first.new_empty(n_networks, n_rows, width), network.activation)
            for width in network.widths[1:-1]
        ]

        def by_matrix(table: Tensor, layer: int) -> Tensor:
            return table.view(len(self._weights[layer]), -1, table.shape[2])

        self._sums = [by_matrix(each.sums, i) for i, each in enumerate(self._hidden)]
        self._slopes = [by_matrix(each.values, i) for i, each in enumerate(self._hidden)]
        self._values = [by_matrix(each.values, i + 1) for i, each in enumerate(self._hidden)]

    def __call__(
        self, inputs: Tensor, loss_slope: Callable[[Tensor], Tensor], masks: Sequence[Tensor]
    ) -> Tensor:
        """Take inputs (networks, rows, width), and return the slope at the first layer's sums.

        Any `masks` multiply the hidden layers.
        """
        weights, biases, gradient = self._weights, self._network.biases, self._gradient
        torch.mul(self._first, self._scale, out=self._by_head)
        values = by_head = inputs.view(len(weights[0]), -1, inputs.shape[2])
        for i, hidden in enumerate(self._hidden):
            torch.baddbmm(biases[i], values, weights[i], out=self._sums[i])
            hidden.forward(masks[i] if masks else None)
            values = self._values[i]
        outputs = _affine(values, weights[-1], biases[-1])

        slope = loss_slope(outputs.view(*inputs.shape[:2], -1)).to(inputs.dtype).view(outputs.shape)
        for i in reversed(range(len(self._hidden))):
            product(self._values[i].mT, slope, out=gradient.weights[i + 1])
            torch.sum(slope, 1, keepdim=True, out=gradient.biases[i + 1])
            product(slope, weights[i + 1].mT, out=self._values[i])
            self._hidden[i].backward(masks[i] if masks else None)
            slope = self._slopes[i]
        torch.sum(slope, 1, keepdim=True, out=gradient.biases[0])
        product(by_head.mT, slope, out=weights[0])
        self._unfold()
        return slope

    def _unfold(self) -> None:
        """Share the first layer's gradient out between its weights and the inputs' scales."""
        by_head, out = self._by_head, self._gradient.weights[0]
        if self._learns is not None:
            by_head.mul_(self._learns[:, None])
        torch.mul(by_head, self._first, out=self._spare)
        torch.sum(self._spare, 3, keepdim=True, out=self._scale_gradient)
        if by_head.shape[1] == 1:
            torch.mul(self._weights[0], self._network.scale, out=out)
        else:
            torch.sum(by_head.mul_(self._scale), 1, out=out)


def _affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _has_few_columns(weight):
        rows = weight.mT.clone(memory_format=torch.contiguous_format)
        return torch.baddbmm(bias.mT, rows, inputs.mT).mT.contiguous()
    return torch.baddbmm(bias, inputs, weight)


def product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`bmm`. With an inner size of 1, torch 2.13 would compile a kernel for CUDA, or fail to."""
    if left.shape[2] == 1:
        return torch.mul(left, right, out=out)
    if out is not None and _has_few_columns(right):
        return out.copy_(torch.bmm(right.mT, left.mT).mT)
    return torch.bmm(left, right, out=out)


def _has_few_columns(matrices: Tensor) -> bool:
    return matrices.shape[2] < _FEW_COLUMNS and matrices.device.type == "cpu"
