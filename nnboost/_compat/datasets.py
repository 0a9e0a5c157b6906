"""A file from `Dataset.save_binary` of any released format, as one of today's."""

from typing import Any


def upgrade(header: dict[str, Any], file_format: int) -> None:
    """Change the file's header in place."""
    if file_format == 1:  # It knew no text columns, and no numbers or dates written as text.
        header.setdefault("text", None)
        header["conventions"].setdefault("notations", [])
