import hashlib
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import nnboost
from nnboost._data.schema import Schema
from nnboost._data.task.target import infer_task
from nnboost._report.outcomes import read_outcomes
from nnboost.cli import main
from nnboost.cli.arguments import build_parser
from nnboost.cli.leaks import leaks
from nnboost.cli.training import Training
from nnboost.leaderboard.workers import Workers, attempt

PARAMS = {"hidden_size": 16, "num_members": 2, "num_threads": 1, "verbosity": -1}
SMALL = "-p hidden_size=16 -p num_members=2 --threads 1 --rounds 1"


@pytest.fixture(autouse=True)
def houses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"area": rng.normal(size=200).round(2), "zone": rng.choice(["007", "A", "B"], 200)}
    )
    frame["price"] = (2 * frame["area"] + (frame["zone"] == "007")).round(2)
    frame.to_csv("houses.csv", index=False)
    return frame


@pytest.fixture
def run(capsys):
    def run(command):
        status = main(command.split())
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    return run


def parsed(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def test_train_and_predict_equal_the_python_calls(run, houses):
    run(f"train houses.csv --target price --out m {SMALL} --rounds 3")
    features = houses.drop(columns="price")
    expected = nnboost.train(PARAMS, nnboost.Dataset(features, houses["price"]), 3).predict(
        features
    )
    np.testing.assert_allclose(
        parsed(run("predict m houses.csv"))["prediction"], expected, atol=1e-6
    )

    # Alone in a file, the label 007 would read as a number.
    some = houses[houses["zone"] == "007"]
    some[["zone", "area"]].to_csv("some.csv", index_label="id")
    run("predict m some.csv --keep id --out out.parquet")
    written = pd.read_parquet("out.parquet")
    assert written["id"].astype(int).tolist() == some.index.tolist()
    np.testing.assert_allclose(written["prediction"], expected[some.index], atol=1e-6)


SAVINGS = {
    "parquet": lambda frame: frame.to_parquet(),
    "tabs": lambda frame: frame.to_csv(index=False, sep="\t").encode(),
    "capitals": lambda frame: frame.rename(columns=str.upper).to_csv(index=False).encode(),
    "spreadsheet": lambda frame: (
        "Houses;;\r\n;;\r\n"
        + frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
        + ";;\r\n"
    ).encode("utf-8-sig"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_saved_another_way_gives_the_same_predictions(run, houses, saving):
    Path("other").write_bytes(SAVINGS[saving](houses))
    run(f"train houses.csv -t price -o clean {SMALL}")
    run(f"train other -t price -o m {SMALL}")
    assert run("predict m other") == run("predict clean houses.csv")


def test_a_file_with_no_header_is_read_like_the_training_file(run, houses):
    houses.assign(note=1).to_csv("bare.csv", index=False, header=False)
    houses.assign(note=1).drop(columns="price").to_csv("new.csv", index=False, header=False)
    run(f"train houses.csv -t price -o clean {SMALL}")
    run(f"train bare.csv -t Column_2 --drop Column_3 -o m {SMALL}")
    assert run("predict m bare.csv") == run("predict m new.csv") == run("predict clean houses.csv")


def test_rows_with_gaps_keep_their_place(run):
    run(f"train houses.csv -t price {SMALL}")
    Path("new.csv").write_text("id,area,zone\na,1,A\nb,,\n,,\nc,1,A\n")
    assert parsed(run("predict model.nnb new.csv --keep id"))["id"].tolist() == ["a", "b", "c"]
    lined_up = parsed(run("predict model.nnb new.csv --keep-empty-rows"))["prediction"]
    assert lined_up.isna().tolist() == [False, False, True, False]
    assert lined_up[0] == pytest.approx(lined_up[3])


def test_kept_negative_numbers_stay_numbers_and_sums_stay_text(run):
    run(f"train houses.csv -t price {SMALL}")
    Path("new.csv").write_text("id,area,zone\n-1+2,-1.5,A\n")
    assert "\n'-1+2,-1.5," in run("predict model.nnb new.csv --keep id area")


@pytest.mark.parametrize("labels", [["=low", "top"], [1, 2], ["c", "a", "b"], [30, 10, 20]])
def test_classes_come_back_as_their_labels_and_never_as_formulas(run, houses, labels):
    houses.assign(price=pd.qcut(houses["price"], len(labels), labels)).to_csv("c.csv", index=False)
    run(f"train c.csv -t price --valid c.csv {SMALL} --rounds 3")
    table = parsed(run("predict model.nnb c.csv --keep price"))
    assert list(table)[2:] == [f"probability_{label}" for label in sorted(labels)]
    assert set(table["prediction"].astype(str)) <= {
        str(label).replace("=", "'=") for label in labels
    }
    assert (table["prediction"] == table["price"]).mean() > 0.7


def test_ranking_from_libsvm_a_side_file_or_scattered_rows_is_one_model(run, houses):
    x, grade = houses[["area"]].assign(one=1.0), np.digitize(houses["price"], [0, 2])
    query = np.arange(200) // 10
    dump_svmlight_file(x, grade, "a.svm", query_id=query)
    dump_svmlight_file(x, grade, "b.svm")
    np.savetxt("b.svm.query", [10] * 20, "%d")
    scattered = x.assign(grade=grade, q=query).iloc[np.argsort(np.arange(200) % 10, kind="stable")]
    scattered.to_csv("c.csv", index=False)
    x.assign(grade=grade, q=query).to_csv("d.csv", index=False)
    for name, data in zip(
        "abcd",
        ["a.svm", "b.svm", "c.csv -t grade --query q", "d.csv -t grade --query q"],
        strict=True,
    ):
        run(f"train {data} -o {name} {SMALL}")
    assert run("predict a a.svm") == run("predict b a.svm")
    assert run("predict c d.csv") == run("predict d d.csv")
    assert nnboost.Booster(model_file="b").params["objective"] == "lambdarank"


def test_an_objective_settles_the_task(run, houses):
    houses.assign(price=np.arange(200) % 4).to_csv("counts.csv", index=False)
    run(f"train counts.csv -t price -p objective=poisson {SMALL}")
    assert parsed(run("predict model.nnb counts.csv"))["prediction"].mean() == pytest.approx(
        1.5, abs=0.3
    )


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([0.5, 1.5] * 9, "binary"),
        (list("abc") * 2, "multiclass"),
        ([1, 2, 3.5] * 9, "regression"),
        (list(range(21)) * 9, "regression"),
        ([1, 2, 3], "regression"),
    ],
)
def test_the_task_is_inferred(values, task):
    assert infer_task(pd.Series(values)) == task


@pytest.mark.parametrize(
    ("n_rows", "task"),
    [
        ([50, 50, 50], "multiclass"),
        ([900, 90, 9], "regression"),
        ([210, 220, 110, 40, 15, 2, 3], "regression"),
        ([2100, 2800, 350, 27, 90, 170, 200], "multiclass"),
    ],
)
def test_whole_numbers_are_never_silently_classes_or_counts(n_rows, task):
    with pytest.warns(UserWarning, match=f"confirm that with --task {task}"):
        assert infer_task(pd.Series(np.repeat(range(len(n_rows)), n_rows))) == task


def test_a_workbook_with_an_index_gives_the_predictions_of_the_clean_file(run, houses):
    houses.to_excel("houses.xlsx")
    run(f"train houses.csv -t price -o clean {SMALL}")
    run(f"train houses.xlsx -t price -o m {SMALL}")
    assert run("predict m houses.xlsx") == run("predict clean houses.csv")


def training(command):
    args = build_parser().parse_args(f"train {command}".split())
    return Training.of(args, args.init_model and nnboost.Booster(model_file=args.init_model))


@pytest.mark.parametrize(
    "roles", ["-t price --weight w --drop id", "-p label=2 -p weight=name:w -p ignore_column=3"]
)
def test_training_on_keeps_the_weight_and_the_other_roles(run, houses, roles):
    houses = houses.assign(w=np.arange(200) % 7, id=range(200))
    houses.to_csv("may.csv", index=False)
    houses.assign(id=["1,234", "$5", "€6", "7"] * 50).to_csv("june.csv", index=False)
    run(f"train may.csv {roles} -o may {SMALL}")
    run("train june.csv --init-model may -o june --threads 1 --rounds 1")
    assert nnboost.Booster(model_file="june").feature_name() == ["area", "zone"]
    assert_array_equal(training("june.csv --init-model june").train_set.weight, houses.w)
    with pytest.raises(nnboost.NNBoostError, match=r"column 'w'.*--no-weight"):
        training("houses.csv --init-model june")
    run("train june.csv --init-model june --no-weight -o july --threads 1 --rounds 1")
    assert training("june.csv --init-model july").train_set.weight is None


def test_python_and_the_command_keep_each_others_roles(run, houses):
    houses.assign(w=(weights := np.arange(200) % 7)).to_csv("a.csv", index=False)
    roles = {"label": "name:price", "weight": "name:w"}
    nnboost.train(PARAMS | roles, nnboost.Dataset("a.csv"), 1).save_model("python")
    assert_array_equal(training("a.csv --init-model python").train_set.weight, weights)
    run(f"train a.csv -t price --weight w -o command {SMALL}")
    nnboost.train(PARAMS, rows := nnboost.Dataset("a.csv"), 1, init_model="command")
    assert_array_equal(rows.get_weight(), weights)


@pytest.mark.parametrize("data", ["houses.csv -t area", "houses.svm"])
def test_side_files_give_the_fields_that_a_dataset_reads(houses, data):
    houses = houses.assign(area=np.arange(200) % 3)
    houses.to_csv("houses.csv", index=False)
    dump_svmlight_file(houses[["price"]], houses.area, "houses.svm")
    path, rows = data.split()[0], np.arange(200)
    sides = {"weight": rows % 5, "query": [50] * 4, "init": rows / 9, "position": rows % 50}
    for suffix, values in sides.items():
        np.savetxt(f"{path}.{suffix}", values)
    ours, expected = training(data).train_set.construct(), nnboost.Dataset(path).construct()
    for field in ("label", "weight", "group", "init_score", "position"):
        assert_array_equal(ours.get_field(field), expected.get_field(field), strict=True)
    np.savetxt(f"{path}.weight", rows[1:])
    with pytest.raises(nnboost.NNBoostError, match=rf"In {path}\.weight: Length"):
        training(data)


def test_initial_scores_from_a_side_file_are_added_like_an_offset(run, houses, capsys):
    np.savetxt("houses.csv.init", start := np.arange(200) / 50)
    run(f"train houses.csv -t price {SMALL}")
    bare = nnboost.Booster(model_file="model.nnb").predict(houses)
    found = parsed(run("predict model.nnb houses.csv"))["prediction"]
    np.testing.assert_allclose(found, bare + start, atol=1e-5)
    for n_lines in (199, 201):
        np.savetxt("houses.csv.init", np.zeros(n_lines))
        assert main(["predict", "model.nnb", "houses.csv", "-o", "out.csv"]) == 1
    Path("houses.csv.init").unlink()
    assert main(["predict", "model.nnb", "houses.csv"]) == 1
    assert "needs houses.csv.init" in capsys.readouterr().err


def test_the_notes_in_a_model_hold_no_cell_but_the_classes(houses):
    rare = [f"secret{i}" for i in range(200)]
    houses.assign(id=rare, mail=rare, w=123.25).to_csv("a.csv", index=False)
    notes = json.dumps(training("a.csv -t zone --drop id --weight w").notes)
    assert "007" in notes
    assert "secret" not in notes
    assert "123" not in notes


def scores_in(printed, start):
    """The model's and the baseline's."""
    [found] = re.findall(rf"^{start}: (\S+) \(a .* scores (\S+)\)$", printed, re.MULTILINE)
    return tuple(map(float, found))


@pytest.mark.parametrize("method", ["gbnn", "resfgb"])
def test_without_valid_the_score_is_from_rows_that_were_not_fitted(run, method):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(800, 30))).add_prefix("x")
    noise.assign(y=3 * noise.x0 + rng.normal(size=800)).to_csv("a.csv", index=False)
    printed = run(f"train a.csv -t y --boosting {method} {SMALL} --rounds 6")
    fitted = parsed(run("predict model.nnb a.csv --keep y"))
    on_training = np.mean((fitted.y - fitted.prediction) ** 2)
    assert on_training < scores_in(printed, "Holdout l2")[0] < fitted.y.var() / 2


