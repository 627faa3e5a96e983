"""Gymnasium-Robotics' PointMaze tasks, as functions of arrays."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import mujoco
import numpy as np
from pydantic import Field, field_validator

from demograft.base.goals import DESIRED, OWN
from demograft.simulation.batched.task import Fields
from demograft.simulation.robots.goal_task import GoalTask, goal_observation
from demograft.trajectories.schema import Rows

RADIUS, TOP_SPEED = 0.45, 5.0  # of a goal; and along each axis
CLEARANCE = 0.1  # the ball's radius, within which of a wall its centre cannot be
MOST_CELLS = 50  # along each side
Cell = Literal[0, 1, "r", "g", "c"]
Row = Annotated[list[Cell], Field(min_length=1, max_length=MOST_CELLS)]


class Grid:
    """Cells of side 1, numbered row by row from the top left. The origin is the middle."""

    def __init__(self, maze_map: list[Row]) -> None:
        self.free = np.array([[cell != 1 for cell in row] for row in maze_map])
        self._corner = np.array([-self.free.shape[1], self.free.shape[0]]) / 2

    def cells(self, points: np.ndarray) -> np.ndarray:
        """A point outside the maze is in the nearest cell."""
        column, row = np.floor((points - self._corner) * [1, -1]).astype(int).T
        return np.ravel_multi_index((row, column), self.free.shape, mode="clip")

    def centres(self, cells: np.ndarray) -> np.ndarray:
        row, column = np.unravel_index(cells, self.free.shape)
        return self._corner + (np.stack([column, row], axis=1) + 0.5) * [1, -1]

    def is_free(self, points: np.ndarray) -> np.ndarray:
        return self.free.ravel()[self.cells(points)]

    def apart(self, points: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """The moves from cell to cell that lead around the walls; infinite if none do."""
        return self._paths[0][self.cells(goals), self.cells(points)]

    def waypoints(self, points: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """The middle of the next cell on the way, or the goal once that is in the next cell."""
        ends = self.cells(goals)
        following = self._paths[1][ends, self.cells(points)]
        direct = (following < 0) | (following == ends)
        return np.where(direct[:, None], goals, self.centres(following.clip(0)))

    def anywhere_in_cell(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        reach = 0.5 - CLEARANCE
        return self.centres(self.cells(points)) + rng.uniform(-reach, reach, points.shape)

    @cached_property
    def _paths(self) -> tuple[np.ndarray, np.ndarray]:
        from scipy.sparse.csgraph import shortest_path  # slow to import

        free, (row, column) = self.free.ravel(), np.indices(self.free.shape).reshape(2, -1)
        touching = np.abs(row - row[:, None]) + np.abs(column - column[:, None]) == 1
        return shortest_path(touching & free & free[:, None], return_predecessors=True)


class Maze(GoalTask):
    maze_map: Annotated[list[Row], Field(min_length=1, max_length=MOST_CELLS)]
    continuing_task: bool = True

    @field_validator("maze_map")
    @classmethod
    def _playable(cls, rows: list[Row]) -> list[Row]:
        """With nowhere to start but the goal's cell, Gymnasium's reset never returns."""
        if len(set(map(len, rows))) > 1:
            raise ValueError("its rows should be of one length")
        cells = dict(enumerate(cell for row in rows for cell in row))
        starts, goals = (
            [i for i in cells if cells[i] in (kind, "c")] or [i for i in cells if cells[i] == 0]
            for kind in "rg"
        )
        if not goals or not starts or (len(starts) == 1 and starts[0] in goals):
            raise ValueError("it needs a cell for the goal, and another to start in")
        return rows

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.maze_map)

    @cached_property
    def model(self) -> mujoco.MjModel:
        model = self.compiled(self.env.tmp_xml_file_path, 2)
        Path(self.env.tmp_xml_file_path).unlink()  # which Gymnasium-Robotics leaves behind
        return model

    def reset(self, rng: np.random.Generator) -> Fields:
        seen = self.first_observation(rng)
        return {"qpos": seen[OWN][:2], "qvel": seen[OWN][2:], "userdata": seen[DESIRED]}

    def prepare(self, action: Any, now: Fields) -> Fields:
        return {"qvel": now["qvel"].clip(-TOP_SPEED, TOP_SPEED)}

    def observe(self, now: Fields) -> Rows:
        return goal_observation(np.hstack([now["qpos"], now["qvel"]]), now["qpos"], now["userdata"])

    def is_reached(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.linalg.norm(achieved - desired, axis=1) <= RADIUS

    def compute_terminated(
        self, achieved: np.ndarray, desired: np.ndarray, info: Any
    ) -> np.ndarray:
        return self.is_reached(achieved, desired) & (not self.continuing_task)

    def is_feasible(self, goals: np.ndarray) -> np.ndarray:
        return self.grid.is_free(goals)

    def viewing(self) -> tuple[dict[str, Any], str]:
        return self.env.point_env.mujoco_renderer.default_cam_config, "target"

    def complete(self, stored: Rows, seen: dict[str, np.ndarray]) -> Rows:
        """The observation is the whole state."""
        qpos, qvel = np.split(seen[OWN], 2, axis=1)
        shown = {"qpos": qpos, "qvel": qvel, "simulator_state": seen[DESIRED]}
        return {k: np.where(np.isnan(stored[k]), values, stored[k]) for k, values in shown.items()}
