"""The old addresses of names that have moved, which released pickles and programs still use."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

#: Each module that is gone, with its names and where they are. Paths start inside `nnboost`, so a
#: bare name is a public one. A package that is gone comes before its modules.
MOVED: dict[str, dict[str, str]] = {
    "checkpoints": {"Checkpoint": "callback.Checkpoint"},
    "dataset.core": {"Dataset": "Dataset"},
    "evaluation": {"EvalResult": "EvalResult"},
    "export": {"_Predictor": "_export.release_0_1.ReleasedModule"},
    "features": {},
    "features.conventions": {name: f"_data.conventions.{name}" for name in ("Bins", "Conventions")},
    "features.frames": {"Frame": "_data.frames.Frame"},
    "features.tables": {
        name: f"_data.tables.{name}"
        for name in ("Batches", "Kind", "Matrix", "Sequence", "SideBySide", "Subset")
    },
    "leaderboard.arena": {"Facts": "leaderboard.data.DataSummary"},
    "logs": {"register_logger": "register_logger"},
    "objectives": {"TorchLoss": "TorchLoss"},
    "objectives.torch_loss": {"TorchLoss": "TorchLoss"},
    "sklearn.tasks": {
        "Classification": "sklearn.learning_tasks.Classification",
        "MultiLabel": "sklearn.learning_tasks.MultiLabel",
        "Task": "sklearn.learning_tasks.LearningTask",
    },
}

#: The classes that a pickle from `Booster.to_torch` may name. Only their data is still needed.
_IN_TORCH_PICKLES = {
    "export": "_Bins _Reader",
    "features.encoding": "",
    "features.encoding.encoder": "EncoderModule",
    "features.encoding.expansion": "Expansion",
    "features.encoding.reader": "Levels Numbers Reader Remainder",
    "methods": "",
    "methods.additive": "",
    "methods.additive.chain": "Learner",
    "methods.additive.module": "AdditiveModule _ChainModule _LearnersModule",
    "methods.resfgb": "",
    "methods.resfgb.module": "ResFGBModule _LayerModule _TowerModule",
    "methods.weighted_sum": "_SumModule",
    "networks": "",
    "networks.network": "Network",
    "objectives.classification": "Binary CrossEntropy CrossEntropyLambda OneVersusAll SmoothHinge "
    "Softmax",
    "objectives.likelihood": "Gamma Poisson Tweedie",
    "objectives.normal": "Normal",
    "objectives.ranking": "CrossEntropyNDCG IDivergence LambdaRank RankNet",
    "objectives.regression": "AbsoluteError Fair Huber PercentageError Quantile SquaredError",
    "objectives.torch_loss": "Autograd",
    "params": "Params",
}
for _module, _names in _IN_TORCH_PICKLES.items():
    MOVED.setdefault(_module, {}).update(
        dict.fromkeys(_names.split(), "_export.release_0_1.Remains")
    )


class MovedModule(ModuleType):
    """A stand-in for a module that is gone. It imports nothing until a name is asked for."""

    def __getattr__(self, name: str) -> Any:
        path = MOVED[self.__name__.removeprefix("nnboost.")].get(name)
        if path is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, new_name = f"nnboost.{path}".rpartition(".")
        return getattr(import_module(module), new_name)


def install() -> None:
    """Put the stand-ins in `sys.modules`.

    An import hook would not do: Python never looks for `dataset.core` once `dataset` is one file.
    """
    for old in MOVED:
        module = sys.modules[f"nnboost.{old}"] = MovedModule(f"nnboost.{old}")
        parent, _, name = module.__name__.rpartition(".")
        if parent in sys.modules:
            setattr(sys.modules[parent], name, module)
