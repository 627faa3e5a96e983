"""Cutting an episode into gait cycles, from one strike of the right foot to the next."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demograft.gait.walker import ANGLES, CONTACTS, SPEED

# The published counts were for steps of 16 ms.
DEBOUNCE = 0.048  # seconds that a foot's contact must last, or its absence, to count
SHORTEST_CYCLE = 0.4  # seconds, which a cycle must exceed
RIGHT, LEFT = 0, 1
HIP, KNEE, ANKLE = 0, 1, 2


@dataclass(frozen=True)
class Cycle:
    start: int  # the step of its strike
    angles: np.ndarray  # (steps, foot, joint)
    contacts: np.ndarray  # (steps, foot), debounced
    speed: np.ndarray  # (steps,)
    left_was_down: bool  # whether the left foot was down on the step before the cycle

    def __len__(self) -> int:
        return len(self.speed)

    @cached_property
    def left_strike(self) -> int | None:
        """The step of the left foot's first strike, which the paper calls h."""
        return _first(np.diff(self.contacts[:, LEFT], prepend=self.left_was_down) > 0)

    def lift_off(self, foot: int) -> int | None:
        """The first step, after the cycle's first, on which that foot has left the ground."""
        return _first(np.diff(self.contacts[:, foot], prepend=0) < 0)

    def resampled(self, points: int) -> np.ndarray:
        """Return the angles at equal shares of the cycle, with shape (points, 6)."""
        at, steps = np.arange(points) * len(self) / points, np.arange(len(self))
        return np.stack([np.interp(at, steps, each) for each in self.angles.reshape(-1, 6).T], 1)

    def symmetry(self) -> float | None:
        """The mean cosine of the right leg's series and the left's, each from its own strike."""
        if self.left_strike is None:
            return None
        series = np.dstack([self.angles, self.contacts])
        return _cosine(series[:, RIGHT], np.roll(series[:, LEFT], -self.left_strike, axis=0))

    def likeness(self, reference: np.ndarray) -> float:
        """The mean cosine of the six angles and those of `reference` (points, 6)."""
        return _cosine(self.resampled(len(reference)), reference)


class Strides:
    """Follows an episode's readings. A change of contact is dated from its first reading."""

    def __init__(self, dt: float) -> None:
        self._debounce, self._shortest = steps_in(DEBOUNCE, dt), steps_in(SHORTEST_CYCLE, dt)
        self._readings: list[np.ndarray] = []
        self._contacts: tuple[list[int], list[int]] = ([], [])  # debounced, by foot
        self._differing = [0, 0]  # readings in a row that contradict each foot's state
        self._strike: int | None = None
        self.standing = 0  # the latest steps in a row with both feet down
        self.cycles = self.short_cycles = 0

    def add(self, reading: np.ndarray) -> Cycle | None:
        """Return any cycle that this completes, except the first, which starts from rest."""
        self._readings.append(reading)
        right, left = map(self._strikes, (RIGHT, LEFT), reading[CONTACTS].tolist())
        both = self._contacts[RIGHT][-1] and self._contacts[LEFT][-1]
        self.standing = (self._debounce if right or left else self.standing + 1) if both else 0
        if not right:
            return None
        start, stop = self._strike, len(self._readings) - self._debounce
        self._strike = stop
        if start is None:
            return None
        if stop - start <= self._shortest:
            self.short_cycles += 1
            return None
        self.cycles += 1
        return self._cycle(start, stop) if self.cycles > 1 else None

    def _strikes(self, foot: int, touching: float) -> bool:
        series = self._contacts[foot]
        series.append(series[-1] if series else int(touching))
        self._differing[foot] = self._differing[foot] + 1 if touching != series[-1] else 0
        if self._differing[foot] < self._debounce:
            return False
        series[-self._debounce :], self._differing[foot] = [int(touching)] * self._debounce, 0
        return bool(touching)

    def _cycle(self, start: int, stop: int) -> Cycle:
        readings = np.array(self._readings[start:stop])
        contacts = np.array([series[start:stop] for series in self._contacts]).T
        angles, before = readings[:, ANGLES].reshape(-1, 2, 3), self._contacts[LEFT][start - 1]
        return Cycle(start, angles, contacts, readings[:, SPEED], bool(before))


def steps_in(seconds: float, dt: float) -> int:
    return max(1, round(seconds / dt))


def _first(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean cosine of the columns. A column that is all zero counts as 0."""
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return float(((first * second).sum(axis=0) / lengths.clip(1e-12)).mean())
