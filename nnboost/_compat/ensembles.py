"""From format 2 to 3: the records of `_model`."""

from nnboost._compat.plain import Plain, Translator, renamed

#: GrowNet's first `underfit`, and a portfolio of which nothing is due.
_NEW_PROGRESS = {"kind": "Progress", "underfit": 0.4, "n_fitted": 0, "n_due": 0}


def _ensemble(old: Plain) -> Plain:
    """The schedule's state was part of each mixture. A model without any starts it afresh."""
    progress = [
        _NEW_PROGRESS
        | {"step_multipliers": m["effort"].tolist(), "rounds_without_gain": m["stalls"].tolist()}
        | {"added": m["added"]}
        for m in old["mixtures"]
    ]
    mixtures: list[Plain] = [
        renamed(effort=None, stalls=None)(m) | {"corrections": []} for m in old["mixtures"]
    ]
    new = renamed(course="config_hash", course_start="config_start")(old)
    new |= {"holdout": "", "holdout_seed": 0}
    return new | {"mixtures": mixtures, "progress": progress, "offsets": []}


#: By the class's name in format 2, in model files and pickled torch modules alike.
RECORDS: dict[str, Translator] = {
    "Ensemble": _ensemble,
    "Step": lambda old: renamed(network="model", share=None)(old) | {"n_retired": 0},
}
