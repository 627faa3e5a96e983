"""One file's rows, fitted to a task: widths checked, flags decoded, states recovered."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from demograft.base import spaces
from demograft.base.errors import DemograftError, reading
from demograft.base.limits import MAX_ROWS, require_within
from demograft.formats.source import BLOCK_ROWS, WIDE_ROLES, Column, Source
from demograft.simulation.goals.maze import Maze
from demograft.simulation.restoring import is_known
from demograft.simulation.task import Task
from demograft.simulation.tasks import ROBOTS, make_task
from demograft.trajectories.schema import STATE_COLUMNS, Rows

STATE_TOLERANCE = 1e-3  # between a stored state and its observation, which may have been rounded
GAP_ROWS = 256  # rows nearer than this are fetched in one read


class States(NamedTuple):
    starts: Rows  # the task's `start_columns`, NaN where unknown
    known: np.ndarray
    exact: np.ndarray  # no velocity was lost to clipping
    stored: np.ndarray  # the file has a state for this row
    disagrees: np.ndarray  # and it is not the observation's, so it is not used


class Recording:
    """Wide columns stay in the file and are fetched by row; narrow ones are held as arrays."""

    def __init__(self, path: Path, name: str, source: Source, task: Task) -> None:
        self.path, self.name, self.source, self.task = path, name, source, task
        self.mapped_from: int | None = None  # the file's observation width, if another version's
        self._wide: dict[str, tuple[Column, np.ndarray | slice]] = {}
        self._lines = source.columns.get("line")
        with reading(path, source.format):
            self._fit_shapes()
            self._fit_widths()
            self.reward, self.confidence = self._vector("reward"), self._vector("confidence")
            self.terminated, self.truncated = self._flag("terminated"), self._flag("truncated")
            self.count = self._counts()
            self.ends = self._declared_ends()
        stores_states = bool(task.state_widths) and all(map(self.has, task.needed_columns))
        observes_states = task.robot is not None or isinstance(task.batched, Maze)
        self.replays = observes_states or stores_states  # until that is found to fail
        self.restore_fault: str | None = None
        roles = source.columns.keys()
        # A file with only terminations may hide the ends that were time-outs.
        self.marks_every_end = bool(roles & {"truncated", "end", "mask", "start", "episode"})
        self.marks_ends = self.marks_every_end or bool(self.ends[:-1].any())
        self.label(self.confidence, path)

    def refuse(self, cause: str) -> DemograftError:
        return DemograftError(f"{self.path}: {cause}")

    def place(self, row: int) -> str:
        return f"row {row}" if self._lines is None else f"line {self._lines[row]}"

    def label(self, confidence: np.ndarray, origin: Path) -> None:
        if (bad := np.flatnonzero((confidence < 0) | (confidence > 1))).size:
            raise DemograftError(
                f"{origin}: the confidence of {self.place(bad[0])} is {confidence[bad[0]]:g}. "
                "Scale labels to lie from 0 to 1."
            )
        self.confidence = confidence

    def has(self, role: str) -> bool:
        return role in self._wide

    def blocks(self) -> Iterator[np.ndarray]:
        for start in range(0, self.rows, BLOCK_ROWS):
            yield np.arange(start, min(start + BLOCK_ROWS, self.rows))

    def fetch(self, role: str, rows: np.ndarray) -> np.ndarray:
        """(len(rows), width) in float64. `rows` are in ascending order."""
        column, columns = self._wide[role]
        width = int(np.prod(column.shape[1:]))
        cuts = (np.diff(rows) > GAP_ROWS) | (np.diff(rows // (4 * BLOCK_ROWS)) > 0)
        runs = [run for run in np.split(rows, np.flatnonzero(cuts) + 1) if len(run)]
        with reading(self.path, self.source.format):
            parts = [column[run[0] : run[-1] + 1][run - run[0]].reshape(-1, width) for run in runs]
        values = np.concatenate([np.empty((0, width)), *parts], dtype=np.float64)[:, columns]
        if role in STATE_COLUMNS:
            return values
        spec = self.task.spec
        return values - spaces.first_choices(
            spec.actions if role == "action" else spec.observations
        )

    def actions(self, rows: np.ndarray) -> np.ndarray:
        """As the simulator is given them."""
        bounds = spaces.bounds(self.task.spec.actions)
        return self.fetch("action", rows).clip(*bounds).astype(np.float32)

    def stored(self, role: str, rows: np.ndarray) -> np.ndarray:
        """A state column, which is NaN if the file lacks it."""
        if self.has(role):
            return self.fetch(role, rows)
        return np.full((len(rows), self.task.state_widths.get(role, 0)), np.nan)

    def states(self, rows: np.ndarray, observation: np.ndarray) -> States:
        """The file's own state. A robot's must agree with the observation, or is recovered."""
        robot = self.task.robot
        if robot is None:
            starts = {name: self.stored(name, rows) for name in self.task.state_widths}
            if goal_task := self.task.goal_task:
                seen = spaces.unflatten(self.task.spec.observations, observation)
                starts = goal_task.complete(starts, seen)
            known = is_known(self.task, starts)
            return States(starts | {"observation": observation}, known, known, known, known & False)
        qpos, qvel = robot.recover(observation)
        stored = disagrees = np.zeros(len(rows), bool)
        if self.has("qpos") and self.has("qvel"):
            own_qpos, own_qvel = self.fetch("qpos", rows), self.fetch("qvel", rows)
            stored = np.isfinite(own_qpos).all(axis=1) & np.isfinite(own_qvel).all(axis=1)
            seen = observation[:, : robot.state_size]
            error = np.abs(robot.observe_state(own_qpos, own_qvel) - seen)
            agrees = stored & (error <= STATE_TOLERANCE * (1 + np.abs(seen))).all(axis=1)
            qpos[agrees], qvel[agrees] = own_qpos[agrees], own_qvel[agrees]
            disagrees = stored & ~agrees
        exact = ~(np.abs(qvel) == robot.velocity_limit).any(axis=1)
        return States(
            {"qpos": qpos, "qvel": qvel}, np.ones(len(rows), bool), exact, stored, disagrees
        )

    def _fit_shapes(self) -> None:
        columns = self.source.columns
        lead = "state_action" if "state_action" in columns else "observation"
        for role in (lead, "action"):
            if role not in columns and lead == "observation":
                raise self.refuse(f"has no values for the {role}. Check that it is the right file.")
        self.rows = int((columns[lead].shape or [0])[0])
        require_within(self.path, self.rows, MAX_ROWS, "rows")
        if not self.rows:
            raise self.refuse("holds no rows. Check that it is the right file.")
        for role, column in columns.items():
            if role != "episode" and column.dtype.kind not in "biuf":
                raise self.refuse(f"the {role} is of type {column.dtype}. Save it as numbers.")
            one_each = role in WIDE_ROLES or np.prod(column.shape) == self.rows
            if column.shape[:1] != (self.rows,) or not one_each:
                raise self.refuse(
                    f"has {self.rows:,} rows, but the {role} has shape {column.shape}. "
                    f"Give one for each row, or leave it out with --key {role}=."
                )

    def _fit_widths(self) -> None:
        columns, spec, robot = self.source.columns, self.task.spec, self.task.robot
        widths = {k: int(np.prod(columns[k].shape[1:])) for k in WIDE_ROLES if k in columns}
        total = widths.pop("state_action", None)
        if total is not None:
            widths = {"observation": total - spec.action_size, "action": spec.action_size}
        size = widths["observation"]
        kept: np.ndarray | slice | None = slice(size)
        if size != spec.observation_size:
            kept, self.mapped_from = robot.columns_from(size) if robot else None, size
        if kept is None or widths["action"] != spec.action_size:
            raise self._wrong_width(size, widths["action"], total)
        if total is not None:
            matrix = columns["state_action"]
            self._wide = {"observation": (matrix, kept), "action": (matrix, slice(size, None))}
            return
        due = {"next_observation": size, **self.task.state_widths}
        for role, width in widths.items():
            if width != due.get(role, width):
                raise self.refuse(
                    f"its {role} has {width} values, and {spec.env} has {due[role]}. "
                    f"Leave it out with --key {role}=."
                )
            self._wide[role] = columns[role], kept if role.endswith("observation") else slice(None)

    def _wrong_width(self, observations: int, actions: int, total: int | None) -> DemograftError:
        spec = self.task.spec
        others = (make_task(env).spec for env in ROBOTS)
        fitting = [
            each.env
            for each in others
            if each.observation_size + each.action_size == observations + actions
            and (total is not None or each.action_size == actions)
        ]
        found = (
            f"{observations} observation and {actions} action values"
            if total is None
            else f"{total} values"
        )
        return self.refuse(
            f"a row has the wrong width: {found}, where {spec.env} has {spec.observation_size} "
            f"observation and {spec.action_size} action values "
            f"({spec.observation_size + spec.action_size} in all). "
            + (
                f"That width fits {', '.join(fitting)}: check --env."
                if fitting
                else "Check --env and --env-arg."
            )
        )

    def _vector(self, role: str, absent: float = np.nan) -> np.ndarray:
        if role not in self.source.columns:
            return np.broadcast_to(np.float32(absent), self.rows)
        with np.errstate(over="ignore"):
            return np.asarray(self.source.columns[role][:], np.float32).reshape(self.rows)

    def _flag(self, role: str, absent: int = 0) -> np.ndarray:
        values = self._vector(role, absent)
        if (bad := np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))).size:
            raise self.refuse(
                f"the {role} flag of {self.place(bad[0])} is {values[bad[0]]:g}. Flags are 0 or 1."
            )
        return values != 0 if absent else values == 1

    def _counts(self) -> np.ndarray:
        values = self._vector("count", 1)
        if (bad := np.flatnonzero(~((values >= 1) & (values <= 2**24) & (values % 1 == 0)))).size:
            raise self.refuse(
                f"the count of {self.place(bad[0])} is {values[bad[0]]:g}, which is no number of "
                "repeats. Leave the column out with --key count=."
            )
        return values.astype(np.int32)

    def _declared_ends(self) -> np.ndarray:
        ends = self.terminated | self.truncated | self._flag("end") | ~self._flag("mask", absent=1)
        ends[:-1] |= self._flag("start")[1:] | (np.diff(self._vector("step")) < 0)
        if "episode" in self.source.columns:
            ends[:-1] |= self._episode_changes()
        ends[-1] = True
        return ends

    def _episode_changes(self) -> np.ndarray:
        numbers, labels = pd.factorize(np.reshape(self.source.columns["episode"][:], self.rows))
        if numbers.min() < 0:
            raise self.refuse(f"{self.place(int(numbers.argmin()))} has no episode. Fill it in.")
        steps = np.diff(numbers)  # numbered in order of appearance, so a step back is a return
        if (back := np.flatnonzero(steps < 0) + 1).size:
            raise self.refuse(
                f"episode {labels[numbers[back[0]]]} comes back at {self.place(back[0])}. Sort the "
                "rows by episode and step, or leave the column out with --key episode=."
            )
        return steps > 0
