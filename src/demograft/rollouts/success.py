"""Success rates. An episode can succeed at any step, and it may or may not still do so at its end.

Manipulation benchmarks report the first, and goal-reaching ones the second, so both are measured.
"""

import numpy as np

from demograft.rollouts.loop import episode_totals
from demograft.trajectories.schema import Rows

AT_ANY_STEP, AT_THE_END = "success_rate_any_step", "success_rate"


def episode_results(rows: Rows) -> Rows:
    """The totals of each episode in `rows`, with `success` for its last step and
    `success_any_step`. Those two are 1, 0, or NaN where the task does not say."""
    totals = episode_totals(rows)
    if "success" not in rows:
        return totals | {"success_any_step": totals["success"]}
    starts = np.flatnonzero(rows["step"] == 0)
    # fmax skips NaN, since some environments report success only on some steps.
    return totals | {"success_any_step": np.fmax.reduceat(rows["success"], starts)}


def success_rates(results: Rows) -> dict[str, float]:
    """Both rates of these episodes, by their names. Empty if the task does not define success."""
    if np.isnan(results["success_any_step"]).all():
        return {}
    return {
        AT_ANY_STEP: float((results["success_any_step"] > 0).mean()),
        AT_THE_END: float((results["success"] > 0).mean()),
    }
