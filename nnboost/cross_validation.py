"""`cv` and `CVBooster`."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnboost._params import overridden
from nnboost._params.objective import SURVIVAL
from nnboost._training import file_roles
from nnboost._training.rounds import resolve_params, run_rounds, sorted_callbacks
from nnboost._utils import files
from nnboost._utils.deadline import now
from nnboost._utils.openmp_clash import warn_of_clash
from nnboost._utils.peers import Peers
from nnboost.booster import Booster, starting_point
from nnboost.callback import Callback, EvalResult, Feval
from nnboost.dataset import Dataset, is_dataset
from nnboost.errors import NNBoostError

Folds = Iterable[tuple[Any, Any]]
Preprocess = Callable[[Dataset, Dataset, dict[str, Any]], tuple[Any, Any, dict[str, Any]]]

_CHANGING_METHODS = ("update", "reset_parameter", "add_valid", "eval")


class CVBooster:
    """The boosters of all folds. A Booster's method called here gives a list of its results.

    Args:
        model_file: A file from `save_model`. Without one, there are no boosters yet.

    Attributes:
        boosters (list[Booster]): One for each fold.
        best_iteration (int): The round that early stopping chose, or −1.
    """

    _train_data_name = "train"

    def __init__(self, model_file: str | os.PathLike[str] | None = None) -> None:
        self.boosters: list[Booster] = []
        self.best_iteration = -1
        if model_file is not None:
            self._load(Path(model_file).read_bytes(), str(model_file))

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        if name.startswith("_") or not hasattr(Booster, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

        def call(*args: Any, **kwargs: Any) -> list[Any]:
            with ExitStack() as stack:  # What one fold refuses must change none.
                for booster in self.boosters if name in _CHANGING_METHODS else ():
                    stack.enter_context(booster._all_or_nothing())
                return [getattr(booster, name)(*args, **kwargs) for booster in self.boosters]

        return call

    def model_to_string(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> str:
        """Give all the boosters as text.

        Args:
            num_iteration: Rounds to keep, as in `Booster.save_model`.
            start_iteration: Rounds to leave out first, as in `Booster.save_model`.
            importance_type: Has no effect.

        Returns:
            JSON that holds `best_iteration` and each booster's string.
        """
        strings = [
            booster.model_to_string(num_iteration, start_iteration, importance_type)
            for booster in self.boosters
        ]
        return json.dumps({"boosters": strings, "best_iteration": self.best_iteration})

    def model_from_string(self, model_str: str) -> Self:
        """Replace the boosters with saved ones.

        Args:
            model_str: A string from `model_to_string`.

        Returns:
            This object.
        """
        self._load(model_str, "The string")
        return self

    def save_model(
        self,
        filename: str | os.PathLike[str],
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Self:
        """Write `model_to_string` to a file. A failed write leaves an earlier file whole.

        Args:
            filename: Where to write.
            num_iteration: Rounds to keep, as in `Booster.save_model`.
            start_iteration: Rounds to leave out first, as in `Booster.save_model`.
            importance_type: Has no effect.

        Returns:
            This object.
        """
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
        params: As in `train`. A `time_limit` is for all the folds together.
        train_set: The rows to split, as in `train`.
        num_boost_round: Rounds to add in each fold.
        folds: Pairs of training and test rows, or a scikit-learn splitter. It beats `nfold`.
        nfold: The number of folds. Queries are never split.
        stratified: Give each fold the same share of each class. Survival objectives ignore it.
        shuffle: Shuffle the rows before splitting them.
        metrics: Replaces the metrics in `params`.
        feval: As in `train`.
        init_model: As in `train`.
        fpreproc: Maps each fold's `(train_set, valid_set, params)` to the three that are used.
        seed: Decides the shuffle.
        callbacks: As in `train`. A checkpoint keeps all the folds, and opens as a `CVBooster`.
        eval_train_metric: Measure each fold's training rows too, under the name `train`.
        return_cvbooster: Add the folds' boosters to the result, under the key `cvbooster`.

    Returns:
        A list by round under keys such as `valid l2-mean` and `valid l2-stdv`, cut at the best
        round if a callback stopped the run.

    Example:
        >>> import numpy as np, nnboost
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> params = {"objective": "binary", "verbosity": -1}
        >>> list(nnboost.cv(params, nnboost.Dataset(X, X[:, 0] > 0), 2, nfold=2))
        ['valid binary_logloss-mean', 'valid binary_logloss-stdv']
    """
    started = now()  # before torch is imported
    from nnboost._training.checkpoints import RunHistory, RunModel
    from nnboost._training.state import TrainingState
    from nnboost._training.timekeeper import Timekeeper

    if not is_dataset(train_set):
        raise TypeError(
            f"cv() only accepts Dataset object, train_set has type '{type(train_set).__name__}'."
        )
    warn_of_clash()
    if metrics is not None:
        params = overridden(params, {"metric": metrics})
    resolved, parsed = resolve_params(params, num_boost_round, train_set)
    if parsed.distributed:
        raise NNBoostError("cv runs in one process: leave out distributed and tree_learner")
    callbacks = sorted_callbacks(callbacks, parsed)
    start = starting_point(init_model)
    dataset = file_roles.applied(train_set, resolved, file_roles.of_model(start))

    if folds is None:
        stratified = stratified and parsed.objective_name not in SURVIVAL
        folds = _make_folds(dataset, nfold, stratified, shuffle, seed)
    cvbooster, models = CVBooster(), []
    for train_rows, test_rows in _rows_of(folds, dataset):
        fold = (
            dataset.subset(np.sort(train_rows)),
            dataset.subset(np.sort(test_rows)),
            dict(resolved),
        )
        fold_train, fold_test, fold_params = fpreproc(*fold) if fpreproc else fold
        training = TrainingState(fold_params, fold_train, start, Peers())
        booster = Booster._in_training(training)
        if eval_train_metric:
            booster.add_valid(fold_train, "train")
        cvbooster.boosters.append(booster.add_valid(fold_test, "valid"))
        models.append(RunModel(training, ["valid"], booster.reset_parameter))
    if not cvbooster.boosters:
        raise NNBoostError("folds is empty. A generator can be used only once")

    begin = cvbooster.boosters[0].current_iteration()
    run = RunHistory(models, callbacks, parsed.num_iterations, is_cv=True)
    run.resume(start)

    def evaluate() -> list[EvalResult]:
        run.history.append(cvbooster.eval_valid(feval))
        return _average(run.history[-1])

    best_iteration, _ = run_rounds(
        cvbooster,
        Timekeeper([each.training for each in models], started, parsed.time_limit),
        evaluate,
        run.callbacks,
        dict(cvbooster.boosters[0].params),
        range(parsed.num_iterations),
        verbose=parsed.verbosity > 0,
        replayed=[_average(results) for results in run.history],
    )
    if best_iteration:
        cvbooster.best_iteration = best_iteration
        for booster in cvbooster.boosters:
            booster.best_iteration = begin + best_iteration
    curves: dict[str, Any] = {}
    for results in run.history[: best_iteration or None]:
        for dataset_name, metric_name, mean, _, deviation in _average(results):
            curves.setdefault(f"{dataset_name} {metric_name}-mean", []).append(mean)
            curves.setdefault(f"{dataset_name} {metric_name}-stdv", []).append(deviation)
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
