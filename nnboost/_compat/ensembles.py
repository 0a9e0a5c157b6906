"""From format 2 to 3: the records of `_model`."""

from nnboost._compat.plain import Plain, Translator, renamed

#: The rounds that a deferred learner group had to catch up, and GrowNet's first `underfit`.
_GRACE_ROUNDS, _UNDERFIT = 3, 0.4


def _ensemble(old: Plain) -> Plain:
    """The schedule's state was part of each mixture. A model without any starts it afresh."""
    progress: list[Plain] = []
    grace: list[int] = []
    for before, mixture in zip([None, *old["mixtures"]], old["mixtures"], strict=False):
        effort, stalls = mixture["effort"].tolist(), mixture["stalls"].tolist()
        if before is None:
            grace = [0] * len(effort)
        else:
            has_started = (before["effort"] == 0) & (mixture["effort"] > 0)
            pairs = zip(has_started, grace, strict=True)
            grace = [_GRACE_ROUNDS if is_new else max(left - 1, 0) for is_new, left in pairs]
        progress.append(
            {"kind": "Progress", "step_multipliers": effort, "rounds_without_gain": stalls}
            | {"grace_rounds": grace, "underfit": _UNDERFIT, "added": mixture["added"]}
        )
    mixtures: list[Plain] = [
        renamed(effort=None, stalls=None)(m) | {"corrections": []} for m in old["mixtures"]
    ]
    new = renamed(course="config_hash", course_start="config_start")(old)
    return new | {"mixtures": mixtures, "progress": progress, "offsets": []}


#: By the class's name in format 2, in model files and pickled torch modules alike.
RECORDS: dict[str, Translator] = {
    "Ensemble": _ensemble,
    "Step": lambda old: renamed(network="model", share=None)(old) | {"n_retired": 0},
}
