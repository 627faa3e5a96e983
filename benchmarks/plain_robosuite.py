"""A policy's success rate in plain robosuite, with none of demograft's adapter.

A policy that sees cameras gets robosuite's own frames, turned upright, and needs MUJOCO_GL set.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import demograft

GROUPS = ("robot0_proprio-state", "object-state", "robot1_proprio-state")


def make(task: str, env_args: dict, cameras: dict | None = None):
    """robosuite's environment. `cameras` gives the shape of each one's frames."""
    import robosuite
    from robosuite.controllers.composite import composite_controller_factory as factory

    arguments, cameras = {"robots": "Panda", **env_args}, cameras or {}
    if config := arguments.get("controller_configs"):  # which may be in robosuite 1.4's spelling
        robot = str(np.ravel(arguments["robots"])[0])
        composite = factory.refactor_composite_controller_config(config, robot, ["right"])
        arguments["controller_configs"] = composite
    if cameras:
        heights, widths, _ = map(list, zip(*cameras.values()))
        arguments |= {"camera_heights": heights, "camera_widths": widths}
        arguments["camera_names"] = list(cameras)
    sees = {"has_offscreen_renderer": bool(cameras), "use_camera_obs": bool(cameras)}
    return robosuite.make(task, **arguments | sees, renderer="mujoco")


def reset(env, seed: int) -> dict:
    """A hard reset. The generator is seeded in place, since robosuite's samplers refer to it."""
    env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    return env.reset()


def flat(seen: dict) -> np.ndarray:
    return np.concatenate([seen[name] for name in GROUPS if name in seen])


def episodes(
    policy: Path | str, env_args: dict, count: int, seed: int, task: str = "Lift"
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The observations and successes in the scenes `seed`, `seed + 1`, ..., up to the `horizon`."""
    loaded = demograft.load_policy(policy)
    pixels = getattr(loaded.observation_space, "spaces", {}).get("pixels", {})
    cameras = {name: space.shape for name, space in pixels.items()}
    env = make(task, env_args, cameras)
    for scene in range(seed, seed + count):
        seen, state, ended, rows = reset(env, scene), None, False, []
        while not ended:
            frames = {name: seen[f"{name}_image"][::-1] for name in cameras}
            observation = {"state": flat(seen), "pixels": frames} if cameras else flat(seen)
            action, state = loaded.predict(observation, state)
            seen, _, ended, _ = env.step(action)
            rows.append((flat(seen), bool(env._check_success())))
        yield tuple(map(np.array, zip(*rows)))
    env.close()


def success_rate(
    policy: Path | str, env_args: dict, count: int, seed: int, task: str = "Lift"
) -> float:
    """The share of those that end in success."""
    return np.mean([succeeds[-1] for _, succeeds in episodes(policy, env_args, count, seed, task)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path)
    parser.add_argument("--task", default="Lift")
    parser.add_argument("--env-args", type=json.loads, default={}, help="as JSON")
    parser.add_argument("--episodes", dest="count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    print(f"{success_rate(**vars(parser.parse_args())):.0%}")
