"""What Optuna may vary. Nothing here imports torch, so the tree contenders can share it."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nnboost.errors import import_extra

if TYPE_CHECKING:
    import optuna


@dataclass(frozen=True)
class Range:
    """An interval to search: whole numbers if both ends are `int`, otherwise real ones."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Occasional:
    """A slow choice that only the last of every `interval` trials makes."""

    value: Any
    interval: int


Values = Range | Occasional | tuple[Any, ...]
Space = Mapping[str, Values]

# Each range surrounds its default. Lower rates and wider layers would make trials much slower.
_NETWORK: Space = {
    "learning_rate": Range(0.06, 0.3, log=True),
    "hidden_size": (64, 96, 128, 192),
    "optimizer_rate": Range(5e-3, 3e-2, log=True),
    "weight_decay": Range(0.03, 1.0, log=True),
    "input_dropout": Range(0.0, 0.2),
}
METHOD_SPACES: Mapping[str, Space] = {
    "gbnn": {
        "preset": Occasional("best", 10),
        "learning_rate": Range(0.03, 0.3, log=True),
        "optimizer_rate": Range(8e-3, 3e-2, log=True),
        "weight_decay": Range(0.01, 0.3, log=True),
        "input_dropout": Range(0.0, 0.2),
        "relearn_fraction": Range(0.4, 1.0),
    },
    "grownet": {**_NETWORK, "stacked_features": (True, False), "corrective_window": Range(1, 3)},
    "resfgb": {**_NETWORK, "head_l2": Range(1e-3, 1.0, log=True)},
}


def suggest(trial: "optuna.Trial", space: Space, fixed: Container[str] = ()) -> dict[str, Any]:
    """Draw a value for each parameter of the space that is not `fixed`."""
    return {
        name: _draw(trial, name, values)
        for name, values in space.items()
        if name not in fixed
        and not (isinstance(values, Occasional) and (trial.number + 1) % values.interval)
    }


def _draw(trial: "optuna.Trial", name: str, values: Values) -> Any:
    if isinstance(values, Occasional):
        values = (values.value,)
    if isinstance(values, tuple):
        return trial.suggest_categorical(name, values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return trial.suggest_int(name, values.low, values.high, log=values.log)
    return trial.suggest_float(name, values.low, values.high, log=values.log)


def seeded_sampler(seed: int) -> "optuna.samplers.BaseSampler":
    # Budgets are small, so TPE starts early. The trial of the defaults has no parameters, which
    # would leave a multivariate TPE nothing that all trials share.
    samplers = import_extra("optuna", "optuna").samplers
    return samplers.TPESampler(seed=seed % 2**32, n_startup_trials=6, multivariate=False)


@contextmanager
def quiet_optuna() -> Iterator[Any]:
    """Give the `optuna` module, which logs only errors until the block ends."""
    optuna = import_extra("optuna", "optuna")
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna
    finally:
        optuna.logging.set_verbosity(level)
