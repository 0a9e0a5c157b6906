"""How the checkpoints and studies of formats 1 and 2 recognised their rows and parameters.

`rows` are always read under the schema that was saved, as these hashes depend on its codes.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnboost._data import row_hashes
from nnboost._params import given
from nnboost._params.objective import REPORTED_AS
from nnboost._utils.peers import Peers

if TYPE_CHECKING:
    from nnboost._training.labelled_rows import LabelledRows
    from nnboost.dataset import Dataset

_FORMAT_1_SAMPLE_ROWS = 256
_FORMAT_2_LONGEST_TEXT = 2000


def is_released(fingerprint: str) -> bool:
    """Whether an encoder's fingerprint is of format 1 or 2, which had 16 digits."""
    return len(fingerprint) == 16


def holdout_hashes(
    rows: "LabelledRows", fingerprint: str, peers: Peers
) -> row_hashes.Hashes | None:
    """What the holdouts of a released checkpoint were assigned by, or None for the rows' order."""
    if not peers.is_group:
        return None
    hashes = row_hashes.of_queries(hashes_of(rows), rows.query)
    return hashes if row_hashes.total(hashes, peers) == fingerprint else None


def hashes_of(rows: "LabelledRows") -> row_hashes.Hashes:
    """Format 2's hash of each row."""
    columns, everything = rows.columns, slice(None)
    others = [*rows.fields, columns.codes(everything)]
    for position in columns.layout.text:
        index, strings = columns.texts(everything, position)
        others.append(row_hashes.checksums(index, (s[:_FORMAT_2_LONGEST_TEXT] for s in strings)))
    return row_hashes.of_numbers(columns, others, rows.dataset.holdout_group)


def of_checkpoint_data(
    file_format: int, sets: Sequence["LabelledRows"], set_names: list[str], peers: Peers
) -> tuple[Any, Any]:
    """What a checkpoint holds for its training set, which is the first, and for the others."""
    if file_format == 1:
        own, *valid = map(_format_1_digest, sets)
        return peers.gather(own), peers.gather([set_names, *valid])
    own, *valid = (_format_2_digest(rows, peers) for rows in sets)
    return own, [set_names, *valid]


def format_1_params(params: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """There, XGBoost's names were mere aliases of LightGBM's, with LightGBM's defaults."""
    params = {k: v for k, v in params.items() if k != "alpha" or "alpha" in given(settings)}
    if "metric" in params:
        params["metric"] = list(dict.fromkeys(REPORTED_AS.get(m, m) for m in params["metric"]))
    return params


def of_study(
    params: Mapping[str, Any], metric: str, sets: Sequence["Dataset"], nfold: int
) -> dict[str, Any]:
    """A released study knew its data only by the columns' names and the labels."""
    digest = hashlib.sha256(repr(nfold).encode())
    for dataset in sets:
        digest.update(repr(dataset.get_feature_name()).encode())
        digest.update(np.asarray(dataset.get_label(), dtype=float).tobytes())
    shown = {name: getattr(value, "__name__", None) or str(value) for name, value in params.items()}
    return {"parameters": shown, "metric": metric, "data": digest.hexdigest()[:16]}


def _format_2_digest(rows: "LabelledRows", peers: Peers) -> str:
    schema, hashes = rows.columns.layout, hashes_of(rows)
    header = [schema.names, list(schema.vocabularies.items()), schema.categorical, schema.dates]
    total = row_hashes.total(row_hashes.of_queries(hashes, rows.query), peers)
    return row_hashes.digest([header, total], *([] if peers.is_group else [hashes]))


def _format_1_digest(rows: "LabelledRows") -> str:
    columns, (label, weight, *init_score) = rows.columns, rows.fields
    sample = np.arange(0, columns.n_rows, max(columns.n_rows // _FORMAT_1_SAMPLE_ROWS, 1))
    numbers = columns.sparse_numbers(sample)
    arrays = [numbers.data, numbers.indices, columns.codes(sample), label, weight, rows.query]
    parts = (each.tobytes() for each in (*arrays, *init_score) if each is not None)
    return hashlib.sha256(b"".join(parts)).hexdigest()
