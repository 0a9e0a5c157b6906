"""The result in plain words. It claims no more than the noise allows."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnboost._pages.formats import percent
from nnboost.leaderboard.contenders import BLEND, METHODS, TITLES, TREES
from nnboost.leaderboard.standings import Entry, Overall, Standings


@dataclass(frozen=True)
class Verdict:
    """A headline, and the sentences that support it."""

    headline: str
    findings: Sequence[str] = ()

    def __str__(self) -> str:
        return "\n".join([f"{self.headline}.", *self.findings])


_MOST_FINDINGS = 4
_NOTHING_RAN = Verdict("No contender finished")


def set_verdict(standings: Standings) -> Verdict:
    if not standings.ranked:
        return _NOTHING_RAN
    leader = standings.ranked[0]
    runner_up = next(
        (each for each in standings.ranked if each.contender != leader.contender), None
    )
    if runner_up is None:
        return Verdict(f"Only {TITLES[leader.contender]} has a score")
    pairs = [(leader, runner_up)]
    tree_rows = [each for each in standings.ranked if each.contender in TREES]
    if not standings.gap(leader, runner_up).is_noise:
        headline = f"{leader.title} wins"
    elif tree_rows and not any(standings.gap(leader, each).is_noise for each in tree_rows):
        headline = f"{leader.title} beats the trees, and leads {runner_up.title} within the noise"
        pairs.append((leader, tree_rows[0]))
    else:
        headline = f"No clear winner: {leader.title} leads {runner_up.title} within the noise"
    # What a user of trees wants to know, whoever leads.
    for contenders in (METHODS, (BLEND,)):
        for tuned in (False, True):
            ours, trees = standings.find(contenders, tuned), standings.find(TREES, tuned)
            if ours and trees and {ours, trees} not in map(set, pairs):
                pairs.append((ours, trees))
    return Verdict(headline, [_compare(standings, *pair) for pair in pairs[:_MOST_FINDINGS]])


def _compare(standings: Standings, *pair: Entry) -> str:
    better, worse = sorted(pair, key=standings.loss)
    gap, metric = standings.gap(worse, better), standings.metric.title
    if gap.size == 0:
        return f"{better.title} and {worse.title} have the same {metric}."
    return (
        f"{better.title} is {percent(gap.size)} better than {worse.title} in {metric}, which is "
        f"{'within' if gap.is_noise else 'beyond'} the noise (±{percent(gap.margin)})."
    )


def overall_verdict(overall: Overall) -> Verdict:
    if overall.table.empty:
        return _NOTHING_RAN
    titles, n_sets = list(overall.table.index), overall.losses.shape[1]
    leader, contender = titles[0], overall.entries[titles[0]].contender
    runner_up = next(
        (each for each in titles if overall.entries[each].contender != contender), None
    )
    if runner_up is None:
        return Verdict(f"Only {TITLES[contender]} has a score")
    won, lost, is_noise = overall.sign_test(leader, runner_up)
    if is_noise or lost > won:
        headline = f"No clear winner: {leader} ranks ahead of {runner_up} within the noise"
    else:
        headline = f"{leader} wins over {n_sets} data sets"
    mean_rank, wins = overall.table.loc[leader, ["mean_rank", "wins"]]
    findings = [
        f"{leader} has a mean rank of {mean_rank:.1f} and wins {wins:.0f} of {n_sets} sets."
    ]
    pairs = [(leader, runner_up)]
    for tuned in (False, True):
        wanted = ([Entry(name, tuned).title for name in names] for names in (METHODS, TREES))
        ours, trees = (next((each for each in side if each in titles), None) for side in wanted)
        if ours and trees and {ours, trees} != {leader, runner_up}:
            pairs.append((ours, trees))
    for title, other in pairs:
        won, lost, is_noise = overall.sign_test(title, other)
        findings.append(
            f"{title} beats {other} on {won} and loses on {lost}, which is "
            f"{'within' if is_noise else 'beyond'} the noise."
        )
    return Verdict(headline, findings)
