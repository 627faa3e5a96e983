"""From an environment id and its arguments to a task that can be simulated."""

import difflib
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import mujoco
import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.spec import TaskSpec
from demograft.simulation import planar, spatial
from demograft.simulation.robot import Robot
from demograft.simulation.simulator import GymnasiumSimulator, RobotSimulator, Simulator

ROBOTS: dict[str, type[Robot]] = {
    "Swimmer-v4": planar.Swimmer,
    "Swimmer-v5": planar.Swimmer,
    "Hopper-v4": planar.HopperV4,
    "Hopper-v5": planar.Hopper,
    "HalfCheetah-v4": planar.HalfCheetah,
    "HalfCheetah-v5": planar.HalfCheetah,
    "Walker2d-v4": planar.Walker2dV4,
    "Walker2d-v5": planar.Walker2d,
    "Ant-v4": spatial.AntV4,
    "Ant-v5": spatial.Ant,
    "Humanoid-v4": spatial.HumanoidV4,
    "Humanoid-v5": spatial.Humanoid,
}
# Gymnasium takes these. A model file would be an input that no hash covers; the rest is rendering.
REFUSED_ARGUMENTS = (
    "xml_file", "main_body", "render_mode", "width", "height", "camera_id", "camera_name",
    "default_camera_config", "max_geom", "visual_options",
)  # fmt: skip


@dataclass(frozen=True)
class Task:
    spec: TaskSpec
    robot: Robot | None = None  # set on the batched path, where states can be restored
    installed: bool = True  # False for a task known only from a dataset's description of it

    def simulator(self, size: int, threads: int = 1) -> Simulator:
        self.require_installed()
        if self.robot is None:
            return GymnasiumSimulator(self.spec, size)
        return self.restorable(size, threads)

    def restorable(self, size: int, threads: int = 1) -> RobotSimulator:
        return RobotSimulator(self.spec, self.require_robot(), size, threads)

    def require_installed(self) -> None:
        if not self.installed:
            raise _unknown(self.spec.env)

    def require_robot(self) -> Robot:
        if self.robot is None:
            names = ", ".join(dict.fromkeys(name[:-3] for name in ROBOTS))
            raise DemograftError(
                f"{self.spec.env}: its simulator state cannot be restored from a demonstration "
                f"row, so nothing can branch from one. That works for {names}. These "
                "demonstrations can still be cloned, with `demograft train bc`."
            )
        return self.robot


def make_task(
    env: str, env_args: Mapping[str, Any] | None = None, described: TaskSpec | None = None
) -> Task:
    """`described` is a dataset's account of its task, which stands in if `env` is not installed."""
    args = json.loads(json.dumps(dict(env_args or {}), sort_keys=True, default=str))
    if env in ROBOTS:
        return _robot_task(env, args)
    if f"{env.rsplit('-v', 1)[0]}-v5" in ROBOTS:
        name = env.rsplit("-v", 1)[0]
        raise DemograftError(
            f"{env}: this version cannot be simulated. Use {name}-v4 or {name}-v5; for files from "
            "older versions, `demograft audit` says which fits better."
        )
    # Only registered ids: Gymnasium would import the module of a "module:Id" read from a file.
    if env in gymnasium.registry:
        return _gymnasium_task(env, args)
    if described is not None and described.env == env:
        return Task(described, installed=False)
    raise _unknown(env)


def task_of(spec: TaskSpec) -> Task:
    return make_task(spec.env, spec.env_args, spec)


def _robot_task(env: str, args: dict[str, Any]) -> Task:
    for name in args:
        if name in REFUSED_ARGUMENTS or (name == "frame_skip" and env.endswith("-v4")):
            raise DemograftError(f"{env} argument {name}: is not supported. Leave it out.")
    robot = ROBOTS[env].parse(args, f"{env} argument ")
    data = mujoco.MjData(robot.model)
    blank = {name: getattr(data, name)[None] for name in ("qpos", "qvel", *robot.derived)}
    observations = gymnasium.spaces.Box(-np.inf, np.inf, robot.observe(blank)[0].shape, np.float64)
    actions = gymnasium.spaces.Box(*robot.model.actuator_ctrlrange.astype(np.float32).T)
    return Task(_spec(env, args, robot.max_episode_steps, observations, actions), robot)


def _gymnasium_task(env: str, args: dict[str, Any]) -> Task:
    if refused := [name for name in args if name in REFUSED_ARGUMENTS]:
        raise DemograftError(f"{env} argument {refused[0]}: is not supported. Leave it out.")
    try:
        with warnings.catch_warnings(action="ignore"):
            made = gymnasium.make(env, **args)
        made.close()
        limit = made.spec.max_episode_steps if made.spec else None
        return Task(_spec(env, args, limit, made.observation_space, made.action_space))
    except Exception as error:  # an environment's constructor may raise anything
        raise DemograftError(f"{env}: cannot be used with arguments {args}: {error}") from error


def _spec(
    env: str,
    args: dict[str, Any],
    limit: int | None,
    observations: gymnasium.Space,
    actions: gymnasium.Space,
) -> TaskSpec:
    return TaskSpec(
        env=env,
        env_args=args,
        max_episode_steps=limit,
        observation_space=spaces.to_json(observations),
        action_space=spaces.to_json(actions),
    )


def _unknown(env: str) -> DemograftError:
    known = {name.lower(): name for name in gymnasium.registry}
    close = difflib.get_close_matches(env.lower(), known, n=1, cutoff=0.75)
    hint = f"Did you mean {known[close[0]]}?" if close else "Use an id that Gymnasium knows."
    return DemograftError(f"{env}: unknown environment. {hint}")
