"""Environments as users write them, sound and faulty."""

import dataclasses
import enum
import time
from collections import deque
from pathlib import Path

import gymnasium
import mujoco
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


class Secretive(gymnasium.Env):
    """Its direction is a word, which no snapshot holds."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.heading = 0.0, "east"
        return np.float32([self.place]), {}

    def step(self, action):
        self.place += 1 if self.heading == "east" else -1
        self.heading = "east" if action[0] > 0 else "west"
        return np.float32([self.place]), self.place, False, False, {}


class Gusty(Secretive):
    """It draws from the generator that the whole process shares."""

    def step(self, action):
        self.place += np.random.normal()  # noqa: NPY002
        return super().step(action)


class Bandit(gymnasium.Env):
    """It has no state at all."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


class Gear(enum.Enum):
    LOW, HIGH = "low", "high"


@dataclasses.dataclass(frozen=True)
class Weather:
    wind: float


class Cart:
    __slots__ = ("gear", "motion")

    def __init__(self):
        self.motion, self.gear = np.zeros(2), Gear.LOW


class Errands(gymnasium.Env):
    """State of every Python kind. Only eight actions above 0.99 in a row pick up the key."""

    observation_space, action_space = Box(-np.inf, np.inf, (9,), np.float64), Box(-1, 1, (1,))
    SHOPS = np.array([[1.0, 2], [3, 4], [5, 6]])

    def __init__(self):
        self.cart, self.terrain = Cart(), np.linspace(0, 1, 5000)
        self.speed = self.cart.motion[1:]  # a view, which has to stay one
        self.lifetime = 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.noise = np.random.default_rng(seed)
        self.shop = self.SHOPS[self.np_random.integers(3)]  # a view of a constant
        self.weather, self.cart.gear = Weather(self.np_random.uniform()), Gear.LOW
        self.cart.motion[:], self.delayed, self.last = 0, deque(maxlen=3), None
        self.counts, self.cell = {"steps": 0, "streak": 0, "paid": [0, 0]}, (0, 0)
        self.coins, self.visited, self.log = [0.5, 1.5, 2.5], set(), []
        self.has_key, self.keys = False, []
        return self.observe(), {}

    def step(self, action):
        counts, cart = self.counts, self.cart
        self.delayed.append(action.copy())
        self.speed += self.delayed[0] * (2 if cart.gear is Gear.HIGH else 1) + self.weather.wind
        cart.motion[0] += cart.motion[1] + 0.01 * self.noise.normal()
        cart.gear = Gear.HIGH if action[0] > 0 else Gear.LOW
        counts["steps"] += 1
        counts["streak"] = counts["streak"] + 1 if action[0] > 0.99 else 0
        counts["paid"][counts["steps"] % 2] += float(action[0])
        if counts["streak"] == 8:
            self.has_key = True
            self.keys.append(counts["steps"])
        self.cell = (self.cell[1], int(action[0] * 3))
        self.visited.add(self.cell[1])
        reward = self.coins.pop() if self.coins and action[0] > 0.5 else self.terrain[self.cell[0]]
        reward += 0 if self.last is None else self.last
        self.last, self.when, self.lifetime = action[0], time.perf_counter(), self.lifetime + 1
        self.log.append(reward)
        return self.observe(), reward, False, counts["steps"] >= 60, {}

    def observe(self):
        own = [self.has_key, sum(self.keys), len(self.visited)]
        return np.concatenate([self.cart.motion, self.shop, self.counts["paid"], own])


class Smoothed(gymnasium.ActionWrapper):
    def reset(self, **arguments):
        self.mean = 0
        return super().reset(**arguments)

    def action(self, action):
        self.mean = 0.5 * self.mean + 0.5 * action
        return self.mean


def wrapped_errands():
    timed = gymnasium.wrappers.TimeLimit(Smoothed(Errands()), 30)
    return gymnasium.wrappers.FrameStackObservation(
        gymnasium.wrappers.RecordEpisodeStatistics(timed), 2
    )


gymnasium.register("Errands-v0", Errands, max_episode_steps=30)
gymnasium.register("WrappedErrands-v0", wrapped_errands)


class Crane(gymnasium.Env):
    """MuJoCo with an activation, a mocap body, a push, and a scene and a gravity that resets draw.
    Its reward reads a position from before the step, which MuJoCo leaves a substep behind."""

    observation_space, action_space = Box(-np.inf, np.inf, (8,), np.float64), Box(-1, 1, (2,))
    XML = """<mujoco><worldbody>
      <body name="lure" mocap="true"><geom size=".02" contype="0" conaffinity="0"/></body>
      <body name="tower"><body name="jib"><joint name="swing" axis="0 1 0" damping=".01"/>
        <geom type="capsule" fromto="0 0 0 .3 0 0" size=".02"/><site name="tip" pos=".3 0 0"/>
      </body></body></worldbody>
      <actuator><general joint="swing" dyntype="filter" dynprm=".05"/></actuator></mujoco>"""

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(self.XML)
        self.data = mujoco.MjData(self.model)
        self.tip = self.data.site("tip").xpos

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.model.body("tower").pos[0] = self.np_random.uniform()
        self.model.opt.gravity[2] = self.np_random.uniform(-10, -1)
        mujoco.mj_forward(self.model, self.data)
        return self._get_obs(), {}

    def step(self, action):
        before = self.tip[2]
        self.data.ctrl[0] = action[0]
        self.data.mocap_pos[0, 0] += 0.1 * action[1]
        self.data.qfrc_applied[0] += 0.01 * self.np_random.normal()
        mujoco.mj_step(self.model, self.data, 10)
        return self._get_obs(), self.tip[2] - before, False, False, {}

    def _get_obs(self):
        return np.concatenate([self.data.qpos, self.data.qvel, self.tip, self.data.mocap_pos[0]])


gymnasium.register("Crane-v0", Crane, max_episode_steps=20)
