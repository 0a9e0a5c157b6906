"""A predictor as the bytes of one safetensors file. docs/model-files.md gives the format."""

import base64
import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from nnboost._compat import models as old_models
from nnboost._data.schema import Schema
from nnboost._data.translation import Translation
from nnboost._model import chain, lookup, tower  # noqa: F401  (a file names their records)
from nnboost._model.ensemble import Ensemble
from nnboost._model.marginals import Marginals
from nnboost._model.predictor import Predictor
from nnboost._model.summary import Summary
from nnboost._model.survival import Curves
from nnboost._model.trees import Trees
from nnboost._model.weighted_sum import Term, WeightedSum
from nnboost._params import Params, parse
from nnboost._params.general import DatasetParams
from nnboost._utils import files, records
from nnboost._utils.hardware import Hardware
from nnboost.errors import NNBoostError
from nnboost_adapters.tree_models import LOADERS

_KIND = "model"
#: These describe the machine and the run, so a loaded model does not inherit them.
MACHINE_PARAMS = frozenset(
    {"device", "num_threads", "verbosity", "distributed", "tree_learner", "time_limit"}
)


class RunRecord(BaseModel):
    """What a checkpoint holds beyond the model."""

    identity: dict[str, Any]
    #: For each round: data set, metric, value and whether higher is better.
    history: list[list[tuple[str, str, float, bool]]]


class _MissingModelError(NNBoostError, FileNotFoundError):
    """LightGBM raises its own error here and Python another, so handlers for either catch it."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)


class _TermHeader(_Strict):
    method: Literal["gbnn", "grownet", "resfgb", "lightgbm", "xgboost"]
    weight: float
    first_round: int
    columns: dict[str, Any] | None = Field(alias="schema")
    model: dict[str, Any]
    marginals: list[dict[str, Any]] = []
    retired: list[Annotated[list["_TermHeader"], Field(min_length=1)]] = []


class _SumHeader(_Strict):
    terms: list[_TermHeader]
    n_outputs: PositiveInt


class _ObjectiveHeader(_Strict):
    name: str
    n_labels: PositiveInt
    learned: dict[str, list[float]]


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: str
    params: dict[str, Any]
    columns: dict[str, Any]
    objective: _ObjectiveHeader
    model: _SumHeader
    earlier: list[_SumHeader]
    curves: dict[int, dict[str, Any]] = {}
    notes: dict[str, Any]
    run: RunRecord | None


def saved_params(params: Params) -> dict[str, Any]:
    """The parameters that were set and that shaped the model, as JSON under their main names."""
    names = params.model_fields_set - MACHINE_PARAMS - DatasetParams.model_fields.keys()
    values = params.model_dump(mode="json", include=names - {"objective"})
    chief = {"boosting": params.boosting, "objective": params.objective_name}
    return chief | {name: value for name, value in values.items() if value not in (None, [])}


def dumps(predictor: Predictor, run: RunRecord | None = None) -> bytes:
    return files.pack(_KIND, *_to_arrays(predictor, run))


def loads(content: bytes, source: str) -> tuple[Predictor, RunRecord | None]:
    """Rebuild a predictor, or raise an NNBoostError that starts with `source`."""
    try:
        header, arrays = files.unpack(_KIND, content)
    except NNBoostError as error:
        raise NNBoostError(f"{source}: {error}{_hint(content[:8])}") from error
    try:
        old_models.upgrade(header, arrays, files.format_of(content))
        checked = _Header.model_validate(header)
        return _rebuild(checked, arrays), checked.run
    except ImportError:
        raise
    except Exception as error:
        # The checksum shows only that the file is as its writer left it. Whatever a false header
        # then provokes in the parts, the user's problem is the same.
        cause = "its header is not valid" if isinstance(error, ValidationError) else repr(error)
        raise NNBoostError(
            f"{source}: The model file is corrupt: its parts do not fit together ({cause})"
        ) from error


def read_file(path: str | os.PathLike[str]) -> Predictor:
    return loads(read_bytes(path), str(path))[0]


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError as error:
        raise _MissingModelError(f"Could not open {path}: there is no such file") from error


def to_string(content: bytes) -> str:
    return base64.b64encode(content).decode()


def read_string(text: str) -> Predictor:
    if not isinstance(text, str):
        raise TypeError(f"model_str must be a string, not {type(text).__name__}")
    try:
        content = base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        hint = _hint(text[:8].encode(errors="replace"))
        raise NNBoostError(f"model_str is not an nnboost model, or is truncated{hint}") from None
    return loads(content, "model_str")[0]


def describe(predictor: Predictor, importances: list[float]) -> dict[str, Any]:
    """The keys of LightGBM's dump that are not about trees, then what the file would hold."""
    header, arrays = _to_arrays(predictor, None)
    names, params = predictor.schema.names, predictor.params
    return {
        "name": "nnboost",
        "version": files.FORMAT,
        "nnboost_version": predictor.version,
        "objective": params.objective_name,
        "num_class": params.num_class,
        "num_tree_per_iteration": predictor.model.n_outputs,
        "num_iterations": predictor.n_rounds,
        "max_feature_idx": len(names) - 1,
        "feature_names": names,
        "feature_importances": {n: v for n, v in zip(names, importances, strict=True) if v},
        "monotone_constraints": params.monotone_constraints,
        "pandas_categorical": predictor.schema.pandas_categorical,
        **{key: header[key] for key in ("params", "columns", "model")},
        "tensors": {
            name: {
                "dtype": array.dtype.name,
                "shape": array.shape,
                "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
            }
            for name, array in arrays.items()
        },
    }


