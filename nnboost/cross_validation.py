"""`cv` and `CVBooster`."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnboost._learners.backend import Peers
from nnboost._params import overridden
from nnboost._training.rounds import in_order, run_rounds, settle
from nnboost._training.state import Training
from nnboost._utils import files
from nnboost.booster import Booster, starting_point
from nnboost.callback import Callback, EvalResult, Feval
from nnboost.dataset import Dataset, as_dataset, is_dataset
from nnboost.errors import NNBoostError

Folds = Iterable[tuple[Any, Any]]
Preprocess = Callable[[Dataset, Dataset, dict[str, Any]], tuple[Any, Any, dict[str, Any]]]


class CVBooster:
    """The boosters of all folds. A Booster's method called here gives a list of its results."""

    _train_data_name = "train"

    def __init__(self, model_file: str | os.PathLike[str] | None = None) -> None:
        self.boosters: list[Booster] = []
        self.best_iteration = -1
        if model_file is not None:
            self._load(Path(model_file).read_bytes(), str(model_file))

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        if name.startswith("_") or not hasattr(Booster, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda *args, **kwargs: [
            getattr(booster, name)(*args, **kwargs) for booster in self.boosters
        ]

    def model_to_string(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> str:
        """JSON that holds `best_iteration` and each booster's string."""
        strings = [
            booster.model_to_string(num_iteration, start_iteration, importance_type)
            for booster in self.boosters
        ]
        return json.dumps({"boosters": strings, "best_iteration": self.best_iteration})

    def model_from_string(self, model_str: str) -> Self:
        """Replace the boosters with those of a string from `model_to_string`."""
        self._load(model_str, "The string")
        return self

    def save_model(
        self,
        filename: str | os.PathLike[str],
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Self:
        """Write `model_to_string` to a file, atomically."""
        text = self.model_to_string(num_iteration, start_iteration, importance_type)
        files.write_atomically(filename, text.encode())
        return self

    def _load(self, text: str | bytes, source: str) -> None:
        try:
            saved = json.loads(text)
            strings, best_iteration = list(saved["boosters"]), int(saved["best_iteration"])
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise NNBoostError(f"{source} is not a saved CVBooster, or is cut short") from error
        self.boosters = [Booster(model_str=str(string)) for string in strings]
        self.best_iteration = best_iteration


def cv(
    params: Mapping[str, Any],
    train_set: Any,
    num_boost_round: int = 100,
    folds: Folds | Any = None,
    nfold: int = 5,
    stratified: bool = True,
    shuffle: bool = True,
    metrics: str | Sequence[str] | None = None,
    feval: Feval = None,
    init_model: str | os.PathLike[str] | Any = None,
    fpreproc: Preprocess | None = None,
    seed: int = 0,
    callbacks: Iterable[Callback] | None = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
) -> dict[str, Any]:
    """Cross-validate, as `lightgbm.cv` does and with its folds. Each fold fits its own encoder.

    Args:
        params, train_set, num_boost_round, feval, init_model, callbacks: As in `train`.
        folds: Pairs of training and test rows, or a scikit-learn splitter. It beats `nfold`.
        nfold, stratified, shuffle, seed: How to make the folds. Queries are never split.
        metrics: Replaces the metrics in `params`.
        fpreproc: Maps each fold's `(train_set, valid_set, params)` to the three that are used.
        eval_train_metric: Measure each fold's training rows too, under the name `train`.
        return_cvbooster: Add the folds' boosters to the result, under the key `cvbooster`.

    Returns:
        A list by round under keys such as `valid l2-mean` and `valid l2-stdv`, cut at the best
        round if a callback stopped the run.
    """
    if not is_dataset(train_set):
        raise TypeError(
            f"cv() only accepts Dataset object, train_set has type '{type(train_set).__name__}'."
        )
    if metrics is not None:
        params = overridden(params, {"metric": metrics})
    settled, parsed = settle(params, num_boost_round, train_set)
    if parsed.distributed:
        raise NNBoostError("cv runs in one process: leave out distributed and tree_learner")
    callbacks = in_order(callbacks, parsed)
    start = starting_point(init_model)
    dataset = as_dataset(train_set)._update_params(settled)

    if folds is None:
        folds = _make_folds(dataset, nfold, stratified, shuffle, seed)
    cvbooster = CVBooster()
    for train_rows, test_rows in _rows_of(folds, dataset):
        fold = (
            dataset.subset(np.sort(train_rows)),
            dataset.subset(np.sort(test_rows)),
            dict(settled),
        )
        fold_train, fold_test, fold_params = fpreproc(*fold) if fpreproc else fold
        training = Training(fold_params, fold_train, start, Peers())
        booster = Booster._in_training(training)
        if eval_train_metric:
            booster.add_valid(fold_train, "train")
        cvbooster.boosters.append(booster.add_valid(fold_test, "valid"))
    if not cvbooster.boosters:
        raise NNBoostError("folds is empty. A generator can be used only once")

    curves: dict[str, Any] = {}

    def play_round() -> list[EvalResult]:
        cvbooster.update()
        results = _average(cvbooster.eval_valid(feval))
        for dataset_name, metric_name, mean, _, deviation in results:
            curves.setdefault(f"{dataset_name} {metric_name}-mean", []).append(mean)
            curves.setdefault(f"{dataset_name} {metric_name}-stdv", []).append(deviation)
        return results

    begin = cvbooster.boosters[0].current_iteration()
    best_iteration, _ = run_rounds(
        cvbooster,
        play_round,
        callbacks,
        dict(cvbooster.boosters[0].params),
        range(parsed.num_iterations),
        verbose=parsed.verbosity > 0,
        peers=Peers(),
    )
    if best_iteration:
        cvbooster.best_iteration = best_iteration
        for booster in cvbooster.boosters:
            booster.best_iteration = begin + best_iteration
        curves = {key: values[:best_iteration] for key, values in curves.items()}
    return curves | {"cvbooster": cvbooster} if return_cvbooster else curves


def _make_folds(dataset: Dataset, nfold: int, stratified: bool, shuffle: bool, seed: int) -> Any:
    from sklearn.model_selection import GroupKFold, StratifiedKFold
    from sklearn.utils.multiclass import type_of_target

    group = dataset.get_group()
    n_units, units = (dataset.num_data(), "rows") if group is None else (len(group), "queries")
    if not 2 <= nfold <= n_units:
        raise NNBoostError(f"nfold={nfold} must be from 2 to the number of {units}, {n_units}")
    if group is not None:
        return GroupKFold(nfold)
    if stratified:
        label = dataset.get_label()
        if label is None or type_of_target(label) not in ("binary", "multiclass"):
            raise NNBoostError("Stratified folds need one column of classes: pass stratified=False")
        return StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    rows = np.random.RandomState(seed).permutation(n_units) if shuffle else np.arange(n_units)
    return [(np.setdiff1d(rows, test), test) for test in np.array_split(rows, nfold)]


def _rows_of(folds: Any, dataset: Dataset) -> Folds:
    if hasattr(folds, "split"):
        n_rows, group = dataset.num_data(), dataset.get_group()
        queries = None if group is None else np.repeat(np.arange(len(group)), group)
        return folds.split(X=np.empty(n_rows), y=dataset.get_label(), groups=queries)
    if not isinstance(folds, Iterable):
        raise AttributeError(
            "folds should be pairs of training and test rows, or a splitter with a split method"
        )
    return folds


def _average(results_by_fold: list[list[EvalResult]]) -> list[EvalResult]:
    values: dict[tuple[str, str, bool], list[float]] = {}
    for results in results_by_fold:
        for dataset_name, metric_name, value, maximize in results:
            values.setdefault((dataset_name, metric_name, maximize), []).append(value)
    return [
        EvalResult(dataset_name, metric_name, float(np.mean(each)), maximize, float(np.std(each)))
        for (dataset_name, metric_name, maximize), each in values.items()
    ]
