"""The table classes that pickled Datasets of formats 1 and 2 name. Each holds one of today's."""

from typing import Any

from nnboost._data.frames import frame_table
from nnboost._data.tables import StreamedTable, Table, join, matrix_table


class _OldTable:
    def __setstate__(self, state: dict[str, Any]) -> None:
        table = self.translated(state)
        table.conventions = state.get("conventions", table.conventions)
        table.is_open_ended = state.get("is_open_ended", False)
        self.table = table

    def translated(self, state: dict[str, Any]) -> Table:
        raise NotImplementedError


class Matrix(_OldTable):
    def translated(self, state: dict[str, Any]) -> Table:
        parts = state["names"], state["kinds"], state["_labels"], state.get("_vectors")
        table = matrix_table(state["_values"], *parts)
        return table.with_absent_as_missing() if state["_absent_is_missing"] else table


class Frame(_OldTable):
    def translated(self, state: dict[str, Any]) -> Table:
        return frame_table(state["_frame"], named=state["names"] is not None)


class Batches(_OldTable):
    def translated(self, state: dict[str, Any]) -> Table:
        return StreamedTable([part for part, start, _ in state["_batches"] if start == 0])


class Subset(_OldTable):
    def translated(self, state: dict[str, Any]) -> Table:
        whole: Table = state["_whole"].table
        return whole.take(state["_rows"])


class SideBySide(_OldTable):
    def translated(self, state: dict[str, Any]) -> Table:
        return join(state["_left"].table, state["_right"].table, state["names"])


def dataset_state(state: dict[str, Any]) -> dict[str, Any]:
    """A Dataset's attributes. Some are new since, and both formats pickled the table itself."""
    old = state["_table"]
    upgraded = {"_table": old.table.state()} if isinstance(old, _OldTable) else {}
    later = dict.fromkeys(["holdout_group", "label_lower_bound", "label_upper_bound"])
    return {"text_feature": "auto"} | later | state | upgraded
