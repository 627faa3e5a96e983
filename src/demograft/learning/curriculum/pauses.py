"""A demonstrator's pauses, from which a clone would learn to wait for ever."""

import numpy as np

LONG = 30  # steps; a shorter wait may be the task's own, as while a gripper closes
SLOW = 0.1  # of the speed at which most of the way is covered; an object may still creep
STEADY = 0.05  # of an action's range, within which it stays throughout a pause
LEAST_RANGE = 0.1  # of the median range, so that a column which only trembles ends no pause


def in_pause(observation: np.ndarray, action: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Mark the rows that can be left out of whole episodes, since nothing happens in them."""
    moves = np.diff(_by_range(observation), axis=0, prepend=0) * (step > 0)[:, None]
    speed, action = np.sqrt(np.square(moves).sum(1)), _by_range(action)
    is_under_way = (step == 0) | (speed * speed.sum() > SLOW * np.square(speed).sum())
    paused, first = np.zeros(len(step), bool), 0
    for row in range(1, len(step) + 1):
        if row == len(step) or is_under_way[row] or abs(action[row] - action[first]).max() > STEADY:
            paused[first:row], first = row - first > LONG, row
    return paused & (step > 0) & (np.roll(step, -1) > 0)  # An episode keeps its two ends.


def _by_range(values: np.ndarray) -> np.ndarray:
    ranges = np.ptp(values.astype(np.float64), axis=0)
    least = LEAST_RANGE * np.median(ranges[ranges > 0]) if ranges.any() else 1
    return values / ranges.clip(least)
