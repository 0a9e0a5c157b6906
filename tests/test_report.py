"""`Booster.report`, read as a file and in a real browser."""

import hashlib
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import chromium
from scipy import sparse, stats
from sklearn import metrics
from small_tasks import METHODS, dataset, flats, small, table

import nnboost
from nnboost._data.schema import Schema
from nnboost._explain.effects import word_effects
from nnboost._explain.explainer import Explainer
from nnboost._model.link import Link
from nnboost._params import parse
from nnboost._report.accuracy import Accuracy, Series
from nnboost._report.outcomes import Outcomes
from nnboost._report.segments import read_segments
from nnboost._utils.bands import TENTHS, band_edges, band_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NAME = '<img src=x onerror="document.title=1">$x_^$ 面积' + "long" * 20
LEVEL = "</td><script>document.title=2</script>"
PAINTED = {".card": "backgroundColor", "svg text": "fill", ".name": "color"}


def sections(path):
    page = path.read_text("utf-8")
    found = re.findall(r'<section class="card" id="(\w+)">(.*?)</section>', page, re.DOTALL)
    found.append(("header", re.search("<header>(.*)</header>", page, re.DOTALL)[1]))
    return {
        name: unescape(" ".join(re.sub("<.*?>", " ", html, flags=re.S).split()))
        for name, html in found
    }


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    def hostile(frame):
        return frame.replace({"town": {"Bern": LEVEL}}).rename(columns={"area": NAME})

    (frame, label), (later, outcomes) = flats(), flats(120, seed=1)
    booster = nnboost.train(small(), nnboost.Dataset(hostile(frame), label), 8)
    later = hostile(later.assign(sold=later.sold + pd.Timedelta(days=600), price=outcomes))
    path = tmp_path_factory.mktemp("report") / "page.html"
    return booster.report(later, path, label="price", by="town")


def test_the_page_in_a_browser(page):
    colours = {}
    with chromium() as browser:
        for width, scheme in [(1200, "light"), (375, "dark")]:
            browser.open(page, width, scheme=scheme)
            assert browser.errors() == []
            assert browser.evaluate("document.documentElement.scrollWidth") <= width
            table = "document.querySelector('#segments .scroll')"
            assert browser.evaluate(f"{table}.scrollWidth - {table}.clientWidth") == 0
            assert browser.evaluate("performance.getEntriesByType('resource').length") == 0
            colours[scheme] = [
                browser.evaluate(f"+getComputedStyle({part}).{key}.match(/\\d+/)")  # of red
                for selector, key in PAINTED.items()
                for part in [f"document.querySelector({selector!r})"]
            ]
        assert browser.evaluate("document.title").endswith("nnboost model report")
        assert browser.evaluate("document.images.length") == 0
        assert NAME in browser.texts("#importance th")
        assert f"{NAME} × town" in browser.texts("#interactions th")
        assert any(label.startswith(LEVEL) for label in browser.texts("#effects th"))
        assert browser.texts("#words th")[0].split()[0] == "garden"
        assert browser.texts("#accuracy h3") == ["Residuals", "Lift"]
        assert browser.texts("#drift .scroll tbody th")[0] == "sold"
        assert browser.texts("#segments tbody th") == ["$5 or $x_^", LEVEL, "(missing)"]
        kinds = browser.texts("#columns td:nth-child(2)")
        assert kinds == ["number", "category", "date", "text", "vector"]
    for scheme, (card, *inks) in colours.items():
        assert (card < 128) == (scheme == "dark")
        assert min(abs(card - ink) for ink in inks) > 100


def test_a_released_file_alone_has_no_accuracy_or_drift(tmp_path):
    file = Path(__file__).parent / "saved_models/format_1/multiclass.nnb"
    found = sections(nnboost.Booster(model_file=file).report(path=tmp_path / "page.html"))
    assert "Trained by nnboost 0.1.0" in found["header"]
    assert hashlib.sha256(file.read_bytes()).hexdigest() in found["header"]
    assert {"importance", "effects", "interactions", "columns", "settings"} < found.keys()
    assert not {"accuracy", "drift"} & found.keys()
    assert "objective multiclass" in found["settings"]
    assert "class 2" in found["effects"]


