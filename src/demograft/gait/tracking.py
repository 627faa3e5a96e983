"""The gait terms of a batch of simulations, as a learner trains on them.

Most terms are known only some steps after the steps that they pay for.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from demograft.gait.reference import load_reference
from demograft.gait.rewards import Credit, GaitRewards
from demograft.gait.walker import READING_SIZE, Walker
from demograft.rollouts.loop import Step
from demograft.simulation.task import Task


class GaitTracker:
    """`weights` holds the weight of each chosen term, by name."""

    def __init__(self, task: Task, weights: Mapping[str, float], reference: Path | None) -> None:
        self.walker, self._weights = Walker(task), weights
        self._reference = load_reference(reference)
        self._episodes: dict[int, GaitRewards] = {}
        self._due: list[list[Credit]] = []  # for each simulation, after its latest step

    def reserve(self, simulations: int, longest: int) -> None:
        """Make room to follow this many episodes, of up to `longest` steps."""
        self._readings = np.zeros((simulations, longest, READING_SIZE))
        self._numbers = np.zeros((simulations, longest), np.int64)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"readings": self._readings, "numbers": self._numbers}

    def follow(self, step: Step) -> np.ndarray:
        """Take in a step of every simulation, and say which episodes a term has ended."""
        readings, self._due = self.walker.read(step.outcome.observation), []
        self._readings[step.ids, step.age] = readings
        ended = step.outcome.terminated | step.outcome.truncated
        for place, age in enumerate(step.age):
            if age == 0 or place not in self._episodes:
                self._episodes[place] = GaitRewards(self._weights, self.walker.dt, self._reference)
                for earlier in self._readings[place, :age]:  # these were paid before a checkpoint
                    self._episodes[place].add(earlier, last=False)
            self._due.append(self._episodes[place].add(readings[place], ended[place]))
        return np.array([each.stopped for each in self._episodes.values()])

    def credits(self, ages: np.ndarray, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Yield each amount that has become due, with the numbers of the steps that earned it.

        `numbers` are those under which the caller stored the latest steps, which have these `ages`.
        """
        self._numbers[np.arange(len(ages)), ages] = numbers
        for stored, credits in zip(self._numbers, self._due):
            for steps, amount in credits:
                yield stored[steps], amount

    def lump_sums(self) -> np.ndarray:
        """Return all that has become due to each simulation, for a learner that cannot change the
        rewards of earlier steps and so adds it to the latest one."""
        episode = self._numbers[0]  # this serves only to count the steps that a credit covers
        return np.array([sum(amount * len(episode[at]) for at, amount in d) for d in self._due])

    def of_episode(self, next_observations: np.ndarray) -> np.ndarray:
        """Return the terms of each step of one episode, up to the step at which any ends it."""
        rewards = np.zeros(len(next_observations))
        episode = GaitRewards(self._weights, self.walker.dt, self._reference)
        for step, reading in enumerate(self.walker.read(next_observations)):
            for steps, amount in episode.add(reading, last=step + 1 == len(rewards)):
                rewards[steps] += amount
            if episode.stopped:
                return rewards[: step + 1]
        return rewards

    def of_table(
        self, next_observations: np.ndarray, begins: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms of stored rows, and the rows at which a term ends an episode early.
        `begins` marks each episode's first row. The rows after an early end are a new episode."""
        rewards, stops = np.zeros(len(begins)), np.zeros(len(begins), bool)
        starts = np.flatnonzero(begins)
        for start, end in zip(starts, [*starts[1:], len(begins)]):
            while start < end:
                terms = self.of_episode(next_observations[start:end])
                rewards[start : start + len(terms)] = terms
                start += len(terms)
                stops[start - 1] = start < end
        return rewards, stops
