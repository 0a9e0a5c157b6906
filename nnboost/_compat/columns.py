"""From format 2 to 3: schemas, summaries and the records of `_encoding`."""

from nnboost._compat.plain import Arrays, Header, Translator

#: By the class's name in format 2, in model files and pickled torch modules alike.
RECORDS: dict[str, Translator] = {}


def upgrade(header: Header, arrays: Arrays) -> None:
    """Change in place `header["columns"]`, each term's `"schema"` and the `summary/` arrays."""
