"""Each example runs, and gives a sound result, whichever library it imports."""

import re
import runpy
from pathlib import Path

import pytest
from small_tasks import small

import nnboost
import nnboost.engine

EXAMPLES = Path(__file__).parents[1] / "examples"
CHECKS = {
    "binary_early_stopping": lambda found: found["auc"] > 0.97,
    "cross_validation": lambda found: found["rmse"] < 0.85 * found["y"].std(),
    "custom_objective": lambda found: found["cost"] < 8 and found["shortages"] < 0.48,
    "insurance_claims": lambda found: found["explained"] > 0.15,
    "ranking": lambda found: found["ndcg"] > 0.85,
    "sklearn_pipeline": lambda found: found["accuracy"] > 0.9,
}


@pytest.fixture(autouse=True)
def fast_preset(monkeypatch):
    """The README's and the tutorial's tests run the default preset, which is much slower."""

    def hurried(function):
        return lambda params, *args, **kwargs: function(
            params | {"preset": "fast"}, *args, **kwargs
        )

    for name in ("train", "cv"):
        monkeypatch.setattr(nnboost, name, hurried(getattr(nnboost, name)))
    monkeypatch.setattr("nnboost.sklearn.model.train", hurried(nnboost.engine.train))


@pytest.mark.parametrize("library", ["nnboost", "lightgbm"])
@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.slow
def test_example(name, library, tmp_path):
    pytest.importorskip(library)
    source = (EXAMPLES / f"{name}.py").read_text(encoding="utf-8")
    script = tmp_path / f"{name}.py"
    script.write_text(source.replace("import nnboost as", f"import {library} as"), "utf-8")
    found = runpy.run_path(str(script), run_name="__main__")
    assert found["lgb"].__name__ == library
    assert CHECKS[name](found)


def test_the_code_in_examining_a_model_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # compiling shap takes longer than the page
    pytest.importorskip("shap")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    train = nnboost.train
    monkeypatch.setattr(nnboost, "train", lambda params, *args: train(small(**params), *args))
    page = (EXAMPLES.parent / "docs" / "examining.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    pyplot.close("all")
    assert "Calibration" in Path("report.html").read_text(encoding="utf-8")
    assert "town,Bern," in Path("shapes.csv").read_text(encoding="utf-8")


def test_the_code_in_beyond_trees_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (EXAMPLES.parent / "docs" / "beyond-trees.md").read_text(encoding="utf-8")
    found = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), found)
    expected = found["booster"].predict(found["X"])
    assert found["prediction"].detach().numpy() == pytest.approx(expected, abs=1e-4)
