"""The replay of whole episodes, as n-step transitions, with the successful ones also kept apart."""

from typing import NamedTuple

import numpy as np

from demograft.learning.buffers.replay import NONE, ReplayBuffer, Transitions
from demograft.learning.checkpoints import Stateful

CAPACITY, SUCCESSES_CAPACITY = 150_000, 20_000
PATH_SHARE = 0.25  # of the successes in a batch, before the policy has taken over any of a path
# Each successful step pays this share of the prize that is left. So a goal that is held pays
# nearly 1, and one that is only touched in passing pays little.
PAID_SHARE = 0.1


class Episodes(NamedTuple):
    """Whole episodes, with a row for each step. Observations are normalised."""

    step: np.ndarray
    observation: np.ndarray
    action: np.ndarray  # as features
    cloned: np.ndarray  # the features that the actor is drawn towards
    next_observation: np.ndarray
    succeeds: np.ndarray
    final: np.ndarray  # nothing follows this step, so a success there pays all that is left


def last_rows(step: np.ndarray) -> np.ndarray:
    """Return, for each row of whole episodes, the index of its episode's last row."""
    ends = np.append(np.flatnonzero(step == 0)[1:], len(step)) - 1
    return np.repeat(ends, step[ends] + 1)


def n_step(episodes: Episodes, n: int, gamma: float) -> Transitions:
    """Return transitions that span up to `n` steps. Their actions are [action, cloned], and their
    `terminated` is 1 less the factor on the value of their next observation."""
    rows, last = np.arange(len(episodes.step)), last_rows(episodes.step)
    paid = np.where(episodes.final, 1, PAID_SHARE) * episodes.succeeds
    kept = gamma * (1 - paid) * ~episodes.final
    reward, discount = np.zeros(len(rows)), np.ones(len(rows))
    for ahead in range(n):
        goes_on, later = rows + ahead <= last, np.minimum(rows + ahead, last)
        reward += goes_on * discount * paid[later]
        discount *= np.where(goes_on, kept[later], 1)
    actions = np.hstack([episodes.action, episodes.cloned])
    following = episodes.next_observation[later]
    return Transitions(episodes.observation, actions, reward, following, 1 - discount)


class SuccessReplay(Stateful):
    """Half of each batch is from the steps that led to a success, which the actor also clones.

    The policy's own successes soon take the demonstrations' place among those. But they begin at
    the frontier, so the paths are also kept apart, to hold the policy in the states before it.
    """

    checkpointed = ("all", "successes")

    def __init__(self, paths: Episodes, steps: int, n: int, gamma: float) -> None:
        """Besides the `paths`, it will be given at most about this many `steps`."""
        sizes = paths.observation.shape[1], 2 * paths.action.shape[1]
        self.all = ReplayBuffer(*sizes, min(steps, CAPACITY))
        self.successes = ReplayBuffer(*sizes, min(steps, SUCCESSES_CAPACITY))
        self._n, self._gamma = n, gamma
        # Their rows are put in the order in which the frontier passes them.
        rows = np.flatnonzero(_leads_to_success(paths))
        along = (paths.step / (paths.step[last_rows(paths.step)] + 1))[rows]
        self._paths = n_step(paths, n, gamma).take(rows[np.argsort(-along, kind="stable")])

    def add(self, episodes: Episodes, cloned: bool = True, valued: bool = True) -> None:
        """Store all rows if they are `valued`, and if they are `cloned` those that lead to a
        success among the successes too."""
        rows, leads = n_step(episodes, self._n, self._gamma), _leads_to_success(episodes)
        kept = (self.all, np.full_like(leads, valued)), (self.successes, leads & cloned)
        for buffer, chosen in kept:
            buffer.add(rows.take(chosen), np.full(chosen.sum(), NONE))

    def batches(
        self, rng: np.random.Generator, count: int, size: int, taken_over: float
    ) -> Transitions:
        """Return arrays of shape (count, size, ...). The successes are each batch's first half.
        None are from the last share of the paths that the policy has `taken_over`, where they
        would only hold it to the demonstrator's pace."""
        shown, rows = round(PATH_SHARE * (1 - taken_over) * (size // 2)), len(self._paths.reward)
        first = min(rows - 1, int(taken_over * rows))
        parts = (
            self._paths.take(rng.integers(first, rows, size=(count, shown))),
            self.successes[rng.integers(len(self.successes), size=(count, size // 2 - shown))],
            self.all[rng.integers(len(self.all), size=(count, size // 2))],
        )
        return Transitions(*(np.concatenate(each, axis=1) for each in zip(*parts)))


def _leads_to_success(episodes: Episodes) -> np.ndarray:
    """Mark each episode's rows up to its last success."""
    to_come = np.append(np.cumsum(episodes.succeeds[::-1])[::-1], 0)
    return to_come[:-1] > to_come[last_rows(episodes.step) + 1]
