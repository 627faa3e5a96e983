"""A turret on a rail has three shots and three seconds to hit a drifting target.

It moves (left, not, right), aims (the speeds of yaw and pitch) and fires (no, yes). It cannot turn
far, so a target to the side needs it to move. The task is here twice: as an ordinary Gymnasium
environment, and as the batched task that demograft runs. `demograft check-env` compares them.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.spaces import Box, Dict, Discrete

import demograft

XML = Path(__file__).with_name("turret.xml")
ACTIONS = Dict(
    # The barrel sinks faster than it rises.
    aim=Box(np.array([-1.5, -1.5], np.float32), np.array([1.5, 0.8], np.float32)),
    fire=Discrete(2),
    move=Discrete(3, start=-1),
)
STEPS, FRAME_SKIP, SHOTS = 60, 2, 3
RANGE, SPEED = 4.0, 2.0  # to the targets' plane, in m; of the cart, in m/s
HIT_REWARD, SHOT_COST, STEP_COST = 100.0, 10.0, 0.5

Fields = Mapping[str, np.ndarray]


def draw_start(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`qpos` and `qvel` of the cart, yaw, pitch, and the target's x and z."""
    qpos = rng.uniform([-1, 0, 0, -2.5, 0.5], [1, 0, 0, 2.5, 2])
    return qpos, rng.uniform([0, 0, 0, -0.5, -0.15], [0, 0, 0, 0.5, 0.15])


def miss(qpos: np.ndarray) -> np.ndarray:
    """From where a shot would cross the targets' plane to the target, as (..., 2) in m."""
    cart, yaw, pitch, x, z = qpos.T
    shot = cart + RANGE * np.tan(yaw), RANGE * np.tan(pitch) / np.cos(yaw)
    return np.stack([x - shot[0], z - shot[1]], axis=-1)


class TurretEnv(MujocoEnv):
    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 20}

    def __init__(self, radius: float = 0.2, **rendering: Any) -> None:
        super().__init__(str(XML), FRAME_SKIP, Box(-np.inf, np.inf, (13,), np.float64), **rendering)
        self.action_space, self.radius = ACTIONS, radius

    def reset_model(self) -> np.ndarray:
        self.set_state(*draw_start(self.np_random))
        return self._observe()

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        self.do_simulation(np.array([SPEED * action["move"], *action["aim"]]), self.frame_skip)
        hit = bool(action["fire"] and np.linalg.norm(miss(self.data.qpos)) < self.radius)
        self.data.userdata += action["fire"], hit
        reward = HIT_REWARD * hit - SHOT_COST * action["fire"] - STEP_COST
        terminated = bool(hit or self.data.userdata[0] >= SHOTS)
        return self._observe(), reward, terminated, False, {"is_success": hit}

    def _observe(self) -> np.ndarray:
        data = self.data
        return np.concatenate([miss(data.qpos), data.qpos, data.qvel, data.userdata[:1]])


class Turret(demograft.BatchedTask):
    xml = XML
    action_space = ACTIONS

    max_episode_steps: int = STEPS
    frame_skip: int = FRAME_SKIP
    radius: float = 0.2  # of the target, in m

    def reset(self, rng: np.random.Generator) -> Fields:
        qpos, qvel = draw_start(rng)
        return {"qpos": qpos, "qvel": qvel}

    def control(self, action: Fields, now: Fields) -> np.ndarray:
        return np.column_stack([SPEED * action["move"], action["aim"]])

    def update(self, action: Fields, now: Fields) -> Fields:
        hit = action["fire"] * (np.linalg.norm(miss(now["qpos"]), axis=1) < self.radius)
        return {"userdata": now["userdata"] + np.column_stack([action["fire"], hit])}

    def observe(self, now: Fields) -> np.ndarray:
        return np.hstack([miss(now["qpos"]), now["qpos"], now["qvel"], now["userdata"][:, :1]])

    def reward(self, before: Fields, action: Fields, now: Fields) -> np.ndarray:
        return HIT_REWARD * self.success(now) - SHOT_COST * action["fire"] - STEP_COST

    def terminated(self, now: Fields) -> np.ndarray:
        return self.success(now) | (now["userdata"][:, 0] >= SHOTS)

    def success(self, now: Fields) -> np.ndarray:
        return now["userdata"][:, 1] > 0


gymnasium.register("Turret-v0", "turret:TurretEnv", max_episode_steps=STEPS)
demograft.register_task("Turret-v0", Turret)
