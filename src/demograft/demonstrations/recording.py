"""One file's rows, fitted to a task. A repair gives a new `Recording`; the file never changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError, reading
from demograft.demonstrations.columns import WideColumn
from demograft.formats.names import quoted
from demograft.formats.source import BLOCK_ROWS, Request, Source
from demograft.simulation.restoring.table_states import is_known
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows, take

STATE_TOLERANCE = 1e-3  # between a stored state and its observation, which may have been rounded
NARROW = ("source_row", "position", "reward", "confidence", "count", "boundary", "inexact")
# Beside the file's own roles, `wide` may have the final observations that had rows of their own,
# and the file's observations where a replay has taken their place.
FINAL, RECORDED_OBSERVATION = "final_observation", "recorded_observation"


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


def place_in(source: Source, row: int) -> str:
    """Where a user finds this row of the file."""
    lines, names = source.columns.get("line"), source.episode_names
    place = f"row {row}" if lines is None else f"line {lines[row]}"
    if not names or "episode" not in source.columns:
        return place
    return f"{place} (episode {quoted(names[int(source.columns['episode'][row])])})"


@dataclass(frozen=True, eq=False)
class Recording:
    """Wide columns stay in the file and are fetched by row; narrow ones are held as arrays."""

    request: Request
    name: str
    source: Source
    task: Task
    wide: Mapping[str, WideColumn]
    flags: Mapping[str, np.ndarray]  # each is true on an episode's last row, once marks are read
    labels: Mapping[str, np.ndarray]  # the other narrow roles, and the masks that repairs leave
    source_row: np.ndarray
    position: np.ndarray  # in the file, once its environments are in order
    reward: np.ndarray
    confidence: np.ndarray
    count: np.ndarray
    boundary: np.ndarray  # the ends of episodes that no flag decides
    inexact: np.ndarray  # the simulator was found not to reproduce the row
    file_reward: np.ndarray  # by `position`, with the rows that repairs drop
    file_rows: int
    mapped_from: int | None  # the file's observation width, if it is another version's
    # The simulator's action is scale × the file's + offset.
    action_map: tuple[np.ndarray | float, np.ndarray | float] = (1.0, 0.0)
    restarts: bool = False  # whether its step numbers or its clock start again with each episode

    @property
    def rows(self) -> int:
        return len(self.source_row)

    @property
    def path(self) -> Path:
        return self.request.path

    def refuse(self, cause: str) -> DemograftError:
        return self.request.refuse(cause)

    @cached_property
    def ends(self) -> np.ndarray:
        """Which rows are the last of their episode."""
        flags = (values for role, values in self.flags.items() if role != "start")
        return np.asarray(np.logical_or.reduce([self.boundary, *flags]))

    @property
    def marks_every_end(self) -> bool:
        """A file with only terminations, or with flags that are never set, may hide time-outs."""
        others = (values[:-1].any() for role, values in self.flags.items() if role != "terminated")
        return "episode" in self.labels or self.restarts or any(others)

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
        return place_in(self.source, self.source_row[row])

    def mask(self, rows: np.ndarray) -> np.ndarray:
        """True at these rows."""
        mask = np.zeros(self.rows, bool)
        mask[rows] = True
        return mask

    def has(self, role: str) -> bool:
        return role in self.wide

    def blocks(self) -> Iterator[np.ndarray]:
        for start in range(0, self.rows, BLOCK_ROWS):
            yield np.arange(start, min(start + BLOCK_ROWS, self.rows))

    def fetch(self, role: str, rows: np.ndarray) -> np.ndarray:
        """(len(rows), width) in float64. A role that the file lacks is NaN."""
        spec, is_observation = self.task.spec, role.endswith("observation")
        if role not in self.wide:
            width = spec.observation_size if is_observation else self.task.state_widths.get(role, 0)
            return np.full((len(rows), width), np.nan)
        with reading(self.path, self.source.format):
            values = self.wide[role].fetch(rows)
        if role == "action":
            scale, offset = self.action_map
            return np.asarray(scale * values + (offset - spaces.first_choices(spec.actions)))
        if is_observation and (first := spaces.first_choices(spec.observations)).any():
            values -= first
        return values

    def actions(self, rows: np.ndarray) -> np.ndarray:
        """As the simulator is given them."""
        return self.clipped(self.fetch("action", rows))

    def clipped(self, action: np.ndarray) -> np.ndarray:
        return action.clip(*spaces.bounds(self.task.spec.actions)).astype(np.float32)

    def recorded_next(self, rows: np.ndarray) -> np.ndarray:
        """The next observations that the file gives for these rows, and NaN for the others."""
        stored = self.fetch("next_observation", rows)
        if self.has(FINAL):
            final = self.fetch(FINAL, rows)
            stored = np.where(np.isnan(final), stored, final)
        stored[~np.isfinite(stored).all(axis=1)] = np.nan
        return stored

    def stored_next(self, rows: np.ndarray) -> np.ndarray:
        """`recorded_next`, without those that a repair has set aside."""
        stored = self.recorded_next(rows)
        stored[self.marked("next_set_aside")[rows]] = np.nan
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

    def in_episode(self, lag: int) -> np.ndarray:
        """For each row i, the row i + lag if that is in the same episode, and otherwise -1."""
        ends = self.ends
        episode, rows = np.cumsum(ends, dtype=np.int32) - ends, np.arange(self.rows) + lag
        inside = rows.clip(0, self.rows - 1)
        return np.where((rows == inside) & (episode[inside] == episode), rows, -1).astype(np.int32)

    def with_mark(self, label: str, mask: np.ndarray) -> Self:
        """The recording in which the rows of `mask` are `marked` too."""
        return replace(self, labels={**self.labels, label: self.marked(label) | mask})

    def with_confidence(self, confidence: np.ndarray, origin: object) -> Self:
        if (bad := np.flatnonzero((confidence < 0) | (confidence > 1))).size:
            raise DemograftError(
                f"{origin}: the confidence of {self.place(bad[0])} is {confidence[bad[0]]:g}. "
                "Scale labels to lie from 0 to 1."
            )
        return replace(self, confidence=confidence)

    def reordered(self, order: np.ndarray, boundary: np.ndarray) -> Self:
        """The rows in another order, which is then the order that `position` counts."""
        with reading(self.path, self.source.format):
            wide = {role: each.reordered(order, self.request) for role, each in self.wide.items()}
        moved, position = self._taking(order, wide), np.arange(self.rows, dtype=np.int32)
        return replace(moved, boundary=boundary, position=position, file_reward=moved.reward)

    def without(self, dropped: np.ndarray) -> Self:
        """The rows that are not in this mask. An episode ends wherever rows are missing."""
        kept = np.flatnonzero(~dropped).astype(np.int32)
        if not len(kept):
            raise self.refuse("holds no transitions. Check that it is the right file.")
        cut = replace(self, boundary=self.boundary | np.append(dropped[1:], True))
        return cut._taking(kept, {role: each.taking(kept) for role, each in self.wide.items()})

    def without_final_rows(self, dropped: np.ndarray) -> Self:
        """`without` for rows at the ends of episodes. The first of each run is its episode's final
        observation, and the run's flags say how the episode ended."""
        first = np.flatnonzero(dropped & ~np.roll(dropped | self.boundary, 1))
        first = first[first > 0]
        run_ends = np.flatnonzero(dropped & (self.boundary | ~np.roll(dropped, -1)))
        last = run_ends[np.searchsorted(run_ends, first)]
        flags = {k: v | self.mask(first[v[last]] - 1) for k, v in self.flags.items()}
        at = np.full(self.rows, -1, np.int32)
        at[first - 1] = first
        final = self.wide.get(RECORDED_OBSERVATION, self.wide["observation"]).taking(at)
        if self.has(FINAL):
            final = replace(final, at=np.where(at < 0, self.wide[FINAL].at, final.at))  # type: ignore[arg-type]
        return replace(self, flags=flags, wide={**self.wide, FINAL: final}).without(dropped)

    def _taking(self, rows: np.ndarray, wide: Mapping[str, WideColumn]) -> Self:
        narrow = {name: getattr(self, name)[rows] for name in NARROW}
        flags, labels = take(self.flags, rows), take(self.labels, rows)
        return replace(self, wide=wide, flags=flags, labels=labels, **narrow)
