"""The reward that an off-policy learner trains on: the task's, an offset, and gait terms."""

import numpy as np

from demograft.gait.reference import load_reference
from demograft.gait.rewards import DEFAULT, Credit, GaitRewards
from demograft.gait.walker import READING_SIZE, Walker
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.replay import Replay
from demograft.rollouts.loop import Step
from demograft.simulation.task import Task


class TrainingReward:
    def __init__(self, task: Task, settings: OffPolicySettings) -> None:
        self._weight, self._offset = float(DEFAULT in settings.rewards), settings.reward_offset
        self.terms = settings.gait_terms
        if self.terms:
            self.walker, self._reference = Walker(task), load_reference(settings.gait_reference)

    def immediate(self, reward: np.ndarray) -> np.ndarray:
        """The part that is known as the step is taken, from the task's `reward`."""
        return self._weight * reward + self._offset

    def episode(self) -> GaitRewards:
        return GaitRewards(self.terms, self.walker.dt, self._reference)

    def afterwards(self, next_observations: np.ndarray) -> np.ndarray:
        """The gait terms of each step of one episode, up to the step at which any ends it."""
        rewards = np.zeros(len(next_observations))
        if not self.terms:
            return rewards
        episode = self.episode()
        for step, reading in enumerate(self.walker.read(next_observations)):
            for steps, amount in episode.add(reading, last=step + 1 == len(rewards)):
                rewards[steps] += amount
            if episode.stopped:
                return rewards[: step + 1]
        return rewards


class GaitCredit:
    """Follows the episode of each of `size` simulations, and adds its gait terms to the replay."""

    def __init__(self, reward: TrainingReward, replay: Replay, size: int, longest: int) -> None:
        self._reward, self._replay = reward, replay
        self._readings = np.zeros((size, longest, READING_SIZE))
        self._numbers = np.zeros((size, longest), np.int64)  # of each step's transition
        self._episodes: dict[int, GaitRewards] = {}
        self._owed: list[list[Credit]] = []

    def watch(self, step: Step) -> np.ndarray:
        """Take in a step of every simulation, and say which episodes a term has ended."""
        readings, self._owed = self._reward.walker.read(step.outcome.observation), []
        self._readings[step.ids, step.age] = readings
        ended = step.outcome.terminated | step.outcome.truncated
        for place, age in enumerate(step.age):
            if age == 0 or place not in self._episodes:
                self._episodes[place] = self._reward.episode()
                for earlier in self._readings[place, :age]:  # paid for before the checkpoint
                    self._episodes[place].add(earlier, last=False)
            self._owed.append(self._episodes[place].add(readings[place], ended[place]))
        return np.array([each.stopped for each in self._episodes.values()])

    def pay(self, ages: np.ndarray, numbers: np.ndarray) -> None:
        """Call this once the step's transitions are stored, with their numbers."""
        self._numbers[np.arange(len(ages)), ages] = numbers
        for stored, credits in zip(self._numbers, self._owed):
            for steps, amount in credits:
                self._replay.credit(stored[steps], amount)

    def memory(self) -> dict[str, np.ndarray]:
        return {"gait.readings": self._readings, "gait.numbers": self._numbers}
