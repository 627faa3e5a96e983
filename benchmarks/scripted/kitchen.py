"""One scripted episode of FrankaKitchen, which opens the microwave and then moves the kettle.

They are the first two subtasks of D4RL's kitchen. One takes a grasp and the other a push on a free
body, and neither happens on the way to the other.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import mujoco
import numpy as np

import demograft

ENV, ENV_ARGS = "FrankaKitchen-v1", {"tasks_to_complete": ["microwave", "kettle"]}
OPEN, CLOSE = 1.0, -1.0
STRIDE, NEAR = 0.1, 0.025  # metres that the hand's target leads it by, and that count as there
FULL_SPEED = 0.16  # radians, by which an action of 1 moves a joint's target
SHOULDER = 1  # This joint starts at its limit, and is left there.
DAMPING, GRIP_STEPS = 0.003, 3
AHEAD = np.array([0.5, -0.5, -0.5, -0.5])  # the hand points at the wall, with its fingers level


def targets(data: mujoco.MjData, done: list[str]) -> Iterator[tuple[np.ndarray, float]]:
    """Where the hand is to go at each step, and what its fingers are to do."""
    hand, handle = data.site("end_effector").xpos, data.site("microhandle_site").xpos
    kettle = data.body("kettle").xpos

    def reach(place: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        while np.abs(place - hand).max() > NEAR:
            yield place, OPEN

    yield from reach(handle - [0, 0.1, 0])
    yield from reach(handle.copy())
    yield from [(handle, CLOSE)] * GRIP_STEPS
    while "microwave" not in done:
        x, y, _ = handle - data.joint("microwave").xanchor
        yield handle + 0.2 * np.array([y, -x, 0]), CLOSE
    yield from [(handle, OPEN)] * GRIP_STEPS
    yield from reach(hand + np.array([0.03, -0.1, 0]))
    yield from reach(kettle + np.array([0, -0.2, 0.1]))
    while True:
        yield kettle + np.array([0, 0, 0.1]), OPEN


def joint_speeds(model: mujoco.MjModel, data: mujoco.MjData, target: np.ndarray) -> np.ndarray:
    """The arm's action that moves the hand towards `target`, by damped least squares."""
    site, jacobian = data.site("end_effector"), np.zeros((6, model.nv))
    mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], site.id)
    way, facing, turn = target - site.xpos, np.zeros(4), np.zeros(3)
    mujoco.mju_mat2Quat(facing, site.xmat)
    mujoco.mju_subQuat(turn, AHEAD, facing)
    turn = (site.xmat.reshape(3, 3) * turn).sum(axis=1)
    error = np.append(way * min(1, STRIDE / np.sqrt(np.square(way).sum())), 0.05 * turn)
    arm, weights = jacobian[:, :7] * np.repeat([1, 0.1], 3)[:, None], np.zeros(6)
    arm[:, SHOULDER] = 0
    gram = (arm[:, None] * arm).sum(axis=2) + DAMPING * np.eye(6)
    mujoco.mju_cholFactor(gram, 0)
    mujoco.mju_cholSolve(weights, gram, error)
    speeds = (arm.T * weights).sum(axis=1) / FULL_SPEED
    return speeds / max(1, np.abs(speeds).max())


def demonstrate(seed: int, out: Path) -> None:
    """Play the episode of this `seed`, and load it into the table `out`."""
    env = demograft.make_env(ENV, env_args=ENV_ARGS)
    observation, _ = env.reset(seed=seed)
    kitchen, rows = env.unwrapped, []
    for target, fingers in targets(kitchen.data, kitchen.episode_task_completions):
        action = np.float32([*joint_speeds(kitchen.model, kitchen.data, target), fingers, fingers])
        flat = gymnasium.spaces.flatten(env.observation_space, observation)
        observation, reward, terminated, truncated, _ = env.step(action)
        rows.append((flat, action, reward, terminated, truncated))
        if terminated or truncated:
            break
    env.close()
    if not terminated:
        raise RuntimeError(f"The script did not finish both subtasks with seed {seed}.")
    names = ("observations", "actions", "rewards", "terminations", "truncations")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "episode.npz"
        np.savez(file, **dict(zip(names, map(np.array, zip(*rows)))))
        demograft.load(file, env=ENV, env_args=ENV_ARGS, out=out)
