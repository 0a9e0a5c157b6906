"""From format 2 to 3: schemas, summaries and the records of `_encoding`."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from nnboost._compat.plain import Arrays, Header, Plain, Translator, renamed, terms_of

_CHARACTERS_READ, _MOST_MEASURED, _N_MADE_UP_VECTORS = 2000, 4096, 32


def _codes(old: Plain) -> Plain:
    arrays = {"columns": old["columns"], "n_categories": old["n_levels"]}
    return {"kind": "Codes", "identifiers": []} | arrays


def _with_codes(kind: str, old: Plain) -> Plain:
    return renamed(kind, n_levels=None)(old) | {"codes": _codes(old)}


def _category_effects(old: Plain) -> Plain:
    """Its keys were not hashed, but had the term and two codes as digits."""
    base = 2**27 + 1
    keys = {"multipliers": np.array([base**2, base, 1]), "modulus": 2**62}
    return _with_codes("CategoryEffects", old) | keys


#: By the class's name in format 2, in model files and pickled torch modules alike.
RECORDS: dict[str, Translator] = {
    "Codes": _codes,
    "LevelEffects": _category_effects,
    "LevelMeans": partial(_with_codes, "TargetEncoding"),
    "Text": renamed(rarity="idf"),
}


def upgrade(header: Header, arrays: Arrays) -> None:
    """Change in place `header["columns"]`, each term's `"schema"` and the `summary/` arrays."""
    for _, term in terms_of(header):
        term["schema"] = term["schema"] and _schema(term["schema"])
    header["columns"] = _schema(header["columns"])
    summary = {name.removeprefix("summary/"): array for name, array in arrays.items()}
    added = {} if "n_rows" in summary else _read_off_quantiles(summary, header["columns"])
    added |= {
        "category_shares": (summary | added)["level_shares"],
        "other_shares": np.zeros((summary | added)["measured"].shape),
        "words": np.zeros(0, np.uint8),
        "word_positions": np.zeros(0, np.int32),
        "word_shares": np.zeros(0, np.float32),
    }
    arrays.update({f"summary/{name}": array for name, array in added.items()})


def _schema(old: Header) -> Header:
    """From one list of positions for each property, to one record for each column."""
    columns: dict[int, dict[str, Any]] = defaultdict(dict)
    for i in old["dates"]:
        columns[i]["kind"] = "date"
    for i in old.get("empty", []):
        columns[i]["kind"] = "empty"
    for key, kind in (("categories", "category"), ("ordinals", "ordered category")):
        for i, categories in old[key]:
            columns[i] |= {"kind": kind, "categories": categories}
    for i, declared in old["declared"]:
        columns[i]["declared"] = declared or True
    for i in old.get("text", []):
        columns[i] |= {"kind": "text", "max_characters": _CHARACTERS_READ}
    for i, length in old.get("vectors", []):
        columns[i] |= {"kind": "vector", "length": length}
    for i, notation in old["conventions"].get("notations", []):
        columns[i]["notation"] = notation
    return {
        "names": old["names"],
        "table_names": old["table_names"],
        "special": sorted(columns.items()),
        "conventions": old["conventions"] | {"notations": []},
    }


def _read_off_quantiles(summary: Arrays, schema: Header) -> Arrays:
    """Format 1 has only quantiles. Measure them as if they were all the rows."""
    baseline, values, positions = (summary[name] for name in ("baseline", "values", "positions"))
    n_quantiles = int(summary["n_quantiles"].item())
    sizes = {i: len(c["categories"]) for i, c in schema["special"] if c.get("kind") == "category"}
    dates = [i for i, column in schema["special"] if column.get("kind") == "date"]
    is_wide = len(baseline) - len(sizes) > _MOST_MEASURED
    measured = np.union1d(positions if is_wide else range(len(baseline)), [*sizes]).astype(np.int32)
    table = np.tile(baseline[measured], (n_quantiles, 1))
    rows = np.arange(len(positions)) - positions.searchsorted(positions)
    table[rows, measured.searchsorted(positions)] = values
    ranges = np.c_[np.fmin.reduce(table), np.fmax.reduce(table)]
    novelty, counts = np.isin(measured, dates).astype(np.float64), [np.empty(0, np.int64)]
    for place, size in zip(measured.searchsorted([*sizes]), sizes.values(), strict=True):
        codes = table[:, place]
        counts.append(np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=size))
        ranges[place], novelty[place] = np.nan, (counts[-1] == 1).sum() / n_quantiles
    return {
        "n_rows": np.array(0),
        "measured": measured,
        "ranges": ranges,
        "missing_shares": np.isnan(table).mean(axis=0),
        "novelty": novelty,
        "level_shares": (np.concatenate(counts) / n_quantiles).astype(np.float32),
        "vectors": np.zeros((_N_MADE_UP_VECTORS, 0), np.float32),
    }
