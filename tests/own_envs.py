"""Environments as users write them, sound and faulty."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import demograft


class Counter(gymnasium.Env):
    """It observes its episode's seed and step, and ends after 1 + seed % 5 steps."""

    observation_space, action_space = Box(0, np.inf, (2,), np.float64), Discrete(2)

    def reset(self, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002 (as many do, which takes 32 bits only)
        self.seen = np.array([seed, 0.0])
        return self.seen, {}

    def step(self, action):
        assert self.seen[1] <= self.seen[0] % 5, "stepped after its end"
        self.seen[1] += 1  # in place
        ended = self.seen[1] > self.seen[0] % 5
        return self.seen, np.ones(1), ended, False, {"success": self.seen[0] % 2} if ended else {}


class Drift(gymnasium.Env):
    """Steer to a goal. `forget` is the part of its state that it fails to restore."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-0.1, 0.3, (1,), np.float64)

    def __init__(self, noise=0.0, forget=None, fails_after=None):
        self.noise, self.forget, self.left = noise, forget, fails_after or np.inf

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = {"place": 0.0, "speed": 0.0, "goal": self.np_random.uniform(), "cost": 0.0}
        return self.observe(), {}

    def observe(self):
        return np.float32([self.state["place"], self.state["goal"]])

    def step(self, action):
        assert self.action_space.contains(action)
        state, self.left = self.state, self.left - 1
        state["place"] += state["speed"] + self.noise * self.np_random.normal()
        state["speed"] += action[0] - 0.1
        before, state["cost"] = state["cost"], abs(state["place"] - state["goal"])
        return self.observe(), before - state["cost"] if self.left > 0 else np.nan, False, False, {}

    def save_state(self):
        return list(self.state.values())

    def restore_state(self, state):
        self.state |= {k: v for k, v in zip(self.state, state) if k != self.forget}


class Match(gymnasium.Env):
    """It shows an action of its own `space`, and pays for each column that is copied."""

    def __init__(self, space, observations=None):
        self.action_space, self.observation_space = space, observations or space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.restore_state([self.np_random.integers(2**24)])
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        ours, shown = (gymnasium.spaces.flatten(self.action_space, x) for x in (action, self.shown))
        return self.reset()[0], -float(np.abs(ours - shown).sum()), False, False, {}

    def save_state(self):
        return [self.key]

    def restore_state(self, state):
        self.key = int(state[0])
        self.observation_space.seed(self.key)
        self.shown = self.observation_space.sample()


class Reacher(demograft.BatchedTask):
    """Gymnasium's Reacher-v5, which reads the positions of bodies."""

    xml = Path(gymnasium.__file__).parent / "envs/mujoco/assets/reacher.xml"
    derived = ("xpos",)

    frame_skip: int = 2
    max_episode_steps: int = 50

    def reset(self, rng):
        qpos = self.model.qpos0 + rng.uniform(-0.1, 0.1, 4)
        qpos[2:] = 1
        while np.linalg.norm(qpos[2:]) >= 0.2:
            qpos[2:] = rng.uniform(-0.2, 0.2, 2)
        return {"qpos": qpos, "qvel": rng.uniform(-0.005, 0.005, 4) * [1, 1, 0, 0]}

    def off(self, now):
        return now["xpos"][:, 3] - now["xpos"][:, 4]

    def observe(self, now):
        angles, goal = now["qpos"][:, :2], now["qpos"][:, 2:]
        seen = [np.cos(angles), np.sin(angles), goal, now["qvel"][:, :2], self.off(now)[:, :2]]
        return np.hstack(seen)

    def reward(self, before, action, now):
        return -np.linalg.norm(self.off(now), axis=1) - np.square(action).sum(axis=1)


gymnasium.register("Drift-v0", Drift, max_episode_steps=12)


class Glide(gymnasium.Env):
    """A goal task: move a point to within 0.1 of a goal. It observes its place and its step."""

    action_space = Box(-1, 1, (2,))
    observation_space = gymnasium.spaces.Dict(
        achieved_goal=Box(-np.inf, np.inf, (2,), np.float64),
        desired_goal=Box(-np.inf, np.inf, (2,), np.float64),
        observation=Box(-np.inf, np.inf, (3,), np.float64),
    )

    def __init__(self, stops=False, fault=None):
        self.stops, self.fault = stops, fault

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.time = self.np_random.uniform(-1, 1, (2, 2)), 0
        return self.observe(), {}

    def observe(self):
        own = np.append(self.place, self.time / 100)
        return {"observation": own, "achieved_goal": self.place, "desired_goal": self.goal}

    def step(self, action):
        self.place, self.time = self.place + 0.3 * action, self.time + 1
        reward = self.compute_reward(self.place, self.goal, {})
        ended = self.compute_terminated(self.place, self.goal, {})
        cost = 0.5 * (self.fault == "cost")
        return self.observe(), reward - cost, ended, False, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        axis = None if self.fault == "one pair" else -1
        return -1.0 * (np.linalg.norm(achieved - desired, axis=axis) > 0.1)

    def compute_terminated(self, achieved, desired, info):
        return self.stops and np.linalg.norm(achieved - desired) <= 0.1


def sideways(achieved, desired):
    """A user's distance."""
    return np.abs(achieved - desired)[:, 0]


gymnasium.register("Glide-v0", Glide, max_episode_steps=10)


def rise(observation, action, next_observation):
    """A user's reward."""
    return next_observation[:, 0] - observation[:, 0] - action[:, 0]


def one_reward(observation, action, next_observation):
    return np.square(action).sum()


def undefined_reward(observation, action, next_observation):
    return np.where(np.arange(len(action)) == 2, np.nan, 0)
