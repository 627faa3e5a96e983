"""Success rates of experiments and demonstrations. Where a task has them, they lead the results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demograft.trajectories.reader import Table

# By their keys in an evaluation's metrics and in a learning curve's points.
AT_ANY_STEP = "success_rate_any_step"
RATES = {AT_ANY_STEP: "at any step", "success_rate": "at the end"}


def seed_rates(evaluations: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Each seed's value of each rate that any of these evaluations has.

    Some tasks speak of success only once it happens, so a seed without a rate never succeeded.
    """
    known = [key for key in RATES if any(key in each for each in evaluations)]
    return {key: np.array([each.get(key, 0.0) for each in evaluations]) for key in known}


def demonstrated_rates(demos: Table) -> dict[str, float]:
    """The rates of the demonstrations. Empty unless they are episodes that say if they succeed."""
    if "success" not in demos.columns:
        return {}
    rows = demos.read(["step", "success"])
    success, first = rows["success"].astype(float), np.flatnonzero(rows["step"] == 0)
    if np.isnan(success).all() or not rows["step"].any():
        return {}
    succeeds = success > 0
    at_any_step = np.logical_or.reduceat(succeeds, first)
    at_the_end = succeeds[np.append(first[1:], len(succeeds)) - 1]
    return dict(zip(RATES, (float(at_any_step.mean()), float(at_the_end.mean()))))
