"""Learning from words, letter groups and vectors."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from small_tasks import METHODS, flats, small

import nnboost
from nnboost._encoding.ridge import GAIN, cross_fit_ridge
from nnboost._encoding.target import EncodingTarget
from nnboost._encoding.terms import terms
from nnboost._utils.peers import Peers

LETTERS = np.array([*"abcdefghijklmnopqrstuvwxyz"])


def sentences(rng, vocabulary, n_rows, separator=" "):
    """Texts of eight words, and the sum of their words' effects."""
    picks = rng.integers(len(vocabulary), size=(n_rows, 8))
    texts = [separator.join(vocabulary[row]) for row in picks]
    return pd.DataFrame({"note": texts}), rng.normal(size=len(vocabulary))[picks].sum(1)


def made_up_words(rng, count, length=6):
    return np.array(["".join(letters) for letters in rng.choice(LETTERS, (count, length))])


def held_out_r2(frame, label, n_rounds=5, **params):
    cut = len(frame) * 3 // 4
    booster = nnboost.train(small(**params), nnboost.Dataset(frame[:cut], label[:cut]), n_rounds)
    return r2_score(label[cut:], booster.predict(frame[cut:]))


def test_words_and_pairs_are_counted_as_scikit_learn_counts_them():
    texts = ["The cat, the CAT; the hat", "", "a cat-hat 22 été", "hat"]
    owners, hashes = terms(texts, with_letter_groups=False)
    found = pd.crosstab(owners, hashes).reindex(range(4), fill_value=0).to_numpy()
    expected = CountVectorizer(token_pattern=r"\w+", ngram_range=(1, 2)).fit_transform(texts)
    assert sorted(map(tuple, found.T)) == sorted(map(tuple, expected.toarray().T))


def test_the_hashes_that_model_files_hold_do_not_change():
    multiplier = 0x5851F42D4C957F2D
    expected = (ord("o") * multiplier + ord("k") * multiplier**2) % 2**64
    assert terms(["OK"], False)[1].view(np.uint64).tolist() == [expected]


def test_a_ridge_is_scikit_learns_on_the_other_folds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 4)).astype(np.float32)
    gradient = (x[:, 0] + rng.normal(size=200))[:, None]
    target = EncodingTarget.of(gradient, np.ones(200), np.zeros((1, 200), bool), Peers())
    is_in = target.folds == 3
    expected = Ridge((x**2).sum() / 200, fit_intercept=False).fit(
        x[~is_in], target.weighted[~is_in]
    )
    found = cross_fit_ridge([x[:90], x[90:]], target, Peers()).scores[is_in, 0] / GAIN
    np.testing.assert_allclose(found, expected.predict(x[is_in]), atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_from_words(method):
    rng = np.random.default_rng(0)
    assert held_out_r2(*sentences(rng, made_up_words(rng, 40), 800), boosting=method) > 0.7


def test_a_script_without_spaces_is_learned():
    characters = np.array([chr(0x4E00 + 7 * i) for i in range(40)])
    assert held_out_r2(*sentences(np.random.default_rng(0), characters, 800, "")) > 0.7


def test_a_misspelled_name_is_known_by_its_letters():
    rng = np.random.default_rng(0)
    names, picks = made_up_words(rng, 20, 10), rng.integers(20, size=800)
    typos = zip(names[picks], rng.integers(10, size=800), rng.choice(LETTERS, 800), strict=True)
    frame = pd.DataFrame({"name": [name[:i] + letter + name[i + 1 :] for name, i, letter in typos]})
    assert held_out_r2(frame, rng.normal(size=20)[picks], text_feature=["name"]) > 0.85


def test_a_text_of_noise_and_a_key_do_no_harm():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1200)})
    label = frame.x + rng.normal(0, 0.5, 1200)
    noise = sentences(rng, made_up_words(rng, 300), 1200)[0].note
    wider = frame.assign(note=noise, key=made_up_words(rng, 1200, 12))
    assert held_out_r2(wider, label) > held_out_r2(frame, label) - 0.01


@pytest.mark.parametrize("length", [3, 100])
def test_vectors_are_learned(length):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(1200, 3))
    vectors = factors @ rng.normal(size=(3, length)) + rng.normal(0, 0.05, (1200, length))
    frame = pd.DataFrame({"embedding": list(vectors)})
    assert held_out_r2(frame, factors[:, 0] + np.abs(factors[:, 1]), 8) > 0.85


def test_a_saved_model_reads_new_text_as_the_trained_one_does():
    booster = nnboost.train(small(), nnboost.Dataset(*flats()), 3)
    frame = flats(20, seed=1)[0]
    loaded = nnboost.Booster(model_str=booster.model_to_string())
    np.testing.assert_array_equal(loaded.predict(frame), booster.predict(frame))
    without = frame.assign(note=[re.sub("garden", "cellar", note) for note in frame.note])
    has_garden = frame.note.str.contains("garden")
    assert (loaded.predict(frame) - loaded.predict(without))[has_garden].mean() > 0.5


def test_the_end_of_a_long_text_is_read(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr("nnboost._encoding.terms._BATCH_CHARACTERS", 100_000)  # several batches
    words, y = made_up_words(rng, 10), rng.integers(2, size=300)
    texts = [" ".join([*rng.choice(words, 350), *["approved" if k else "denied"] * 30]) for k in y]
    assert held_out_r2(pd.DataFrame({"letter": texts}), y) > 0.7


def test_a_text_keeps_its_importance_without_its_cells():
    rng = np.random.default_rng(0)
    frame, y = sentences(rng, made_up_words(rng, 40), 600)
    booster = nnboost.train({"preset": "fast", "verbosity": -1}, nnboost.Dataset(frame, y), 2)
    loaded, note = (
        nnboost.Booster(model_str=booster.model_to_string()),
        frame.columns.get_loc("note"),
    )
    on_real_rows = booster.predict(frame[:200], pred_contrib=True)[:, note].var()
    assert loaded.feature_importance("gain")[note] == pytest.approx(on_real_rows, rel=0.5)
