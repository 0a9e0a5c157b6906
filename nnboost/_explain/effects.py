"""What one column does to the raw score, over its values or by its words."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nnboost._data.prose import WORD
from nnboost._data.schema import Schema
from nnboost._explain.cells import as_given, readable_codes
from nnboost._explain.explainer import Explainer
from nnboost._explain.shapley import Floats, Integers
from nnboost._model.summarising import MOST_WORDS
from nnboost._utils.privacy import MIN_ROWS

#: The scores that a column's effect may cost, unless it has more values than that.
_BUDGET, _MOST_CONTEXTS = 4096, 16
_CELLS_PER_WORD = 6


@dataclass(frozen=True)
class Effect:
    """A column's partial dependence, which in an additive model is its shape function."""

    #: Numbers or codes in rising order, and last NaN for a missing cell.
    grid: Floats
    #: (grid, outputs), with a mean of zero over the training quantiles.
    values: Floats

    @classmethod
    def of(cls, explainer: Explainer, column: int, grid: Floats | None = None) -> "Effect":
        """On `grid`, or on every category, or on the training quantiles and extremes."""
        summary, quantiles = explainer.summary, explainer.summary.quantiles(column)
        if grid is None and column in summary.layout.vocabularies:
            grid = readable_codes(summary.layout, column).astype(np.float64)
        elif grid is None:
            grid = np.r_[quantiles, summary.ranges[summary.measured == column].ravel()]
        grid = np.unique(np.r_[grid, np.nan])
        points = np.unique(np.r_[grid, quantiles])
        contexts = explainer.strata(int(np.clip(_BUDGET // len(points), 1, _MOST_CONTEXTS)))
        varying = np.union1d(contexts.patches.indices, [column]).astype(np.int64)
        cells = np.tile(contexts.cells(varying), (len(points), 1))
        cells[:, varying.searchsorted(column)] = points.repeat(contexts.n_rows)
        scores = explainer.score(contexts.with_cells(cells, varying))
        means = scores.reshape(len(points), contexts.n_rows, -1).mean(axis=1)
        centre = means[points.searchsorted(quantiles)].mean(axis=0)
        return cls(grid, means[points.searchsorted(grid)] - centre)


def effects_table(explainer: Explainer, schema: Schema, columns: Iterable[int]) -> pd.DataFrame:
    """The columns' effects one below the other, after a row for the bias."""
    names: list[str | None] = [None]
    cells, values = [np.full(1, None)], [explainer.bias[None]]
    for column in columns:
        effect = Effect.of(explainer, column)
        names += [schema.names[column]] * len(effect.grid)
        cells.append(as_given(schema, column, effect.grid))
        values.append(effect.values)
    table = pd.DataFrame(np.vstack(values)).add_prefix("effect_")
    table.insert(0, "column", names)
    table.insert(1, "value", pd.Series(np.concatenate(cells), dtype=object))
    return table.rename(columns={"effect_0": "effect"} if len(explainer.bias) == 1 else {})


def word_effects(
    explainer: Explainer, column: int, texts: list[str]
) -> tuple[list[str], Integers, Floats]:
    """The common words, the number of texts with each, and what leaving it out takes from a score.

    The last is (words, outputs): a mean over a few of those texts, in an otherwise typical row.
    """
    holders = defaultdict(list)
    for text in texts:
        for word in dict.fromkeys(map(str.casefold, WORD.findall(text))):
            holders[word].append(text)
    counts = Counter({word: len(own) for word, own in holders.items() if len(own) >= MIN_ROWS})
    words = [word for word, _ in counts.most_common(MOST_WORDS)]
    if not words:
        return [], np.empty(0, np.int64), np.empty((0, len(explainer.bias)))
    chosen = [(holders[word] * _CELLS_PER_WORD)[:_CELLS_PER_WORD] for word in words]
    whole = [text for own in chosen for text in own]
    cut = [_without(text, word) for word, own in zip(words, chosen, strict=True) for text in own]
    # The full stops keep each out of the vocabulary, so that it is known by its words alone.
    cells, strings = pd.factorize(np.array([f"{text}.." for text in whole + cut], object))
    typical = explainer.summary.typical_row
    rows = replace(typical, contents={**typical.contents, column: strings})
    scores = explainer.score(rows.with_cells(cells[:, None].astype(float), np.array([column])))
    before, after = scores.reshape(2, len(words), _CELLS_PER_WORD, -1).mean(axis=2)
    return words, np.array([counts[word] for word in words]), before - after


def _without(text: str, word: str) -> str:
    def keep(match: re.Match[str]) -> str:
        return "" if match[0].casefold() == word else match[0]

    return WORD.sub(keep, text)
