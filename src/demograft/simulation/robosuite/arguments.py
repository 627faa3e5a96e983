"""The names and arguments of robosuite's tasks, which are plain data that a file may choose."""

import copy
import inspect
import logging
import re
from collections.abc import Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec

from demograft.base.errors import DemograftError
from demograft.simulation import packages

PREFIX = "robosuite:"
HORIZON = 1000  # robosuite's default
# These change no step, or are what the adapter always chooses.
IGNORED = re.compile(
    r"env_name|(has_|render|camera_)\w+|use_(camera|object)_obs|ignore_done|hard_reset|seed"
)
FIXED = {
    "has_offscreen_renderer": False, "use_camera_obs": False, "renderer": "mujoco",
    "ignore_done": True, "hard_reset": False, "seed": 0,
}  # fmt: skip
# robosuite 1.4's words, and 1.5's for the same.
CONFIGURATIONS = {
    "single-arm-opposed": "opposed", "single-arm-parallel": "parallel", "bimanual": "single-robot",
}  # fmt: skip
RENAMED = {
    "mount_types": "base_types", "damping": "damping_ratio",
    "damping_limits": "damping_ratio_limits",
}  # fmt: skip


def is_named(env: str) -> bool:
    return env.startswith(PREFIX)


def imported() -> Any:
    """The robosuite module, whose log would otherwise report on every reset."""
    robosuite = packages.load("robosuite")
    if not hasattr(robosuite, "load_composite_controller_config"):
        raise DemograftError(
            f"needs robosuite 1.5, and {robosuite.__version__} is installed. Run `pip install "
            "--no-deps robosuite==1.5.2`, which also plays the files of older releases."
        )
    logging.getLogger("robosuite_logs").setLevel(logging.ERROR)
    return robosuite


def source(env: str, args: Mapping[str, Any]) -> EnvSpec:
    """How Gymnasium makes the task, whose time limit is its `horizon`."""
    name, horizon = env.removeprefix(PREFIX), args.get("horizon", HORIZON)
    make_arguments(name, args)
    if not (type(horizon) is int and horizon > 0):
        raise DemograftError("argument horizon: should be a whole number from 1.")
    maker = "demograft.simulation.robosuite.environment:RobosuiteEnv"
    return EnvSpec(name, maker, max_episode_steps=horizon, kwargs={"task_name": name})


def plain_arguments(args: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `robosuite.make`'s arguments that can change a step, if they are plain data."""
    kept = {key: value for key, value in args.items() if not IGNORED.fullmatch(key)}
    for key, value in kept.items():
        if not _is_plain({key: value}):
            raise DemograftError(
                f"argument {key!r:.60}: should hold only numbers and names, such as Panda or "
                "OSC_POSE. In the place of a file's path, give its contents."
            )
    return kept


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return _is_plain([*value, *value.values()])
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w-]{1,100}", value, re.ASCII))
    return value is None or (isinstance(value, int | float) and abs(value) < 1e12)


def make_arguments(name: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """What `robosuite.make` takes for this task, in 1.5's spelling and with the default robots."""
    robosuite, made = imported(), _renamed(plain_arguments(args))
    made.pop("max_episode_steps", None)
    tasks, known = robosuite.environments.REGISTERED_ENVS, robosuite.robots.ROBOT_CLASS_MAPPING
    own = sorted(key for key, kind in tasks.items() if kind.__module__.startswith("robosuite."))
    if name not in own:
        raise DemograftError(f"is not one of robosuite's tasks. Choose from {', '.join(own)}.")
    # A task such as PickPlaceCan hands its arguments on to its parent.
    signatures = (inspect.signature(kind.__init__).parameters for kind in tasks[name].__mro__)
    taken = next(each for each in signatures if "robots" in each)
    if unknown := [key for key in made if key not in taken]:
        listed = ", ".join(key for key in taken if key != "self" and not IGNORED.fullmatch(key))
        raise DemograftError(f"argument {unknown[0]}: is unknown. Choose from {listed}.")
    frequency = made.get("control_freq", 20)
    if not (isinstance(frequency, int | float) and 1 <= frequency <= 500):
        raise DemograftError("argument control_freq: should be a number from 1 to 500.")
    robots = made.setdefault("robots", ["Panda", "Panda"] if "TwoArm" in name else "Panda")
    robots = robots if isinstance(robots, list) else [robots]
    if not 1 <= len(robots) <= 2 or any(str(each) not in known for each in robots):
        raise DemograftError(f"argument robots: should be one or two of {', '.join(known)}.")
    if (old := str(made.get("env_configuration"))) in CONFIGURATIONS:
        made["env_configuration"] = CONFIGURATIONS[old]
    configs = made.get("controller_configs")
    if isinstance(configs, list):
        made["controller_configs"] = list(map(_composite, configs, robots))
    elif configs is not None:
        each = [_composite(configs, robot) for robot in robots]
        made["controller_configs"] = each if each[0] != each[-1] else each[0]
    return made


def _renamed(args: Mapping[str, Any]) -> dict[str, Any]:
    return {RENAMED.get(key, key): copy.deepcopy(value) for key, value in args.items()}


def _composite(config: Any, robot: str) -> Any:
    """A controller for the whole robot. robosuite 1.4 has one for the arm, in the world's frame."""
    robosuite = imported()
    if isinstance(config, dict) and isinstance(parts := config.get("body_parts"), dict):
        rest = {name: part for name, part in parts.items() if name != "arms"}
        return config | {"body_parts": parts.get("arms", {}) | rest}  # as its JSON files nest them
    kinds = list(robosuite.ALL_PART_CONTROLLERS)
    if not isinstance(config, dict) or config.get("type") not in kinds:
        raise DemograftError(
            "argument controller_configs: should have `body_parts`, or be like {type: OSC_POSE, "
            f"kp: 150}} with one of {', '.join(kinds)}."
        )
    input_type = "delta" if config.get("control_delta", True) else "absolute"
    arm = robosuite.load_part_controller_config(default_controller=config["type"])
    arm |= {"input_type": input_type, "input_ref_frame": "world"} | _renamed(config)
    arms = robosuite.models.robots.robot_model.REGISTERED_ROBOTS[robot].arms
    factory = robosuite.controllers.composite.composite_controller_factory
    return factory.refactor_composite_controller_config(arm, robot, arms)
