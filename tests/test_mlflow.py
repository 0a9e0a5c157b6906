"""The MLflow flavour, against MLflow itself with a store on the disk."""

import json
import logging
import os
import re
import signal
import site
import socket
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small_tasks import SMALL, dataset, scripted_metric, table

import nnboost

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # a database would take seconds to set up
mlflow = pytest.importorskip("mlflow")
scoring_server = pytest.importorskip("mlflow.pyfunc.scoring_server")
flavour = pytest.importorskip("nnboost.mlflow")

X, Y = table()
WORDS = np.array(["low", "middle", "high"])[np.digitize(Y, [0, 3])]
QUICK = SMALL | {"n_estimators": 2}


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # pyfunc adds each model's code
    mlflow.set_tracking_uri((tmp_path / "store").as_uri())
    mlflow.set_experiment("test")
    yield
    flavour.autolog(disable=True)
    mlflow.set_tracking_uri(None)


@pytest.fixture(scope="module")
def booster():
    return nnboost.train(SMALL, dataset(), 2)


def requirements(folder):
    return {line.split("==")[0] for line in Path(folder, "requirements.txt").read_text().split()}


def test_a_saved_booster_is_its_model_file_and_loads_in_both_flavours(booster):
    flavour.save_model(booster, "saved", input_example=X[:3], extra_pip_requirements=["rich"])
    (file,) = (path for path in Path("saved/data").rglob("*") if path.is_file())
    by_pyfunc = mlflow.pyfunc.load_model("saved")
    for loaded in (nnboost.Booster(model_file=file), flavour.load_model("saved"), by_pyfunc):
        np.testing.assert_array_equal(loaded.predict(X), booster.predict(X))
    assert by_pyfunc.metadata.signature.inputs.input_names() == list(X)
    assert requirements("saved") >= {"pyarrow", "rich"}
    assert requirements("saved").isdisjoint({"torch", "scikit-learn", "cloudpickle"})


ELSEWHERE = """
import sys
from importlib.util import find_spec
from pathlib import Path

sys.path += sys.argv[1:]
assert find_spec("nnboost") is find_spec("nnboost_adapters") is None
import mlflow.pyfunc, pandas

print(*mlflow.pyfunc.load_model("saved").predict(pandas.read_parquet("rows.parquet")))
assert Path(sys.modules["nnboost"].__file__).is_relative_to(Path("saved").resolve())
assert "torch" not in sys.modules
"""


def test_a_model_brings_its_code_and_asks_no_registry_for_it():
    estimator = nnboost.NNBoostClassifier(**QUICK).fit(X, WORDS)
    flavour.save_model(estimator, "saved")
    for name in ("requirements.txt", "conda.yaml", "python_env.yaml"):
        assert "nnboost" not in Path("saved", name).read_text()
    X.to_parquet("rows.parquet")
    # Without `site`, Python reads no .pth file, which is how it finds an editable install.
    command = [sys.executable, "-I", "-S", "-c", ELSEWHERE, *site.getsitepackages()]
    assert subprocess.check_output(command, text=True).split() == estimator.predict(X).tolist()


def served(model, body, content_type="application/json"):
    answer = scoring_server.invocations(
        body, content_type, model, model.metadata.get_input_schema()
    )
    return json.loads(answer.response)["predictions"]


@pytest.fixture(scope="module")
def awkward():
    rng, n_rows = np.random.default_rng(0), 120
    steps = pd.Series(rng.integers(1, 7, n_rows))
    moments = pd.date_range("2024-03-30", periods=n_rows, freq="7h")
    frame = pd.DataFrame(
        {
            "zoned": moments.tz_localize("UTC").tz_convert("Europe/Zurich"),
            "naive": moments,
            "tenure": pd.to_timedelta(rng.integers(-900, 900, n_rows) * 3600.5, "s"),
            "rooms": steps.astype("Int64").mask(steps.index % 4 == 1),
            "floor": steps[::-1].to_numpy(),
            "is_new": (steps > 3).astype("boolean").mask(steps.index % 5 == 2),
            "narrow": rng.normal(size=n_rows).astype(np.float32),
            "embedding": list(rng.normal(size=(n_rows, 3)).astype(np.float32)),
            "town": pd.Series(rng.choice(["Bern", "Chur", None], n_rows)),
            "shop": pd.Categorical(rng.choice([10**18 + 1, 10**18 + 2], n_rows)),
        }
    )
    return frame, nnboost.train(SMALL, nnboost.Dataset(frame, steps + rng.normal(size=n_rows)), 2)


