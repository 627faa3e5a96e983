"""Confidence without labels, from the returns of the rollouts or of the rows themselves.

A short rollout misjudges a row that pays off later: a good demonstrator's slow start looks poor,
and a poor one's single lunge looks good. So a row is valued by the returns along the path that the
demonstrations take from it. The values part the rows into a poor group and a good one, softly.

A task that pays late makes every late row look better than every early one, whatever the actions.
So the groups are found anew at each stage, which is the share of its episode before a row.
They work best for one good demonstrator among poor ones. A mediocre one can land in the good group.
"""

import math

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from demograft.curation.neighbours import Neighbours
from demograft.curation.spans import Spans

# The logit rises by this much from the poor group's mean value to the good group's, so a typical
# poor row gets 0.002 and a typical good one 0.998.
SHARPNESS = 12.0
STAGES = 51  # at which the episodes are compared; between them, the groups are interpolated
MOST_EPISODES = 2000  # that the groups are found from
SHORTEST = 3  # rows; a shorter episode, such as an unordered row, has no stages
# Groups closer than this many standard deviations of the returns are hardly told apart.
SMALLEST_GAP = 1.5


def path_values(spans: Spans, returns: np.ndarray, gamma: float) -> np.ndarray:
    """v(row) = (1 − γ)·return(row) + γ·v(next row), and v = 0 after a termination.

    Where an episode is cut off, as each unordered row is, the next rows are those nearest to its
    final observation.
    """
    last, episode, (near, weights) = spans.last, spans.episode, _continuations(spans)
    # Within an episode, v = own + reach · (the value that follows the episode).
    through = np.append(lfilter([1 - gamma], [1, -gamma], returns[::-1])[::-1], 0)
    reach = np.float_power(gamma, last[episode] + 1 - np.arange(len(returns)))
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
    return expit(SHARPNESS * (0.5 + (values - good) / gap))


def split(values: np.ndarray, smallest_gap: float = 0.0) -> np.ndarray:
    """The confidence of each of `values`, among all the others."""
    if np.isclose(values.min(), values.max()):
        return np.ones(len(values))
    poor, good = two_groups(values)
    return logistic(values, good, max(good - poor, smallest_gap))


def split_by_stage(
    spans: Spans, values: np.ndarray, returns: np.ndarray, gamma: float, smallest_gap: float
) -> np.ndarray:
    """Return each row's confidence, from its path value in `values`.

    `smallest_gap` is in standard deviations of the `returns` within a stage.
    """
    confidence, staged = np.ones(len(values)), (spans.length >= SHORTEST)[spans.episode]
    if not staged.all():
        confidence[~staged] = split(values[~staged], smallest_gap * returns[~staged].std())
    if not staged.any():
        return confidence

    stage, chosen = spans.stage(staged), np.flatnonzero(spans.length >= SHORTEST)
    chosen = chosen[:: -(-len(chosen) // MOST_EPISODES)]
    first, last = spans.first[chosen, None], spans.last[chosen, None]
    grid = np.linspace(0, 1, STAGES)
    at = np.rint(first + grid * (last - first)).astype(int)  # (episodes, stages)
    # The value drops before a fall. Even if every episode ends in one, that is no good level.
    before_end = np.maximum(first, last - round(1 / (1 - gamma)))
    held = np.maximum(values[at], values[np.minimum(at, before_end)])
    levels = np.where(spans.terminated[chosen, None], held, values[at])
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
