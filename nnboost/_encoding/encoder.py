"""A fitted encoding, as part of a model."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from nnboost._data.columns import Columns
from nnboost._encoding.expansion import Expansion
from nnboost._encoding.reader import Reader
from nnboost._utils.records import Stored

T = TypeVar("T")

#: Rows are padded to a multiple of this. A matrix product treats leftover rows with other code,
#: and a row's score would then depend, in its last digits, on its place in the batch.
ROW_MULTIPLE = 4


@dataclass(frozen=True, eq=False)
class Encoder:
    reader: Reader
    expansions: tuple[Expansion, ...]
    #: Stands for the rows that it was fitted to.
    fingerprint: str
    #: The monotone constraint on each of the model's columns, or nothing.
    directions: tuple[int, ...]

    @property
    def n_members(self) -> int:
        return len(self.expansions)

    @property
    def width(self) -> int:
        return len(self.expansions[0].gain)

    @property
    def is_plain(self) -> bool:
        """Whether no number has ramps beside its scaled copy."""
        return not any(torch.isin(each.ramped, each.smooth).any() for each in self.expansions)

    def read(self, columns: Columns, rows: slice) -> Tensor:
        """Readings of some rows, followed by padding."""
        return pad_rows(self.reader.read(columns, rows))

    def expand(self, readings: Tensor, member: int) -> Tensor:
        """One member's inputs, on the device of the readings."""
        if readings.device not in self._expansions_on:
            moved = [map_tensors(e, lambda _, t: t.to(readings.device)) for e in self.expansions]
            self._expansions_on[readings.device] = moved
        return self._expansions_on[readings.device][member](readings)

    def origins(self, member: int) -> Tensor:
        """The column behind each input, or −1 for one that mixes columns or is padding."""
        reader, expansion, numbers = self.reader, self.expansions[member], self.reader.numbers
        own = reader.numeric[numbers.which]
        n_phases = (len(numbers.centre) - len(own)) // max(len(numbers.dates), 1)
        values = torch.cat([own, own[numbers.dates].repeat(n_phases)])
        levels = reader.categorical[reader.levels.which]
        by_reading = [values, values[numbers.flagged], reader.categorical]
        by_reading.append(levels.repeat_interleave(reader.levels.table.shape[1]))
        origins = _filled(torch.cat(by_reading), reader.width)
        sources = torch.cat([expansion.smooth, expansion.ramped, expansion.coded])
        return _filled(origins[sources], self.width)

    def input_directions(self, member: int) -> Tensor:
        """1 or −1 for each input that rises with a column whose effect must rise or fall."""
        expansion = self.expansions[member]
        ramps = slice(len(expansion.smooth), len(expansion.smooth) + len(expansion.ramped))
        directions = torch.zeros(self.width, dtype=torch.int64)
        directions[ramps] = torch.tensor(self.directions)[self.origins(member)[ramps]]
        return directions

    def store(self, stored: Stored) -> None:
        stored.header.update(fingerprint=self.fingerprint, directions=list(self.directions))
        self.reader.store(stored.add("reader"))
        for expansion in self.expansions:
            stored.add("expansions").put_fields(expansion)

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        reader = Reader.restore(stored.only("reader"))
        expansions = tuple(Expansion.restore(p, reader.width) for p in stored.parts("expansions"))
        directions = tuple(stored.header["directions"])
        stored.require(len({len(expansion.gain) for expansion in expansions}) == 1)
        stored.require(len(directions) in (0, len(reader.numeric) + len(reader.categorical)))
        return cls(reader, expansions, str(stored.header["fingerprint"]), directions)

    @cached_property
    def _expansions_on(self) -> dict[torch.device, list[Expansion]]:
        return {}


class EncoderModule(nn.Module):
    """Maps a float64 matrix of all columns, categories as codes, to each member's inputs."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self._parts: tuple[Any, ...] = (encoder.reader, *encoder.expansions)
        for index, part in enumerate(self._parts):
            map_tensors(part, lambda name, t: self.register_buffer(name, t.clone()), f"p{index}")

    def forward(self, table: Tensor) -> list[Tensor]:
        reader, *expansions = (
            map_tensors(part, lambda name, _: getattr(self, name), f"p{index}")
            for index, part in enumerate(self._parts)
        )
        readings = reader.read_matrix(table)
        return [expansion(readings) for expansion in expansions]


def map_tensors(record: T, change: Callable[[str, Tensor], Any], prefix: str = "") -> T:
    """A copy of nested dataclasses of tensors, each replaced by `change(its path, tensor)`."""
    assert is_dataclass(record) and not isinstance(record, type)  # noqa: PT018
    changed = {}
    for field in fields(record):
        value, path = getattr(record, field.name), f"{prefix}_{field.name}"
        is_leaf = isinstance(value, Tensor)
        changed[field.name] = change(path, value) if is_leaf else map_tensors(value, change, path)
    return replace(record, **changed)


def pad_rows(table: Tensor) -> Tensor:
    missing = -len(table) % ROW_MULTIPLE
    return nn.functional.pad(table, (0, 0, 0, missing)) if missing else table


def _filled(positions: Tensor, length: int) -> Tensor:
    return nn.functional.pad(positions, (0, length - len(positions)), value=-1)
