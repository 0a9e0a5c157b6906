"""A network that also reads learned periodic embeddings of numbers (Gorishniy et al., 2022)."""

from nnboost._model.network import Network
from nnboost._model.weak_model import WeakModel
from nnboost._utils.arrays import Array, Floats, Indices, is_few, namespace, take_columns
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
            embedded = self._embed(numbers[:, :, None, None])
        else:
            embedded = self._embed(xp.permute_dims(numbers, (1, 0))[:, :, None])
            embedded = xp.permute_dims(embedded, (1, 0, 2))
        width = self.mixing.shape[0] * self.mixing.shape[2]
        return xp.concat([inputs, embedded.reshape(-1, width)], axis=1)

    def _embed(self, numbers: Array) -> Array:
        angles = numbers * self.frequency
        angles += self.phase
        return namespace(angles).cos(angles) @ self.mixing


class PeriodicNetwork(WeakModel):
    embedding: PeriodicEmbedding
    network: Network

    def __call__(self, inputs: Array) -> Array:
        return self.network(self.embedding(inputs))

    def features(self, inputs: Array) -> Array:
        return self.network.features(self.embedding(inputs))
