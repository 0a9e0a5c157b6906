"""From format 2 to 3: the records of `_model`."""

from nnboost._compat.plain import Translator

#: By the class's name in format 2, in model files and pickled torch modules alike.
RECORDS: dict[str, Translator] = {}
