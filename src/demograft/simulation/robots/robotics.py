"""Which of Gymnasium-Robotics' ids have a batched task."""

from typing import Any

from gymnasium.envs.registration import EnvSpec

from demograft.simulation.robots.fetch import Fetch
from demograft.simulation.robots.goal_task import GoalTask
from demograft.simulation.robots.maze import Maze

PACKAGE = "gymnasium_robotics"
ENTRY_POINTS: dict[str, type[GoalTask]] = {
    f"{PACKAGE}.envs.maze.point_maze:PointMazeEnv": Maze,
    f"{PACKAGE}.envs.fetch.reach:MujocoFetchReachEnv": Fetch,
    f"{PACKAGE}.envs.fetch.push:MujocoFetchPushEnv": Fetch,
    f"{PACKAGE}.envs.fetch.pick_and_place:MujocoFetchPickAndPlaceEnv": Fetch,
    f"{PACKAGE}.envs.fetch.slide:MujocoFetchSlideEnv": Fetch,
}


def batched_form(source: EnvSpec, args: dict[str, Any]) -> tuple[type[GoalTask], dict] | None:
    """The class and all its arguments. Any further argument leaves the task to Gymnasium."""
    kind = ENTRY_POINTS.get(str(source.entry_point))
    if kind is None or not args.keys() <= kind.model_fields.keys() - {"twin", "frame_skip"}:
        return None
    registered = {"twin": source.id, "max_episode_steps": source.max_episode_steps}
    return kind, source.kwargs | registered | args