def test_a_file_with_named_classes_gets_calibration_and_sklearns_figures(tmp_path):
    frame, label = table()
    frame, is_high = frame[["size"]], label > 2
    booster = nnboost.train(small(objective="binary"), nnboost.Dataset(frame, is_high), 3)
    booster._notes["classes"] = ["low", "high"]  # as the command line leaves them
    frame.assign(Grade=np.where(is_high, "high", "low")).to_csv(
        tmp_path / "rows.csv", sep=";", index=False
    )
    found = sections(booster.report(tmp_path / "rows.csv", tmp_path / "page.html", label="grade"))
    predicted = booster.predict(frame)
    assert f"AUC is {metrics.roc_auc_score(is_high, predicted):.4g} on" in found["header"]
    assert f"Log loss {metrics.log_loss(is_high, predicted):.4f}" in found["accuracy"]
    assert "Calibration" in found["accuracy"]
    assert "probability of “high”" in found["cutoffs"]
    booster.save_model(tmp_path / "model")
    assert hashlib.sha256((tmp_path / "model").read_bytes()).hexdigest() in found["header"]


def test_a_datasets_weights_and_initial_scores_count(tmp_path):
    X, rng = sparse.random(80, 3000, density=0.002, rng=0, format="csr"), np.random.default_rng(0)
    claims, weight, exposure = rng.poisson(1, 80), rng.random(80), rng.normal(size=80)
    rows = nnboost.Dataset(X, claims, weight=weight, init_score=exposure)
    booster = nnboost.Booster(small(objective="poisson"), rows)
    found = sections(booster.report(rows, tmp_path / "page.html"))
    errors = abs(claims - booster.predict(X) * np.exp(exposure))
    rate = (weight @ claims) / (weight @ np.exp(exposure))
    expected = np.average([errors, abs(claims - rate * np.exp(exposure))], 1, weight)
    shown = re.search(r"MAE (\S+) \S+ to \S+ (\S+)", found["accuracy"]).groups()
    assert list(map(float, shown)) == pytest.approx(expected, abs=1e-3)
    assert "drift of the predictions is unknown" in found["drift"]
    assert "Every row gets the same score" in found["header"]


@pytest.mark.parametrize(
    ("label", "message"),
    [([0, 1], "240"), (np.full(240, 3), "from 0 to 2"), ("price", "no column 'price'")],
)
def test_bad_labels_are_refused_and_an_earlier_page_stays(tmp_path, label, message):
    frame, _ = table()
    rows = nnboost.Dataset(frame, np.arange(240) % 3)
    booster = nnboost.Booster(small(objective="multiclass", num_class=3), rows)
    (path := tmp_path / "page.html").write_text("earlier")
    with pytest.raises(nnboost.NNBoostError, match=message):
        booster.report(frame, path, label=label)
    assert path.read_text() == "earlier"


@pytest.mark.parametrize("objective", ["binary", "cross_entropy"])
def test_classes_coded_one_and_two_are_not_all_taken_as_positive(objective):
    with pytest.raises(nnboost.NNBoostError, match="labels must be"):
        accuracy(np.arange(20.0), 1 + np.arange(20) % 2, objective=objective)


def test_a_number_or_date_of_one_row_is_not_spelled_out(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "cards": np.r_[7654, np.arange(199) % 2 * 1.25],
            "income": np.r_[9876543, 446, rng.uniform(1e3, 1e4, 198)],
            "year": np.r_[1987, rng.integers(2015, 2019, 199)],
            "born": pd.Timestamp("1961-03-17 04:05:06") + pd.to_timedelta(range(200), "D"),
        }
    )
    booster = nnboost.train(small(), nnboost.Dataset(frame, frame.cards > 0), 1)
    found = sections(booster.report(path=tmp_path / "page.html"))
    for shown in ("0 to ≈8,000", "≈400 to ≈10,000,000", "≈1,990 to 2,018", "1961-03 to 1961-10"):
        assert f" {shown} " in found["columns"]
    assert re.search(r"cards 0 .* 1\.25 .* ≈8,000 ", found["effects"])


def accuracy(scores, label, weight=None, query=None, **params):
    params, weight = parse(params), np.ones(len(label)) if weight is None else weight
    outcomes = Outcomes(np.reshape(label, (len(label), -1)) * 1.0, weight, None, query)
    scores = np.reshape(scores, (len(label), -1))
    link, outputs = Link(params.objective_name, params), dict(enumerate("abc"[: scores.shape[1]]))
    return Accuracy(link, scores, outcomes, outputs)


def check(found, expected, *predictions):
    """`predictions` are the model's and the constant's."""
    for name, metric in expected.items():
        figure = found.figures[name]
        assert [figure.value, figure.constant] == pytest.approx(
            [*map(metric, predictions)], abs=1e-9
        )
        assert figure.low < figure.value < figure.high


