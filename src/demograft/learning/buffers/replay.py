"""The replay buffer: a ring of transitions that knows which episode each belongs to.

A transition's *number* counts all that were added before it, and its *slot* is its place in the
ring. Whatever refers to a transition over time holds its number, since slots are used again.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import psutil

from demograft.base.errors import DemograftError
from demograft.learning.checkpoints import Stateful
from demograft.rollouts.loop import Step

NONE = -1  # stands in the place of a number or a slot
COPIES = 3  # writing a checkpoint holds this many copies of the buffer for a moment


class Transitions(NamedTuple):
    """Each array has a row for each transition. Observations are the policy's windows, and
    actions its outputs. A time-out is no termination, so it is bootstrapped."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray

    def take(self, index: np.ndarray | tuple[np.ndarray, ...]) -> "Transitions":
        return Transitions(*(array[index] for array in self))

    @staticmethod
    def join(parts: Iterable["Transitions"]) -> "Transitions":
        return Transitions(*map(np.concatenate, zip(*parts)))


def allocate(shape: tuple[int, ...], window: int, action: int, reserve: int = 0) -> Transitions:
    """Return empty transitions, if they fit in memory with `reserve` further bytes for each."""
    needed = COPIES * math.prod(shape) * (4 * (2 * window + action + 8) + reserve)
    if needed > (total := psutil.virtual_memory().total):
        raise DemograftError(
            f"buffer_size: this replay needs {needed / 1e9:,.1f} GB with its checkpoints, and the "
            f"machine has {total / 1e9:,.1f}. Lower it."
        )
    widths = ((window,), (action,), (), (window,), ())
    return Transitions(*(np.zeros((*shape, *each), np.float32) for each in widths))


class ReplayBuffer(Stateful):
    """Steps may be added as they happen, or as whole episodes. Only whole episodes have bounds,
    which let any of their steps be found at once."""

    checkpointed = ("arrays", "_added", "_previous", "next_slot", "_bounds")

    def __init__(self, window_size: int, action_size: int, capacity: int, reserve: int = 0) -> None:
        self.arrays = allocate((capacity,), window_size, action_size, reserve)
        self.capacity, self._added = capacity, np.zeros((), np.int64)
        self._previous = np.full(capacity, NONE)  # the number of the step before, in its episode
        self.next_slot = np.full(capacity, NONE)  # the slot of the step after, in its episode
        self._bounds = np.zeros((2, capacity), np.int64)  # that episode's first and last numbers

    @property
    def added(self) -> int:
        return int(self._added)

    @property
    def oldest(self) -> int:
        return self.added - len(self)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def __getitem__(self, numbers: np.ndarray) -> Transitions:
        """Return the transitions with these numbers, or in these slots."""
        return self.arrays.take(numbers % self.capacity)

    def add(self, rows: Transitions, previous: np.ndarray) -> np.ndarray:
        """Store `rows` in the place of the oldest, and return the slots of those that fit.

        `previous` holds the number of the step before each in its episode, or NONE.
        """
        kept = slice(-self.capacity, None)
        slots = (self.added + np.arange(len(previous)))[kept] % self.capacity
        for array, values in zip(self.arrays, rows):
            array[slots] = values[kept]
        self._added += len(previous)
        self._previous[slots], self.next_slot[slots] = previous[kept], NONE
        linked = slots[self._previous[slots] >= self.oldest]
        self.next_slot[self._previous[linked] % self.capacity] = linked
        return slots

    def add_episodes(self, rows: Transitions, ages: np.ndarray) -> np.ndarray:
        """Store whole episodes. `ages` holds each row's step within its episode."""
        numbers, episode = self.added + np.arange(len(ages)), np.cumsum(ages == 0) - 1
        slots = self.add(rows, np.where(ages > 0, numbers - 1, NONE))
        bounds = np.stack([numbers - ages, numbers - ages + np.bincount(episode)[episode] - 1])
        self._bounds[:, slots] = bounds[:, -self.capacity :]
        return slots

    def add_reward(self, numbers: np.ndarray, amount: float) -> None:
        """Add to the reward of those transitions that are still here."""
        self.arrays.reward[numbers[numbers >= self.oldest] % self.capacity] += amount

    def n_step(
        self, slots: np.ndarray, n: int, gamma: float, dtype: type = np.float32
    ) -> tuple[Transitions, np.ndarray]:
        """Return transitions that span up to `n` steps, and the discounts on what follows them."""
        arrays, last = self.arrays, slots
        reward: np.ndarray = arrays.reward[slots].astype(dtype)
        discount = np.full_like(reward, gamma)
        for _ in range(n - 1):
            goes_on = self.next_slot[last] != NONE
            last = np.where(goes_on, self.next_slot[last], last)
            reward += goes_on * discount * arrays.reward[last]
            discount[goes_on] *= gamma
        first = arrays.observation[slots], arrays.action[slots]
        ending = arrays.next_observation[last], arrays.terminated[last]
        return Transitions(*first, reward, *ending), discount

    def history(self, slot: int) -> np.ndarray:
        """Return the slots of the earlier steps of this one's episode that remain, in order."""
        slots = [slot]
        while (number := self._previous[slots[-1]]) >= self.oldest:
            slots.append(number % self.capacity)
        return np.array(slots[:0:-1], np.int64)

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        return self.added - 1 - (self.added - 1 - slots) % self.capacity

    def bounds(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of the first and last remaining steps of each slot's episode."""
        return self._bounds[0, slots].clip(self.oldest), self._bounds[1, slots]

    def episode_of(self, slots: np.ndarray) -> np.ndarray:
        """Number the episodes of these slots from 0, in the order in which they were stored."""
        return np.unique(self._bounds[0, slots], return_inverse=True)[1]

    def whole_episodes(self, slots: np.ndarray) -> np.ndarray:
        """Return the first and last numbers of each slot's episode, with shape (2, slots). The
        newest episode takes the place of one that has been partly overwritten."""
        is_whole = self._bounds[0, slots] >= self.oldest
        return self._bounds[:, np.where(is_whole, slots, (self.added - 1) % self.capacity)]


class OpenEpisodes(Stateful):
    """Holds the steps of each of `size` simulations' episodes until that episode has ended."""

    checkpointed = ("_steps",)

    def __init__(self, size: int, longest: int, window_size: int, action_size: int) -> None:
        self._steps = allocate((size, longest), window_size, action_size)

    def add(self, step: Step, rows: Transitions) -> tuple[Transitions, np.ndarray] | None:
        """Take a step of every simulation. Return the episodes that it ended, and their ages."""
        for kept, values in zip(self._steps, rows):
            kept[step.ids, step.age] = values
        if not (ended := step.ids[rows.terminated | step.outcome.truncated]).size:
            return None
        ages = np.concatenate([np.arange(age + 1) for age in step.age[ended]])
        return self._steps.take((np.repeat(ended, step.age[ended] + 1), ages)), ages
