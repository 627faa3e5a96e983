"""Meta-World with its success as the only reward, and demonstrations by its scripted policies.

Importing this registers `meta_world:Sparse-v0`, whose argument `env_name` names the task.
"""

import warnings
from pathlib import Path

import gymnasium as gym
import metaworld
import numpy as np
from metaworld.policies import ENV_POLICY_MAP

ENV = "meta_world:Sparse-v0"
FIRST_SEED = 10**6  # far from the seeds of an evaluation
TASKS = sorted(name.removesuffix("-v3") for name in ENV_POLICY_MAP)


class SuccessReward(gym.Wrapper):
    """Pays 1 for each step that succeeds. Meta-World ignores the seed of a reset and has only 50
    scenes for each task, so this also makes every reset draw a new scene from its seed."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        if seed is not None:
            self.unwrapped.np_random = np.random.default_rng(seed)
        return self.env.reset(options=options)

    def step(self, action: np.ndarray) -> tuple:
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(info["success"]), terminated, truncated, info


def make(env_name: str, render_mode: str | None = None) -> gym.Env:
    env = metaworld.env_dict.ALL_V3_ENVIRONMENTS[env_name](render_mode=render_mode)
    env._set_task_called, env.seeded_rand_vec = True, True
    env._partially_observable = env._freeze_rand_vec = False
    del env.sawyer_observation_space  # it was cached while the goal was hidden
    env.observation_space = env.sawyer_observation_space
    return SuccessReward(env)


def arguments(task: str) -> dict:
    return {"env_name": f"{task}-v3", "max_episode_steps": 200}


def write_demonstrations(env_name: str, path: Path, episodes: int) -> None:
    """Write the scripted policy's first successful episodes, each cut at its success."""
    env, script = make(env_name), ENV_POLICY_MAP[env_name]()
    rows: list[tuple] = []
    seed = FIRST_SEED
    while sum(row[-1] for row in rows) < episodes:
        (observation, _), episode, reward = env.reset(seed=seed), [], 0.0
        while not reward and len(episode) < env.unwrapped.max_path_length:
            with warnings.catch_warnings(action="ignore"):  # about its own large gains
                action = script.get_action(observation.copy()).clip(-1, 1)
            following, reward, *_ = env.step(action)
            episode.append((observation, action, reward, following, seed, bool(reward)))
            observation = following
        rows += episode if reward else []
        seed += 1
    names = ("observations", "actions", "rewards", "next_observations", "seed", "timeouts")
    np.savez(path, **dict(zip(names, map(np.array, zip(*rows)))))


gym.register("Sparse-v0", make, max_episode_steps=500, disable_env_checker=True)