def test_scores_stand_beside_the_best_constants_with_r2_or_auc(run, houses):
    rows = houses.assign(w=np.arange(200) % 3, base=-houses.area)
    rows.to_csv("a.csv", index=False)
    printed = run(f"train a.csv -t price --weight w --offset base --valid a.csv {SMALL}")
    predicted = parsed(run("predict model.nnb a.csv")).prediction
    constant = rows.base + np.average(rows.price - rows.base, weights=rows.w)
    expected = [r2_score(rows.price, each, sample_weight=rows.w) for each in (predicted, constant)]
    assert scores_in(printed, "Validation r2") == pytest.approx(expected, rel=1e-4)

    houses.assign(price=(is_dear := houses.price > 1)).to_csv("a.csv", index=False)
    printed = run(f"train a.csv -t price --valid a.csv {SMALL}")
    predicted = parsed(run("predict model.nnb a.csv")).probability_True
    expected = [log_loss(is_dear, each) for each in (predicted, np.full(200, is_dear.mean()))]
    assert scores_in(printed, "Validation binary_logloss") == pytest.approx(expected, rel=1e-4)
    auc = roc_auc_score(is_dear, predicted)
    assert scores_in(printed, "Validation auc") == pytest.approx((auc, 0.5), rel=1e-4)


