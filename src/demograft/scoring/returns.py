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