def test_metrics_of_two_classes_and_cut_offs_are_sklearns():
    rng = np.random.default_rng(0)
    scores, w = rng.normal(size=400).round(1), rng.random(400)
    p = 1 / (1 + np.exp(-scores))
    y = rng.random(400) < p
    found = accuracy(scores, y, w, objective="binary")
    expected = {
        "AUC": lambda p: metrics.roc_auc_score(y, p, sample_weight=w),
        "KS": lambda p: abs(np.subtract(*metrics.roc_curve(y, p, sample_weight=w)[:2])).max(),
        "Log loss": lambda p: metrics.log_loss(y, p, sample_weight=w),
        "Brier score": lambda p: metrics.brier_score_loss(y, p, sample_weight=w),
    }
    check(found, expected, p, np.full(400, np.average(y, weights=w)))
    assert len(found.series[0].cut_offs) >= 10
    for cut_off, *shares in found.series[0].cut_offs:
        (tn, fp), (fn, tp) = metrics.confusion_matrix(y, p >= cut_off, sample_weight=w)
        rates = tp / (tp + fp), tp / (tp + fn), fp / (fp + tn), fn / (fn + tn)
        assert shares == pytest.approx([(tp + fp) / w.sum(), *rates])
    assert "AUC" not in accuracy(scores, np.arange(400) < 4, objective="binary").figures


def test_metrics_of_numbers_quantiles_classes_and_queries_are_sklearns():
    rng = np.random.default_rng(0)
    scores, w = rng.normal(size=(200, 3)), rng.random(200)
    x, y = scores[:, 0], scores[:, 0] + rng.exponential(size=200)

    def best(alpha):
        return np.full(200, np.quantile(y, alpha, weights=w, method="inverted_cdf"))

    def weighted(metric, y, **options):
        return lambda p: metric(y, p, sample_weight=w, **options)

    found = accuracy(x, y, w)
    squared = {"R²": metrics.r2_score, "RMSE": metrics.root_mean_squared_error}
    mean = np.full(200, np.average(y, weights=w))
    check(found, {name: weighted(each, y) for name, each in squared.items()}, x, mean)
    check(found, {"MAE": weighted(metrics.mean_absolute_error, y)}, x, best(0.5))
    found = accuracy(np.c_[x, x + 2], y, w, objective="quantile", alpha=[0.1, 0.9])
    expected = {"Pinball loss at 0.9": weighted(metrics.mean_pinball_loss, y, alpha=0.9)}
    check(found, expected | {"Coverage at 0.9": lambda p: w @ (y <= p) / w.sum()}, x + 2, best(0.9))

    grade, odds = (scores + rng.normal(size=(200, 3))).argmax(axis=1), np.exp(scores)
    expected = {
        "Log loss": weighted(metrics.log_loss, grade),
        "Accuracy": lambda p: metrics.accuracy_score(grade, p.argmax(axis=1), sample_weight=w),
        "Mean AUC": weighted(metrics.roc_auc_score, grade, multi_class="ovr"),
    }
    found = accuracy(scores, grade, w, objective="multiclass", num_class=3)
    shares = np.tile(np.bincount(grade, w) / w.sum(), (200, 1))
    check(found, expected, odds / odds.sum(axis=1, keepdims=True), shares)

    found = accuracy(x.round(), grade, query=np.arange(200) // 20, objective="lambdarank")
    gains = 2 ** grade.reshape(10, 20) - 1
    ndcg = {"NDCG@10": lambda p: metrics.ndcg_score(gains, p.reshape(10, 20), k=10)}
    check(found, ndcg, x.round(), np.zeros(200))


def test_a_few_rows_in_perfect_order_get_no_interval_that_claims_certainty():
    scores = np.linspace(-2, 2, 11)
    figures = accuracy(scores, scores > 0.1, objective="binary").figures
    assert np.isnan([(figures[name].low, figures[name].high) for name in ("AUC", "KS")]).all()
    assert figures["Log loss"].low < figures["Log loss"].high


def test_the_interval_of_a_mean_is_that_of_the_normal_approximation():
    errors = np.random.default_rng(0).random(500)
    figure = accuracy(np.zeros(500), errors).figures["MAE"]
    expected = stats.norm.interval(0.95, errors.mean(), stats.sem(errors))
    assert (figure.low, figure.high) == pytest.approx(expected, abs=0.2 * stats.sem(errors))


@pytest.mark.parametrize("n_rows", [5, 9, 12, 30, 200, 2000])
def test_a_band_has_five_rows_and_an_edge_is_no_rows_value(n_rows):
    rng = np.random.default_rng(n_rows)
    smooth = rng.normal(size=n_rows)
    for values in (smooth, np.exp(20 * smooth), smooth.clip(1), smooth * 1e-9 + 7):
        for weight in (None, np.exp(4 * rng.normal(size=n_rows))):
            edges = band_edges(values, TENTHS, weight)
            assert np.bincount(band_of(values, edges), minlength=len(edges) + 1).min() >= 5
            assert not np.isin(edges, values).any()
    if n_rows >= 200:
        shares = Series("", smooth, smooth, np.ones(n_rows)).shares
        assert shares == pytest.approx([0.1] * 10, abs=0.05)
    assert Series("", np.zeros(n_rows), np.sort(smooth), np.ones(n_rows)).shares == pytest.approx(1)


@pytest.mark.parametrize("form", ["frame", "dataset", "file", "values"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["b"] * 40 + ["a"] * 50 + [None] * 10, {"a": 50, "b": 40, "(missing)": 10}),
        (["a"] * 90 + ["b"] * 8 + ["zq"] * 2, {"a": 90, "(pooled)": 10}),
        ([f"zq{i // 4}" for i in range(100)], {"(pooled)": 100}),
        ([10] * 50 + [9.5] * 50, {"9.5": 50, "10": 50}),
        ([0] * 70 + list(range(101, 131)), {"<100": 70, "100 to <110": 9, "110 to <120": 10}),
        (pd.date_range("2024-01-01", periods=100), {"2024-01": 31, "2024-02": 29}),
    ],
)
def test_small_segments_are_pooled_and_numbers_and_dates_binned(cells, expected, form, tmp_path):
    frame = pd.DataFrame({"x": np.arange(100.0), "Part": cells})
    frame.to_csv(tmp_path / "a.csv", index=False)
    data = {"dataset": nnboost.Dataset(frame), "file": tmp_path / "a.csv"}.get(form, frame)
    for known in (["x"], ["x", "Part"]):
        columns = Schema.fit(nnboost.Dataset(frame[known])).read(data)
        by = list(cells) if form == "values" else "part"
        _, names, of_row = read_segments(data, by, columns, np.arange(100))
        sizes = dict(zip(names, np.bincount(of_row), strict=True))
        assert dict(list(sizes.items())[: len(expected)]) == expected
        assert min(sizes.values()) >= 5


