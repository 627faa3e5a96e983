"""The replay buffer of the off-policy learners: a ring of transitions, one array a field.

A transition's *number* counts all that were added before it, and its *slot* is its place in the
ring. Whatever refers to a transition over time holds its number, since slots are used again.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import psutil

from demograft.base.errors import DemograftError
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take

COLUMNS = ("observation", "action", "reward", "terminated", "truncated", "final_observation")
NONE = -1  # in the place of a number or slot
COPIES = 3  # of the replay, which a checkpoint holds in memory for a moment


class Transitions(NamedTuple):
    """Each array is (n, ...). A time-out is no termination, so it is bootstrapped."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray

    def take(self, index: np.ndarray) -> "Transitions":
        return Transitions(*(array[index] for array in self))

    def known(self) -> np.ndarray:
        return np.isfinite(self.reward + self.next_observation[:, 0] + self.action.sum(axis=1))


class Replay:
    def __init__(self, observation_size: int, action_size: int, capacity: int) -> None:
        shapes = ((observation_size,), (action_size,), (), (observation_size,), ())
        self.arrays = Transitions(*(np.zeros((capacity, *each), np.float32) for each in shapes))
        self.capacity, self._added = capacity, np.zeros((), np.int64)
        self._previous = np.full(capacity, NONE)  # the number of the step before, in its episode
        self._next = np.full(capacity, NONE)  # the slot of the step after, which is never older

    @property
    def added(self) -> int:
        return int(self._added)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def __getitem__(self, slots: np.ndarray) -> Transitions:
        return self.arrays.take(slots)

    def holds(self, numbers: np.ndarray) -> np.ndarray:
        return numbers >= self.added - len(self)

    def add(self, transitions: Transitions, previous: np.ndarray | None = None) -> np.ndarray:
        """Store these in the place of the oldest, and give their numbers."""
        numbers, kept = self.added + np.arange(len(transitions.reward)), slice(-self.capacity, None)
        slots = numbers[kept] % self.capacity
        for array, values in zip(self.arrays, transitions):
            array[slots] = values[kept]
        self._added += len(numbers)
        self._previous[slots], self._next[slots] = (
            NONE if previous is None else previous[kept],
            NONE,
        )
        linked = slots[self.holds(self._previous[slots])]
        self._next[self._previous[linked] % self.capacity] = linked
        return numbers

    def credit(self, numbers: np.ndarray, reward: float) -> None:
        """Add to the reward of those that are still here."""
        self.arrays.reward[numbers[self.holds(numbers)] % self.capacity] += reward

    def ahead(self, slots: np.ndarray, steps: int, gamma: float) -> tuple[Transitions, np.ndarray]:
        """Transitions that span up to `steps` steps of an episode, and γ to the power of those."""
        arrays, last = self.arrays, slots
        reward, discount = arrays.reward[slots], np.full(len(slots), gamma, np.float32)
        for _ in range(steps - 1):
            goes_on = self._next[last] != NONE
            last = np.where(goes_on, self._next[last], last)
            reward += goes_on * discount * arrays.reward[last]
            discount[goes_on] *= gamma
        first = arrays.observation[slots], arrays.action[slots]
        ending = arrays.next_observation[last], arrays.terminated[last]
        return Transitions(*first, reward, *ending), discount

    def history(self, slot: int) -> np.ndarray:
        """The slots of the earlier steps of this one's episode that are still here, in order."""
        slots, oldest = [slot], self.added - len(self)
        while (number := self._previous[slots[-1]]) >= oldest:
            slots.append(number % self.capacity)
        return np.array(slots[:0:-1], np.int64)

    def fill(self, table: Table) -> np.ndarray:
        """Add the rows of `table` that have a reward and a next observation, and say which."""
        kept = []
        for transitions in read_transitions(table):
            kept.append(transitions.known())
            self.add(transitions.take(kept[-1]))
        return np.concatenate(kept)

    def memory(self) -> dict[str, np.ndarray]:
        links = {"added": self._added, "previous": self._previous, "next": self._next}
        return {f"replay.{name}": each for name, each in (self.arrays._asdict() | links).items()}


def require_memory(size: int) -> None:
    if COPIES * size > (total := psutil.virtual_memory().total):
        raise DemograftError(
            f"buffer_size: this replay needs {COPIES * size / 1e9:,.1f} GB with its checkpoints, "
            f"and the machine has {total / 1e9:,.1f}. Lower it."
        )


def read_transitions(table: Table, rewarded: bool = True) -> Iterator[Transitions]:
    """One for each row, in batches. Refuses a table in which none is `known`.

    For a learner that is not `rewarded` by the table, every reward is 0.
    """
    waiting: list[Rows] = []  # a batch's last row needs the next batch's first
    usable = False
    for batch in table.batches(COLUMNS):
        batch["reward"] = batch["reward"] if rewarded else np.zeros_like(batch["reward"])
        rows = concatenate([*waiting, batch])
        waiting = [take(rows, slice(-1, None))]
        yield (paired := _paired(take(rows, slice(-1)), rows["observation"][1:]))
        usable = usable or bool(paired.known().any())
    yield (paired := _paired(waiting[0], waiting[0]["final_observation"]))
    if not (usable or paired.known().any()):
        raise DemograftError(
            f"{table.path}: no row has {'both a reward and ' * rewarded}a next observation, which "
            "this learner needs. These demonstrations can still be cloned, with bc."
        )


def _paired(rows: Rows, following: np.ndarray) -> Transitions:
    terminated, ended = rows["terminated"], rows["terminated"] | rows["truncated"]
    after = np.where(ended[:, None], rows["final_observation"], following)
    after[terminated] = np.nan_to_num(after[terminated])  # never bootstrapped, so it may be unknown
    return Transitions(rows["observation"], rows["action"], rows["reward"], after, terminated)
