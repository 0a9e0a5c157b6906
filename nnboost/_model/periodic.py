"""A network that also reads learned periodic embeddings of numbers (Gorishniy et al., 2022)."""

from dataclasses import replace
from typing import Self

from nnboost._encoding.expansion import Expansion
from nnboost._model.network import Network
from nnboost._model.weak_model import WeakModel
from nnboost._utils.arrays import (
    Array,
    Floats,
    Indices,
    is_few,
    namespace,
    take_columns,
    transposed,
)
from nnboost._utils.records import Record


class PeriodicEmbedding(Record):
    """A number x becomes cos(frequency · x + phase) @ mixing."""

    #: Of the numbers among the inputs.
    places: Indices
    frequency: Floats  # (numbers, 1, waves)
    phase: Floats  # (numbers, 1, waves)
    mixing: Floats  # (numbers, waves, width)

    def __call__(self, inputs: Array) -> Array:
        """The inputs, followed by each number's embedding."""
        xp, numbers = namespace(inputs), take_columns(inputs, self.places)
        if is_few(inputs):
            embedded = self.embed(numbers[:, :, None, None])
        else:  # Rows come last, for long inner loops.
            frequency, phase, mixing = (
                xp.permute_dims(each, (0, 2, 1))
                for each in (self.frequency, self.phase, self.mixing)
            )
            angles = transposed(numbers)[:, None] * frequency
            angles += phase
            embedded = xp.permute_dims(mixing @ xp.cos(angles), (2, 0, 1))
        width = self.mixing.shape[0] * self.mixing.shape[2]
        return xp.concat([inputs, embedded.reshape(-1, width)], axis=1)

    def embed(self, numbers: Array) -> Array:
        """Map (…, numbers, 1, 1) to (…, numbers, 1, width), each row on its own."""
        angles = numbers * self.frequency
        angles += self.phase
        return namespace(angles).cos(angles) @ self.mixing

    def of_raw_inputs(self, expansion: Expansion) -> Self:
        """The same embedding of inputs that lack the expansion's gain and shift."""
        gain, shift = (each[self.places, None, None] for each in (expansion.gain, expansion.shift))
        phase = self.phase + self.frequency * shift
        return replace(self, frequency=self.frequency * gain, phase=phase)


class PeriodicNetwork(WeakModel):
    embedding: PeriodicEmbedding
    network: Network

    @property
    def shape(self) -> tuple[object, ...]:
        """What such networks must share to run in one product."""
        return *self.network.shape, self.embedding.mixing.shape

    def __call__(self, inputs: Array) -> Array:
        return self.network(self.embedding(inputs))

    def features(self, inputs: Array) -> Array:
        return self.network.features(self.embedding(inputs))
