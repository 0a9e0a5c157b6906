from dataclasses import dataclass, field
from typing import Any

from nnboost.features.tables import Table


@dataclass(frozen=True)
class Loaded:
    table: Table
    fields: dict[str, Any] = field(default_factory=dict)
    names: list[str] | None = None
    categorical: list[int] | None = None
