"""LightGBM's and XGBoost's boosters, as private copies that score float matrices.

A library is imported only when one of its models is loaded.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnboost_adapters.rows import is_instance
from nnboost_adapters.xgboost import read_categories

_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")
#: Fewer splits on a column may all be in order by chance.
_MIN_SPLITS = 10


class TreeModel(ABC):
    """A tree model, loaded from the bytes of its library's own format."""

    library: str
    n_rounds: int
    n_columns: int
    #: None for a model that was trained without column names.
    names: list[str] | None
    #: For each column of a categorical type, its categories in the order of their codes.
    categories: list[list[Any]]
    #: Which columns those are. LightGBM does not record it.
    category_columns: list[int] | None = None
    #: Columns whose categories are lost, as in a slice of an XGBoost booster.
    coded_columns: Sequence[int] = ()
    #: Whether an entry that a sparse matrix lacks is missing, and not zero.
    absent_is_missing: bool
    #: The objective and what else decides the link, in the library's spelling.
    objective: dict[str, Any]
    #: What it was trained under: each column's direction, and the groups of columns that may
    #: interact, outside which none is used. Each is empty if it constrains nothing.
    constraints: tuple[list[int], list[list[int]]]
    #: What the library's format does not hold.
    setting_names: tuple[str, ...]

    def __init__(self, saved: bytes, settings: dict[str, Any]) -> None:
        self.saved, self.settings = saved, settings
        #: The user's own object's predictions for a dense matrix, raw or not. Only on a fresh copy.
        self.ask_original: Callable[[Any, bool], Any] | None = None
        #: What is left of the categories that XGBoost cut short, by column. See `read_categories`.
        self.cut_categories: dict[int, bytes] = {}

    @cached_property
    def n_outputs(self) -> int:
        return self.raw_scores(np.zeros((1, self.n_columns)), 1, 1).shape[1]

    @abstractmethod
    def raw_scores(
        self, matrix: Any, n_rounds: int, n_threads: int, has_offset: bool = False
    ) -> NDArray[np.float64]:
        """Shape (rows, outputs), for a dense or CSR matrix with categories as codes.

        With `has_offset`, they are what the library would add to each row's own starting score.
        """


def copy_of(model: Any, *, all_rounds: bool) -> TreeModel | None:
    """Copy a booster or a fitted estimator of either library. Anything else gives None.

    Without `all_rounds`, the copy has the rounds that the model's own `predict` would use.
    """
    if is_instance(model, "lightgbm", "LGBMModel") or is_instance(model, "lightgbm", "Booster"):
        return _copy_of_lightgbm(model, -1 if all_rounds else None)
    if is_instance(model, "xgboost", "XGBModel") or is_instance(model, "xgboost", "Booster"):
        return _copy_of_xgboost(model, all_rounds)
    return None


def _copy_of_lightgbm(model: Any, n_rounds: int | None) -> TreeModel:
    booster = getattr(model, "booster_", model)
    saved = booster.model_to_string(num_iteration=n_rounds).encode()
    is_forest = b"\naverage_output\n" in saved.partition(b"\nTree=")[0]
    copy = _LightGBM(saved, {"is_averaged": True} if is_forest else {})
    asked = booster if _is_of_dask(model) else model
    copy.ask_original = lambda matrix, raw: _predictor(asked, raw)(
        matrix, raw_score=raw, num_iteration=n_rounds, num_threads=1
    )
    return copy


def _copy_of_xgboost(model: Any, all_rounds: bool) -> TreeModel:
    booster, missing = model, np.nan
    if is_estimator := hasattr(model, "get_booster"):
        booster, missing = model.get_booster(), np.nan if model.missing is None else model.missing
    settings = {} if np.isnan(missing) else {"missing": repr(float(missing))}
    saved = bytes(booster.save_raw("ubj"))
    copy = _XGBoost(saved, settings | _xgboost_constraints(booster, saved))
    # A bare booster's predict ignores the best round. Slicing would lose the categories.
    if is_estimator and not all_rounds and hasattr(booster, "best_iteration"):
        copy.n_rounds = booster.best_iteration + 1
    rounds = (0, copy.n_rounds)

    def ask(matrix: Any, raw: bool) -> Any:
        if is_estimator and not _is_of_dask(model):
            predict = partial(model.predict, output_margin=True) if raw else _predictor(model, raw)
            return predict(
                matrix, validate_features=False, iteration_range=rounds if all_rounds else None
            )
        rows = import_module("xgboost").DMatrix(matrix, missing=missing, nthread=1)
        return booster.predict(
            rows, output_margin=raw, validate_features=False, iteration_range=rounds
        )

    copy.ask_original = ask
    return copy


