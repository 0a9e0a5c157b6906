"""Tells from a column's distinct cells whether their words and letters are worth learning from."""

import re
from collections import Counter

import numpy as np

_LONGEST_CATEGORY = 2000
_FEWEST_SENTENCES, _WORDS_IN_A_SENTENCE = 20, 4
_FEWEST_NAMES, _DIRTY_SHARE = 40, 0.25
#: Shorter words differ by one letter by chance, as the codes of countries do.
_SHORTEST_MISSPELLED = 5
_N_RUNS, _RUN_LENGTH, _SAMPLED_CHARACTERS = 10, 50, 200

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_SCRIPTS = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f\U00020000-\U0003ffff"
_UNSPACED = re.compile(f"[{_SCRIPTS}]")
#: A word to show to a reader: in a script without spaces, two characters.
WORD = re.compile(
    rf"[{_SCRIPTS}]{{1,2}}|(?:[^\W{_SCRIPTS}]+|[\u0300-\u036f\u0900-\u0dff]|\b['’]\b)+"
)
# Not \W, which also matches the vowel signs of Indic scripts.
_PUNCTUATION = re.compile(r"[\s!-/:-@\[-`{-~]+")
_LETTER, _DIGIT = re.compile(r"[^\W\d_]"), re.compile(r"\d")


def reads_as_text(strings: list[str], is_declared: bool) -> bool:
    """Whether sorted cells are prose or, unless their type declares categories, dirty names."""
    if max(map(len, strings), default=0) > _LONGEST_CATEGORY:
        return True
    if len(strings) < _FEWEST_SENTENCES:
        return False
    # Runs of neighbours, since the spellings of one name sort together.
    step = max(len(strings) // _N_RUNS, _RUN_LENGTH)
    runs = (strings[start : start + _RUN_LENGTH] for start in range(0, len(strings), step))
    sample = [cell[:_SAMPLED_CHARACTERS] for run in runs for cell in run]
    n_words = np.array([_count_words(cell) for cell in sample])
    if n_words.mean() >= _WORDS_IN_A_SENTENCE:
        return True
    if is_declared or len(strings) < _FEWEST_NAMES:
        return False
    enough = _DIRTY_SHARE * len(sample)
    return bool((n_words >= 2).sum() >= enough or _count_respellings(sample) >= enough)


def _count_words(cell: str) -> int:
    spaced = sum(_LETTER.search(part) is not None for part in cell.split())
    joined = sum(len(part) > 1 and not _DIGIT.search(part) for part in _PUNCTUATION.split(cell))
    n_unspaced = len(_UNSPACED.findall(cell))
    is_unspaced_name = n_unspaced > 1 and not _DIGIT.search(cell)
    return max(spaced, joined, n_unspaced // 2, 2 * is_unspaced_name)


def _count_respellings(cells: list[str]) -> int:
    """Count the cells that equal another but for case, punctuation or one letter."""
    forms = []
    for cell in cells:
        if not _DIGIT.search(cell):  # keys differ in one digit, and mean nothing by it
            bare = _PUNCTUATION.sub("", cell).casefold()
            cuts = range(len(bare) if len(bare) >= _SHORTEST_MISSPELLED else 0)
            forms.append({bare, *(bare[:i] + bare[i + 1 :] for i in cuts)})
    counts = Counter(form for own in forms for form in own)
    return sum(any(counts[form] > 1 for form in own) for own in forms)