@pytest.mark.parametrize("form", ["pandas", "polars", "records", "numbered"])
def test_an_example_of_any_column_types_is_served(awkward, form):
    frame, booster = awkward
    expected, rows = booster.predict(frame[:20]), frame[:20]
    if form == "polars":
        rows = pytest.importorskip("polars").from_pandas(rows.astype({"shop": int}))
    elif form == "records":
        rows = rows.to_dict("records")
    elif form == "numbered":
        rows = rows.set_axis(range(rows.shape[1]), axis=1)
        booster = nnboost.train(SMALL, nnboost.Dataset(rows, expected), 1)
        expected = booster.predict(rows)
    flavour.save_model(booster, "saved", input_example=rows[:5])
    model = mlflow.pyfunc.load_model("saved")
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-5)
    request = Path("saved/serving_input_example.json").read_text()
    np.testing.assert_allclose(served(model, request), expected[:5], atol=1e-5)


@pytest.mark.parametrize("kind", [pd.DataFrame, np.array])
def test_an_example_of_integers_does_not_truncate_a_request(kind):
    whole, rows = np.arange(120).reshape(60, 2) % 7, [[2.7, 0.5], [1.0, 3.9]]
    booster = nnboost.train(SMALL, nnboost.Dataset(kind(whole), whole.sum(axis=1)), 2)
    flavour.save_model(booster, "saved", input_example=kind(whole[:2]))
    model = mlflow.pyfunc.load_model("saved")
    for body in ({"inputs": rows}, {"dataframe_split": {"data": rows}}):
        np.testing.assert_allclose(served(model, json.dumps(body)), booster.predict(rows))


def test_requests_as_pandas_writes_them_are_served(awkward):
    frame, booster = awkward
    flavour.save_model(booster, "saved", input_example=frame[:5])
    model, rows = mlflow.pyfunc.load_model("saved"), frame[:20]
    records = rows.to_json(orient="records", date_format="iso")
    found = served(model, f'{{"dataframe_records": {records}}}')
    np.testing.assert_allclose(found, booster.predict(rows), atol=1e-5)
    in_milliseconds = rows.assign(tenure=rows["tenure"] // pd.Timedelta("1ms"))
    records = in_milliseconds.to_json(orient="records", date_format="iso")
    with pytest.raises(nnboost.NNBoostError, match="'tenure' holds durations"):
        model.predict(pd.DataFrame(json.loads(records)))


def test_long_ids_that_mlflow_has_rounded_are_refused(awkward):
    frame, booster = awkward
    flavour.save_model(booster, "saved", input_example=frame[:5])
    model, rows = mlflow.pyfunc.load_model("saved"), frame.assign(shop=frame.shop[1:])
    with pytest.raises(nnboost.NNBoostError, match=r"'shop'.*as strings"):
        model.predict(rows)
    as_strings = rows.assign(shop=rows.shop.cat.rename_categories(str))
    np.testing.assert_allclose(model.predict(as_strings), booster.predict(rows), atol=1e-5)


def test_a_model_with_trees_requires_their_library():
    lightgbm = pytest.importorskip("lightgbm")
    trees = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(X, Y), 2)
    flavour.save_model(nnboost.train(SMALL, dataset(), 1, init_model=trees), "saved")
    assert "lightgbm" in requirements("saved")


def test_a_logged_booster_is_registered_and_takes_params(booster):
    signature = mlflow.models.infer_signature(params={"num_iteration": 0})
    with mlflow.start_run() as run:
        flavour.log_model(booster, name="m", registered_model_name="prices", signature=signature)
    loaded = flavour.load_model(f"runs:/{run.info.run_id}/m")
    np.testing.assert_array_equal(loaded.predict(X), booster.predict(X))
    found = mlflow.pyfunc.load_model("models:/prices/1").predict(X, {"num_iteration": 1})
    np.testing.assert_array_equal(found, booster.predict(X, num_iteration=1))


