"""One chain's scores on fixed rows, kept so that only new steps are evaluated."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from nnboost._learners.inputs import EncodedRows
from nnboost._learners.mlp.fast_paths import scoring_layer
from nnboost._model.chain import Chain, Step, advance, n_retired
from nnboost._model.ensemble import Ensemble
from nnboost._model.network import plain_layer
from nnboost._model.weak_model import WeakModel
from nnboost._utils.arrays import pad_rows, value_chunks

#: A step that retires others leaves this many before it in the score.
N_RECENT = 2
#: Their outputs are cached for up to this many scores. Past that, memory comes first.
MAX_RECENT_SCORES = 1 << 22
#: Up to this many outputs of older steps are cached too, for a rejected step or an earlier round.
_MOST_OUTPUTS = 1 << 18
#: On fewer rows, compiling a fused layer for each shape takes longer than all its runs.
_FEWEST_FUSED_ROWS = 2048


@dataclass(frozen=True, eq=False)
class ChainState:
    """Where some steps leave the rows."""

    steps: tuple[Step, ...]
    scores: Tensor  # (rows, outputs), float64, without the starting score
    #: The last step's hidden layer, if it is stacked.
    hidden: Tensor | None = None

    def then(self, step: Step, outputs: Tensor, hidden: Tensor | None) -> "ChainState":
        """One step further, given its weak model's outputs."""
        scores = self.scores.new_empty(self.scores.shape)
        for rows in value_chunks(scores):
            scores[rows] = advanced(step, self.scores[rows], outputs[rows])
        return ChainState((*self.steps, step), scores, hidden)


class ChainCache:
    """Remembers the latest state, one that corrective steps leave alone, and recent outputs."""

    def __init__(self, inputs: EncodedRows, index: int, model: Ensemble) -> None:
        self._inputs, self._index = inputs, index
        zero = torch.zeros((), dtype=torch.float64, device=inputs.score_device)
        self._zeros = zero.expand(inputs.n_rows, model.n_outputs)
        self._known: list[ChainState] = []
        self._recent: dict[WeakModel, Tensor] = {}

    @staticmethod
    def bytes_per_row(member: Chain, n_outputs: int) -> int:
        d_hidden = max((step.stacked_width for step in member.steps), default=0)
        return 2 * (8 * n_outputs + 4 * d_hidden) + N_RECENT * 4 * n_outputs

    def scores(self, member: Chain) -> Tensor:
        return self.follow(member).scores

    def follow(self, chain: Chain, *known: ChainState) -> ChainState:
        """The state after a chain, which is kept, as is the one before its open steps."""
        self._known += known
        frozen = self.after(chain.steps[: max(len(chain.steps) - chain.n_open, 0)])
        self._known.append(frozen)
        self._known = [frozen, self.after(chain.steps)]
        return self._known[-1]

    def after(self, steps: tuple[Step, ...]) -> ChainState:
        first = n_retired(steps)
        known = [
            each
            for each in self._known
            if steps[: len(each.steps)] == each.steps and n_retired(each.steps) == first
        ]
        states = [ChainState(steps[:first], self._zeros), *known]
        return self._through(steps, max(states, key=lambda each: len(each.steps)))

    def after_recent(self, steps: tuple[Step, ...]) -> ChainState:
        """Where the steps would leave the rows if all but the last few were retired."""
        return self._through(steps, ChainState(steps[:-N_RECENT], self._zeros))

    def _through(self, steps: tuple[Step, ...], state: ChainState) -> ChainState:
        for step in steps[len(state.steps) :]:
            state = state.then(step, *self.evaluate(step, state))
        return state

    def evaluate(self, step: Step, after: ChainState) -> tuple[Tensor, Tensor | None]:
        """A weak model's outputs for all rows, and its hidden layer if it is stacked."""
        if step.model in self._recent:
            return self._recent[step.model], None
        inputs = self._inputs
        empty = partial(torch.empty, inputs.n_rows, dtype=torch.float32, device=inputs.home)
        tables = empty(len(step.gain)), empty(step.stacked_width) if step.is_stacked else None
        stage = step.compiled().on(device := inputs.backend.device)
        layer = scoring_layer if inputs.n_rows >= _FEWEST_FUSED_ROWS else plain_layer
        for rows, chunk in inputs.chunks(self._index):
            previous = None if after.hidden is None else pad_rows(after.hidden[rows]).to(device)
            outputs, hidden = stage.evaluate(chunk, previous, layer)
            for table, result in zip(tables, (outputs[0], hidden), strict=True):
                if table is not None and result is not None:
                    table[rows] = result[: rows.stop - rows.start]
        if not step.is_stacked and self._zeros.numel() <= MAX_RECENT_SCORES:
            n_kept = max(N_RECENT, _MOST_OUTPUTS // max(self._zeros.numel(), 1))
            self._recent = dict([*self._recent.items(), (step.model, tables[0])][-n_kept:])
        return tables


def advanced(step: Step, scores: Tensor, outputs: Tensor) -> Tensor:
    """Some scores after a step, given its weak model's outputs."""
    gain = torch.from_numpy(step.gain).to(scores.device)
    return advance(scores, outputs.to(scores.device)[None], gain, step.keep, step.limit)
