"""Confidence from rollout returns alone."""

import numpy as np

# The logit rises by this much from the poor group's mean return to the good group's, so a typical
# poor row gets 0.002 and a typical good one 0.998.
SHARPNESS = 12.0


def confidence_from_returns(returns: np.ndarray) -> np.ndarray:
    """Split the returns into the two groups of least variance (Otsu), and soften the boundary."""
    ordered = np.sort(returns)
    if ordered[0] == ordered[-1]:
        return np.ones(len(returns))
    below = np.arange(1, len(ordered))
    above, sums = len(ordered) - below, np.cumsum(ordered)[:-1]
    poor, good = sums / below, (ordered.sum() - sums) / above
    best = np.argmax(below * (above * (good - poor) ** 2))
    logit = SHARPNESS * (returns - (poor[best] + good[best]) / 2) / (good[best] - poor[best])
    return np.exp(-np.logaddexp(0, -logit))