@pytest.mark.parametrize(("n_rows", "kind"), [(200, 2), (6000, 2), (900, 5), (200, 0), (6000, 0)])
def test_a_leak_of_any_kind_is_found_and_no_identifier(n_rows, kind):
    rng = np.random.default_rng(n_rows + kind)
    customer = rng.permutation(n_rows // 2).repeat(2)
    amount = rng.lognormal(sigma=2, size=n_rows // 2)[customer]
    shares = [1 - 20 / n_rows] if kind == 2 else np.arange(1, kind) / max(kind, 1)
    label = np.digitize(amount, np.quantile(amount, shares)) * 1.0 if kind else amount
    leaking = {"number": np.sqrt(label) + 1e-3 * rng.random(n_rows)}
    if kind:
        leaking["category"] = [f"{each}{'xy'[i % 2]}" for i, each in enumerate(label)]
    if kind == 2:
        leaking["gap"] = np.where(label, np.nan, rng.random(n_rows))
        leaking["remark"] = [f"case {i}" if each else None for i, each in enumerate(label)]
    harmless = {"id": rng.permutation(n_rows), "mail": [f"{i}@x.org" for i in range(n_rows)]}
    harmless |= {"customer": customer, "name": [f"c{each}" for each in customer]}
    harmless["strong"] = pd.Series(label).rank().to_numpy(copy=True)
    harmless["strong"] += rng.normal(size=n_rows) * n_rows / 3
    rows = nnboost.Dataset(pd.DataFrame(leaking | harmless))
    found = leaks(Schema.fit(rows).read(rows), np.arange(rows.num_feature()), label, kind > 0)
    assert list(dict(found)) == list(leaking)


def test_train_warns_of_a_leak_until_it_is_dropped(houses, capsys):
    houses.assign(tax=houses.price / 9, price=houses.price + 0.01).to_csv("a.csv", index=False)
    for option, is_named in {"": True, "--drop tax": False}.items():
        assert main(f"train a.csv -t price {SMALL} {option}".split()) == 0
        assert ("held-out rows: 'tax' (R²" in capsys.readouterr().err) == is_named


@pytest.mark.parametrize(("role", "objective"), [("event", "cox"), ("upper", "aft")])
def test_times_to_an_event_go_through_every_step(run, houses, role, objective, capsys, monkeypatch):
    rng = np.random.default_rng(0)
    days, happened = np.exp(houses.area + rng.normal(size=200)).round(3), rng.random(200) < 0.7
    features, upper = houses[["area", "zone"]], np.where(happened, days, np.nan)
    rows = features.assign(days=days, end=happened if role == "event" else upper)
    rows.assign(cause=np.where(happened, "sold", None)).to_csv("a.csv", index=False)
    assert main(f"train a.csv -t days --{role} end {SMALL}".split()) == 0
    assert re.search("predicts the event .* 'cause'", capsys.readouterr().err)

    printed = run(f"train a.csv -t days --{role} end --drop cause --valid a.csv {SMALL}")
    train_set = nnboost.Dataset(features, np.c_[days, upper])
    expected = nnboost.train(PARAMS | {"objective": f"survival:{objective}"}, train_set, 1)
    found = parsed(run("predict model.nnb a.csv --times 0.5,2"))
    np.testing.assert_allclose(found.prediction, expected.predict(features), rtol=1e-5)
    chances = expected.predict_survival(features, [0.5, 2])
    np.testing.assert_allclose(found[["survival_0.5", "survival_2"]], chances, atol=1e-5)

    times, risk = days.to_numpy(), found.prediction.to_numpy() * (1 if objective == "cox" else -1)
    is_first = (times[:, None] < times) | ((times[:, None] == times) & ~happened)
    in_order = np.heaviside(risk[:, None] - risk, 0.5)[happened[:, None] & is_first].mean()
    assert scores_in(printed, "Validation concordance") == pytest.approx((in_order, 0.5), abs=1e-4)
    monkeypatch.setattr("nnboost._report.metrics.count_resamples", lambda _: 20)
    run("report model.nnb a.csv -t days --by zone")
    page = Path("report.html").read_text("utf-8")
    assert f"Concordance is {in_order:.4g} on" in page
    assert f"means {'an earlier' if objective == 'cox' else 'a later'} event" in page
    by_name = read_outcomes(
        "a.csv", "days", 200, nnboost.Booster(model_file="model.nnb")._predictor
    )
    assert_array_equal(by_name.label, np.c_[days, np.where(happened, days, np.inf)])

    assert_array_equal(training("a.csv --init-model model.nnb").train_set.label, np.c_[days, upper])
    with pytest.raises(nnboost.NNBoostError, match="'end' censors"):
        nnboost.train(
            PARAMS | {"objective": f"survival:{objective}"},
            nnboost.Dataset("a.csv"),
            1,
            init_model="model.nnb",
        )


def test_times_with_no_censoring_get_a_warning_unless_they_are_signed(houses, recwarn):
    houses.assign(days=houses.price.abs()).to_csv("a.csv", index=False)
    training("a.csv -t price -p objective=survival:cox")
    assert not recwarn
    with pytest.warns(UserWarning, match="give --event"):
        training("a.csv -t days -p objective=survival:cox")


def test_a_time_limit_shows_progress_and_is_for_one_run(capsys):
    assert main(f"train houses.csv -t price --time-limit 600 {SMALL}".split()) == 0
    printed = capsys.readouterr()
    loss, left = re.search(r"holdout's l2: (\S+)\t(\d+) s left", printed.err).groups()
    assert float(loss) == pytest.approx(scores_in(printed.out, "Holdout l2")[0], rel=1e-4)
    assert int(left) <= 600
    assert "time_limit" not in training("houses.csv --init-model model.nnb").params


def test_a_score_says_if_it_leaves_out_lookup_tables(capsys):
    rng = np.random.default_rng(0)
    place = rng.integers(150, size=3000)
    rows = pd.DataFrame({"x": rng.random(150)[place], "y": rng.normal(size=150)[place]})
    rows.assign(y=rows.y + rng.normal(0, 0.3, 3000), z=rng.random(3000)).to_csv(
        "a.csv", index=False
    )
    for most in (0, 4):
        assert main(f"train a.csv -t y -p max_tables={most} {SMALL}".split()) == 0
        assert ("leave out the lookup tables" in capsys.readouterr().err) == bool(most)


def test_with_no_holdout_no_score_is_printed(run):
    assert run(f"train houses.csv -t price -p holdout=none {SMALL}") == ""


def test_init_model_goes_on_with_the_models_target_classes_and_parameters(run, houses, capsys):
    graded = houses.assign(price=pd.qcut(houses["price"], 3, ["low", "mid", "top"]), id=range(200))
    graded.to_csv("all.csv", index=False)
    later = graded[graded.zone == "007"][["price", "zone", "id", "area"]]
    later[later.price != "low"].to_csv("later.csv", index=False)
    run(f"train all.csv -t price --drop id -o first {SMALL} --rounds 3")
    command = "train later.csv --init-model first --rounds 2 --threads 1 -o second"
    assert main(command.split()) == 0
    assert "2 features" in capsys.readouterr().err
    first, second = (nnboost.Booster(model_file=name) for name in ("first", "second"))
    assert (second.current_iteration(), second.params["hidden_size"]) == (5, 16)
    np.testing.assert_allclose(second.predict(houses, num_iteration=3), first.predict(houses))
    assert list(parsed(run("predict second all.csv"))) == list(parsed(run("predict first all.csv")))


def test_init_model_says_when_it_adds_no_networks(run, houses, capsys):
    run(f"train houses.csv -t price -o first {SMALL}")
    fitted = nnboost.Booster(model_file="first").predict(houses[["area", "zone"]])
    noise = np.random.default_rng(1).normal(size=200)
    houses.assign(price=fitted + noise).to_csv("later.csv", index=False)
    assert main(["train", "later.csv", "--init-model", "first", "--rounds", "1"]) == 0
    assert "New networks did not help" in capsys.readouterr().err


def test_init_model_reads_dates_as_its_training_did(run, houses):
    days = pd.Series(pd.date_range("2024-01-01", periods=200))
    houses.assign(sold=days.dt.strftime("%d/%m/%Y")).to_csv("all.csv", index=False)
    run(f"train all.csv -t price -o first {SMALL}")
    for name, spelling in {"iso": "%Y-%m-%d", "doubtful": "%d/%m/%Y"}.items():
        later = houses.assign(sold=days.dt.strftime(spelling))[days.dt.day <= 12]
        later.to_csv("later.csv", index=False)
        run(f"train later.csv --init-model first --rounds 1 --threads 1 -o {name}")
    assert run("predict doubtful all.csv") == run("predict iso all.csv")


def test_an_offset_is_init_score_in_training_and_is_added_in_prediction(run, houses, capsys):
    rng = np.random.default_rng(0)
    claims = houses.drop(columns="price").assign(log_years=rng.normal(size=200).round(2))
    claims["n"] = rng.poisson(np.exp(claims.log_years + claims.area / 2))
    claims.to_csv("claims.csv", index=False)
    run(f"train claims.csv -t n -p objective=poisson --offset log_years {SMALL} --rounds 3")
    train_set = nnboost.Dataset(claims[["area", "zone"]], claims.n, init_score=claims.log_years)
    rate = nnboost.train(PARAMS | {"objective": "poisson"}, train_set, 3).predict(claims)
    found = parsed(run("predict model.nnb claims.csv --contributions"))
    np.testing.assert_allclose(found.prediction, rate * np.exp(claims.log_years), rtol=1e-5)
    np.testing.assert_allclose(found.iloc[:, 1:].sum(axis=1), np.log(found.prediction), atol=1e-5)

    assert main(["predict", "model.nnb", "houses.csv"]) == 1
    assert "no column 'log_years'" in capsys.readouterr().err
    found = parsed(run("predict model.nnb houses.csv --no-offset"))
    np.testing.assert_allclose(found.prediction, rate, rtol=1e-5)


def test_text_names_the_text_columns_or_says_that_there_are_none(run, houses):
    notes = [f"flat {i} of a quiet house" for i in range(200)]
    houses.assign(note=notes).to_csv("a.csv", index=False)
    for option, expected in {"": (2,), "--text ZONE": (1,), "--text none": ()}.items():
        run(f"train a.csv -t price --valid a.csv {SMALL} {option}")
        assert nnboost.Booster(model_file="model.nnb")._predictor.schema.text == expected


def test_a_column_of_vectors_goes_through_every_step(run, houses):
    houses.assign(place=houses[["area", "price"]].to_numpy().tolist()).to_parquet("a.parquet")
    run(f"train a.parquet -t price --valid a.parquet -o first {SMALL}")
    run("train a.parquet --valid a.parquet --init-model first --rounds 1 --threads 1")
    assert nnboost.Booster(model_file="model.nnb")._predictor.schema.vectors == {2: 2}
    assert len(parsed(run("predict model.nnb a.parquet"))) == 200


@pytest.mark.parametrize("labels", [None, ["no", "yes"], ["a", "b", "c"]])
def test_contributions_are_the_librarys_and_reasons_speak_for_the_prediction(run, houses, labels):
    label = pd.qcut(houses["price"], len(labels), labels) if labels else houses["price"]
    houses.assign(price=label).to_csv("a.csv", index=False)
    run(f"train a.csv -t price {SMALL}")
    houses[:20].to_csv("new.csv", index=False)
    table = parsed(run("predict model.nnb new.csv --contributions --reasons 9"))
    expected = nnboost.Booster(model_file="model.nnb").predict("new.csv", pred_contrib=True)
    np.testing.assert_allclose(table.filter(regex="^(contribution|bias)"), expected)
    assert "reason_3" not in table
    for _, row in table.iterrows():
        own = f"contribution_{row.prediction}_" if len(labels or ()) > 2 else "contribution_"
        amounts = row[[own + "area", own + "zone"]].astype(float)
        strengths = amounts * (-1 if row.prediction == "no" else 1) if labels else amounts.abs()
        expected = strengths[strengths > 0].sort_values(ascending=False).index
        assert [own + name for name in row[["reason_1", "reason_2"]].dropna()] == list(expected)
        shown = row[["reason_1_contribution", "reason_2_contribution"]].dropna()
        assert shown.tolist() == amounts[expected].tolist()


@pytest.mark.parametrize("data", ["new.csv", "new.parquet", "new.svm"])
def test_a_file_in_pieces_gives_what_it_gives_whole(run, houses, data, monkeypatch):
    ids = pd.array([*range(2**60, 2**60 + 11), None], "Int64")
    new = houses[:12].assign(id=ids, tag=[None] * 6 + [b"\xff=", b"=1"] * 3)
    table = pa.table(new.reset_index(drop=True)).replace_schema_metadata()  # as others write it
    pq.write_table(table, "new.parquet")
    Path("new.csv").write_text(new.to_csv(index=False).replace("\n", "\n,,,,\n,,,,\n", 4))
    dump_svmlight_file(houses[["area", "price"]], houses["price"], "new.svm")
    is_sparse = data == "new.svm"
    run(f"train {data if is_sparse else 'houses.csv -t price'} {SMALL}")
    keep = "" if is_sparse else "--keep id tag --keep-empty-rows"
    command = f"predict model.nnb {data} --reasons 1 {keep}"
    whole = run(command)
    run(f"{command} -o whole.parquet")
    monkeypatch.setattr("nnboost.cli.predictions.PIECE_CELLS", 100 if is_sparse else 9)
    run(f"{command} -o pieces.csv")
    run(f"{command} -o pieces.parquet")
    assert_frame_equal(pd.read_csv("pieces.csv"), parsed(whole), atol=1e-5)
    assert_frame_equal(*map(pd.read_parquet, ["pieces.parquet", "whole.parquet"]), atol=1e-5)
    if data == "new.parquet":
        assert f"\n{2**60 + 6},\\xff=," in whole
        assert f"\n{2**60 + 7},'=1," in whole


def test_a_fault_in_a_late_piece_leaves_the_earlier_output_whole(run, houses, monkeypatch):
    run(f"train houses.csv -t price {SMALL}")
    houses.assign(extra=[1.0] * 199 + [None]).to_parquet("new.parquet")
    Path("out.csv").write_text("earlier")
    before = set(Path().iterdir())
    monkeypatch.setattr("nnboost.cli.predictions.PIECE_CELLS", 400)
    assert main(["predict", "model.nnb", "new.parquet", "--offset", "extra", "-o", "out.csv"]) == 1
    assert (Path("out.csv").read_text(), set(Path().iterdir())) == ("earlier", before)


def test_report_shows_more_with_data_and_more_again_with_labels(run, houses):
    houses.assign(price=np.where(houses.price > 0, "dear", "cheap")).to_csv("a.csv", index=False)
    run(f"train a.csv -t price {SMALL}")
    shown = []
    for data in ("", "a.csv", "a.csv -t price --by ZONE"):
        assert Path("a.html").absolute().as_uri() in run(f"report model.nnb {data} --out a.html")
        page = Path("a.html").read_text("utf-8")
        shown.append([f">{heading}</h2>" in page for heading in ("Drift", "Accuracy", "By zone")])
        assert hashlib.sha256(Path("model.nnb").read_bytes()).hexdigest() in page
    assert shown == [[False] * 3, [True, False, False], [True] * 3]


def test_export_writes_the_graph_of_to_onnx(run):
    pytest.importorskip("onnx")
    run(f"train houses.csv -t price {SMALL}")
    run("export model.nnb --inputs columns")
    nnboost.Booster(model_file="model.nnb").to_onnx("expected.onnx", inputs="columns")
    assert Path("model.onnx").read_bytes() == Path("expected.onnx").read_bytes()


def test_tune_prints_parameters_that_train_takes(run):
    pytest.importorskip("optuna")
    Path("best.json").write_text(
        run(f"tune houses.csv -t price --trials 2 --folds 2 -o tuned {SMALL} --rounds 2")
    )
    assert json.loads(Path("best.json").read_text())["hidden_size"] == 16
    run("train houses.csv -t price --params best.json -o again")
    assert run("predict again houses.csv") == run("predict tuned houses.csv")


def test_compare_prints_a_table_and_writes_the_report(run, houses, monkeypatch):
    houses.assign(w=np.arange(1, 201)).to_csv("houses.csv", index=False)
    pytest.importorskip("lightgbm")
    monkeypatch.setattr(Workers, "perform", lambda _, job: attempt(job))  # no process to start
    options = "--contenders lightgbm --folds 1 --rounds 3 --threads 1 -p lightgbm.num_leaves=3"
    printed = run(f"compare houses.csv --target price --time area --weight w -o report {options}")
    assert "regression, 200 weighted rows, 2 features, one time-ordered split" in printed
    assert Path("report/index.html").absolute().as_uri() in printed
    assert json.loads(pd.read_csv("report/results.csv")["params"][0])["num_leaves"] == 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere.csv -t price", "no such file"),
        ("train houses.csv", "Name the target column; the columns are 'area'"),
        ("train houses.csv -t prize", "did you mean 'price'"),
        ("train houses.csv -t price --drop Price", "'price' is the target"),
        ("train houses.csv -t price --task binary", "a binary task has two"),
        ("train houses.csv -t zone --task regression", "'zone' is not a number in data row"),
        ("train houses.csv -t price -p learning_rate=-1", "learning_rate=-1"),
        ("train houses.csv -t price -p oops", "not NAME=VALUE"),
        ("train houses.csv -t price --params {oops", "not valid JSON"),
        ("train houses.csv -t price --rounds 0", "above 0"),
        ("train houses.csv -t price -o houses.csv", "would overwrite"),
        ("train houses.csv -t price -o nowhere/m", "does not exist"),
        ("train typo.csv -t price", "'area' has '1.o' in data row 3"),
        ("train houses.csv -t price --offset zone", "offset 'zone' is not a number"),
        ("train houses.csv -t price --text notes", "no column 'notes'"),
        ("train houses.csv -t price --init-model typo.csv", "not an nnboost model"),
        ("train houses.csv --init-model typo.csv -o typo.csv", "would overwrite"),
        ("train houses.csv -t price --event zone", "time 'price' is negative"),
        ("train times.csv -t days --event status", "neither 1 (happened) nor 0 (censored) in"),
        ("train times.csv -t days --upper status", "'status' is below 'days' in data row 1"),
        ("train times.csv -t days --event status -p objective=poisson", "need the objective"),
        ("train times.csv -t days --event status --task binary", "not a binary task"),
        ("train times.csv -t days --event status --upper x", "not allowed with"),
        ("predict nowhere houses.csv --times 30,soon", "'soon' is not a time"),
        ("report typo.csv -t price", "--target needs the file"),
        ("report typo.csv houses.csv --by zone", "--by needs --target"),
        ("predict houses.csv houses.csv -o out", "not an nnboost model"),
        ("predict nowhere houses.csv -o out", "nowhere"),
        ("compare houses.csv -t price --contenders lgbm", "no contender 'lgbm'"),
        ("compare houses.csv -t price -o houses.csv", "needs a folder"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(command, message, capsys):
    Path("typo.csv").write_text("area,price\n1,1\n2,2\n1.o,3\n4,4\n")
    Path("times.csv").write_text("x,days,status\n1,5,1\n2,7,2\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit) as stop:
        sys.exit(main([*command.split(), "-q"]))
    printed = capsys.readouterr()
    [line] = printed.err.splitlines()
    assert stop.value.code in (1, 2)
    assert line.startswith("nnboost: error: ")
    assert message in line
    assert printed.out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_needs_no_heavy_import():
    command = [sys.executable, "-X", "importtime", "-m", "nnboost", "compare", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--trials" in result.stdout
    assert not {"torch", "pandas"} & set(result.stderr.split())
