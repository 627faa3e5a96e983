"""A recording beside the simulator: the value that each step of the audit takes and returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np

from demograft.base.errors import DemograftError
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.repairs import Repair
from demograft.demonstrations.scan import Scan, scan
from demograft.demonstrations.stepping import Simulated, Stepper
from demograft.simulation.restoring.outcomes import distance
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows

WINDOWS, WINDOW_ROWS = 32, 64  # a sample is this many runs of rows, spread evenly over the file
FEWEST_ROWS = 8  # to conclude anything from
RESETS = 32  # that show what a first observation looks like


def inspect(recording: Recording, threads: int) -> "Inspection":
    task, scanned = recording.task, cache(partial(scan, recording))
    resets = cache(partial(_first_observations, task))
    return Inspection(recording, Stepper(task, threads), scanned, resets)


def _first_observations(task: Task) -> np.ndarray | None:
    seen = []
    try:
        simulator = task.simulator(1)
        for seed in range(RESETS):
            simulator.reset(np.arange(1), [seed])
            seen.append(simulator.observation[0].copy())
    except DemograftError:  # its files can still be cloned
        return None
    return np.array(seen)


@dataclass(frozen=True, eq=False)
class Inspection:
    recording: Recording
    stepper: Stepper
    # These two are slow, so they are computed when they are first needed, and then passed on.
    scanned: Callable[[], Scan]
    first_observations: Callable[[], np.ndarray | None]  # of some of the task's resets
    repairs: tuple[Repair, ...] = ()  # that have led to this recording
    steps_rows: bool = False  # whether any row can be simulated without those before it
    replayed: Callable[[np.ndarray], Simulated] | None = None  # by `position`, if it was replayed
    consecutive: bool = True  # until its rows are found to be unordered
    action_lag: int = 0  # row i + action_lag holds the action of row i, until they are shifted
    is_random: bool = False  # whether the same state and action can lead to different rows
    states_are_true: bool = False  # whether even those of inexact rows are the file's own, whole
    # By `position`: better velocities than some rows' clipped observations give.
    velocities: Mapping[int, np.ndarray] = field(default_factory=dict)

    def repaired(self, recording: Recording, *repairs: Repair, **changes: Any) -> Self:
        """The inspection of `recording`, which these `repairs` made of the present one."""
        scanned = ("wide", "count", "action_map")  # flags and labels are not
        if any(getattr(recording, name) is not getattr(self.recording, name) for name in scanned):
            changes["scanned"] = cache(partial(scan, recording))
        return replace(self, recording=recording, repairs=(*self.repairs, *repairs), **changes)

    @property
    def task(self) -> Task:
        return self.recording.task

    @property
    def scan(self) -> Scan:
        return self.scanned()

    @property
    def simulates(self) -> bool:
        return self.steps_rows or self.replayed is not None

    def has_row_states(self) -> bool:
        """Whether the task steps many rows at once, and the rows hold or show its whole state."""
        if not self.task.state_is_whole or self.task.observed_state:
            return self.task.state_is_whole
        starts = self.starts(self.sample(4))
        columns = np.hstack([starts[name] for name in self.task.state_widths])
        is_whole = columns.shape[1] == sum(self.task.state_widths.values())
        return is_whole and bool(np.isfinite(columns).all(axis=1).mean() > 0.5)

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
        if self.velocities:
            places = self.recording.position[rows]
            for at in np.flatnonzero(np.isin(places, list(self.velocities))):
                states.starts["qvel"][at] = self.velocities[places[at]]
        return states.starts | {"known": states.known, "exact": states.exact}

    def simulate(self, rows: np.ndarray) -> Simulated:
        """What each of these rows' actions leads to, in a replay or in one step from its state."""
        if self.replayed is not None:
            return self.replayed(self.recording.position[rows])
        if not self.steps_rows:
            return Simulated.unknown(len(rows), self.task.spec.observation_size)
        action = self.recording.clipped(self.actions(rows, self.action_lag))
        return self.stepper.step(self.starts(rows), action)

    def outcomes(self, rows: np.ndarray) -> Simulated:
        """`simulate`, as far as it may enter the table. A robot's inexact state is off by a clipped
        velocity at most, but a recovered one may be of another scene, and gives nothing."""
        found = self.simulate(rows)
        if not (self.task.observed_state or self.states_are_true):
            inexact = np.flatnonzero(self.recording.inexact[rows])
            found.put(inexact, Simulated.unknown(len(inexact), self.task.spec.observation_size))
        return found

    def looks_initial(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows could be the result of a reset."""
        return self.could_be_reset(self.recording.fetch("observation", rows))

    def could_be_reset(self, observation: np.ndarray) -> np.ndarray:
        if not (self.task.installed and len(observation)):
            return np.zeros(len(observation), bool)
        if robot := self.task.observed_state:
            return robot.looks_initial(observation)
        if (seen := self.first_observations()) is None:  # so any row may be a first one
            return np.ones(len(observation), bool)
        margin = 0.25 * np.ptp(seen, axis=0) + 0.01 * self.scan.std
        low, high = seen.min(axis=0) - margin, seen.max(axis=0) + margin
        inside = ((low <= observation) & (observation <= high))[:, self.std > 1e-9]
        # People's scenes often lie outside the range that resets draw from.
        return np.asarray(inside.sum(axis=1) >= 0.8 * inside.shape[1])