@pytest.mark.parametrize(
    ("estimator", "y", "fields"),
    [
        (nnboost.NNBoostRegressor(**QUICK), Y, {"eval_set": [(X, Y)]}),
        (nnboost.NNBoostClassifier(**QUICK), WORDS, {}),
        (nnboost.NNBoostClassifier(class_weight={0: 2, 1: 1}, **QUICK), (Y > 1) * 1, {}),
        (nnboost.NNBoostClassifier(**QUICK), np.column_stack([Y > 0, Y > 2]), {}),
        (nnboost.NNBoostRanker(**QUICK), np.digitize(Y, [0, 3]), {"group": [24] * 10}),
    ],
    ids=["regressor", "words", "weighted", "multilabel", "ranker"],
)
def test_an_estimator_comes_back_without_a_pickle(estimator, y, fields):
    flavour.save_model(estimator.fit(X, y, **fields), "saved")
    assert {path.name for path in Path("saved/data/model").iterdir()} == {
        "model.nnb",
        "estimator.json",
    }
    assert "scikit-learn" in requirements("saved")
    loaded = flavour.load_model("saved")
    assert (type(loaded), loaded.get_params()) == (type(estimator), estimator.get_params())
    for name in ("evals_result_", "best_score_", "best_iteration_", "objective_"):
        assert getattr(loaded, name) == getattr(estimator, name)
    for each in (loaded, mlflow.pyfunc.load_model("saved")):
        np.testing.assert_array_equal(each.predict(X), estimator.predict(X), strict=True)


def test_a_custom_objective_is_left_out_with_a_warning():
    estimator = nnboost.NNBoostRegressor(objective=lambda y, p: (p - y, p * 0 + 1), **QUICK)
    with pytest.warns(UserWarning, match="objective is not plain data"):
        flavour.save_model(estimator.fit(X, Y), "saved")
    loaded = flavour.load_model("saved")
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X))
    with pytest.raises(nnboost.NNBoostError, match="set_params"):
        loaded.fit(X, Y)


def test_other_things_are_refused():
    with pytest.raises(nnboost.NNBoostError, match=r"fitted estimators, not .*Regressor"):
        flavour.save_model(nnboost.NNBoostRegressor(), "saved")
    mlflow.pyfunc.save_model("other", loader_module="other", pip_requirements=[])
    with pytest.raises(nnboost.NNBoostError, match="flavours are python_function"):
        flavour.load_model("other")


def test_autolog_records_a_training_that_stops_early():
    flavour.autolog(log_input_examples=True, extra_tags={"team": "a"})
    losses = scripted_metric([3.0, 1.0, 2.0], "loss@3")
    params = SMALL | {"early_stopping_round": 1, "metric": "none"}
    booster = nnboost.train(params, dataset(), 9, [dataset(seed=1)], feval=losses)
    run = mlflow.last_active_run()
    assert (run.info.status, run.data.tags["team"]) == ("FINISHED", "a")
    assert run.data.params == {k: str(v) for k, v in (params | {"num_boost_round": 9}).items()}
    assert run.data.metrics == {"valid_0-loss_at_3": 1, "best_iteration": 2, "stopped_iteration": 3}
    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "valid_0-loss_at_3")
    assert {each.step: each.value for each in history} == {0: 3, 1: 1, 2: 2, 3: 1}
    assert len(run.inputs.dataset_inputs) == 1
    gains = mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/feature_importance_gain.json")
    assert max(gains, key=gains.get) == "size"
    loaded = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    assert len(loaded.input_example) == 5
    np.testing.assert_array_equal(loaded.predict(X), booster.predict(X))


