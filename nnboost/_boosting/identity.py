"""Telling whether training goes on with the same rows and the same parameters."""

import hashlib
import json

import numpy as np

from nnboost._boosting import row_hashes
from nnboost._boosting.rows import TrainingRows
from nnboost._encoding.encoder import Encoder
from nnboost._params import Params
from nnboost._params.grownet import GrowNetParams
from nnboost._params.learning import LearningParams
from nnboost._params.objective import ObjectiveParams
from nnboost._params.resfgb import ResFGBParams
from nnboost._utils.peers import Peers

_N_SAMPLED_ROWS, _MOST_DENSE_COLUMNS = 64, 1 << 14
_SECTIONS = (LearningParams, GrowNetParams, ResFGBParams, ObjectiveParams)
_ONLY_WATCH = {"objective", "metric", "eval_at", "boost_from_average"}


def of_rows(
    rows: TrainingRows, peers: Peers, encoder: Encoder | None
) -> tuple[str, row_hashes.Hashes | None]:
    """The rows' fingerprint and, in a group, a hash of each row or query to deal holdouts by.

    Neither depends on which rank has a row, so a run can go on after its rows have moved. A model
    that knows its rows by their order, as all of format 1 do, keeps to that.
    """
    in_order = _fingerprint_in_order(rows, peers)
    if not peers.is_group or (encoder is not None and encoder.fingerprint == in_order):
        return in_order, None
    # A model's scores can differ in their last digits with a row's neighbours.
    offset = None if rows.offset_is_fitted else rows.offset
    hashes = row_hashes.of_rows(rows.columns, rows.targets, offset, rows.holdout_group)
    hashes = row_hashes.of_queries(hashes, rows.targets)
    return row_hashes.total(hashes, peers), hashes


def _fingerprint_in_order(rows: TrainingRows, peers: Peers) -> str:
    """Stands for every rank's labels, weights, queries and offsets, and some rows' features."""
    targets, columns, digest = rows.targets, rows.columns, hashlib.sha256()
    for tensor in (targets.label, targets.weight, targets.query, rows.offset):
        digest.update(b"none" if tensor is None else tensor.contiguous().numpy(force=True).data)
    sample = np.arange(0, columns.n_rows, 1 + columns.n_rows // _N_SAMPLED_ROWS)
    # The same table must give the same digest by any route, whatever its kind of NaN or zero.
    if len(columns.layout.numeric) > _MOST_DENSE_COLUMNS:
        cells = columns.sparse_numbers(sample)
        numbers = np.r_[cells.data, cells.indices]
    else:
        numbers = columns.numbers(sample)
    digest.update((np.nan_to_num(numbers, nan=np.pi) + 0.0).tobytes())
    digest.update(columns.codes(sample).tobytes())
    return _short(peers.gather(digest.hexdigest()))


def course(rows_fingerprint: str, params: Params) -> str:
    """Stands for all that decides what a round learns. A new course starts the learning again."""
    names = {name for section in _SECTIONS for name in section.model_fields} - _ONLY_WATCH
    changed = params.model_dump(include=names | {"seed"}, exclude_defaults=True)
    if (
        params.sample_splits
    ):  # a schedule of rates must not hand out the first share again and again
        changed["learning_rate"] = 1.0
    return _short([rows_fingerprint, params.objective_name, changed])


def _short(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
