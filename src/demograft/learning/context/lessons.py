"""A replay of whole episodes for each variant, and the episodes that one encoder step reads."""

from typing import NamedTuple

import numpy as np

from demograft.learning.off_policy.episodes import EpisodeReplay
from demograft.learning.replay import Transitions
from demograft.policies.policy import Policy


class Lesson(NamedTuple):
    """Episodes side by side, as (steps, episodes, ...). Beyond its length, each is padding."""

    inputs: np.ndarray  # the last action and the observation, for one step more than the longest
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray  # of each episode, at its end
    length: np.ndarray
    variant: np.ndarray

    def draw(self, rng: np.random.Generator, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The place of a step of each of these, which is never padding."""
        return rng.integers(self.length[episodes]), episodes

    def rewards(
        self, steps: np.ndarray, episodes: np.ndarray, gamma: float, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The discounted sum of up to `most` rewards from those places, and how many it has."""
        count = np.minimum(most, self.length[episodes] - steps)
        ahead = np.arange(most)[:, None]
        later = self.reward[np.minimum(steps + ahead, steps + count - 1), episodes]
        return (gamma**ahead * later * (ahead < count)).sum(axis=0), count

    def mean_rewards(self) -> np.ndarray:
        real = np.arange(len(self.reward))[:, None] < self.length
        return self.reward.mean(axis=0, where=real)


def draw_lesson(
    replays: list[EpisodeReplay], policy: Policy, size: int, rng: np.random.Generator
) -> Lesson:
    """`size` episodes, in equal shares from the replays that have any."""
    ready = rng.permutation([number for number, each in enumerate(replays) if len(each)])
    variant, episodes = np.sort(np.resize(ready, size)), []
    for number, count in zip(*np.unique(variant, return_counts=True)):
        replay = replays[number]
        for first, last in replay.draw_whole(rng, count).T:
            episodes.append(replay[np.arange(first, last + 1) % replay.capacity])
    return side_by_side(episodes, variant, policy)


def side_by_side(episodes: list[Transitions], variant: np.ndarray, policy: Policy) -> Lesson:
    length, actions = np.array([len(each.reward) for each in episodes]), policy.task.action_size
    inputs = np.zeros((length.max() + 1, len(episodes), policy.context_inputs), np.float32)
    reward = np.zeros((length.max(), len(episodes)), np.float32)
    for place, (each, steps) in enumerate(zip(episodes, length)):
        seen = np.vstack([each.observation, each.next_observation[-1:]])
        inputs[: steps + 1, place, actions:] = policy.standardise(seen)
        inputs[1 : steps + 1, place, :actions] = policy.unit(each.action)
        reward[:steps, place] = each.reward
    terminated = np.array([each.terminated[-1] for each in episodes])
    return Lesson(inputs, inputs[1:, :, :actions], reward, terminated, length, variant)
