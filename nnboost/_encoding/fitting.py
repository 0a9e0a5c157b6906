"""Fitting an encoder to the training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnboost._data.columns import Columns
from nnboost._encoding import thresholds
from nnboost._encoding.design import Material, Style, common_levels, design, finish
from nnboost._encoding.encoder import Encoder
from nnboost._encoding.expansion import Expansion
from nnboost._encoding.reader import Levels, Numbers, Reader
from nnboost._encoding.readings import Readings, after_numbers, read_all, take
from nnboost._encoding.scaling import FARTHEST, centre_and_spread, with_calendar
from nnboost._encoding.selection import select
from nnboost._encoding.signal import EncodingTarget
from nnboost._encoding.summaries import fit_levels, fit_remainder
from nnboost._learners.backend import Peers, random_stream

#: Quantiles and thresholds come from a sample of about this many values.
_SAMPLE_VALUES, _MIN_SAMPLE_ROWS = 1 << 21, 4096
#: A category with fewer levels than this is served by its one-hot inputs alone.
_MIN_SUMMARISED_LEVELS = 4


def fit_encoder(
    columns: Columns,
    signal: EncodingTarget,
    styles: Sequence[Style],
    *,
    directions: tuple[int, ...] = (),
    fingerprint: str,
    seed: int,
    peers: Peers,
) -> tuple[Encoder, Readings]:
    """Return an encoder with a member for each style, and the training rows' readings."""
    layout = columns.layout
    constrained = np.flatnonzero([bool(directions and directions[c]) for c in layout.numeric])
    direct, remainder = select(columns, signal, constrained, peers)
    sample = _sample_rows(signal.weight, len(direct) + len(layout.categorical), seed, peers)
    values = np.concatenate(peers.gather(columns.numbers(sample, direct.numpy())))
    dates = np.isin(direct, np.setdiff1d(layout.dates, constrained))
    numbers = _fit_numbers(
        torch.from_numpy(values), direct, torch.from_numpy(dates).nonzero()[:, 0]
    )

    n_levels = torch.tensor(layout.n_levels, dtype=torch.int64)
    summarised = (n_levels >= _MIN_SUMMARISED_LEVELS).nonzero()[:, 0]
    shape = (int((n_levels[summarised] + 1).sum()), remainder.coefficients.shape[1])
    table = torch.zeros(shape, dtype=torch.float32)
    reader = Reader(
        torch.tensor(layout.numeric, dtype=torch.int64),
        torch.tensor(layout.categorical, dtype=torch.int64),
        n_levels,
        numbers,
        Levels(summarised, Levels.starts_of(n_levels[summarised]), table),
        remainder,
    )
    reader, readings = _read_and_summarise(reader, columns, signal, peers)

    is_constrained = np.zeros(len(numbers.centre), bool)
    is_constrained[: len(direct)] = np.isin(direct, constrained)
    parts = peers.gather(signal.take(sample))
    sample_signal = EncodingTarget(
        np.concatenate([part.pull for part in parts]),
        np.concatenate([part.weight for part in parts]),
        np.concatenate([part.is_held for part in parts], 1),
    )
    sample_readings = torch.cat(peers.gather(take(readings, torch.from_numpy(sample))))
    expansions = _design_all(reader, sample_readings, sample_signal, is_constrained, styles, seed)
    return peers.first(Encoder(reader, expansions, fingerprint, directions)), readings


def reread(
    encoder: Encoder, columns: Columns, signal: EncodingTarget | None, peers: Peers
) -> Readings:
    """Readings for further training. Give the signal if the encoder was fitted to these rows."""
    if (
        signal is None
        or len(signal.is_held) * signal.pull.shape[1] != encoder.reader.levels.table.shape[1]
    ):
        return read_all(encoder.reader, columns)
    return _read_and_summarise(encoder.reader, columns, signal, peers)[1]


def _sample_rows(
    weight: NDArray[np.float64], n_columns: int, seed: int, peers: Peers
) -> NDArray[np.int64]:
    rows = np.flatnonzero(weight > 0)
    share = max(_MIN_SAMPLE_ROWS, _SAMPLE_VALUES // (n_columns + 8)) / sum(peers.gather(len(rows)))
    return rows[random_stream(seed, "sample", peers.rank).random(len(rows)) < share]


def _fit_numbers(sample: Tensor, which: Tensor, dates: Tensor) -> Numbers:
    values = with_calendar(sample, dates)
    centre, spread = centre_and_spread(values)
    scaled = ((values - centre) / spread).nan_to_num().clamp(-FARTHEST, FARTHEST)
    flagged = (values.isnan().any(0) & ~values.isnan().all(0)).nonzero()[:, 0]
    return Numbers(which, dates, centre, spread, scaled.amin(0), scaled.amax(0), flagged)


def _read_and_summarise(
    reader: Reader, columns: Columns, signal: EncodingTarget, peers: Peers
) -> tuple[Reader, Readings]:
    readings = read_all(reader, columns)
    codes, summaries = after_numbers(readings, reader).tensor_split([len(reader.categorical)], 1)
    levels = fit_levels(codes, reader.levels.which, reader.n_levels, signal, peers, summaries)
    remainder = reader.remainder
    if len(remainder.which):
        scores = summaries[:, -remainder.coefficients.shape[1] :]
        remainder = fit_remainder(remainder, columns, signal, peers, scores)
    return replace(reader, levels=levels, remainder=remainder), readings


def _design_all(
    reader: Reader,
    sample: Tensor,
    signal: EncodingTarget,
    is_constrained: NDArray[np.bool_],
    styles: Sequence[Style],
    seed: int,
) -> tuple[Expansion, ...]:
    n_numbers, n_components = len(reader.numbers.centre), signal.pull.shape[1]
    values = sample[:, :n_numbers].numpy()
    material = Material(
        [thresholds.Distribution(*np.unique(column, return_counts=True)) for column in values.T],
        is_constrained,
        flags=list(range(n_numbers, reader.first_code)),
        levels=common_levels(
            sample[:, reader.first_code : reader.first_summary], reader.first_code
        ),
    )
    findings = thresholds.search(values, material.distributions, signal)
    summaries = np.arange(reader.first_summary, reader.width).reshape(-1, len(styles), n_components)
    expansions = [
        design(
            style,
            material,
            findings[m],
            summaries[:, m].ravel().tolist(),
            random_stream(seed, "waves", m),
        )
        for m, style in enumerate(styles)
    ]
    return finish(expansions, sample[:: 1 + len(sample) // _MIN_SAMPLE_ROWS])
