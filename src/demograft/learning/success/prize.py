"""What an episode teaches: the critic its prize, and the actor the actions that led there.

There is one prize of 1. A step may pay a share of what is left of it, and a cost forfeits a share.
So every value lies between 0 and 1, and no cost can make failing better than succeeding.
"""

import numpy as np

from demograft.base.scaling import length
from demograft.learning.buffers.replay import Transitions
from demograft.learning.curriculum.demos import SHORTEST_HOLD, SuccessfulDemos
from demograft.learning.success.episodes import Episode
from demograft.learning.success.rest import Rest

# Each successful step pays this share over the steps of a hold, and a last step pays all. So a goal
# that is held pays nearly 1, and one that is only touched in passing pays little.
PAID_IN_A_HOLD = 2
STAGES_SHARE = 0.5  # of the prize, divided among the stages on the way to success
MOST_FORFEITED = 0.2  # by one step's cost
UNREST = 0.3  # of its pay, which a successful step forfeits at the demonstrator's pace
THINNING = 4  # of the steps of a long hold, which are much alike, one in so many is kept


class Prize:
    """A cost is a reward below 0, beyond what every step costs. As much as a demonstration has on
    its whole way forfeits two thirds of the prize."""

    def __init__(
        self, demos: SuccessfulDemos, gamma: float, n_step: int, spread: np.ndarray | None
    ) -> None:
        """With the `spread` of each column of the observation, it also forfeits by moving once it
        has succeeded."""
        self._stages, self._gamma, self._n_step = demos.signal.stages, gamma, n_step
        self._paid, self._per_pace = PAID_IN_A_HOLD / demos.hold, np.zeros(())
        if spread is not None:
            moves = np.diff(demos.rows["observation"][demos.paths[0]], axis=0) / spread
            self._per_pace = len(moves) / (length(moves).sum() or np.inf) / spread
        rewards = np.nan_to_num(demos.rows["reward"].astype(np.float64))
        before = rewards[demos.on_path & ~demos.succeeds]
        self._free = min(0, before.max()) if len(before) else 0
        shown = (self._free - before).clip(0).sum() / len(demos.ends)
        self.has_costs, self._unit = bool(shown), shown or abs(rewards).max() or 1

    def costs(self, episode: Episode) -> np.ndarray:
        """Each step's, as a share of a demonstration's."""
        return (self._free - np.nan_to_num(episode.reward)).clip(0) / self._unit * ~episode.succeeds

    def transitions(self, episode: Episode) -> Transitions:
        """Each spans up to `n_step` steps. Its `terminated` is the share of the prize that they
        use up, with the discount."""
        succeeds, reward = episode.succeeds, np.nan_to_num(episode.reward)
        staged = (reward > 0) * (STAGES_SHARE / self._stages if self._stages else 0)
        share = np.where(succeeds, np.where(episode.terminated, 1, self._paid), staged)
        forfeited = self.costs(episode).clip(max=MOST_FORFEITED)
        pace = length((episode.next_observation - episode.observation) * self._per_pace)
        forfeited += succeeds * self._paid * UNREST * pace.clip(max=2)
        kept = self._gamma * (1 - share) * (1 - forfeited) * ~episode.terminated
        count = len(share)
        paid, left = np.zeros(count), np.ones(count)
        for ahead in range(min(self._n_step, count)):
            paid[: count - ahead] += left[: count - ahead] * share[ahead:]
            left[: count - ahead] *= kept[ahead:]
        last = np.minimum(np.arange(count) + self._n_step, count) - 1
        following = episode.next_observation[last]
        return Transitions(episode.observation, episode.action, paid, following, 1 - left)


def worth_keeping(episode: Episode) -> np.ndarray:
    """Mark all steps but most of those far into a success."""
    held = _held(episode.succeeds)
    return (held <= SHORTEST_HOLD) | (held % THINNING == 0)


def lessons(
    episode: Episode, shown: np.ndarray, rest: Rest | None, stages: int
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the steps to clone, and return each step's action to clone. That is the one `shown`,
    until the success is sure and it can `rest`. What follows a success counts only if it lasts."""
    places, held = np.arange(len(shown)), _held(episode.succeeds)
    paid = np.flatnonzero(episode.succeeds | (episode.reward > 0) & (stages > 0))
    last = paid.max(initial=-1)
    if episode.succeeds.any() and not episode.is_finished:
        last = episode.succeeds.argmax()
    cloned = places <= last
    if rest:
        resting = held >= rest.depth
        arriving = episode.meant[(places - held + rest.depth - 1).clip(max=len(shown) - 1)]
        shown, cloned = np.where(resting[:, None], rest.action(arriving), shown), cloned | resting
    return cloned & worth_keeping(episode), shown


def _held(succeeds: np.ndarray) -> np.ndarray:
    """For how many steps in a row it has succeeded, before each step."""
    places = np.arange(len(succeeds))
    held = places - np.maximum.accumulate(np.where(succeeds, -1, places))
    return np.r_[0, held[:-1]]
