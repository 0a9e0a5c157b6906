"""One member's learners, and the arithmetic that turns them into scores."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from nnboost._encoding.scaling import soft_clip
from nnboost._learners.network import Network, SideBySide
from nnboost._utils.records import Stored
from nnboost.errors import NNBoostError


@dataclass(frozen=True, eq=False)
class Learner:
    """One step of a chain: score ← keep · score + gain · network(inputs)."""

    network: Network
    gain: Tensor  # (outputs,), float64
    keep: float
    #: The round that added it, and the last that changed it.
    added: int
    revised: int
    #: The greatest size of what it adds, or None for no limit.
    limit: float | None = None
    #: Whether its inputs go on with the last hidden layer of the learner before.
    is_stacked: bool = False
    #: The share of the full step that its holdout chose.
    share: float = 1.0
    #: What it was until `revised`. Files leave this out.
    before: "Learner | None" = field(default=None, repr=False)

    def read(self, inputs: Tensor, hidden: Tensor | None) -> Tensor:
        """The network's inputs, from the encoded ones and the previous learner's hidden layer."""
        if not self.is_stacked:
            return inputs
        return stack_features(inputs, hidden, self.network.widths[0])

    def passed_on(self, hidden: Tensor | None) -> Tensor | None:
        """What the next learner gets of its hidden layer. Only stacked learners hand that on."""
        return hidden if self.is_stacked else None

    def add_to(self, scores: Tensor, outputs: Tensor) -> Tensor:
        # Moved first and widened after, since Apple's GPUs have no float64.
        step = outputs.to(scores.device).to(scores.dtype) * self.gain.to(scores.device)
        if self.limit is not None:
            step = step.clamp(-self.limit, self.limit)
        return self.keep * scores + step

    def as_of(self, n_rounds: int) -> "Learner":
        learner = self
        while learner.revised > n_rounds:
            if learner.before is None:
                raise NNBoostError(
                    f"Round {n_rounds} cannot be rebuilt: later corrective steps changed its "
                    "networks, and a saved model keeps only the round that was saved"
                )
            learner = learner.before
        return learner

    def store(self, stored: Stored) -> None:
        names = ("keep", "added", "revised", "limit", "is_stacked", "share")
        stored.header.update({name: getattr(self, name) for name in names})
        stored.put("gain", self.gain)
        self.network.store(stored)

    @classmethod
    def restore(cls, stored: Stored, d_inputs: int, n_outputs: int) -> Self:
        network, header = Network.restore(stored), stored.header
        keep, limit, is_stacked = float(header["keep"]), header["limit"], bool(header["is_stacked"])
        d_in, *_, d_out = network.widths
        stored.require((d_in > d_inputs if is_stacked else d_in == d_inputs) and d_out == n_outputs)
        stored.require(0 <= keep <= 1 and (limit is None or limit > 0))
        gain = stored.get("gain", torch.float64, n_outputs)
        rounds = stored.count("added"), stored.count("revised")
        return cls(network, gain, keep, *rounds, limit, is_stacked, float(header["share"]))


Chain = tuple[Learner, ...]


def stack_features(inputs: Tensor, hidden: Tensor | None, width: int) -> Tensor:
    """Join inputs with a hidden layer, cut or padded to `width`. The first learner has none."""
    if hidden is not None:  # unclipped, an outlying row would grow from learner to learner
        inputs = torch.cat([inputs, soft_clip(hidden.to(inputs))], -1)
    return functional.pad(inputs, (0, width - inputs.shape[-1]))


def run(chain: Chain, inputs: Tensor, scores: Tensor) -> Tensor:
    """Take the scores of some rows through a chain."""
    hidden = None
    for learner in chain:
        outputs, hidden = learner.network.infer(learner.read(inputs, hidden))
        scores, hidden = learner.add_to(scores, outputs), learner.passed_on(hidden)
    return scores


class Bundle:
    """A whole chain as one batched product, which is the quicker way for a few rows."""

    def __init__(self, chain: Chain) -> None:
        self._networks = SideBySide(Network.stack([learner.network for learner in chain]))
        remaining = torch.tensor([*(each.keep for each in chain[1:]), 1.0], dtype=torch.float64)
        gains = torch.stack([learner.gain for learner in chain])
        self._gains = (gains * remaining.flip(0).cumprod(0).flip(0)[:, None])[:, None]

    @staticmethod
    def suits(chain: Chain) -> bool:
        kinds = {(learner.network.widths, learner.network.activation) for learner in chain}
        return len(kinds) == 1 and not any(each.is_stacked or each.limit for each in chain)

    def scores(self, inputs: Tensor) -> Tensor:
        return (self._networks.outputs(inputs) * self._gains).sum(0)
