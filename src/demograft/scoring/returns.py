"""Confidence without labels, from the rollouts' returns.

A short rollout misjudges a row that pays off later: a good demonstrator's slow start looks poor,
and a poor one's single lunge looks good. So a row is valued by the returns along the path that the
demonstrations take from it.
"""

import math

import numpy as np
from scipy.signal import lfilter

from demograft.scoring.neighbours import Neighbours
from demograft.trajectories.reader import Table

# The logit rises by this much from the poor group's mean value to the good group's, so a typical
# poor row gets 0.002 and a typical good one 0.998.
SHARPNESS = 12.0
# Groups closer than this many standard deviations of the rollout returns are hardly told apart.
SMALLEST_GAP = 1.5


def path_values(demos: Table, returns: np.ndarray, gamma: float) -> np.ndarray:
    """v(row) = (1 − γ)·return(row) + γ·v(next row), and v = 0 after a termination.

    Where an episode is cut off, as each unordered row is, the next rows are those nearest to its
    final observation.
    """
    last, near, weights = _continuations(demos)
    episode = np.searchsorted(last, np.arange(demos.rows))
    # Within an episode, v = own + reach · (the value that follows the episode).
    through = np.append(lfilter([1 - gamma], [1, -gamma], returns[::-1])[::-1], 0)
    reach = gamma ** (last[episode] + 1 - np.arange(demos.rows))
    own = through[:-1] - reach * through[last + 1][episode]

    first, carried, target = (weights * own[near]).sum(axis=1), weights * reach[near], episode[near]
    following = first
    for _ in range(math.ceil(10 / (1 - gamma))):  # γ to that power is below e⁻¹⁰
        following = first + (carried * following[target]).sum(axis=1)
    return own + reach * following[episode]


def _continuations(demos: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each episode's last row, the rows that continue it, and their weights."""
    neighbours = Neighbours(demos, ["observation"], np.arange(demos.rows))
    found = []
    columns = ["observation", "final_observation", "terminated", "truncated"]
    for batch in demos.batches(columns, numbered=True):
        ends, final = batch["terminated"] | batch["truncated"], batch["final_observation"]
        final = np.where(np.isnan(final), batch["observation"], final)  # the nearest that is known
        near, weights = neighbours.near(final[ends], batch["row"][ends])
        found.append((batch["row"][ends], near, weights * ~batch["terminated"][ends, None]))
    last, near, weights = map(np.concatenate, zip(*found))
    return last, near, weights


def split(values: np.ndarray, smallest_gap: float = 0.0) -> np.ndarray:
    """Part the values into the two groups of least variance (Otsu), with a soft boundary."""
    ordered = np.sort(values)
    if np.isclose(ordered[0], ordered[-1]):
        return np.ones(len(values))
    below = np.arange(1, len(ordered))
    above, sums = len(ordered) - below, np.cumsum(ordered)[:-1]
    poor, good = sums / below, (ordered.sum() - sums) / above
    best = np.argmax(below * (above * (good - poor) ** 2))
    gap = max(good[best] - poor[best], smallest_gap)
    return np.exp(-np.logaddexp(0, -SHARPNESS * (0.5 + (values - good[best]) / gap)))


def confidence_from_returns(demos: Table, returns: np.ndarray, gamma: float) -> np.ndarray:
    return split(path_values(demos, returns, gamma), SMALLEST_GAP * float(returns.std()))
