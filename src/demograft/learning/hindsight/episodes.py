"""The goals that hindsight gives the steps of stored episodes."""

from typing import NamedTuple

import numpy as np

from demograft.base.goals import goal_columns
from demograft.learning.hindsight.settings import RelabelSettings
from demograft.learning.off_policy.episodes import EpisodeReplay
from demograft.learning.replay import Transitions
from demograft.policies.policy import Policy


class Aims(NamedTuple):
    """Stored steps, some of them with a new goal."""

    numbers: np.ndarray
    relabelled: np.ndarray
    goals: np.ndarray  # which mean nothing in the other rows

    def later(self, rows: np.ndarray, steps: int) -> "Aims":
        return Aims(self.numbers[rows] + steps, self.relabelled[rows], self.goals[rows])


class Episodes(EpisodeReplay):
    def __init__(self, policy: Policy, capacity: int) -> None:
        super().__init__(policy.window_size, policy.task.action_size, capacity)
        self.columns, self._width = goal_columns(policy.task), policy.task.observation_size

    def newest(self, window: np.ndarray) -> np.ndarray:
        return window[..., -self._width :]

    def relabel(
        self, slots: np.ndarray, settings: RelabelSettings, rng: np.random.Generator
    ) -> Aims:
        """A share k / (k + 1) of these get, as their goal, what a step of their episode reached."""
        numbers, k = self.numbers(slots), settings.replay_k * (settings.strategy != "none")
        relabelled = rng.random(len(slots)) < k / (k + 1)
        first, reached = self.first(numbers), self.last(numbers)
        if settings.goal_first:
            earlier = rng.integers(first, numbers, endpoint=True)
            numbers, reached = np.where(relabelled, earlier, numbers), numbers
        elif settings.strategy != "final":
            earliest = numbers if settings.strategy == "future" else first
            reached = rng.integers(earliest, reached, endpoint=True)
        after = self.newest(self.arrays.next_observation)[:, self.columns.achieved]
        return Aims(numbers, relabelled, after[reached % self.capacity])

    def aimed(self, aims: Aims) -> Transitions:
        """Their transitions, with the new goals in every observation."""
        rows = self[aims.numbers % self.capacity]
        for window in (rows.observation, rows.next_observation):
            self.set_goals(window, aims.relabelled, aims.goals[aims.relabelled])
        return rows

    def set_goals(self, window: np.ndarray, rows: np.ndarray, goals: np.ndarray) -> None:
        steps = window.reshape(len(window), window.shape[1] // self._width, self._width)
        steps[rows, :, self.columns.desired] = goals[:, None]
