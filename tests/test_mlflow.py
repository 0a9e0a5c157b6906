"""The MLflow flavour, against MLflow itself with a store on the disk."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
from small_tasks import SMALL, dataset, scripted_metric, table

import nnboost

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # a database would take seconds to set up
mlflow = pytest.importorskip("mlflow")
flavour = pytest.importorskip("nnboost.mlflow")

X, Y = table()
WORDS = np.array(["low", "middle", "high"])[np.digitize(Y, [0, 3])]
QUICK = SMALL | {"n_estimators": 2}


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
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
    assert requirements("saved") >= {"nnboost", "pyarrow", "rich"}
    assert requirements("saved").isdisjoint({"torch", "scikit-learn", "cloudpickle"})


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
    with pytest.raises(nnboost.NNBoostError, match=r"fitted estimators, not .*NNBoostRegressor"):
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