def _xgboost_constraints(booster: Any, saved: bytes) -> dict[str, str]:
    """The constraints as XGBoost spells them: "(1,0)" and "[[0], [1]]".

    Its files omit all tree parameters. If the booster may come from one, its trees are examined.
    """
    params = _tree_params(booster)
    if params == _tree_params(import_module("xgboost").Booster(model_file=bytearray(saved))):
        directions = _monotone_directions(booster)
        return {"monotone_constraints": str(directions)} if any(directions) else {}
    return {name: params[name] for name in _CONSTRAINTS if params.get(name, "").strip("()[] ")}


def _tree_params(booster: Any) -> dict[str, str]:
    config = json.loads(booster.save_config())["learner"]["gradient_booster"]
    return dict(config.get("gbtree", config).get("tree_train_param", {}))  # dart wraps a gbtree


def _monotone_directions(booster: Any) -> list[int]:
    """1 where each split on a column has no left leaf above a right one, −1 for the reverse, or 0.

    That is how XGBoost enforces a monotone constraint.
    """
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    n_splits, n_rising, n_falling = np.zeros((3, booster.num_features()), int)

    def leaf_range(tree: dict[str, Any], node: int) -> tuple[float, float]:
        if tree["left_children"][node] < 0:
            return (tree["split_conditions"][node],) * 2  # where a leaf keeps its value
        left, right = (leaf_range(tree, tree[f"{s}_children"][node]) for s in ("left", "right"))
        column, is_number = tree["split_indices"][node], tree["split_type"][node] == 0
        n_splits[column] += 1
        n_rising[column] += is_number and left[1] <= right[0]
        n_falling[column] += is_number and left[0] >= right[1]
        return min(left[0], right[0]), max(left[1], right[1])

    for tree in model.get("gbtree", model)["model"].get("trees", ()):
        if int(tree["tree_param"]["size_leaf_vector"]) <= 1:  # others cannot be constrained
            leaf_range(tree, 0)
    directions = 1 * (n_rising == n_splits) - (n_falling == n_splits)
    return [*map(int, directions * (n_splits >= _MIN_SPLITS))]


def _predictor(model: Any, raw: bool) -> Any:
    return model.predict if raw else getattr(model, "predict_proba", model.predict)


def _is_of_dask(model: Any) -> bool:
    """Such an estimator takes only Dask's collections."""
    return any("dask" in base.__module__.split(".") for base in type(model).__mro__)


class _LightGBM(TreeModel):
    library = "lightgbm"
    absent_is_missing = False
    setting_names = ("is_averaged",)

    def __init__(self, saved: bytes, settings: dict[str, Any]) -> None:
        super().__init__(saved, settings)
        self._booster = import_module("lightgbm").Booster(model_str=saved.decode())
        about = self._booster.dump_model(num_iteration=1)
        names = self._booster.feature_name()
        self.n_rounds, self.n_columns = self._booster.current_iteration(), len(names)
        self.names = None if names == [f"Column_{i}" for i in range(len(names))] else names
        self.categories = self._booster.pandas_categorical or []
        # Such as "binary sigmoid:1" or "regression sqrt".
        name, *options = about.get("objective", "custom").split()
        self.objective = {"objective": name, "num_class": about["num_class"]}
        self.objective |= dict(option.split(":") for option in options if ":" in option)
        self.objective |= _loss_settings(self._booster.params)
        if "sqrt" in options:
            self.objective["reg_sqrt"] = True
        directions, groups = (self._booster.params.get(name) or [] for name in _CONSTRAINTS)
        self.constraints = directions if any(directions) else [], groups

    def raw_scores(
        self, matrix: Any, n_rounds: int, n_threads: int, has_offset: bool = False
    ) -> NDArray[np.float64]:
        scores = self._booster.predict(
            matrix, num_iteration=n_rounds, raw_score=True, num_threads=max(n_threads, 0)
        )
        if self.settings.get("is_averaged"):  # LightGBM divides only on its way to the link.
            scores = scores / n_rounds
        return np.asarray(scores, np.float64).reshape(matrix.shape[0], -1)


