"""Which columns lose something that a model reads when they are rounded to float32."""

import numpy as np
from numpy.typing import NDArray

from nnboost._encoding.block import FeatureBlock
from nnboost._encoding.blocks.category_effects import CategoryEffects
from nnboost._encoding.blocks.codes import Codes
from nnboost._encoding.blocks.crosses import Crosses
from nnboost._encoding.blocks.scaled import Scaled
from nnboost._encoding.blocks.vectors import Vectors
from nnboost._model.ensemble import Ensemble
from nnboost._model.lookup import LookupTables
from nnboost._model.predictor import Predictor
from nnboost._model.weighted_sum import Term

#: float32 holds every integer up to this, and rounds a number by up to its size over this.
_EXACT = 2**24
#: Rounding may move a number by this share of the way between two of so many quantiles.
_MOST_SHARE, _N_QUANTILES = 1e-3, 16


def float64_columns(predictor: Predictor) -> tuple[str, ...]:
    """Dates, long ids, and numbers that vary little for their size, such as 1e9 ± 100."""
    schema, summary = predictor.schema, predictor.summary
    varying = np.setdiff1d(np.flatnonzero(summary.varies), schema.categorical).tolist()
    names = [schema.names[schema.numeric[i]] for i in schema.dates]
    names += [schema.names[i] for i in varying if _is_finer_than_float32(summary.quantiles(i))]
    for term in predictor.model.terms:
        if isinstance(term.model, Ensemble) and term.model.encoder:
            own, blocks = term.schema(schema).names, term.model.encoder.blocks
            names += [own[i] for block in blocks for i in _read_finely(block, blocks)]
            for ranks in filter(None, (each.coordinates.numbers for each in lookup_tables(term))):
                names += [own[i] for i in ranks.columns[~ranks.is_rounded]]
    return tuple(dict.fromkeys(names))


def lookup_tables(term: Term) -> list[LookupTables]:
    corrections = term.model.mixture.corrections if isinstance(term.model, Ensemble) else ()
    return [each for each in corrections if isinstance(each, LookupTables)]


def _is_finer_than_float32(quantiles: NDArray[np.float64]) -> bool:
    finite = quantiles[np.isfinite(quantiles)]
    if ((finite == finite.round()) & (abs(finite) <= _EXACT)).all():  # as years are
        return False
    marks = np.unique(finite[:: -(-len(finite) // _N_QUANTILES)])
    return bool((abs(marks[1:]) / _EXACT > _MOST_SHARE * np.diff(marks)).any())


def _read_finely(block: FeatureBlock, blocks: tuple[FeatureBlock, ...]) -> list[int]:
    """What quantiles do not show: ids, crosses of two close numbers, and entries of vectors."""
    if isinstance(block, Codes):
        pairs = zip(block.columns[block.n_declared :].tolist(), block.identifiers, strict=True)
        return [i for i, identifier in pairs if not identifier.survives_float32]
    if isinstance(block, Crosses):
        sizes = abs(block.centre)
        if block.operation == "difference":
            scaled = (each for each in blocks if type(each) is Scaled)
            centres = {i: x for b in scaled for i, x in zip(b.columns, b.centre, strict=True)}
            sizes = np.abs([centres.get(i, 0) for i in block.pairs[0]])
        return block.columns[_is_fine(sizes, block.spread).repeat(2)].tolist()
    if isinstance(block, CategoryEffects):
        sizes = (abs(block.centre) + 4 * block.spread)[block.whole]
        return block.numeric[block.whole][sizes > _EXACT].tolist()
    if isinstance(block, Vectors):
        return block.columns.tolist() if _is_fine(abs(block.centre), block.spread).any() else []
    return []


def _is_fine(sizes: NDArray[np.float64], spread: NDArray[np.float64]) -> NDArray[np.bool_]:
    return sizes / _EXACT > _MOST_SHARE * spread / _N_QUANTILES
