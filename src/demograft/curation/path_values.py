"""Confidence without labels, from the rollouts' returns.

A short rollout misjudges a row that pays off later: a good demonstrator's slow start looks poor,
and a poor one's single lunge looks good. So a row is valued by the returns along the path that the
demonstrations take from it.
"""

import math

import numpy as np
from scipy.signal import lfilter

from demograft.curation.neighbours import Neighbours
from demograft.curation.spans import Spans


def path_values(spans: Spans, returns: np.ndarray, gamma: float) -> np.ndarray:
    """v(row) = (1 − γ)·return(row) + γ·v(next row), and v = 0 after a termination.

    Where an episode is cut off, as each unordered row is, the next rows are those nearest to its
    final observation.
    """
    last, episode, (near, weights) = spans.last, spans.episode, _continuations(spans)
    # Within an episode, v = own + reach · (the value that follows the episode).
    through = np.append(lfilter([1 - gamma], [1, -gamma], returns[::-1])[::-1], 0)
    reach = gamma ** (last[episode] + 1 - np.arange(len(returns)))
    own = through[:-1] - reach * through[last + 1][episode]

    first, carried, target = (weights * own[near]).sum(axis=1), weights * reach[near], episode[near]
    following = first
    for _ in range(math.ceil(10 / (1 - gamma))):  # γ to that power is below e⁻¹⁰
        following = first + (carried * following[target]).sum(axis=1)
    return own + reach * following[episode]


def _continuations(spans: Spans) -> tuple[np.ndarray, np.ndarray]:
    """The rows that continue each episode, and their weights."""
    neighbours, found = Neighbours(spans.table, ["observation"], np.arange(spans.table.rows)), []
    for batch in spans.table.batches(["observation", "final_observation"], numbered=True):
        rows, final = batch["row"], batch["final_observation"]
        final = np.where(np.isnan(final), batch["observation"], final)  # the nearest that is known
        ends = rows == spans.last[spans.episode[rows]]
        found.append(neighbours.near(final[ends], rows[ends]))
    near, weights = map(np.concatenate, zip(*found))
    return near, weights * ~spans.terminated[:, None]
