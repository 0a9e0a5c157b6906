"""The ResFGB model as a torch module, for gradients and export."""

from torch import Tensor, nn

from nnboost._boosting.resfgb.tower import Layer, Tower, widen
from nnboost._encoding import Encoder, EncoderModule


class ResFGBModule(nn.Module):
    start: Tensor

    def __init__(self, start: Tensor, encoder: Encoder | None, towers: tuple[Tower, ...]) -> None:
        super().__init__()
        self.register_buffer("start", start.clone())
        self.encoder = None if encoder is None else EncoderModule(encoder)
        self.towers = nn.ModuleList(_TowerModule(tower) for tower in towers)

    def forward(self, table: Tensor) -> Tensor:
        scores = self.start.expand(table.shape[0], -1)
        if self.encoder is not None:
            for tower, inputs in zip(self.towers, self.encoder(table), strict=True):
                scores = scores + tower(inputs) / len(self.towers)
        return scores


class _TowerModule(nn.Module):
    def __init__(self, tower: Tower) -> None:
        super().__init__()
        self.layers = nn.Sequential(*map(_LayerModule, tower.layers))
        self.weight = nn.Parameter(tower.head.weight.clone())
        self.bias = nn.Parameter(tower.head.bias.clone())

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.layers(widen(inputs, len(self.weight)))
        return features.to(self.weight.dtype) @ self.weight + self.bias


class _LayerModule(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self._network = layer.network
        self.values = nn.ParameterList(tensor[0].clone() for tensor in layer.network.tensors)
        self.matrix = nn.Parameter(layer.matrix.clone())

    def forward(self, features: Tensor) -> Tensor:
        embedded, _ = self._network.holding(list(self.values)).forward(features)
        return features + embedded @ self.matrix
