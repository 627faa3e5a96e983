"""Actions in other units, such as metres where the task takes shares of its largest step."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from demograft.base import spaces
from demograft.demonstrations.check import OTHER_VERSION
from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.repairs import Repair
from demograft.simulation.restoring.outcomes import ROUNDING

# Of a column's bound. A smaller factor than this leaves could as well mean other physics.
LARGEST_SHARE = 0.1
MUCH_LESS = 0.1  # of the error as stored
PRECISION = 1e-3  # of the factor


def convert_actions(file: Inspection, error_with: Callable[[np.ndarray], float]) -> Inspection:
    """Multiply the columns that use little of their range, if the rows then replay. `error_with`
    gives the replay error with a factor for each column."""
    recording, space, rows = file.recording, file.task.spec.actions, file.sample()
    used = np.abs(recording.fetch("action", rows[file.scan.usable[rows]])).max(axis=0, initial=0)
    bound = np.abs(spaces.bounds(space, np.float64)).max(axis=0)
    is_small = (used < LARGEST_SHARE * bound) & np.isfinite(bound) & ~spaces.discrete_columns(space)
    if not (moves := is_small & (used > 0)).any():
        return file

    def error(factor: float) -> float:
        return error_with(np.where(is_small, factor, 1.0))

    if not ROUNDING < MUCH_LESS * (as_stored := error(1)) < np.inf:
        return file
    span, options = (0, np.log(2 * (bound[moves] / used[moves]).min())), {"xatol": PRECISION}
    best = minimize_scalar(
        lambda x: error(np.exp(x)), bounds=span, method="bounded", options=options
    )
    if not best.fun < min(OTHER_VERSION, MUCH_LESS * as_stored):
        return file
    found = float(np.exp(best.x))
    # Steps and their inverses are usually round numbers.
    rounded = min(float(f"{found:.2g}"), 1 / float(f"{1 / found:.2g}"), key=error)
    factor = rounded if error(rounded) < 2 * best.fun + ROUNDING else found
    text = (
        f"Action columns {np.flatnonzero(is_small).tolist()} reach only {used[moves].max():.2g}, "
        f"and are in other units than the task's, such as metres. They are multiplied by "
        f"{factor:.4g}, which takes the replay error from {as_stored:.2g} to {error(factor):.2g}."
    )
    scale = np.where(is_small, factor, 1.0)
    own_scale, offset = recording.action_map
    converted = replace(recording, action_map=(scale * own_scale, scale * offset))
    return file.repaired(converted, Repair("convert_actions", recording.rows, text))
