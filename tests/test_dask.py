"""The Dask estimators on one real cluster of worker processes, against the local estimators."""

import gc
import inspect
import os
import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error, ndcg_score
from small_tasks import METHODS, small

import nnboost
from nnboost import DaskLGBMClassifier, DaskLGBMRanker, DaskLGBMRegressor, NNBoostError

distributed = pytest.importorskip("distributed")
dask, da, dd = map(pytest.importorskip, ["dask", "dask.array", "dask.dataframe"])
pytestmark = pytest.mark.xdist_group("dask")

SMALL = small(n_estimators=4, epochs_per_round=2, batch_size=128, optimizer_rate=0.02, time_out=1)
QUICK = SMALL | {"n_estimators": 1, "epochs_per_round": 1}


def rows(n_rows, seed=0):
    """Sorted by label. Only the last rows are amber, and one column has a level for every 20."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    frame["shop"] = [f"shop{i}" for i in rng.integers(60, size=n_rows)]
    label = frame["a"] + abs(frame["b"]) + rng.normal(size=n_rows)
    frame["colour"] = np.where(label > 3.5, "amber", rng.choice(["red", "blue"], n_rows))
    order = label.argsort()
    return frame.iloc[order].reset_index(drop=True), label.to_numpy()[order]


FRAME, Y = rows(1200)
X = FRAME[["a", "b"]].to_numpy()


@contextmanager
def cluster(**options):
    options |= {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    # Even without a dashboard, the scheduler would answer HTTP on a fixed port.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    settings = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.scheduler.work-stealing": False,  # partitions stay where a test puts them
    }
    with (
        dask.config.set(settings),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with cluster() as client:
        yield client


@pytest.fixture
def place(client):
    return partial(placed, client)


def placed(client, values, cuts=(600,), holders=(0, 1), convert=lambda piece: piece):
    """Cut values at some rows, and put each piece on the worker with the given number."""
    workers, spans = sorted(client.nthreads()), zip([0, *cuts], [*cuts, None], strict=True)
    pieces = [convert(values[start:stop]) for start, stop in spans]
    futures = [
        client.scatter([piece], workers=[workers[holder]], hash=False)[0]
        for piece, holder in zip(pieces, holders, strict=True)
    ]
    if isinstance(values, pd.DataFrame | pd.Series):
        # Dask takes `from_delayed` for reading a file, which it gives to any idle worker.
        meta = dd.utils.clear_known_categories(pieces[0][:0])
        frames = [
            client.persist(dd.from_delayed([future], meta=meta), workers=[workers[holder]])
            for future, holder in zip(futures, holders, strict=True)
        ]
        return dd.concat(frames)
    pairs = zip(map(dask.delayed, futures), pieces, strict=True)
    return da.concatenate([da.from_delayed(f, p.shape, meta=p[:0]) for f, p in pairs])


def n_ranks_metric():
    def n_ranks(y_true, y_pred):
        from nnboost._training.process_group import find_peers

        return "ranks", find_peers(True).size, True

    return n_ranks


@pytest.mark.parametrize("name", ["DaskLGBMClassifier", "DaskLGBMRegressor", "DaskLGBMRanker"])
def test_signatures_and_attributes_are_lightgbms(name):
    theirs, ours = getattr(pytest.importorskip("lightgbm", "4.7"), name), getattr(nnboost, name)
    assert {name for name in dir(theirs) if not name.startswith("_")} <= set(dir(ours))
    for method in {"__init__", "fit", "predict", "predict_proba", "to_local"} & set(dir(theirs)):
        found, expected = (
            [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
            for f in (getattr(ours, method), getattr(theirs, method))
        )
        assert found == expected


def test_a_frame_sorted_by_class_with_an_empty_partition_and_local_levels(client, place):
    classes = pd.Series(np.array(["low", "mid", "top"])[np.digitize(Y, [0, 2])])
    n_low = int((classes == "low").sum())
    layout = {"cuts": [n_low, n_low, 900], "holders": [0, 0, 1, 1]}
    frame = place(FRAME, **layout, convert=lambda piece: piece.astype({"colour": "category"}))
    model = DaskLGBMClassifier(**SMALL, class_weight="balanced", client=client)
    labels, valid = place(classes, **layout), [place(v[::3], [], [0]) for v in (FRAME, classes)]
    model.fit(frame, labels, eval_set=[valid, (frame, labels)], eval_metric=n_ranks_metric())

    lazy, local = model.predict_proba(frame), pickle.loads(pickle.dumps(model)).to_local()
    assert (type(lazy), type(local)) == (da.Array, nnboost.NNBoostClassifier)
    probabilities = lazy.compute()
    np.testing.assert_allclose(probabilities, local.predict_proba(FRAME), atol=1e-5)
    np.testing.assert_array_equal(model.predict(frame).compute(), local.predict(FRAME))
    assert model.score(frame, labels) == local.score(FRAME, classes)
    assert sorted(*model.booster_.pandas_categorical) == ["amber", "blue", "red"]

    balance = 1 / classes.map(classes.value_counts())
    scores = model.best_score_
    assert scores["valid_0"] == pytest.approx(
        {"multi_logloss": log_loss(classes[::3], probabilities[::3]), "ranks": 2}, rel=1e-4
    )
    loss = scores["training"]["multi_logloss"]
    assert loss == pytest.approx(log_loss(classes, probabilities, sample_weight=balance), rel=1e-4)
    alone = clone(local).fit(FRAME, classes).predict_proba(FRAME)
    assert loss == pytest.approx(log_loss(classes, alone, sample_weight=balance), rel=0.05)
    assert clone(model).client is model.client_ is client
    assert pickle.loads(pickle.dumps(model)).client is None


@pytest.mark.parametrize(
    ("cuts", "holders", "n_valid", "n_ranks"),
    [([1], [0, 1], 50, 2), ([600, 1200], [1, 1, 0], 50, 1), ([600], [0, 1], 1, 1)],
    ids=["one row", "all on one worker", "one validation row"],
)
def test_weights_and_offsets_reach_the_metric(place, cuts, holders, n_valid, n_ranks):
    fields = X, Y, np.linspace(1, 2, len(Y)), X[:, 0]
    valid_X, valid_y, weight, offset = (place(each[:n_valid], [], [1]) for each in fields)
    model = DaskLGBMRegressor(**QUICK).fit(
        *(place(each, cuts, holders) for each in fields),
        eval_X=valid_X,
        eval_y=valid_y,
        eval_sample_weight=[weight],
        eval_init_score=[offset],
        eval_metric=n_ranks_metric(),
    )
    predicted = (model.predict(valid_X) + offset).compute()
    l2 = mean_squared_error(Y[:n_valid], predicted, sample_weight=weight.compute())
    assert model.best_score_["valid_0"] == pytest.approx({"l2": l2, "ranks": n_ranks}, rel=1e-4)
    assert abs(np.corrcoef(model.to_local().predict(X), X[:, 0])[0, 1]) < 0.8


def test_a_ranker_keeps_queries_whole(place):
    order = np.random.default_rng(0).permutation(len(Y))
    table, relevance, sizes = X[order], (Y[order] > 1).astype(int), np.full(60, 20)
    model = DaskLGBMRanker(**SMALL).fit(
        *(place(each, [200]) for each in (table, relevance)),
        group=place(sizes, [10]),
        eval_set=[[place(each[:100], [], [0]) for each in (table, relevance)]],
        eval_group=[place(sizes[:5], [], [0])],
        eval_at=[10],
    )
    scores = model.to_local().predict(table[:100])
    ndcg = ndcg_score(relevance[:100].reshape(5, 20), scores.reshape(5, 20), k=10)
    assert model.best_score_["valid_0"] == pytest.approx({"ndcg@10": ndcg})
    assert ndcg > 0.7


def test_sparse_rows_and_their_contributions(place):
    table, classes = place(X, convert=sparse.csr_matrix), np.digitize(Y, [0, 2])
    with pytest.warns(UserWarning, match=r"only for trees: num_leaves\)"):
        model = DaskLGBMClassifier(**QUICK, num_leaves=7).fit(table, da.from_array(classes, 500))
    raw = model.decision_function(table[:4]).compute()
    for i, shares in enumerate(model.predict(table[:4], pred_contrib=True)):
        np.testing.assert_allclose(shares.compute().toarray().sum(1), raw[:, i], atol=1e-4)


def test_two_fits_at_once_on_arrays_that_are_shuffled_and_chunked_by_column(place):
    shuffled = place(np.c_[X, Y]).map_blocks(lambda rows: np.random.permutation(rows))
    table, labels = shuffled[:, :2].rechunk({1: 1}), shuffled[:, 2]
    with ThreadPoolExecutor(2) as pool:
        fits = [pool.submit(DaskLGBMRegressor(**QUICK).fit, table, labels) for _ in range(2)]
    assert all(fit.result().score(place(X), place(Y)) > 0.05 for fit in fits)


def test_workers_that_are_threads_of_one_process_do_not_block_each_other():
    with cluster(processes=False) as client:
        data = placed(client, X), placed(client, Y)
        for boosting in METHODS:
            params = small(boosting=boosting, n_estimators=1, epochs_per_round=1, time_out=0.5)
            model = DaskLGBMRegressor(**params)
            model.fit(*data, eval_set=[data], eval_metric=n_ranks_metric())
            assert model.best_score_["training"]["ranks"] == 2


def test_text_and_holdout_groups_with_a_word_that_one_worker_has(place):
    notes = np.where(Y > 2, "very urgent case ", "plain old case ") + FRAME["shop"].to_numpy(str)
    frame, labels = place(pd.DataFrame({"note": notes})), place(pd.Series(Y))
    model = DaskLGBMRegressor(**SMALL).fit(
        frame,
        labels,
        eval_set=[(frame, labels)],
        text_feature=["note"],
        holdout_group=place(FRAME["shop"]),
    )
    assert model.booster_._predictor.schema.text == (0,)
    predicted = model.predict(frame).compute()
    assert predicted[Y > 2].mean() > predicted[Y <= 2].mean() + 0.5


def test_labels_stay_with_rows_that_are_yet_to_be_read_and_shuffled(client, tmp_path):
    for i, part in enumerate(np.split(np.arange(len(Y)), 4)):
        FRAME.assign(y=Y).iloc[part].to_parquet(tmp_path / f"{i}.parquet")
    frame = dd.read_parquet(tmp_path)
    shuffled = frame.map_partitions(lambda rows: rows.sample(frac=1))
    table, labels = shuffled.drop(columns="y"), shuffled["y"]
    model = DaskLGBMRegressor(**QUICK).fit(table, labels, eval_set=[(table, labels)])
    predicted = model.predict(frame).compute()
    np.testing.assert_allclose(predicted, model.to_local().predict(FRAME), atol=1e-5)
    loss = mean_squared_error(Y, predicted)
    assert model.best_score_["training"]["l2"] == pytest.approx(loss, rel=1e-4)
    assert loss < 0.95 * Y.var()


def test_predictions_on_parquet_files_combine_with_the_labels_values(client, tmp_path):
    for i, part in enumerate(np.split(np.arange(len(Y)), 4)):
        FRAME.assign(y=Y).iloc[part].to_parquet(tmp_path / f"{i}.parquet")
    frame = dd.read_parquet(tmp_path)
    table, labels = frame[["a", "b"]], frame["y"]
    assert labels.values.numblocks < (labels.npartitions,)  # Dask has merged files
    model = DaskLGBMRegressor(**QUICK).fit(table, labels)
    residuals = (model.predict(table) - labels.values).compute()
    np.testing.assert_allclose(residuals, model.to_local().predict(X) - Y, atol=1e-5)


def test_bad_input_is_named(place):
    table, model = place(X), DaskLGBMRegressor(**QUICK)
    with pytest.raises(TypeError, match="validation set 0's y must be a Dask array or frame"):
        model.fit(table, place(Y), eval_set=[(table, Y)])
    for labels, message in [
        (place(pd.Series(Y), [], [0]), "2 partitions of X, but 1 of y"),
        (place(pd.Series(Y), [500]), "600 rows in X, but [57]00 in y"),
        (place(np.r_[Y[:-1], np.nan]), "label.*row 599"),
    ]:
        with pytest.raises(NNBoostError, match=message):
            model.fit(table, labels)
    with pytest.raises(NNBoostError, match="has 0 rows"):
        model.fit(table[:0], place(Y)[:0])
    with pytest.raises(NNBoostError, match="time_out must be a positive number"):
        model.set_params(time_out=0).fit(table, place(Y))


def test_the_loss_of_one_ranks_rows_does_not_leave_the_other_waiting(client, place, monkeypatch):
    from nnboost.dask import _cluster, _partitions

    def with_last_share_lost(*arguments):
        shares = list(_partitions.split_evenly(*arguments))
        client.cancel(shares[-1])  # as the scheduler does with scattered rows of a lost worker
        return shares

    monkeypatch.setattr(_cluster, "split_evenly", with_last_share_lost)
    with pytest.raises(NNBoostError, match="was lost, with rows that the fit needs"):
        DaskLGBMRegressor(**QUICK).fit(place(X), place(Y), eval_X=place(X), eval_y=place(Y))


def test_ranks_listen_only_on_their_workers_address(place):
    def on_loopback(y_true, y_pred):
        listening = [c for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        return "loopback", np.mean([c.laddr.ip == "127.0.0.1" for c in listening]), True

    data = place(X), place(Y)
    model = DaskLGBMRegressor(**QUICK).fit(*data, eval_set=[data], eval_metric=on_loopback)
    assert model.best_score_["training"]["loopback"] == 1


def test_a_fit_frees_the_partitions_that_it_computed_and_no_others(client, place, monkeypatch):
    monkeypatch.setattr("nnboost.dask._cluster._POLL_SECONDS", 0.01)
    x, y = place(X), place(Y)
    before = set(client.futures)
    gc.disable()
    try:
        DaskLGBMRegressor(**QUICK).fit(2 * x, y, eval_set=[(3 * x, y)])
        assert set(client.futures) <= before
    finally:
        gc.enable()
    np.testing.assert_array_equal(y.compute(), Y)


def test_the_example(client):
    example = runpy.run_path(Path(__file__).parents[1] / "examples" / "distributed_dask.py")
    assert example["fit_and_score"](client, n_rows=1000, n_estimators=2) > 0.7


def test_the_names_import_and_a_pickle_predicts_without_dask_or_torch(place, tmp_path):
    model = DaskLGBMRegressor(**QUICK).fit(place(X), place(Y))
    (tmp_path / "saved").write_bytes(pickle.dumps((model, X, model.to_local().predict(X))))
    program = (
        "import pickle, sys\n"
        "class Absent:\n"
        "    def find_spec(name, *_):\n"
        "        if name in blocked: raise ModuleNotFoundError(name)\n"
        "blocked = ['dask', 'distributed', 'torch']; sys.meta_path.insert(0, Absent)\n"
        "from nnboost import DaskLGBMClassifier, DaskLGBMRanker, DaskLGBMRegressor\n"
        "model, X, expected = pickle.load(open('saved', 'rb'))\n"
        "assert abs(model.to_local().predict(X) - expected).max() < 1e-5"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_fit_without_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "nnboost.dask._cluster", raising=False)
    with pytest.raises(ImportError, match=r"nnboost\[dask\]"):
        DaskLGBMRegressor().fit(X, Y)


def test_a_lost_worker_ends_the_fit_and_the_same_call_resumes_on_the_other(client, place, tmp_path):
    """This comes last, as the worker that replaces the lost one has yet to import torch."""
    survivor, victim = sorted(client.nthreads())
    test_frame, test_y = rows(4000, seed=1)

    def fit(holders, *callbacks):
        data = [place(each, [300, 700], holders) for each in (FRAME, pd.Series(Y))]
        model = DaskLGBMRegressor(**SMALL | {"n_estimators": 8})
        return model.fit(*data, eval_set=[data], callbacks=callbacks)

    def die(env):
        if env.iteration == 4 and distributed.get_worker().address == victim:
            os._exit(1)

    whole, checkpoint = fit([0, 1, 0]), nnboost.checkpoint(tmp_path / "run")
    with pytest.raises(NNBoostError, match=r"worker.* was lost.*checkpoint"):
        fit([0, 1, 0], die, checkpoint)
    saved = nnboost.Booster(model_file=tmp_path / "run")
    resumed = fit([sorted(client.nthreads()).index(survivor)] * 3, checkpoint)
    n_saved = saved.current_iteration()
    curves = [each.evals_result_["training"]["l2"] for each in (whole, resumed)]
    assert n_saved >= 4
    assert curves[0][:n_saved] == curves[1][:n_saved]
    assert resumed.booster_._predictor.model.terms[0].model.config_start == 0
    losses = [
        mean_squared_error(test_y, each.booster_.predict(test_frame)) for each in (whole, resumed)
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
