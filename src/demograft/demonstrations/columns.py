"""Fitting a file's columns to a task: their shapes and widths, and reading them by row."""

import math
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from gymnasium import Space

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.limits import MAX_ROWS, require_within
from demograft.formats.names import NAME_ROLES
from demograft.formats.source import (
    BLOCK_ROWS,
    Column,
    FlatFile,
    Request,
    Source,
    is_optional,
    is_wide,
)
from demograft.simulation.task import Task
from demograft.simulation.tasks import ROBOTS, make_task

MOST_PARTS = 12  # of an observation, among which those that a file lacks are looked for
GAP_ROWS = 1024  # rows nearer than this are fetched in one read
OBSERVATIONS = ("observation", "next_observation")


@dataclass(frozen=True)
class WideColumn:
    """A vector for each row. It stays in its file, and is read a run of rows at a time."""

    column: Column
    kept: np.ndarray | slice  # of the stored vector's entries
    at: np.ndarray | None = None  # the stored row of each row, or -1 for none; None if the same

    @property
    def width(self) -> int:
        return len(np.arange(math.prod(self.column.shape[1:]))[self.kept])

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), width) in float64, and NaN where a row has no value."""
        stored = rows if self.at is None else self.at[rows]
        if len(stored) and (stored[0] < 0 or (np.diff(stored) < 0).any()):
            wanted, places = np.unique(stored.clip(0), return_inverse=True)
            return np.where(stored[:, None] < 0, np.nan, self._read(wanted)[places])
        return self._read(stored)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        width = math.prod(self.column.shape[1:])
        if 0 < len(rows) <= 4 * BLOCK_ROWS and (np.diff(rows) == 1).all():  # a plain run of rows
            run = np.reshape(self.column[rows[0] : rows[-1] + 1], (-1, width))
            return run[:, self.kept].astype(np.float64)
        cuts = (np.diff(rows) > GAP_ROWS) | (np.diff(rows // (4 * BLOCK_ROWS)) > 0)
        runs = [run for run in np.split(rows, np.flatnonzero(cuts) + 1) if len(run)]
        parts = [self.column[r[0] : r[-1] + 1][r - r[0]].reshape(-1, width) for r in runs]
        return np.concatenate([np.empty((0, width)), *parts], dtype=np.float64)[:, self.kept]

    def taking(self, rows: np.ndarray) -> "WideColumn":
        """The column whose row i is row `rows[i]` of this one, or has no value if that is -1."""
        return replace(self, at=rows if self.at is None else np.where(rows < 0, -1, self.at[rows]))

    def reordered(self, order: np.ndarray, request: Request) -> "WideColumn":
        """Like `taking` for a permutation, but copied, so that runs of rows are quick to read."""
        path, shape = request.temporary_folder() / "rows", (len(order), self.width)
        copy, places = mapped_array(path, shape), np.argsort(order)
        for start in range(0, len(order), BLOCK_ROWS):
            rows = np.arange(start, min(start + BLOCK_ROWS, len(order)))
            copy[places[rows]] = self.fetch(rows)
        copy.flush()
        return WideColumn(FlatFile(path, 0, shape, np.dtype(np.float64)), slice(None))


def mapped_array(path: Path, shape: tuple[int, int]) -> np.memmap:
    """An array of zeros in a new file. They are written out, since a full disk would otherwise
    kill the process when it first touches a page."""
    with path.open("wb") as file:
        for start in range(0, shape[0], BLOCK_ROWS):
            file.write(np.zeros((min(BLOCK_ROWS, shape[0] - start), shape[1])).tobytes())
    return np.memmap(path, np.float64, "r+", shape=shape)


def count_rows(request: Request, source: Source) -> int:
    """The number of rows, once every column is found to have one entry for each."""
    columns = source.columns
    lead = "state_action" if "state_action" in columns else "observation"
    for role in (lead, "action"):
        if role not in columns and lead == "observation":
            raise request.refuse(f"has no values for the {role}. Check that it is the right file.")
    rows = int((columns[lead].shape or [0])[0])
    require_within(request.path, rows, MAX_ROWS, "rows")
    if not rows:
        raise request.refuse("holds no rows. Check that it is the right file.")
    for role, column in list(columns.items()):
        if role == "success" and column.dtype.kind not in "biuf":
            del columns[role]
            continue
        if role not in NAME_ROLES and column.dtype.kind not in "biuf":
            raise request.refuse(f"the {role} is of type {column.dtype}. Save it as numbers.")
        if column.shape[:1] == (rows,) and (is_wide(role) or math.prod(column.shape) == rows):
            continue
        if not is_optional(role):
            raise request.refuse(
                f"has {rows:,} rows, but the {role} has shape {column.shape}. "
                f"Give one for each row, or leave it out with --key {role}=."
            )
        if role == "seed" and math.prod(column.shape) <= rows:  # one for each episode, perhaps
            source.episode_seeds = np.ravel(column[:] if column.shape else column)
        del columns[role]
    return rows


def wide_columns(
    request: Request, source: Source, task: Task
) -> tuple[dict[str, WideColumn], int | None]:
    """The wide columns by role, and the file's observation width if it is another version's."""
    columns, spec = source.columns, task.spec
    widths = {role: math.prod(each.shape[1:]) for role, each in columns.items() if is_wide(role)}
    total = widths.pop("state_action", None)
    if total is not None:
        widths = {"observation": total - spec.action_size, "action": spec.action_size}
    size, mapped_from = widths["observation"], None
    kept: np.ndarray | slice | None = slice(size)
    if size != spec.observation_size:
        kept = task.observed_state.columns_from(size) if task.observed_state else None
        mapped_from = size
        if total is None and (lacked := unrecorded_parts(task, size)):
            # Until replays fill those parts in, they repeat another column.
            is_recorded = ~columns_of(spec.observations, lacked)
            kept = (np.cumsum(is_recorded) - 1).clip(0)
    if kept is None or widths["action"] != spec.action_size:
        raise _wrong_width(request, source, task, size, widths["action"], total)
    if total is not None:
        matrix = columns["state_action"]
        action = WideColumn(matrix, slice(size, None))
        return {"observation": WideColumn(matrix, kept), "action": action}, mapped_from
    # A simulator_state of another width may hold the parts of a state, which recovery sorts out.
    due = {"next_observation": size} | {k: task.state_widths.get(k) for k in ("qpos", "qvel")}
    wide = {}
    for role, width in widths.items():
        if due.get(role) not in (None, width):
            raise wrong_state_width(request, task, role, width, due[role])
        wide[role] = WideColumn(columns[role], kept if role in OBSERVATIONS else slice(None))
    return wide, mapped_from


def unrecorded_parts(task: Task, size: int | None) -> list[str]:
    """The parts of the task's observation that one of `size` values lacks, if widths tell which."""
    space, names = task.spec.observations, spaces.leaf_names(task.spec.observations)
    if not size or task.state_is_whole or not task.installed or len(names) > MOST_PARTS:
        return []
    widths = dict(zip(names, map(spaces.width, spaces.leaves(space))))
    choices = (each for count in range(1, len(names)) for each in combinations(names, count))
    lacked = task.spec.observation_size - size
    fitting = [each for each in choices if sum(widths[name] for name in each) == lacked]
    return list(fitting[0]) if len(fitting) == 1 else []


