"""Comparing a row with the rows of other episodes at the same stage.

A task that pays late makes every late row look better than every early one, whatever the actions.
So the good and the poor group are found anew at each stage, which is the share of its episode that
lies before a row.
"""

import numpy as np

from demograft.scoring.groups import logistic, split, two_groups
from demograft.trajectories.reader import Table

STAGES = 51  # at which the episodes are compared; between them, the groups are interpolated
MOST_EPISODES = 2000  # that the groups are found from
SHORTEST = 3  # rows; a shorter episode, such as an unordered row, has no stages
# Groups closer than this many standard deviations of the returns are hardly told apart.
SMALLEST_GAP = 1.5


def split_by_stage(
    demos: Table, values: np.ndarray, returns: np.ndarray, gamma: float, smallest_gap: float
) -> np.ndarray:
    """Return each row's confidence, from its path value in `values`.

    `smallest_gap` is in standard deviations of the `returns` within a stage.
    """
    rows = demos.read(["step", "terminated"])
    first = np.flatnonzero(rows["step"] == 0)
    length = np.diff(first, append=demos.rows)
    staged = np.repeat(length >= SHORTEST, length)
    confidence = np.ones(demos.rows)
    if not staged.all():
        confidence[~staged] = split(values[~staged], smallest_gap * returns[~staged].std())
    if not staged.any():
        return confidence

    stage = (rows["step"] / np.repeat(np.maximum(length - 1, 1), length))[staged]
    chosen = np.flatnonzero(length >= SHORTEST)
    chosen = chosen[:: -(-len(chosen) // MOST_EPISODES)]
    first, last = first[chosen, None], (first + length - 1)[chosen, None]
    grid = np.linspace(0, 1, STAGES)
    at = np.rint(first + grid * (last - first)).astype(int)  # (episodes, stages)
    # The value drops before a fall. Even if every episode ends in one, that is no good level.
    before_end = np.maximum(first, last - round(1 / (1 - gamma)))
    held = np.maximum(values[at], values[np.minimum(at, before_end)])
    levels = np.where(rows["terminated"][last], held, values[at])
    poor, good = np.transpose([two_groups(each) for each in levels.T])

    spread = np.sqrt(returns[at].var(axis=0).mean())
    # The last term covers what the levels miss between two stages, as when one episode sets them.
    floor = max(smallest_gap * spread, (good - poor).mean(), 0.5 * values[staged].std())
    if floor > 0:
        gap = np.maximum(good - poor, floor)
        confidence[staged] = logistic(
            values[staged], np.interp(stage, grid, good), np.interp(stage, grid, gap)
        )
    return confidence
