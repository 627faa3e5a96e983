"""A recording beside the simulator: what the repairs and the check ask of both."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError, NotFinite
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.scan import Scan, scan
from demograft.formats.source import BLOCK_ROWS
from demograft.simulation.restoring import distance, step_once
from demograft.trajectories.schema import Rows, take

WINDOWS, WINDOW_ROWS = 32, 64  # a sample is this many runs of rows, spread evenly over the file
FEWEST_ROWS = 8  # to conclude anything from
REMEMBERED_ROWS = 100_000  # of a file, which are simulated only once
RESETS = 32  # that show what a first observation looks like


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


class Inspection:
    def __init__(self, recording: Recording, threads: int) -> None:
        self.recording, self.task, self.threads = recording, recording.task, threads
        self._velocities: dict[int, np.ndarray] = {}  # by `position`
        self.steps_rows = self.has_row_states()  # otherwise its episodes have to be replayed
        self.action_lag = 0  # row i + action_lag holds the action of row i, until that is mended
        self.replayed: Callable[[np.ndarray], Simulated] | None = None  # by `position`
        self.consecutive = True  # until its rows are found to be unordered
        self.is_random = False  # whether the same state and action can lead to different rows
        self.forget_simulations()

    def has_row_states(self) -> bool:
        """Whether the task is batched, and the rows hold or show its whole state."""
        if self.task.batched is None or self.task.observed_state:
            return self.task.batched is not None
        starts = self.starts(self.sample(4))
        columns = np.hstack([starts[name] for name in self.task.state_widths])
        return bool(np.isfinite(columns).all(axis=1).mean() > 0.5)

    @cached_property
    def scan(self) -> Scan:
        return scan(self.recording)

    def rescan(self) -> None:
        """Call this after a change to the recording's rows or values."""
        vars(self).pop("scan", None)

    def forget_simulations(self) -> None:
        """Call this after a change to the rows' states or actions."""
        self._remembered = Simulated.unknown(0, self.task.spec.observation_size)
        self._slots = np.full(len(self.recording.file_reward), -1, np.int32)  # by `position`

    @property
    def simulates(self) -> bool:
        return self.steps_rows or self.replayed is not None

    def sample(self, windows: int = WINDOWS) -> np.ndarray:
        size = self.recording.rows
        starts = np.linspace(0, max(0, size - WINDOW_ROWS), windows).astype(int)
        return np.unique(starts[:, None] + np.arange(min(WINDOW_ROWS, size)))

    def next_observations(self, rows: np.ndarray) -> np.ndarray:
        """The stored one, or else the next row's within the episode, or else NaN."""
        stored, following = self.recording.stored_next(rows), self.recording.following(rows)
        following[self.recording.ends[rows] | (not self.consecutive)] = np.nan
        return np.where(np.isnan(stored), following, stored)

    @property
    def std(self) -> np.ndarray:
        """Of the columns that are compared. Derived ones, such as contact forces, are too jumpy."""
        robot = self.task.observed_state
        return self.scan.std[: robot.state_size] if robot else self.scan.std

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return distance(first, second, self.std)

    @cached_property
    def rounding(self) -> np.ndarray:
        """The spacing of each observation column's values, if they were saved with few digits."""
        rows = self.sample(4)
        observation = self.recording.fetch("observation", rows[self.scan.usable[rows]])
        spacing = np.zeros(observation.shape[1])
        for decimals in range(6, 0, -1):
            error = np.abs(observation - observation.round(decimals))
            spacing[(error <= 2e-7 * np.abs(observation)).all(axis=0)] = 10.0**-decimals
        with np.errstate(over="ignore"):
            if (observation.astype(np.float16) == observation).all():
                spacing = np.abs(observation).max(axis=0, initial=0) * 2.0**-10
        # A column of few values, such as a constant or a count, was not rounded.
        return np.minimum(spacing, np.median(spacing)) * (observation % 1 != 0).any(axis=0)

    def actions(self, rows: np.ndarray, lag: int = 0) -> np.ndarray:
        """Unclipped, and taken from `lag` rows further on."""
        return self.recording.fetch("action", (rows + lag).clip(0, self.recording.rows - 1))

    def starts(self, rows: np.ndarray) -> Rows:
        """The rows' states, and under "known" and "exact" what they are worth."""
        states = self.recording.states(rows, self.recording.fetch("observation", rows))
        if self._velocities:
            places = self.recording.position[rows]
            for at in np.flatnonzero(np.isin(places, list(self._velocities))):
                states.starts["qvel"][at] = self._velocities[places[at]]
        return states.starts | {"known": states.known, "exact": states.exact}

    def use_velocities(self, rows: np.ndarray, qvel: np.ndarray) -> None:
        """Simulate these rows with better velocities than their clipped observations give."""
        places = self.recording.position[rows]
        self._velocities.update(zip(places.tolist(), qvel))
        self._slots[places] = -1

    def simulate(self, rows: np.ndarray) -> Simulated:
        """One step from each of these rows' states, with its own action."""
        places = self.recording.position[rows]
        if self.replayed is not None:
            return self.replayed(places)
        if not self.steps_rows:
            return Simulated.unknown(len(rows), self.task.spec.observation_size)
        new, size = np.unique(rows[self._slots[places] < 0]), len(self._remembered.reward)
        if size + len(new) > REMEMBERED_ROWS:
            return self.step(self.starts(rows), self.actions(rows, self.action_lag))
        if len(new):
            found = self.step(self.starts(new), self.actions(new, self.action_lag))
            self._remembered = Simulated(*map(np.concatenate, zip(self._remembered, found)))
            self._slots[self.recording.position[new]] = size + np.arange(len(new))
        return self._remembered.at(self._slots[places])

    def step(self, starts: Rows, action: np.ndarray) -> Simulated:
        """One step of a batched task from these `starts`, with other actions than their own."""
        result = Simulated.unknown(len(action), self.task.spec.observation_size)
        usable = np.flatnonzero(starts["known"] & np.isfinite(action).all(axis=1))
        pending = [
            usable[start : start + BLOCK_ROWS] for start in range(0, len(usable), BLOCK_ROWS)
        ]
        failures = 0
        while pending and failures < 2 * FEWEST_ROWS + len(action) // 100:
            rows = pending.pop()
            try:
                clipped = self.recording.clipped(action[rows])
                after = step_once(self.task, take(starts, rows), clipped, self.threads)
            except NotFinite:  # halve the rows until those that give NaN are found
                pending += np.array_split(rows, 2) if len(rows) > 1 else []
                failures += len(rows) == 1
                continue
            success = np.full(len(rows), np.nan) if after.success is None else after.success
            found = Simulated(after.observation, after.reward, after.terminated, success)
            result.put(rows[~after.diverged], found.at(~after.diverged))
        return result

    def looks_initial(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows could be the result of a reset."""
        return self.could_be_reset(self.recording.fetch("observation", rows))

    def could_be_reset(self, observation: np.ndarray) -> np.ndarray:
        if not (self.task.installed and len(observation)):
            return np.zeros(len(observation), bool)
        if robot := self.task.observed_state:
            return robot.looks_initial(observation)
        low, high = self._reset_range
        inside = ((low <= observation) & (observation <= high))[:, self.std > 1e-9]
        # People's scenes often lie outside the range that resets draw from.
        return np.asarray(inside.sum(axis=1) >= 0.8 * inside.shape[1])

    @cached_property
    def _reset_range(self) -> tuple[np.ndarray, np.ndarray]:
        seen = []
        try:
            simulator = self.task.simulator(1)
            for seed in range(RESETS):
                simulator.reset(np.arange(1), [seed])
                seen.append(simulator.observation[0].copy())
        except DemograftError:  # its files can still be cloned, and any row may be a first one
            return np.array(-np.inf), np.array(np.inf)
        margin = 0.25 * np.ptp(seen, axis=0) + 0.01 * self.scan.std
        return np.min(seen, axis=0) - margin, np.max(seen, axis=0) + margin
