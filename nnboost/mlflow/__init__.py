"""MLflow's flavour for nnboost, with the calls of `mlflow.lightgbm`.

It needs the extra `mlflow`.
"""

from nnboost.errors import import_extra

import_extra("mlflow", "mlflow")

from nnboost.mlflow._autolog import autolog  # noqa: E402
from nnboost.mlflow._models import FLAVOR_NAME, load_model, log_model, save_model  # noqa: E402
from nnboost.mlflow._models import _load_pyfunc as _load_pyfunc  # noqa: E402 (MLflow calls it)

__all__ = ["FLAVOR_NAME", "autolog", "load_model", "log_model", "save_model"]
