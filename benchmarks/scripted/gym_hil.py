"""One scripted episode of gym-hil's Panda, which picks up a cube from a random place."""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import demograft

ENV, ENV_ARGS = "gym_hil/PandaPickCube-v0", {"random_block_position": True}
STEP = 0.025  # metres, by which an action of 1 moves the hand's target
OPEN, CLOSE = 0.0, 2.0
ABOVE, NEAR, GRIP_STEPS = 0.05, 0.008, 3


def demonstrate(seed: int, out: Path) -> None:
    """Play the episode of this `seed`, and load it into the table `out`."""
    env = demograft.make_env(ENV, env_args=ENV_ARGS)
    np.random.seed(seed)  # noqa: NPY002  (gym-hil places the cube with the global generator)
    observation, _ = env.reset(seed=seed)
    rows, gripped, ended = [], 0, False
    while not ended:
        way = observation["environment_state"] - observation["agent_pos"][-3:]
        if gripped or np.abs(way).max() < NEAR:
            gripped += 1
            action = np.float32([0, 0, 0.6 * (gripped > GRIP_STEPS), CLOSE])
        else:
            way[2] += ABOVE * (np.abs(way[:2]).max() > NEAR)
            action = np.float32([*(0.4 * way / STEP).clip(-1, 1), OPEN])
        flat = gymnasium.spaces.flatten(env.observation_space, observation)
        observation, reward, terminated, truncated, info = env.step(action)
        rows.append((flat, action, reward, terminated, truncated))
        ended = terminated or truncated
    env.close()
    if not info["succeed"]:
        raise RuntimeError(f"The script did not lift the cube with seed {seed}.")
    names = ("observations", "actions", "rewards", "terminations", "truncations")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "episode.npz"
        np.savez(file, **dict(zip(names, map(np.array, zip(*rows)))))
        demograft.load(file, env=ENV, env_args=ENV_ARGS, out=out)
