"""Which runs a comparison needs, in what order, and which of them are already on disk."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nnboost import __version__
from nnboost.leaderboard.arena import Arena
from nnboost.leaderboard.contenders import BLEND, METHODS, library_of
from nnboost.leaderboard.job import Budget, Job, Outcome, Saved
from nnboost.leaderboard.processes import Workers
from nnboost.leaderboard.standings import Entry

#: Hears of an entry's progress: the entry, the runs just settled, and what to say about them.
Listener = Callable[[Entry, int, str], None]


@dataclass(frozen=True)
class Schedule:
    contenders: Sequence[str]
    params: Mapping[str, dict[str, Any]]
    budget: Budget | None
    folder: Path
    workers: Workers

    @property
    def stages(self) -> tuple[bool, ...]:
        """Whether each pass over the contenders is tuned."""
        return (False,) if self.budget is None else (False, True)

    def run(self, arena: Arena, listener: Listener) -> list[Entry]:
        entries: dict[tuple[str, bool], Entry] = {}
        for tuned in self.stages:
            for contender in self.contenders:
                entry = Entry(contender, tuned)
                builds_on = _builds_on(entry, entries)
                entry.failure = _obstacle(entry, builds_on)
                while not entry.failure and len(entry.runs) < arena.facts.n_folds:
                    earlier = [each.runs[len(entry.runs)] for each in builds_on]
                    self._run_fold(arena, entry, earlier, listener)
                if entry.failure:
                    listener(entry, arena.facts.n_folds - len(entry.runs), entry.failure)
                entries[contender, tuned] = entry
        return list(entries.values())

    def _run_fold(
        self, arena: Arena, entry: Entry, earlier: list[Saved], listener: Listener
    ) -> None:
        index, params = len(entry.runs), self.params.get(entry.contender, {})
        budget = self.budget if entry.tuned else None
        # A run's files are named after all that decides it, so a stale result is never reused.
        decisive = [arena.fingerprint, index, sorted(params.items()), budget]
        decisive += [version_of(entry.contender), [each.model_path.name for each in earlier]]
        stem = f"{entry.contender}-{hashlib.sha256(repr(decisive).encode()).hexdigest()[:20]}"
        outcome_path, model_path = self.folder / f"{stem}.json", self.folder / f"{stem}.model"

        outcome = _read(outcome_path) if model_path.exists() else None
        was_stored = outcome is not None
        if outcome is None:
            is_blend = entry.contender == BLEND
            job = Job(
                entry.contender,
                arena.fold(index),
                params,
                outcome_path,
                model_path,
                tuning=(budget, earlier[0]) if budget and not is_blend else None,
                ingredients=earlier if is_blend else [],
            )
            entry.failure = self.workers.perform(job)
            outcome = None if entry.failure else _read(outcome_path)
        if outcome is None:
            entry.failure = entry.failure or "It left no result"
            return
        entry.runs.append(Saved(entry.contender, outcome, model_path))
        metric = arena.rules.metric
        seconds = outcome.tuning_seconds if entry.tuned else outcome.fit_seconds
        took = "from an earlier run" if was_stored else f"{seconds:.1f} s"
        listener(entry, 1, f"fold {index + 1}, {metric} {outcome.scores[metric]:.5g} ({took})")


def version_of(contender: str) -> str | None:
    library = library_of(contender)
    if library == "nnboost":
        return __version__
    for name in (library, f"{library}-cpu"):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def _builds_on(entry: Entry, entries: Mapping[tuple[str, bool], Entry]) -> list[Entry]:
    """Tuning starts from the defaults. A blend takes one nnboost method, LightGBM and XGBoost."""
    if entry.contender != BLEND:
        return [entries[entry.contender, False]] if entry.tuned else []
    ran = [each for each in entries.values() if each.tuned == entry.tuned and not each.failure]
    networks = [each for each in ran if each.contender in METHODS]
    return networks[:1] + [each for each in ran if each.contender in ("lightgbm", "xgboost")]


def _obstacle(entry: Entry, builds_on: list[Entry]) -> str | None:
    if entry.contender == BLEND:
        is_enough = len(builds_on) > 1
        return None if is_enough else "It needs two of an nnboost method, LightGBM and XGBoost"
    library = library_of(entry.contender)
    if find_spec(library) is None:
        return f"{library} is not installed: the extra nnboost[{library}] brings it"
    return builds_on[0].failure if builds_on else None


def _read(path: Path) -> Outcome | None:
    """A missing or damaged result is only a run still to do."""
    try:
        return Outcome(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
