"""The replay buffer of the off-policy learners: a ring of transitions, one array a field."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.spec import TaskSpec
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take

COLUMNS = ("observation", "action", "reward", "terminated", "truncated", "final_observation")


class Transitions(NamedTuple):
    """Each array is (n, ...). A time-out is no termination, so it is bootstrapped."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray


class Replay:
    def __init__(self, task: TaskSpec, capacity: int) -> None:
        observation, action = (task.observation_size,), (task.action_size,)
        shapes = (observation, action, (), observation, ())
        self.arrays = Transitions(*(np.zeros((capacity, *each), np.float32) for each in shapes))
        self.capacity, self.added = capacity, 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def __getitem__(self, slots: np.ndarray) -> Transitions:
        return Transitions(*(array[slots] for array in self.arrays))

    def add(self, transitions: Transitions) -> None:
        """Store these in the place of the oldest."""
        count = len(transitions.reward)
        slots = (self.added + np.arange(count)[-self.capacity :]) % self.capacity
        for array, values in zip(self.arrays, transitions):
            array[slots] = values[-self.capacity :]
        self.added += count

    def fill(self, table: Table) -> np.ndarray:
        """Add the rows of `table` that have a reward and a next observation, and say which."""
        kept = []
        for transitions in _transitions(table):
            known = np.isfinite(transitions.reward + transitions.next_observation[:, 0])
            self.add(Transitions(*(values[known] for values in transitions)))
            kept.append(known)
        if not any(each.any() for each in kept):
            raise DemograftError(
                f"{table.path}: no row has both a reward and a next observation, which this "
                "learner needs. These demonstrations can still be cloned, with bc."
            )
        return np.concatenate(kept)


def _transitions(table: Table) -> Iterator[Transitions]:
    waiting: list[Rows] = []  # a batch's last row needs the next batch's first
    for batch in table.batches(COLUMNS):
        rows = concatenate([*waiting, batch])
        waiting = [take(rows, slice(-1, None))]
        yield _paired(take(rows, slice(-1)), rows["observation"][1:])
    yield _paired(waiting[0], waiting[0]["final_observation"])


def _paired(rows: Rows, following: np.ndarray) -> Transitions:
    terminated, ended = rows["terminated"], rows["terminated"] | rows["truncated"]
    after = np.where(ended[:, None], rows["final_observation"], following)
    after[terminated] = np.nan_to_num(after[terminated])  # never bootstrapped, so it may be unknown
    return Transitions(rows["observation"], rows["action"], rows["reward"], after, terminated)
