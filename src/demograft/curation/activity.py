"""Which rows are idle, and how much of each action is at its bounds."""

from typing import NamedTuple

import numpy as np

from demograft.base import spaces
from demograft.curation.features import LAG, Features, size

STILL = 0.05  # of a busy row's change of state, or of its action's size
SLOW = 0.15  # of a busy row's change of state over LAG rows, in which sensor noise does not add up
BUSY = 0.8  # the quantile that stands for a busy row
AT_BOUND = 1e-3  # of the distance between an action's bounds


class Activity(NamedTuple):
    """Each array has an entry for each row."""

    idle: np.ndarray  # the state hardly changes after it, or its continuous action is about zero
    paused: np.ndarray  # it is idle, or the state has hardly moved for some rows
    saturated: np.ndarray  # the share of its action's bounded values that are at a bound, or NaN


def measure_activity(features: Features) -> Activity:
    spans, space = features.spans, features.table.task.actions
    low, high = spaces.bounds(space, np.float64)
    continuous = ~spaces.discrete_columns(space)
    bounded = continuous & np.isfinite(low) & np.isfinite(high) & (low < high)
    low, high = low[bounded], high[bounded]
    margin = AT_BOUND * (high - low)
    change, travel, effort, saturated = np.full((4, features.table.rows), np.nan, np.float32)
    for block in features.blocks():
        change[block.rows] = size(block.observation() - block.observation(1))
        travel[block.rows] = size(block.observation() - block.observation(LAG))
        if continuous.all():
            effort[block.rows] = size(block.raw_action)
        if bounded.any():
            values = block.raw_action[:, bounded]
            saturated[block.rows] = ((values <= low + margin) | (values >= high - margin)).mean(1)
    change[spans.first], travel[spans.step < LAG] = np.nan, np.nan
    # A row's action causes the next row's change. A last row is taken to be like the one before.
    caused = np.append(change[1:], np.float32(np.nan))
    caused[spans.last] = change[spans.last]
    idle = _is_small(caused, STILL) | _is_small(effort, STILL / 5)
    return Activity(idle, idle | np.roll(_is_small(travel, SLOW), -LAG // 2), saturated)


def _is_small(values: np.ndarray, share: float) -> np.ndarray:
    """Whether each is within this `share` of a busy row's value. NaN is not."""
    moving = values[values > 0]
    return values <= (share * np.quantile(moving, BUSY) if len(moving) else 0)
