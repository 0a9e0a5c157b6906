"""The one table of parameters, and the way from a user's dict to checked values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from nnboost._params.foreign import TREE_ONLY, WITHOUT_COUNTERPART
from nnboost._params.general import TREE_BOOSTING, DatasetParams, GeneralParams
from nnboost._params.grownet import GrowNetParams
from nnboost._params.learning import LearningParams
from nnboost._params.objective import ObjectiveParams
from nnboost._params.resfgb import ResFGBParams
from nnboost._utils import logs
from nnboost.errors import NNBoostError, nearest


class Params(
    GeneralParams, ObjectiveParams, LearningParams, GrowNetParams, ResFGBParams, DatasetParams
):
    """Every parameter, under its main name."""


def details(name: str) -> dict[str, Any]:
    """A row's `aliases`, and the `methods` and `objectives` in which it acts."""
    extra = Params.model_fields[name].json_schema_extra
    assert isinstance(extra, dict), f"{name} was not declared with row()"
    return extra


_MAIN_NAME = {
    spelling: name for name in Params.model_fields for spelling in (name, *details(name)["aliases"])
}


def parse(params: Mapping[str, Any], feature_names: Sequence[str] | None = None) -> Params:
    """Check a user's parameters. Those that do nothing are left to `warn_about_unused`.

    Constraints can be matched to columns only once `feature_names` is known.
    """
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict, not {type(params).__name__}")
    spelled = _choose_spellings(params)
    values = {name: _plain(params[spelling]) for name, spelling in spelled.items()}
    if isinstance(values.get("monotone_constraints"), Mapping):
        values["monotone_constraints"] = _by_position(values["monotone_constraints"], feature_names)
    if isinstance(groups := values.get("interaction_constraints"), list):
        values["interaction_constraints"] = [
            _positions("interaction_constraints", each, feature_names) for each in groups
        ]
    if "linear_tree" in values:
        values["linear_tree"] = _positions("linear_tree", values["linear_tree"], feature_names)
    if str(values.get("objective")).strip().lower() == "reg:pseudohubererror":
        values.setdefault("alpha", 1.0)  # XGBoost's default for huber_slope
    try:
        parsed = Params.model_validate(values)
    except ValidationError as error:
        raise NNBoostError(_explain(error, params, spelled)) from None

    directions = parsed.monotone_constraints
    if feature_names is not None and directions and len(directions) != len(feature_names):
        raise NNBoostError(
            f"monotone_constraints has {len(directions)} entries for {len(feature_names)} columns"
        )
    named = {
        "interaction_constraints": sum(parsed.interaction_constraints, ()),
        "linear_tree": () if isinstance(parsed.linear_tree, bool) else parsed.linear_tree,
    }
    for name, columns in named.items():
        if feature_names is not None and (last := max(columns, default=-1)) >= len(feature_names):
            raise NNBoostError(
                f"{name} names column {last}, but there are only {len(feature_names)}"
            )
    return parsed.model_copy(
        update={
            "monotone_constraints": directions if any(directions) else (),
            "distributed": parsed.distributed or parsed.tree_learner in ("data", "voting"),
        }
    )


def main_name(spelling: str) -> str:
    """The main name behind an alias. A name that is not in the table is its own."""
    return _MAIN_NAME.get(spelling, spelling)


def aliases_of(name: str) -> tuple[str, ...]:
    """Every spelling of a parameter, its main name first."""
    return (name, *details(name)["aliases"])


def given(params: Mapping[str, Any]) -> dict[str, Any]:
    """The table's parameters that the user set, under their main names and unchecked."""
    return {name: params[spelling] for name, spelling in _choose_spellings(params).items()}


