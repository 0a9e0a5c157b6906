"""The additive model as a torch module, for gradients and export."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from nnboost.features.encoding import Encoder, EncoderModule
from nnboost.methods.additive.chain import Chain, Learner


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
        super().__init__(_LearnerModule(learner) for learner in chain)

    def forward(self, inputs: Tensor, scores: Tensor) -> Tensor:
        hidden = None
        for learner in self:
            scores, hidden = learner(inputs, scores, hidden)
        return scores


class _LearnerModule(nn.Module):
    gain: Tensor

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self._learner = replace(learner, before=None)
        self.register_buffer("gain", learner.gain.clone())
        self.values = nn.ParameterList(tensor[0].clone() for tensor in learner.network.tensors)

    def forward(
        self, inputs: Tensor, scores: Tensor, hidden: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        learner = replace(self._learner, gain=self.gain)
        outputs, hidden = learner.network.holding(list(self.values)).forward(
            learner.read(inputs, hidden)
        )
        return learner.add_to(scores, outputs), hidden
