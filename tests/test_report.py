"""`Booster.report`, read as a file and in a real browser."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import chromium
from scipy import sparse
from sklearn.metrics import log_loss, roc_auc_score
from small_tasks import flats, small, table

import nnboost
from nnboost._explain.effects import word_effects
from nnboost._explain.explainer import Explainer
from nnboost._report.accuracy import Series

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
    return booster.report(later, tmp_path_factory.mktemp("report") / "page.html", label="price")


def test_the_page_in_a_browser(page):
    colours = {}
    with chromium() as browser:
        for width, scheme in [(1200, "light"), (375, "dark")]:
            browser.open(page, width, scheme=scheme)
            assert browser.errors() == []
            assert browser.evaluate("document.documentElement.scrollWidth") <= width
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
        assert browser.texts("#drift tbody th")[0] == "sold"
        kinds = browser.texts("#columns td:nth-child(2)")
        assert kinds == ["number", "category", "date", "text", "vector"]
    for scheme, (card, *inks) in colours.items():
        assert (card < 128) == (scheme == "dark")
        assert min(abs(card - ink) for ink in inks) > 100


def test_a_released_file_alone_has_no_accuracy_or_drift(tmp_path):
    booster = nnboost.Booster(
        model_file=Path(__file__).parent / "saved_models/format_1/multiclass.nnb"
    )
    found = sections(booster.report(path=tmp_path / "page.html"))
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
    figures = log_loss(is_high, predicted), roc_auc_score(is_high, predicted)
    assert "log loss {:.4g}, AUC {:.4g}".format(*figures) in found["header"]
    assert "Calibration" in found["accuracy"]


def test_a_datasets_weights_and_initial_scores_count(tmp_path):
    X, rng = sparse.random(80, 3000, density=0.002, rng=0, format="csr"), np.random.default_rng(0)
    claims, weight, exposure = rng.poisson(1, 80), rng.random(80), rng.normal(size=80)
    rows = nnboost.Dataset(X, claims, weight=weight, init_score=exposure)
    booster = nnboost.Booster(small(objective="poisson"), rows)
    found = sections(booster.report(rows, tmp_path / "page.html"))
    errors = abs(claims - booster.predict(X) * np.exp(exposure))
    assert f"MAE {np.average(errors, weights=weight):.4g}" in found["header"]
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


def test_tenths_are_those_of_pandas_and_ties_stay_together():
    predicted, actual = np.random.default_rng(0).random((2, 200))
    expected = pd.Series(actual).groupby(pd.qcut(-predicted, 10), observed=True).mean()
    np.testing.assert_allclose(Series("", predicted, actual, np.ones(200)).mean_actual, expected)
    assert Series("", np.zeros(200), np.sort(actual), np.ones(200)).shares == pytest.approx([1])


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
