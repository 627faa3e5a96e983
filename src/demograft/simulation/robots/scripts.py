"""Hand-written controllers for the goal tasks. Each maps a batch of observations to actions.

They remember nothing, so they carry on from any state, and a clone can see all that they do.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from demograft.base.goals import DESIRED, OWN
from demograft.simulation.robots.fetch import FINGERS, GRIPPER, OBJECT, Fetch
from demograft.simulation.robots.goal_task import GoalTask
from demograft.simulation.robots.maze import Grid, Maze
from demograft.trajectories.schema import Rows

Script = Callable[[Rows], np.ndarray]
GAIN = 15.0  # action for each metre between the gripper and where it is wanted
UP = np.array([0.0, 0.0, 1.0])


def script_for(task: GoalTask | None) -> Script | None:
    if isinstance(task, Maze):
        return partial(_navigate, task.grid)
    if not isinstance(task, Fetch):
        return None
    scripts = {"FetchReach": _reach, "FetchPick": _pick, "FetchPush": _push, "FetchSlide": _slide}
    return next(script for name, script in scripts.items() if task.twin.startswith(name))


def _navigate(grid: Grid, seen: Rows) -> np.ndarray:
    place, speed = np.split(seen[OWN], 2, axis=1)
    return 10 * (grid.waypoints(place, seen[DESIRED]) - place) - 1.5 * speed


def _reach(seen: Rows) -> np.ndarray:
    return _move(seen, seen[DESIRED])


def _pick(seen: Rows) -> np.ndarray:
    grip, block = seen[OWN][:, GRIPPER], seen[OWN][:, OBJECT]
    aside, around = _length((block - grip)[:, :2]), _length(block - grip) < 0.025
    closed = seen[OWN][:, FINGERS].sum(axis=1, keepdims=True) < 0.055
    hovering = block + UP * np.minimum(2 * (aside - 0.01).clip(0), 0.06)
    wanted = np.where(around & closed, grip + seen[DESIRED] - block, hovering)
    return _move(seen, wanted, fingers=np.where(around, -1, 1))


def _push(seen: Rows) -> np.ndarray:
    return _shove(seen, 0.055, lambda left: np.minimum(left, 0.03) + 0.01 * (left > 0.02) - 0.04)


def _slide(seen: Rows) -> np.ndarray:
    """The puck leaves at the gripper's speed, and slides as far as the square of that."""
    return _shove(seen, 0.06, lambda left: 0.05 * np.sqrt(left) - 0.04)


def _shove(seen: Rows, gap: float, lead: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Get `gap` behind the object, over it if need be, and then aim `lead` beyond its middle."""
    grip, block = seen[OWN][:, GRIPPER], seen[OWN][:, OBJECT]
    way = (seen[DESIRED] - block) * (1 - UP)
    left = _length(way)
    ahead, offset = way / left.clip(1e-9), (grip - block) * (1 - UP)
    behind = -(offset * ahead).sum(axis=1, keepdims=True)
    aside = _length(offset + behind * ahead)
    lined_up = (behind > 0.025) & (aside < 0.02) & (grip[:, 2:] < block[:, 2:] + 0.02)
    in_the_way = (behind < 0.035) & (left > 0.025)
    approach = block - gap * ahead + 0.07 * UP * in_the_way
    climbing = in_the_way & (grip[:, 2:] < block[:, 2:] + 0.035) & (_length(offset) < 0.08)
    approach = np.where(climbing, grip + 0.07 * UP, approach)
    wanted = np.where(lined_up, block + lead(left) * ahead, approach)
    return _move(seen, np.where(left < 0.025, grip, wanted))


def _move(seen: Rows, wanted: np.ndarray, fingers: np.ndarray | int = 0) -> np.ndarray:
    """In a straight line, which clipping each axis alone would bend."""
    step = GAIN * (wanted - seen[OWN][:, GRIPPER])
    step /= np.abs(step).max(axis=1, keepdims=True).clip(1)
    return np.hstack([step, np.broadcast_to(fingers, (len(step), 1))])


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1, keepdims=True)
