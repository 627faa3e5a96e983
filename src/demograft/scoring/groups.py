"""Parting values into a poor group and a good one, with a soft boundary."""

import numpy as np

# The logit rises by this much from the poor group's mean value to the good group's, so a typical
# poor row gets 0.002 and a typical good one 0.998.
SHARPNESS = 12.0


def two_groups(values: np.ndarray) -> tuple[float, float]:
    """The means of the poor and the good group, chosen for the least variance within (Otsu)."""
    ordered = np.sort(values)
    if len(ordered) == 1:
        return ordered[0], ordered[0]
    below = np.arange(1, len(ordered))
    above, sums = len(ordered) - below, np.cumsum(ordered)[:-1]
    poor, good = sums / below, (ordered.sum() - sums) / above
    best = np.argmax(below * (above * (good - poor) ** 2))
    return poor[best], good[best]


def logistic(values: np.ndarray, good: np.ndarray | float, gap: np.ndarray | float) -> np.ndarray:
    """The confidence, which is 0.5 halfway between `good` and `good - gap`."""
    return np.exp(-np.logaddexp(0, -SHARPNESS * (0.5 + (values - good) / gap)))


def split(values: np.ndarray, smallest_gap: float = 0.0) -> np.ndarray:
    """The confidence of each of `values`, among all the others."""
    if np.isclose(values.min(), values.max()):
        return np.ones(len(values))
    poor, good = two_groups(values)
    return logistic(values, good, max(good - poor, smallest_gap))