def _to_arrays(
    predictor: Predictor, run: RunRecord | None
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The file's header and its named arrays."""
    arrays = {f"summary/{name}": array for name, array in predictor.saved_summary.state().items()}

    def store_term(prefix: str, term: Term) -> dict[str, Any]:
        if isinstance(term.model, Trees):
            model = term.model.store(arrays, f"{prefix}/")
        else:
            model = records.store(term.model, arrays, prefix)
        schema = term.translation and term.translation.target.state()
        placing = {name: getattr(term, name) for name in ("method", "weight", "first_round")}
        header = placing | {"schema": schema, "model": model}
        if term.marginals:
            header["marginals"] = records.store(term.marginals, arrays, f"{prefix}/marginals")
        if term.retired:
            header["retired"] = [
                [store_term(f"{prefix}/retired/{i}/{j}", each) for j, each in enumerate(run)]
                for i, run in enumerate(term.retired)
            ]
        return header

    def store(prefix: str, model: WeightedSum) -> dict[str, Any]:
        terms = [store_term(f"{prefix}{i}", term) for i, term in enumerate(model.terms)]
        return {"terms": terms, "n_outputs": model.n_outputs}

    header = {
        "version": predictor.version,
        "params": saved_params(predictor.params),
        "columns": predictor.schema.state(),
        "objective": dict(predictor.objective),
        "model": store("model/", predictor.model),
        "earlier": [store(f"earlier/{i}/", m) for i, m in enumerate(predictor.earlier.values())],
        "notes": dict(predictor.notes),
        "run": run and run.model_dump(),
    }
    if curves := predictor.curves.items():
        header["curves"] = {str(n): records.store(c, arrays, f"curves/{n}") for n, c in curves}
    return header, arrays


def _rebuild(header: _Header, arrays: dict[str, NDArray[Any]]) -> Predictor:
    params, schema = parse(header.params), Schema.from_state(header.columns)
    of_summary = {name.removeprefix("summary/"): array for name, array in arrays.items()}
    summary, objective = Summary.from_state(of_summary, schema), header.objective

    def restore_term(prefix: str, term: _TermHeader) -> Term:
        if term.method in LOADERS:
            model = Trees.restore(term.model, arrays, prefix)
        else:
            model = records.restore(Ensemble, term.model, arrays)
        translation = Translation(schema, Schema.from_state(term.columns)) if term.columns else None
        marginals = records.restore(tuple[Marginals, ...], term.marginals, arrays)
        retired = tuple(tuple(restore_term(prefix, each) for each in run) for run in term.retired)
        placing = term.weight, term.first_round
        return Term(term.method, model, *placing, translation, marginals, retired)

    def restore(prefix: str, saved: _SumHeader) -> WeightedSum:
        terms = tuple(restore_term(f"{prefix}{i}/", term) for i, term in enumerate(saved.terms))
        widths = {
            saved.n_outputs,
            len(objective.learned["start"]),
            *(each.model.n_outputs for term in terms for each in term.with_retired()),
        }
        if len(widths) > 1 or objective.name != params.objective_name:
            raise NNBoostError("The model does not fit its objective")
        return WeightedSum(terms, saved.n_outputs)

    model = restore("model/", header.model)
    earlier = [restore(f"earlier/{i}/", each) for i, each in enumerate(header.earlier)]
    by_round = {each.n_rounds: each for each in earlier}
    curves = {n: records.restore(Curves, each, arrays) for n, each in header.curves.items()}
    predictor = Predictor(
        model, schema, dict(objective), summary, params, by_round, header.notes, header.version
    )
    predictor = replace(predictor, curves=curves)
    # Scoring one row shows now, and not in service, that columns, model and link agree.
    row = schema.from_matrix(summary.baseline[None])
    for each in (model, *earlier):
        scores = each.scores(row, Hardware(n_threads=1))
        if scores.shape != (1, each.n_outputs) or not np.isfinite(predictor.link(scores)).all():
            raise NNBoostError("The model's scores are missing or not finite")
    return predictor


def _hint(start: bytes) -> str:
    if start.startswith((b"tree\n", b"tree\r\n")):
        return ". It is LightGBM's: load it with lightgbm.Booster, then use init_model or blend"
    return ""