def test_rows_of_no_weight_do_not_hide_a_rare_segment(tmp_path):
    x, part = np.arange(60.0), ["zq"] * 20 + ["a"] * 20 + ["b"] * 20
    rows = nnboost.Dataset(x[:, None], x, weight=x > 17)
    booster = nnboost.Booster(small(), rows)
    page = booster.report(rows, tmp_path / "page.html", by=part)
    assert "zq" not in sections(page)["segments"]
    assert "(pooled) 22" in sections(page)["segments"]
    with pytest.warns(UserWarning, match="fewer than 5 rows"):
        assert "accuracy" not in sections(booster.report(x[:4, None], page, label=x[:4]))


def test_the_predictions_drift_though_no_column_does(tmp_path):
    def rows(n_rows, sign):
        x = rng.normal(size=n_rows)
        return np.c_[x, sign * 0.9 * x + 0.436 * rng.normal(size=n_rows)]

    def header(booster, sign):
        return sections(booster.report(rows(1000, sign), tmp_path / "page.html"))["header"]

    rng = np.random.default_rng(0)
    X = rows(1000, 1)
    train_set = nnboost.Dataset(X, X.sum(axis=1) + 5, init_score=np.full(1000, 5.0))
    saved = nnboost.train(small(), train_set, 3).model_to_string()
    booster = nnboost.Booster(model_str=saved)
    assert "predictions have drifted little" in header(booster, 1)
    assert re.search("predictions have drifted much.*No column has drifted", header(booster, -1))
    later = rows(1000, -1)
    assert "drifted little" in header(booster.recalibrate(later, later.sum(axis=1) + 9), -1)
    assert "PSI" not in header(nnboost.Booster(model_str=booster.model_to_string(1)), 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_finished_run_that_is_resumed_has_the_same_checksum(method, tmp_path):
    first, again = (
        nnboost.train(
            small(boosting=method), dataset(), 2, callbacks=[nnboost.checkpoint(tmp_path / "run")]
        )
        for _ in range(2)
    )
    assert first._notes["score_bands"]["is_fitted"] is False
    assert first.model_to_string() == again.model_to_string()


def test_words_are_weighed_by_asking_the_model():
    def score(rows):
        index, texts = rows.texts(slice(None), 3)
        worth = [2 * ("garden" in text.lower()) - ("花园" in text) for text in texts]
        return np.array([*worth, 0.0])[index, None]

    summary = nnboost.Booster(small(), nnboost.Dataset(*flats()))._predictor.summary
    texts = [f"{start} isn't {i}" for i in range(5) for start in ("A Garden,", "安静花园")]
    words, counts, effects = word_effects(Explainer(score, summary), 3, texts)
    assert dict(zip(words, effects[:, 0], strict=True)) == {
        "isn't": 0,
        "a": 0,
        "garden": 2,
        "安静": 0,
        "花园": -1,
    }
    assert counts.tolist() == [10, 5, 5, 5, 5]
