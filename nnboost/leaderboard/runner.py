"""Which runs a comparison needs, in what order, and which of them are already on disk."""

import hashlib
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from importlib import metadata
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from nnboost import __version__
from nnboost._pages.formats import printable
from nnboost._utils.files import write_atomically
from nnboost.leaderboard.contenders import BLEND, METHODS, library_of
from nnboost.leaderboard.data import BenchmarkData
from nnboost.leaderboard.job import Budget, FinishedRun, Job, Outcome
from nnboost.leaderboard.standings import Entry, Standings
from nnboost.leaderboard.workers import Workers


@dataclass
class Runner:
    """Makes every run of a comparison. Runs take turns, so that each is timed alone."""

    #: The contenders in order, each with its fixed parameters.
    params: Mapping[str, dict[str, Any]]
    budget: Budget | None
    #: For the runs' outcomes, which a later comparison reuses.
    folder: Path
    #: A temporary folder. Models stay out of `folder`, as trees hold values of single rows.
    model_folder: Path

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._workers = Workers(self.folder / "log.txt")

    def run(self, sets: Sequence[BenchmarkData], verbose: bool) -> list[Standings]:
        """With `verbose`, show a line for each run and, in a terminal, a bar."""
        stages = (False, True) if self.budget else (False,)
        entries = [
            [Entry(name, tuned) for tuned, name in product(stages, self.params)] for _ in sets
        ]
        n_runs, n_done = len(entries[0]) * sum(data.summary.n_folds for data in sets), 0
        bar = tqdm(total=n_runs, unit="run", leave=False, disable=None if verbose else True)
        with closing(self._workers), bar:
            for data, own in zip(sets, entries, strict=True):
                for entry in own:
                    for n_finished, status in self._fill(entry, data, _dependencies(entry, own)):
                        n_done += n_finished
                        bar.update(n_finished)
                        if verbose:
                            line = (
                                f"[{n_done}/{n_runs}] {data.summary.name}, {entry.title}: {status}"
                            )
                            bar.write(printable(line), file=sys.stderr)
        return [Standings(data.summary, own) for data, own in zip(sets, entries, strict=True)]

    def _fill(
        self, entry: Entry, data: BenchmarkData, dependencies: list[Entry]
    ) -> Iterator[tuple[int, str]]:
        """Give an entry its runs or its failure, and yield how many have ended, and how."""
        name, params, n_folds = entry.contender, self.params[entry.contender], data.summary.n_folds
        budget = self.budget if entry.tuned else None
        entry.failure = _reason_to_skip(entry, dependencies)
        while not entry.failure and (index := len(entry.runs)) < n_folds:
            earlier = [each.runs[index] for each in dependencies]
            # A run's files are named after all that decides it, so a stale one is never reused.
            key = [data.fingerprint, index, sorted(params.items()), budget, version_of(name)]
            key.append([each.model_path.name for each in earlier])
            digest = hashlib.sha256(repr(key).encode()).hexdigest()
            path = self.folder / f"{name}-{digest[:20]}.json"
            model_path = self.model_folder / path.with_suffix(".model").name
            outcome = stored = _read(path)
            if outcome is None:
                job = Job(name, data.fold(index), params, model_path, budget, earlier)
                if isinstance(result := self._perform(job), str):
                    entry.failure = result
                    break
                outcome = _store(result, path)
            entry.runs.append(FinishedRun(name, outcome, model_path))
            seconds = outcome.tuning_seconds if entry.tuned else outcome.fit_seconds
            took, metric = (
                "from an earlier run" if stored else f"{seconds:.1f} s",
                data.config.metric,
            )
            yield 1, f"fold {index + 1}, {metric} {outcome.scores[metric]:.5g} ({took})"
        if entry.failure:
            yield n_folds - len(entry.runs), entry.failure

    def _perform(self, job: Job) -> Outcome | str:
        """A blend first refits those of its parts that an earlier comparison made."""
        for part in job.earlier if job.contender == BLEND else ():
            if not part.model_path.exists():
                refit = Job(part.contender, job.fold, part.outcome.params, part.model_path)
                if isinstance(result := self._workers.perform(refit), str):
                    return result
        return self._workers.perform(job)


def version_of(contender: str) -> str | None:
    if (library := library_of(contender)) == "nnboost":
        return __version__
    found = (metadata.distributions(name=name) for name in (library, f"{library}-cpu"))
    return next((each.version for distributions in found for each in distributions), None)


def _dependencies(entry: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """Tuning starts from the defaults. A blend takes one nnboost method, LightGBM and XGBoost."""
    if entry.contender != BLEND:
        return [each for each in entries if each.contender == entry.contender][: entry.tuned]
    ran = [each for each in entries if each.tuned == entry.tuned and not each.failure]
    networks = [each for each in ran if each.contender in METHODS]
    return networks[:1] + [each for each in ran if each.contender in ("lightgbm", "xgboost")]


def _reason_to_skip(entry: Entry, dependencies: list[Entry]) -> str | None:
    if entry.contender == BLEND and len(dependencies) < 2:
        return "It needs two of an nnboost method, LightGBM and XGBoost"
    if find_spec(library := library_of(entry.contender)) is None:
        return f"{library} is not installed: the extra nnboost[{library}] brings it"
    return dependencies[0].failure if dependencies else None


def _store(outcome: Outcome, path: Path) -> Outcome:
    """Write an outcome, and return it as a later call will read it."""
    text = json.dumps(asdict(outcome), default=lambda x: getattr(x, "tolist", x.__str__)())
    write_atomically(path, text.encode())
    return Outcome(**json.loads(text))


def _read(path: Path) -> Outcome | None:
    """A missing or damaged result is only a run still to do."""
    try:
        return Outcome(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