class _XGBoost(TreeModel):
    library = "xgboost"
    absent_is_missing = True
    setting_names = ("missing", *_CONSTRAINTS)

    def __init__(self, saved: bytes, settings: dict[str, Any]) -> None:
        super().__init__(saved, settings)
        self._booster = booster = import_module("xgboost").Booster(model_file=bytearray(saved))
        learner = json.loads(booster.save_config())["learner"]
        if learner["gradient_booster"]["name"] == "gblinear":
            raise ValueError("a gblinear model has no trees")
        self.n_rounds, self.n_columns = booster.num_boosted_rounds(), booster.num_features()
        self.names = booster.feature_names
        categories: dict[int, list[Any]] = {}
        categorical = [i for i, kind in enumerate(booster.feature_types or ()) if kind == "c"]
        if categorical:
            categories, self.cut_categories = read_categories(booster)
        self.coded_columns = [i for i in categorical if i not in categories]
        self.category_columns, self.categories = list(categories), list(categories.values())
        self.objective = {
            "objective": learner["objective"]["name"],
            "num_class": max(int(learner["learner_model_param"]["num_class"]), 1),
        }
        for group in learner["objective"].values():
            self.objective |= _loss_settings(group) if isinstance(group, dict) else {}
        if float(self.objective.get("aft_loss_distribution_scale", 0)) == 1:
            del self.objective["aft_loss_distribution_scale"]  # the default, which nobody chose
        directions, groups = (json.loads(f"[{settings.get(n, '')[1:-1]}]") for n in _CONSTRAINTS)
        directions += [0] * (self.n_columns - len(directions))
        # Unlike LightGBM, XGBoost uses a column that is in no group, on its own.
        alone = sorted(set(range(self.n_columns if groups else 0)).difference(*groups))
        self.constraints = directions if any(directions) else [], groups + [[i] for i in alone]

    def raw_scores(
        self, matrix: Any, n_rounds: int, n_threads: int, has_offset: bool = False
    ) -> NDArray[np.float64]:
        scores = self._booster.inplace_predict(
            matrix,
            iteration_range=(0, n_rounds),
            predict_type="margin",
            missing=float(self.settings.get("missing", "nan")),
            validate_features=False,
        )
        scores = np.asarray(scores, np.float64).reshape(matrix.shape[0], -1)
        return scores - self._intercept if has_offset else scores

    @cached_property
    def _intercept(self) -> NDArray[np.float64]:
        """Found through a DMatrix, since `inplace_predict` misreads `base_margin` under dart."""
        options = {"output_margin": True, "validate_features": False, "iteration_range": (0, 1)}
        row = partial(import_module("xgboost").DMatrix, np.zeros((1, self.n_columns)), nthread=1)
        whole = self._booster.predict(row(), **options).astype(np.float64)
        of_trees = self._booster.predict(row(base_margin=np.zeros_like(whole)), **options)
        return (whole - of_trees).reshape(1, -1)


def _loss_settings(params: dict[str, Any]) -> dict[str, Any]:
    names = ("alpha", "quantile_alpha", "huber_slope", "fair_c", "tweedie_variance_power")
    of_aft = ("aft_loss_distribution", "aft_loss_distribution_scale")
    return {name: params[name] for name in names + of_aft if name in params}


LOADERS: dict[str, type[TreeModel]] = {"lightgbm": _LightGBM, "xgboost": _XGBoost}
