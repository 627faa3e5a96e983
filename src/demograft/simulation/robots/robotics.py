"""Gymnasium-Robotics, which is an extra: its ids, and which of them have a batched task."""

import io
from contextlib import redirect_stderr
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from gymnasium.envs.registration import EnvSpec

from demograft.simulation.robots.fetch import Fetch
from demograft.simulation.robots.goal_task import GoalTask
from demograft.simulation.robots.maze import Maze

PACKAGE = "gymnasium_robotics"
FAMILIES = ("fetch", "pointmaze", "antmaze", "hand", "adroit", "franka")
ENTRY_POINTS: dict[str, type[GoalTask]] = {
    f"{PACKAGE}.envs.maze.point_maze:PointMazeEnv": Maze,
    f"{PACKAGE}.envs.fetch.reach:MujocoFetchReachEnv": Fetch,
    f"{PACKAGE}.envs.fetch.push:MujocoFetchPushEnv": Fetch,
    f"{PACKAGE}.envs.fetch.pick_and_place:MujocoFetchPickAndPlaceEnv": Fetch,
    f"{PACKAGE}.envs.fetch.slide:MujocoFetchSlideEnv": Fetch,
}


def is_named(env: str) -> bool:
    return env.lower().removeprefix(f"{PACKAGE}:").startswith(FAMILIES)


def is_installed() -> bool:
    return find_spec(PACKAGE) is not None


def register(env: str) -> None:
    """Make its ids known to Gymnasium, if `env` may be one."""
    if is_named(env) and is_installed():
        with redirect_stderr(io.StringIO()):  # it prints news of other tasks
            import_module(PACKAGE)


def batched_form(source: EnvSpec, args: dict[str, Any]) -> tuple[type[GoalTask], dict] | None:
    """The class and all its arguments. Any further argument leaves the task to Gymnasium."""
    kind = ENTRY_POINTS.get(str(source.entry_point))
    if kind is None or not args.keys() <= kind.model_fields.keys() - {"twin", "frame_skip"}:
        return None
    registered = {"twin": source.id, "max_episode_steps": source.max_episode_steps}
    return kind, source.kwargs | registered | args
