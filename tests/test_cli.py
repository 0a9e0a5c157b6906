import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import nnboost
from nnboost._data.task import infer_task
from nnboost.cli import main
from nnboost.leaderboard.workers import Workers, attempt

PARAMS = {"hidden_size": 16, "num_members": 2, "num_threads": 1, "verbosity": -1}
SMALL = "-p hidden_size=16 -p num_members=2 --threads 1 --rounds 3"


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
    run(f"train houses.csv --target price --out m {SMALL}")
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
    run(f"train c.csv -t price --valid c.csv {SMALL}")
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
        ([1, 2, 3] * 9, "multiclass"),
        ([1, 2, 3.5] * 9, "regression"),
        (list(range(21)) * 9, "regression"),
        ([1, 2, 3], "regression"),
    ],
)
def test_the_task_is_inferred(values, task):
    assert infer_task(pd.Series(values)) == task


def test_tune_prints_parameters_that_train_takes(run):
    pytest.importorskip("optuna")
    Path("best.json").write_text(
        run(f"tune houses.csv -t price --trials 2 --folds 2 -o tuned {SMALL}")
    )
    assert json.loads(Path("best.json").read_text())["hidden_size"] == 16
    run("train houses.csv -t price --params best.json -o again")
    assert run("predict again houses.csv") == run("predict tuned houses.csv")


def test_compare_prints_a_table_and_writes_the_report(run, monkeypatch):
    pytest.importorskip("lightgbm")
    monkeypatch.setattr(Workers, "perform", lambda _, job: attempt(job))  # no process to start
    options = "--contenders lightgbm --folds 1 --rounds 3 --threads 1 -p lightgbm.num_leaves=3"
    printed = run(f"compare houses.csv --target price --time area --out report {options}")
    assert "regression, 200 rows, 2 features, one time-ordered split" in printed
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
        ("predict houses.csv houses.csv -o out", "not an nnboost model"),
        ("predict nowhere houses.csv -o out", "nowhere"),
        ("compare houses.csv -t price --contenders lgbm", "no contender 'lgbm'"),
        ("compare houses.csv -t price -o houses.csv", "needs a folder"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(command, message, capsys):
    Path("typo.csv").write_text("area,price\n1,1\n2,2\n1.o,3\n4,4\n")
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
