"""An MLflow model that holds nnboost's model file and code, and no pickle."""

import os
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from os.path import basename
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
import pandas as pd
from mlflow.models import Model

import nnboost
import nnboost_adapters
from nnboost._model.trees import Trees
from nnboost.booster import Booster
from nnboost.errors import NNBoostError
from nnboost.mlflow._signatures import check_request, signature_of, storable

FLAVOR_NAME = "nnboost"
#: All that loading a model and predicting import. docs/serving.md gives the same list.
_PREDICTION_NEEDS = (
    "charset-normalizer numpy pandas pyarrow pydantic safetensors scipy threadpoolctl tqdm"
)
_FOLDER, _MODEL_FILE, _ESTIMATOR_FILE = "model", "model.nnb", "estimator.json"


def save_model(
    lgb_model: Any,
    path: str | os.PathLike[str],
    conda_env: Any = None,
    code_paths: list[str] | None = None,
    mlflow_model: Model | None = None,
    signature: Any = None,
    input_example: Any = None,
    pip_requirements: Any = None,
    extra_pip_requirements: Any = None,
    metadata: dict[str, Any] | None = None,
) -> None:
    """Write a model to a folder in MLflow's format, with the flavours `nnboost` and `pyfunc`.

    Args:
        lgb_model: A Booster or a fitted estimator. It is saved up to its best iteration.
        path: A folder that is empty or does not exist.
        conda_env: A conda environment or its file, in place of the requirements.
        code_paths: Files and folders of code to keep with the model, beside nnboost's own.
        mlflow_model: The `mlflow.models.Model` to which the flavours are added.
        signature: A `ModelSignature`. None infers it from `input_example`, and False gives none.
        input_example: A few rows to keep with the model, for anyone who gets it to read.
        pip_requirements: A list or a file, in place of the packages that prediction needs.
        extra_pip_requirements: A list or a file, to add to those packages.
        metadata: Anything else to keep in the `MLmodel` file.
    """
    booster = lgb_model if isinstance(lgb_model, Booster) else getattr(lgb_model, "booster_", None)
    if not isinstance(booster, Booster):
        kind = f"{type(lgb_model).__module__}.{type(lgb_model).__name__}"
        raise NNBoostError(
            f"Expected nnboost's Booster or one of its fitted estimators, not {kind}"
        )
    if signature is None and input_example is not None:
        signature = signature_of(lgb_model, input_example)
    if conda_env is None and pip_requirements is None:
        extra, extra_pip_requirements = extra_pip_requirements or [], None
        extra = [f"-r {extra}"] if isinstance(extra, str) else extra
        pip_requirements = [*_requirements(booster, booster is not lgb_model), *extra]
    mlflow_model = mlflow_model or Model()
    mlflow_model.add_flavor(FLAVOR_NAME, nnboost_version=nnboost.__version__)
    with TemporaryDirectory() as temporary:
        (folder := Path(temporary, _FOLDER)).mkdir()
        booster.save_model(folder / _MODEL_FILE)
        if booster is not lgb_model:
            from nnboost.mlflow._estimators import to_json

            (folder / _ESTIMATOR_FILE).write_text(to_json(lgb_model), "utf-8")
        mlflow.pyfunc.save_model(
            os.fspath(path),
            loader_module=__package__,
            data_path=str(folder),
            conda_env=conda_env,
            code_paths=_with_own_code(code_paths or []),
            mlflow_model=mlflow_model,
            signature=signature or None,
            input_example=None if input_example is None else storable(input_example),
            pip_requirements=pip_requirements,
            extra_pip_requirements=extra_pip_requirements,
            metadata=metadata,
        )


def log_model(lgb_model: Any, artifact_path: str | None = None, **kwargs: Any) -> Any:
    """Save a model in MLflow's tracking store, with the active run if there is one.

    Args:
        lgb_model: A Booster or a fitted estimator.
        artifact_path: MLflow's older word for `name`.
        **kwargs: `name`, `registered_model_name` and the other arguments of
            `mlflow.models.Model.log`, and those of `save_model` after `path`.

    Returns:
        MLflow's `ModelInfo`, whose `model_uri` loads the model.
    """
    return Model.log(artifact_path, sys.modules[str(__package__)], lgb_model=lgb_model, **kwargs)


def load_model(model_uri: str | os.PathLike[str], dst_path: str | None = None) -> Any:
    """Load what `save_model` or `log_model` stored. None of the stored code is run.

    Args:
        model_uri: A folder, or an address such as `models:/prices/1` or `runs:/ID/model`.
        dst_path: An existing folder to download into.

    Returns:
        The Booster or the estimator.
    """
    folder = mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=dst_path)
    if FLAVOR_NAME not in (flavours := Model.load(folder).flavors):
        raise NNBoostError(f"{model_uri} is not nnboost's: its flavours are {', '.join(flavours)}")
    return _load_pyfunc(Path(folder, flavours["python_function"]["data"])).model


@dataclass(frozen=True)
class PyfuncModel:
    """What `mlflow.pyfunc` calls. A signature's `params` are passed on to `predict`."""

    model: Any

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        if isinstance(model_input, pd.DataFrame):
            booster = getattr(self.model, "booster_", self.model)
            check_request(model_input, booster._predictor.schema)
        return self.model.predict(model_input, **params or {})

    def get_raw_model(self) -> Any:
        return self.model


def _load_pyfunc(folder: str | Path) -> PyfuncModel:
    booster = Booster(model_file=Path(folder, _MODEL_FILE))
    if not (file := Path(folder, _ESTIMATOR_FILE)).exists():
        return PyfuncModel(booster)
    from nnboost.mlflow._estimators import from_json  # only an estimator needs scikit-learn

    return PyfuncModel(from_json(file.read_text("utf-8"), booster))


def _with_own_code(code_paths: list[str]) -> list[str]:
    """nnboost is in no registry, where a requirement by that name would get a stranger's code."""
    own = [package.__path__[0] for package in (nnboost, nnboost_adapters)]
    return [*own, *(each for each in code_paths if Path(each).name not in map(basename, own))]


def _requirements(booster: Booster, is_estimator: bool) -> list[str]:
    names = ["mlflow-skinny", *_PREDICTION_NEEDS.split(), *["scikit-learn"] * is_estimator]
    versions = {name: version(name) for name in names}
    for term in booster._predictor.model.terms:
        if isinstance(term.model, Trees):  # its package may have another name, as xgboost-cpu has
            versions[term.method] = import_module(term.method).__version__
    return [f"{name}=={number}" for name, number in versions.items()]
