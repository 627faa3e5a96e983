"""A replay of whole episodes, and the episodes that wait to enter one."""

import numpy as np

from demograft.learning.replay import Replay, Transitions
from demograft.rollouts.loop import Step


class EpisodeReplay(Replay):
    """An episode's transitions have consecutive numbers, so any of its steps is found at once."""

    def __init__(self, observation_size: int, action_size: int, capacity: int) -> None:
        super().__init__(observation_size, action_size, capacity)
        self._ends = np.zeros((2, capacity), np.int64)  # the numbers of each one's first and last

    def add_episodes(self, transitions: Transitions, ages: np.ndarray) -> np.ndarray:
        """Gives their slots. If they are more than fit, that is the last ones'."""
        numbers, kept = self.add(transitions), slice(-self.capacity, None)
        episode = np.cumsum(ages == 0) - 1
        last = numbers - ages + np.bincount(episode)[episode] - 1
        slots = numbers[kept] % self.capacity
        self._ends[:, slots] = (numbers - ages)[kept], last[kept]
        return slots

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        return self.added - 1 - (self.added - 1 - slots) % self.capacity

    def first(self, numbers: np.ndarray) -> np.ndarray:
        """The first step of each one's episode that is still here."""
        return self._ends[0, numbers % self.capacity].clip(self.added - len(self))

    def last(self, numbers: np.ndarray) -> np.ndarray:
        return self._ends[1, numbers % self.capacity]

    def draw_whole(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """The first and last numbers, (2, size), of episodes that are all here, drawn by length."""
        oldest = self.added - len(self)
        first, last = self._ends[:, oldest % self.capacity]
        drawn = rng.integers(oldest if first == oldest else last + 1, self.added, size)
        return self._ends[:, drawn % self.capacity]

    def memory(self) -> dict[str, np.ndarray]:
        return super().memory() | {"replay.ends": self._ends}


class UnderWay:
    """The steps so far of each simulation's episode, with the fields of the replay `like`."""

    def __init__(self, like: Replay, size: int, longest: int) -> None:
        shapes = ((size, longest, *each.shape[1:]) for each in like.arrays)
        self._steps = Transitions(*(np.zeros(shape, np.float32) for shape in shapes))

    def add(self, step: Step, transitions: Transitions) -> np.ndarray:
        """A `step` of every simulation. Gives those whose episode it ended."""
        for kept, values in zip(self._steps, transitions):
            kept[step.ids, step.age] = values
        return step.ids[step.outcome.terminated | step.outcome.truncated]

    def episodes(self, step: Step, ended: np.ndarray) -> tuple[Transitions, np.ndarray]:
        """Their transitions, and the age of each."""
        ages = np.concatenate([np.arange(age + 1) for age in step.age[ended]])
        places = np.repeat(ended, step.age[ended] + 1), ages
        return Transitions(*(each[places] for each in self._steps)), ages

    def memory(self) -> dict[str, np.ndarray]:
        return {f"under_way.{name}": each for name, each in self._steps._asdict().items()}
