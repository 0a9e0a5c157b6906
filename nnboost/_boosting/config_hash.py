"""Telling whether training goes on with the same rows and the same parameters."""

from nnboost._data.row_hashes import digest
from nnboost._params import Params
from nnboost._params.grownet import GrowNetParams
from nnboost._params.learning import LearningParams
from nnboost._params.objective import ObjectiveParams
from nnboost._params.resfgb import ResFGBParams

_SECTIONS = (LearningParams, GrowNetParams, ResFGBParams, ObjectiveParams)
_ONLY_WATCH = {"objective", "metric", "eval_at", "boost_from_average"}


def config_hash(rows_fingerprint: str, params: Params) -> str:
    """A digest of all that decides what a round learns. A new one starts the learning again."""
    names = {name for section in _SECTIONS for name in section.model_fields} - _ONLY_WATCH
    changed = params.model_dump(include=names | {"seed"}, exclude_defaults=True)
    # A schedule of rates must not hand out the first share of the rows again and again.
    if params.sample_splits:
        changed["learning_rate"] = 1.0
    return digest([rows_fingerprint, params.objective_name, changed])[:16]
