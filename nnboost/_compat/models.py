"""A model file of any released format, as one of today's."""

from nnboost._compat import format_1, format_2
from nnboost._compat.plain import Arrays, Header

#: Each leads from its format to the next.
_STEPS = {1: format_1.upgrade, 2: format_2.upgrade}


def upgrade(header: Header, arrays: Arrays, file_format: int) -> None:
    """Change the file's header and arrays in place."""
    for old_format, step in _STEPS.items():
        if file_format <= old_format:
            step(header, arrays)