def overridden(params: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`params` with `changes` in place of every other spelling of the same parameters."""
    names = _main_names(params)
    changed = _main_names(changes)
    if "alpha" in changed and names.get("alpha") == "lambda_l1":  # It keeps its meaning.
        changed["alpha"] = "lambda_l1"
    replaced = {name for key, name in changed.items() if changes[key] is not None}
    kept = {key: value for key, value in params.items() if names.get(key) not in replaced}
    return kept | dict(changes)


def warn_about_unused(params: Mapping[str, Any], parsed: Params) -> None:
    """Name, in one warning, each of `params` that does not act in a run with `parsed`."""
    spelled, tasks = _choose_spellings(params), parsed.objective_and_metrics
    names = _main_names(params)
    by_reason: dict[str, list[str]] = {}
    for key, value in params.items():
        if value is None:
            continue
        name, shown = names.get(key), str(key)
        if key == name == "alpha" and _has_xgboost_objective(params):
            logs.warn(
                f"alpha={value!r} is taken as LightGBM's, the quantile or the width of Huber's "
                "loss, and not as XGBoost's L1 penalty. Write reg_alpha for the penalty, or else "
                "quantile_alpha or huber_slope"
            )
            continue
        if name is None and key in TREE_ONLY:
            reason = "only for trees"
        elif name is None and key in WITHOUT_COUNTERPART:
            reason = "without a counterpart in nnboost"
        elif name is None:
            reason = "unknown"
            shown += nearest(shown, [*_MAIN_NAME, *TREE_ONLY, *WITHOUT_COUNTERPART])
        elif spelled[name] != key:
            if _plain(value) == _plain(params[spelled[name]]):
                continue
            reason = f"overridden by {spelled[name]}={params[spelled[name]]!r}"
        elif _only_for_trees(name, value):
            reason, shown = "only for trees", f"{key}={value!r}"
        elif parsed.boosting not in (details(name)["methods"] or [parsed.boosting]):
            reason = f"not used by boosting={parsed.boosting!r}"
        elif tasks.isdisjoint(details(name)["objectives"] or tasks):
            reason = f"not used by objective={parsed.objective_name!r} or the metrics"
        elif name == "bagging_fraction" and parsed.bagging_freq <= 0 and float(value) < 1:
            reason = "not used without bagging_freq"
        else:
            continue
        by_reason.setdefault(reason, []).append(shown)
    if by_reason:
        groups = (f"{reason}: {', '.join(names)}" for reason, names in by_reason.items())
        logs.warn(f"These parameters have no effect ({'; '.join(groups)})")


def _only_for_trees(name: str, value: Any) -> bool:
    if name == "boosting":
        return str(value).strip().lower() in TREE_BOOSTING
    return name == "tree_learner" and str(value).strip().lower().startswith("feature")


def _choose_spellings(params: Mapping[str, Any]) -> dict[str, str]:
    """Map main names to the key that counts: the main name, or else the shortest alias."""
    names = _main_names(params)
    keys = [key for key in names if params[key] is not None]
    keys.sort(key=lambda key: (key != names[key], len(key), key), reverse=True)
    spelled = {names[key]: key for key in keys}
    if "quantile_alpha" in keys and "quantile" in str(params.get(spelled.get("objective", ""))):
        spelled["alpha"] = "quantile_alpha"  # and not a huber_slope beside it
    return spelled


def _main_names(params: Mapping[str, Any]) -> dict[str, str]:
    """The main name of each known key. Beside XGBoost's names for ours, `alpha` is XGBoost's."""
    names = {key: _MAIN_NAME[key] for key in params if key in _MAIN_NAME}
    if "alpha" in names and any(params.get(key) is not None for key in details("alpha")["aliases"]):
        names["alpha"] = "lambda_l1"
    return names


def _has_xgboost_objective(params: Mapping[str, Any]) -> bool:
    objective = given(params).get("objective")
    return isinstance(objective, str) and ":" in objective


def _plain(value: Any) -> Any:
    """Numpy's and pandas' scalars and arrays, as Python's."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def _by_position(directions: Mapping[str, Any], names: Sequence[str] | None) -> list[Any]:
    if names is None:
        return [_plain(direction) for direction in directions.values()]
    _require_columns("monotone_constraints", directions, names)
    return [_plain(directions.get(name, 0)) for name in names]


def _positions(parameter: str, group: Any, names: Sequence[str] | None) -> Any:
    """A group of columns by position. Until the names are known, a name stands for the first."""
    if not isinstance(group, list | set | frozenset):
        return group
    if names is not None:
        _require_columns(parameter, [c for c in group if isinstance(c, str)], names)
    return [(names.index(c) if names else 0) if isinstance(c, str) else c for c in group]


def _require_columns(parameter: str, given: Iterable[str], names: Sequence[str]) -> None:
    for name in set(given) - set(names):
        raise NNBoostError(
            f"{parameter} names {name!r}, which is not a column{nearest(str(name), names)}"
        )


def _explain(error: ValidationError, params: Mapping[str, Any], spelled: dict[str, str]) -> str:
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not problem["loc"]:
        return reason
    name = str(problem["loc"][0])
    key = spelled.get(name, name)
    return f"Parameter {key}={params.get(key)!r} is not valid: {reason}"