def test_autolog_records_an_estimator_in_the_active_run_until_it_is_disabled():
    flavour.autolog()
    rows = X.iloc[:, :2].to_numpy()
    with mlflow.start_run() as run:
        estimator = nnboost.NNBoostClassifier(**QUICK).fit(rows, WORDS, eval_set=[(rows, WORDS)])
    flavour.autolog(disable=True)
    nnboost.train(SMALL, dataset(), 1)
    (found,) = mlflow.search_runs(output_format="list")
    assert found.data.params["n_estimators"] == "2"
    loss = estimator.best_score_["training"]["multi_logloss"]
    assert found.data.metrics == {"training-multi_logloss": loss}
    loaded = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    np.testing.assert_array_equal(loaded.predict(rows), estimator.predict(rows))


def test_autolog_keeps_every_fit_of_a_run_with_its_own_parameters():
    flavour.autolog()
    with mlflow.start_run() as run:
        mlflow.log_param("num_boost_round", "the user's")
        boosters = [nnboost.train(SMALL, dataset(), n, [dataset(seed=1)]) for n in (1, 2)]
    found = mlflow.get_run(run.info.run_id)
    assert found.data.params["fit_2.num_boost_round"] == "2"
    losses = [each.best_score["valid_0"]["l2"] for each in boosters]
    assert found.data.metrics == dict(zip(["valid_0-l2", "fit_2.valid_0-l2"], losses, strict=True))
    logged = mlflow.search_logged_models(output_format="list")
    by_rounds = {int(each.params["num_boost_round"]): each.model_uri for each in logged}
    for uri, booster in zip([by_rounds[1], by_rounds[2]], boosters, strict=True):
        np.testing.assert_array_equal(flavour.load_model(uri).predict(X), booster.predict(X))
    assert flavour.load_model(f"runs:/{run.info.run_id}/model").current_iteration() == 2


@pytest.mark.parametrize(
    "step", ["mlflow.log_params", "mlflow.log_dict", "nnboost.mlflow._autolog.signature_of"]
)
def test_autolog_keeps_the_model_when_another_step_fails(step, monkeypatch, caplog):
    flavour.autolog()
    monkeypatch.setattr(step, lambda *_: 1 / 0)
    monkeypatch.setattr(logging.getLogger("mlflow"), "propagate", True)
    booster = nnboost.train(SMALL, dataset(), 1)
    assert re.search("could not log .* division by zero", caplog.text)
    loaded = flavour.load_model(mlflow.last_logged_model().model_uri)
    np.testing.assert_array_equal(loaded.predict(X), booster.predict(X))


def test_autolog_stores_no_training_rows():
    def squared_error(scores, train_set, mails):
        return scores - train_set.get_label(), np.ones(len(scores))

    flavour.autolog()
    mails = [f"u{i}@example.com" for i in range(len(X))]
    params = SMALL | {"objective": partial(squared_error, mails=mails)}
    nnboost.train(params, nnboost.Dataset(X.assign(mail=mails), Y), 1)
    assert mlflow.last_logged_model().params["objective"] == "partial"
    files = [path for path in Path().rglob("*") if path.is_file() and "code" not in path.parts]
    assert "model.nnb" in [path.name for path in files]
    assert not [path for path in files if b"@example.com" in path.read_bytes()]


def post_when_up(server, port, body):
    while server.poll() is None:
        try:
            with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request(
                    "POST", "/invocations", body, {"Content-Type": "application/json"}
                )
                return json.load(connection.getresponse())
        except ConnectionRefusedError:
            time.sleep(0.1)
    raise AssertionError(f"The server ended with {server.returncode}")


@pytest.mark.skipif(sys.platform == "win32", reason="ends the server by its process group")
@pytest.mark.slow
def test_mlflow_models_serve_answers(booster):
    flavour.save_model(booster, "saved", input_example=X[1:3])
    rows = X[:4].assign(colour=["red", None, "unseen", "blue"])
    body = json.dumps({"dataframe_records": json.loads(rows.to_json(orient="records"))})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"-m mlflow models serve -m saved --env-manager local -h 127.0.0.1 -p {port}"
    # MLflow looks for uvicorn on the PATH.
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with subprocess.Popen([sys.executable, *command.split()], env=env, process_group=0) as server:
        try:
            answer = post_when_up(server, port, body)
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
    np.testing.assert_allclose(answer["predictions"], booster.predict(rows), atol=1e-5)
