"""One file's rows, fitted to a task. Repairs change which rows it shows, and never the file."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from demograft.base import spaces
from demograft.base.errors import DemograftError, reading
from demograft.demonstrations.columns import OBSERVATIONS, WideColumn, count_rows, wide_columns
from demograft.formats.names import NAME_ROLES
from demograft.formats.source import BLOCK_ROWS, Request, Source
from demograft.formats.text import FLAG_ROLES
from demograft.simulation.restoring import is_known
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows

STATE_TOLERANCE = 1e-3  # between a stored state and its observation, which may have been rounded
NARROW = ("source_row", "position", "reward", "confidence", "count", "boundary", "inexact")


class States(NamedTuple):
    starts: Rows  # the task's `start_columns`, NaN where unknown
    known: np.ndarray
    exact: np.ndarray  # as far as the row itself tells
    stored: np.ndarray  # the file has a state for this row
    disagrees: np.ndarray  # and it is not the observation's, so it is not used


def agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which rows are the same up to rounding."""
    with np.errstate(invalid="ignore"):
        return np.asarray((np.abs(first - second) <= STATE_TOLERANCE * (1 + np.abs(second))).all(1))


class Recording:
    """Wide columns stay in the file and are fetched by row; narrow ones are held as arrays."""

    def __init__(self, request: Request, name: str, source: Source, task: Task) -> None:
        self.request, self.name, self.source, self.task = request, name, source, task
        self.path, self.refuse = request.path, request.refuse
        with reading(self.path, source.format):
            self.rows = count_rows(request, source)
            self.wide, self.mapped_from = wide_columns(request, source, task)
            self.source_row = np.arange(self.rows, dtype=np.int32)
            self.position = self.source_row  # in the file, once its environments are in order
            self.reward, self.confidence = self._vector("reward"), self._vector("confidence")
            self.count = self._counts()
            # Each is true on an episode's last row, except that "start" is until `read_marks`.
            self.flags = {role: self._flag(role) for role in FLAG_ROLES if role in source.columns}
            self.labels = {role: self._labels(role) for role in ("step", "success", *NAME_ROLES)}
        self.labels = {role: values for role, values in self.labels.items() if values.size}
        self.file_reward = self.reward  # by `position`, with the rows that repairs drop
        self.file_rows = int(self.count.sum())
        self.boundary = np.arange(self.rows) == self.rows - 1  # the ends that no flag decides
        self.inexact = np.zeros(self.rows, bool)  # the simulator was found not to reproduce it
        self.action_map = (np.float64(1), np.float64(0))  # the simulator's action is a × file + b
        self._final: WideColumn | None = None  # final observations that had rows of their own
        self.label(self.confidence, self.path)

    @property
    def ends(self) -> np.ndarray:
        """Which rows are the last of their episode."""
        flags = (values for role, values in self.flags.items() if role != "start")
        return np.asarray(np.logical_or.reduce([self.boundary, *flags]))

    @property
    def marks_every_end(self) -> bool:
        """A file with only terminations, or with flags that are never set, may hide time-outs."""
        others = (values[:-1].any() for role, values in self.flags.items() if role != "terminated")
        return "episode" in self.labels or any(others)

    @property
    def firsts(self) -> np.ndarray:
        """The first row of each episode."""
        return np.flatnonzero(np.roll(self.ends, 1))

    def flag(self, role: str) -> np.ndarray:
        return self.flags.get(role, np.broadcast_to(False, self.rows))

    def marked(self, label: str) -> np.ndarray:
        """A mask that a repair left among the `labels`, or else no rows."""
        return self.labels.get(label, np.broadcast_to(False, self.rows))

    def place(self, row: int) -> str:
        lines, row = self.source.columns.get("line"), int(self.source_row[row])
        return f"row {row}" if lines is None else f"line {lines[row]}"

    def label(self, confidence: np.ndarray, origin: object) -> None:
        if (bad := np.flatnonzero((confidence < 0) | (confidence > 1))).size:
            raise DemograftError(
                f"{origin}: the confidence of {self.place(bad[0])} is {confidence[bad[0]]:g}. "
                "Scale labels to lie from 0 to 1."
            )
        self.confidence = confidence

    def has(self, role: str) -> bool:
        return role in self.wide

    def blocks(self) -> Iterator[np.ndarray]:
        for start in range(0, self.rows, BLOCK_ROWS):
            yield np.arange(start, min(start + BLOCK_ROWS, self.rows))

    def fetch(self, role: str, rows: np.ndarray) -> np.ndarray:
        """(len(rows), width) in float64. A role that the file lacks is NaN."""
        if role not in self.wide:
            widths = {"next_observation": self.task.spec.observation_size, **self.task.state_widths}
            return np.full((len(rows), widths.get(role, 0)), np.nan)
        return self._fetch(self.wide[role], role, rows)

    def _fetch(self, column: WideColumn, role: str, rows: np.ndarray) -> np.ndarray:
        with reading(self.path, self.source.format):
            values = column.fetch(rows)
        spec = self.task.spec
        if role == "action":
            scale, offset = self.action_map
            return np.asarray(scale * values + (offset - spaces.first_choices(spec.actions)))
        if role in OBSERVATIONS and (first := spaces.first_choices(spec.observations)).any():
            values -= first
        return values

    def actions(self, rows: np.ndarray) -> np.ndarray:
        """As the simulator is given them."""
        return self.clipped(self.fetch("action", rows))

    def clipped(self, action: np.ndarray) -> np.ndarray:
        return action.clip(*spaces.bounds(self.task.spec.actions)).astype(np.float32)

    def stored_next(self, rows: np.ndarray) -> np.ndarray:
        """The next observations that the file gives for these rows, and NaN for the others."""
        stored = self.fetch("next_observation", rows)
        if self._final is not None:
            final = self._fetch(self._final, "observation", rows)
            stored = np.where(np.isnan(final), stored, final)
        stored[~np.isfinite(stored).all(axis=1)] = np.nan
        return stored

    def following(self, rows: np.ndarray) -> np.ndarray:
        """The observation of the next row in the file, whether or not it is the same episode's."""
        return self.fetch("observation", (rows + 1).clip(max=self.rows - 1))

    def states(self, rows: np.ndarray, observation: np.ndarray) -> States:
        """The file's own states. Where observations hold the state, the two must agree."""
        task, robot = self.task, self.task.observed_state
        if robot is None:
            starts = {name: self.fetch(name, rows) for name in task.state_widths}
            if task.goals:
                seen = spaces.unflatten(task.spec.observations, observation)
                starts = task.goals.complete(starts, seen)
            known = is_known(task, starts) if starts else np.zeros(len(rows), bool)
            exact = known & ~self.inexact[rows]
            return States(starts | {"observation": observation}, known, exact, known, known & False)
        qpos, qvel = robot.recover(observation)
        stored = disagrees = np.zeros(len(rows), bool)
        if self.has("qpos") and self.has("qvel"):
            own_qpos, own_qvel = self.fetch("qpos", rows), self.fetch("qvel", rows)
            stored = np.isfinite(own_qpos).all(axis=1) & np.isfinite(own_qvel).all(axis=1)
            seen = robot.observe_state(own_qpos, own_qvel)
            agrees = stored & agree(seen, observation[:, : robot.state_size])
            qpos[agrees], qvel[agrees] = own_qpos[agrees], own_qvel[agrees]
            disagrees = stored & ~agrees
        exact = ~(np.abs(qvel) == robot.velocity_limit).any(axis=1) & ~self.inexact[rows]
        known = np.isfinite(observation).all(axis=1)
        return States({"qpos": qpos, "qvel": qvel}, known, exact, stored, disagrees)

    def reorder(self, order: np.ndarray) -> None:
        """Put the rows in another order. This comes before every other change."""
        with reading(self.path, self.source.format):
            self.wide = {k: each.reordered(order, self.request) for k, each in self.wide.items()}
        self._keep_narrow(order)
        self.position, self.file_reward = np.arange(self.rows, dtype=np.int32), self.reward

    def drop(self, dropped: np.ndarray) -> None:
        """Leave out the rows of this mask. An episode ends wherever rows are missing."""
        self.boundary = self.boundary | np.append(dropped[1:], True)
        kept = np.flatnonzero(~dropped).astype(np.int32)
        if not len(kept):
            raise self.refuse("holds no transitions. Check that it is the right file.")
        self.wide = {role: each.taking(kept) for role, each in self.wide.items()}
        self._final = self._final and self._final.taking(kept)
        self._keep_narrow(kept)

    def drop_as_final(self, dropped: np.ndarray) -> None:
        """Drop rows at the ends of episodes. The first of each run is its episode's final
        observation, and the run's flags say how the episode ended."""
        first = np.flatnonzero(dropped & ~np.roll(dropped | self.boundary, 1))
        first = first[first > 0]
        run_ends = np.flatnonzero(dropped & (self.boundary | ~np.roll(dropped, -1)))
        last = run_ends[np.searchsorted(run_ends, first)]
        for values in self.flags.values():
            values[first - 1] |= values[last]
        at = np.full(self.rows, -1, np.int32)
        at[first - 1] = first
        final = self.wide["observation"].taking(at)
        if self._final is not None:
            final = replace(final, at=np.where(at < 0, self._final.at, final.at))  # type: ignore[arg-type]
        self._final = final
        self.drop(dropped)

    def forget_next(self, forgotten: np.ndarray) -> None:
        """Treat the next observations of the rows of this mask as unknown."""
        at = np.where(forgotten, -1, np.arange(self.rows, dtype=np.int32))
        if self.has("next_observation"):
            self.wide["next_observation"] = self.wide["next_observation"].taking(at)
        self._final = self._final and self._final.taking(at)

    def in_episode(self, lag: int) -> np.ndarray:
        """For each row i, the row i + lag if that is in the same episode, and otherwise -1."""
        ends = self.ends
        episode, rows = np.cumsum(ends, dtype=np.int32) - ends, np.arange(self.rows) + lag
        inside = rows.clip(0, self.rows - 1)
        return np.where((rows == inside) & (episode[inside] == episode), rows, -1).astype(np.int32)

    def _keep_narrow(self, rows: np.ndarray) -> None:
        self.rows = len(rows)
        for name in NARROW:
            setattr(self, name, getattr(self, name)[rows])
        self.flags = {role: values[rows] for role, values in self.flags.items()}
        self.labels = {role: values[rows] for role, values in self.labels.items()}

    def read_marks(self) -> None:
        """Turn first-row flags, step numbers and episode names into the ends of episodes."""
        if "start" in self.flags:
            self.flags["next start"] = np.append(self.flags.pop("start")[1:], False)
        if "episode" in self.labels:
            self.boundary[:-1] |= self._episode_changes()
        if "step" in self.labels:
            steps = np.diff(self.labels["step"])
            self.boundary[:-1] |= steps < 0
            if self.source.is_own:
                self.boundary[:-1] |= steps != 1
            elif (steps > 0).sum() > len(steps) / 2:  # it counts, so a gap is rows that are lost
                self.boundary[:-1] |= (steps == 0) | (steps > 1.5 * np.median(steps[steps > 0]))

    def _episode_changes(self) -> np.ndarray:
        numbers, names = pd.factorize(self.labels["episode"])
        if numbers.min() < 0:
            raise self.refuse(f"{self.place(int(numbers.argmin()))} has no episode. Fill it in.")
        steps = np.diff(numbers)  # numbered in order of appearance, so a step back is a return
        # Each of several environments may number its episodes from 0.
        back = np.flatnonzero((steps < 0) & ~self.boundary[:-1]) + 1
        if self.source.is_own and "step" in self.labels:  # tables that were joined repeat their ids
            back = back[self.labels["step"][back] > 0]
        if back.size:
            raise self.refuse(
                f"episode {names[numbers[back[0]]]} comes back at {self.place(back[0])}. Sort the "
                "rows by episode and step, or leave the column out with --key episode=."
            )
        return steps != 0

    def _labels(self, role: str) -> np.ndarray:
        if role not in self.source.columns:
            return np.zeros(0)
        values = np.reshape(self.source.columns[role][:], self.rows)
        return values.astype(np.float64) if role not in NAME_ROLES else values

    def _vector(self, role: str, absent: float = np.nan) -> np.ndarray:
        if role not in self.source.columns:
            return np.broadcast_to(np.float32(absent), self.rows)
        with np.errstate(over="ignore"):
            return np.asarray(self.source.columns[role][:], np.float32).reshape(self.rows)

    def _flag(self, role: str) -> np.ndarray:
        values = self._vector(role)
        if (bad := np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))).size:
            raise self.refuse(
                f"the {role} flag of {self.place(bad[0])} is {values[bad[0]]:g}. Flags are 0 or 1."
            )
        return np.asarray(values == (0 if role == "mask" else 1))

    def _counts(self) -> np.ndarray:
        values = self._vector("count", 1)
        if (bad := np.flatnonzero(~((values >= 1) & (values <= 2**24) & (values % 1 == 0)))).size:
            raise self.refuse(
                f"the count of {self.place(bad[0])} is {values[bad[0]]:g}, which is no number of "
                "repeats. Leave the column out with --key count=."
            )
        return values.astype(np.int32)
