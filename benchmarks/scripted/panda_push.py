"""One scripted episode of panda-gym's arm, which pushes a cube to a goal on the table."""

import tempfile
from importlib import import_module
from pathlib import Path

import gymnasium
import numpy as np

import demograft

ENV, ENV_ARGS = "PandaPush-v3", {}
STEP = 0.05  # metres, by which an action of 1 moves the hand's target
BEHIND, CLEAR, LOW = 0.05, 0.07, 0.015  # the hand's distance from the cube, and its two heights
PUSH = 0.025  # metres a step


def act(observation: dict[str, np.ndarray]) -> np.ndarray:
    """Go over the cube to its far side from the goal, come down, and push."""
    hand, cube = observation["observation"][:3], observation["achieved_goal"][:2]
    ahead = observation["desired_goal"][:2] - cube
    ahead /= np.hypot(*ahead)
    along = ((hand[:2] - cube) * ahead).sum()
    aside = hand[:2] - cube - along * ahead
    if along > -0.015 or np.hypot(*aside) > 0.02:
        is_in_the_way = hand[2] < CLEAR - 0.02
        target = [*(hand[:2] if is_in_the_way else cube - BEHIND * ahead), CLEAR]
    elif hand[2] > LOW + 0.015:
        target = [*(cube - BEHIND * ahead), LOW]
    else:
        target = [*(hand[:2] - aside + PUSH * ahead), LOW]
    return np.float32((target - hand) / STEP).clip(-1, 1)


def demonstrate(seed: int, out: Path) -> None:
    """Play the episode of this `seed`, and load it into the table `out`."""
    import_module("panda_gym")
    env = gymnasium.make(ENV, **ENV_ARGS)
    observation, _ = env.reset(seed=seed)
    rows, ended = [], False
    while not ended:
        action = act(observation)
        flat = gymnasium.spaces.flatten(env.observation_space, observation)
        observation, reward, terminated, truncated, info = env.step(action)
        rows.append((flat, action, reward, terminated, truncated))
        ended = terminated or truncated
    env.close()
    if not info["is_success"]:
        raise RuntimeError(f"The script did not push the cube to its goal with seed {seed}.")
    names = ("observations", "actions", "rewards", "terminations", "truncations")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "episode.npz"
        np.savez(file, **dict(zip(names, map(np.array, zip(*rows)))))
        demograft.load(file, env=ENV, env_args=ENV_ARGS, out=out)
