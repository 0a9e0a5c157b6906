"""The additive model as a torch module, for gradients and export."""

import math
from dataclasses import replace
from itertools import groupby

import torch
from torch import Tensor, nn

from nnboost._boosting.additive.chain import Chain, Learner
from nnboost._encoding import Encoder, EncoderModule
from nnboost._learners.network import Network

#: Learners that run as one product. More would export sooner, but take more memory for each row.
_MOST_AT_ONCE = 8


class AdditiveModule(nn.Module):
    start: Tensor

    def __init__(self, start: Tensor, encoder: Encoder | None, chains: tuple[Chain, ...]) -> None:
        super().__init__()
        self.register_buffer("start", start.clone())
        self.encoder = None if encoder is None else EncoderModule(encoder)
        self.chains = nn.ModuleList(_ChainModule(chain) for chain in chains)

    def forward(self, table: Tensor) -> Tensor:
        scores = self.start.expand(table.shape[0], -1)
        if self.encoder is not None:
            for chain, inputs in zip(self.chains, self.encoder(table), strict=True):
                scores = scores + chain(inputs, torch.zeros_like(scores)) / len(self.chains)
        return scores


class _ChainModule(nn.ModuleList):
    def __init__(self, chain: Chain) -> None:
        super().__init__()
        for _, group in groupby(chain, _kind):
            alike = tuple(group)
            size = 1 if alike[0].is_stacked else _MOST_AT_ONCE
            self.extend(_LearnersModule(alike[i : i + size]) for i in range(0, len(alike), size))

    def forward(self, inputs: Tensor, scores: Tensor) -> Tensor:
        hidden = None
        for learners in self:
            scores, hidden = learners(inputs, scores, hidden)
        return scores


def _kind(learner: Learner) -> tuple[object, ...]:
    return learner.network.widths, learner.network.activation, learner.limit, learner.is_stacked


class _LearnersModule(nn.Module):
    """Successive learners of one kind, which all read the same inputs."""

    gains: Tensor  # (learners, 1, outputs)
    #: The share of each step that the later of these learners keep.
    remaining: Tensor  # (learners, 1, 1)

    def __init__(self, learners: Chain) -> None:
        super().__init__()
        self._first = replace(learners[0], before=None)
        keeps = [learner.keep for learner in learners]
        self._keep = math.prod(keeps)
        remaining = [math.prod(keeps[i + 1 :]) for i in range(len(keeps))]
        gains = torch.stack([learner.gain for learner in learners])
        self.register_buffer("gains", gains[:, None])
        self.register_buffer("remaining", gains.new_tensor(remaining)[:, None, None])
        self.values = nn.ParameterList(Network.stack([each.network for each in learners]).tensors)

    def forward(
        self, inputs: Tensor, scores: Tensor, hidden: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        first = self._first
        network = first.network.holding(list(self.values))
        outputs, hiddens = network.forward(first.read(inputs, hidden))
        steps = outputs.to(scores.dtype) * self.gains
        if first.limit is not None:
            steps = steps.clamp(-first.limit, first.limit)
        return self._keep * scores + (steps * self.remaining).sum(0), first.passed_on(hiddens[-1])
