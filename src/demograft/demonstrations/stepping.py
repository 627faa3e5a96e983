"""Single steps of a task from given states, each of which is simulated only once."""

from typing import NamedTuple

import numpy as np

from demograft.base.errors import NotFinite
from demograft.base.hashing import hash_rows
from demograft.formats.source import BLOCK_ROWS
from demograft.simulation.restoring.starts import step_once
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows, take

REMEMBERED_ROWS = 100_000
MOST_FAILURES = 16  # rows that give NaN, besides one in a hundred, before the rest are given up


class Simulated(NamedTuple):
    """What one step from each row's state gives. A row that cannot be simulated is NaN."""

    observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    success: np.ndarray

    @classmethod
    def unknown(cls, rows: int, width: int) -> "Simulated":
        return cls(np.full((rows, width), np.nan), *np.full((3, rows), np.nan))

    def put(self, rows: np.ndarray | slice, values: "Simulated") -> None:
        for own, new in zip(self, values):
            own[rows] = new

    def at(self, rows: np.ndarray) -> "Simulated":
        return Simulated(*(each[rows] for each in self))


class Stepper:
    """A step is remembered by the hash of its state and action, so no repair can outdate it."""

    def __init__(self, task: Task, threads: int) -> None:
        self.task, self.threads = task, threads
        self._slots: dict[int, int] = {}
        self._remembered = Simulated.unknown(0, task.spec.observation_size)

    def step(self, starts: Rows, action: np.ndarray) -> Simulated:
        """One step from each of the `starts` that is "known", with actions within their bounds."""
        keys = hash_rows(action, *(starts[name] for name in self.task.state_widths)).tolist()
        new = {key: row for row, key in enumerate(keys) if key not in self._slots}
        size, rows = len(self._slots), np.array([*new.values()], int)
        if size + len(new) > REMEMBERED_ROWS:
            return self._simulate(starts, action)
        if new:
            found = self._simulate(take(starts, rows), action[rows])
            self._remembered = Simulated(*map(np.concatenate, zip(self._remembered, found)))
            self._slots.update(zip(new, range(size, size + len(new))))
        return self._remembered.at(np.array([self._slots[key] for key in keys], int))

    def _simulate(self, starts: Rows, action: np.ndarray) -> Simulated:
        result = Simulated.unknown(len(action), self.task.spec.observation_size)
        usable = np.flatnonzero(starts["known"] & np.isfinite(action).all(axis=1))
        pending = [usable[at : at + BLOCK_ROWS] for at in range(0, len(usable), BLOCK_ROWS)]
        failures = 0
        while pending and failures < MOST_FAILURES + len(action) // 100:
            rows = pending.pop()
            try:
                after = step_once(self.task, take(starts, rows), action[rows], self.threads)
            except NotFinite:  # halve the rows until those that give NaN are found
                pending += np.array_split(rows, 2) if len(rows) > 1 else []
                failures += len(rows) == 1
                continue
            success = np.full(len(rows), np.nan) if after.success is None else after.success
            found = Simulated(after.observation, after.reward, after.terminated, success)
            result.put(rows[~after.diverged], found.at(~after.diverged))
        return result
