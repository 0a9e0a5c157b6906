"""The page on serving: its code, and its list of all that prediction needs."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from small_tasks import SMALL

import nnboost

PAGE = (Path(__file__).parents[1] / "docs" / "serving.md").read_text("utf-8")
SLIM = re.search(r"pip install (.*)\npip install --no-deps", PAGE)[1].split()
SERVER = """
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec

class SlimFinder(PathFinder):
    def find_spec(name, *where):
        return None if name in sys.argv[1:] else PathFinder.find_spec(name, *where)

sys.meta_path[sys.meta_path.index(PathFinder)] = SlimFinder
assert not find_spec("torch")
import numpy as np, pandas as pd
import nnboost.cli

rows = pd.read_csv("rows.csv", parse_dates=["sold"])
for method in ("gbnn", "grownet", "resfgb"):
    booster = nnboost.Booster(model_file=f"{method}.nnb")
    for each in (booster, nnboost.Booster(model_str=booster.model_to_string())):
        np.testing.assert_allclose(each.predict(rows), rows[method], atol=1e-5)
        assert each.predict(rows[:2], pred_contrib=True).shape == (2, each.num_feature() + 1)
sys.exit(nnboost.cli.main(["predict", "gbnn.nnb", "rows.csv"]))
"""


def with_dependencies(name):
    needs = (Requirement(each) for each in requires(name) or ())
    needed = (each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""}))
    return {canonicalize_name(name)}.union(*map(with_dependencies, needed))


def test_the_slim_install_loads_and_predicts_with_every_method():
    installed = {"nnboost"}.union(*map(with_dependencies, SLIM))
    absent = [
        module
        for module, owners in packages_distributions().items()
        if installed.isdisjoint(map(canonicalize_name, owners))
    ]
    assert {"torch", "sklearn", "matplotlib"} <= set(absent)
    folder = Path(__file__).parent / "saved_models" / "format_1"
    subprocess.run([sys.executable, "-c", SERVER, *absent], cwd=folder, check=True)


def test_the_pages_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    pytest.importorskip("mlflow")
    pytest.importorskip("onnxruntime")
    houses = pd.DataFrame({"area": np.arange(200.0), "town": ["Bern", "Chur"] * 100})
    nnboost.train(SMALL, nnboost.Dataset(houses, houses.area), 1).save_model("houses.nnb")
    houses.assign(price=houses.area).to_csv("houses.csv", index=False)
    found = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), found)
    np.testing.assert_allclose(found["from_onnx"], found["prices"], rtol=1e-5)
    np.testing.assert_array_equal(found["loaded"].predict(found["rows"]), found["prices"])
    required = re.findall(r"(.*)==", Path("houses/requirements.txt").read_text())
    assert {name for name in required if "mlflow" not in name} == set(SLIM)