def columns_of(space: Space, parts: list[str]) -> np.ndarray:
    """Mark the columns of these parts."""
    widths = [spaces.width(leaf) for leaf in spaces.leaves(space)]
    return np.repeat([name in parts for name in spaces.leaf_names(space)], widths)


def wrong_state_width(
    request: Request, task: Task, role: str, width: int, due: int | None
) -> DemograftError:
    return request.refuse(
        f"its {role} has {width} values, and {task.spec.name} has {due}. "
        f"Leave it out with --key {role}=."
    )


def _has_widths(task: Task, total: int, actions: int | None) -> bool:
    spec = task.spec
    return spec.observation_size + spec.action_size == total and actions in (None, spec.action_size)


def fitting_robots(total: int, actions: int | None = None) -> str:
    """The built-in tasks whose observation and action have `total` values together, as a list."""
    return ", ".join(env for env in ROBOTS if _has_widths(make_task(env), total, actions))


def _wrong_width(
    request: Request, source: Source, task: Task, observations: int, actions: int, total: int | None
) -> DemograftError:
    spec = task.spec

    def fits(other: Task) -> bool:
        return _has_widths(other, observations + actions, actions if total is None else None)

    fitting = fitting_robots(observations + actions, actions if total is None else None)
    advice = f"That width fits {fitting}: check --env." if fitting else "Check --env and --env-arg."
    if task.observed_state:  # an argument that changes what the task observes
        for name, value in task.arguments.items():
            changed = spec.env_args | {name: not value}
            if isinstance(value, bool) and fits(make_task(spec.env, changed)):
                advice = f"It fits with --env-arg {name}={str(not value).lower()}."
    if len(parts := source.observation_parts) > 1 and actions == spec.action_size:
        listed = ", ".join(f"{name} ({width})" for name, width in parts.items())
        advice += f" The observation joins {listed}: choose with --key observation=NAME,NAME."
    found = f"{observations} observation and {actions} action values"
    return request.refuse(
        f"a row has the wrong width: {found if total is None else f'{total} values'}, where "
        f"{spec.env} has {spec.observation_size} observation and {spec.action_size} action values "
        f"({spec.observation_size + spec.action_size} in all). {advice}"
    )
