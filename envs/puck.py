"""A finger pushes a puck around a gutter and into a pocket. Only the puck's arrival is paid.

This is an ordinary Gymnasium environment, with no code for demograft. Run as a script, it writes
the study's one demonstration: python envs/puck.py data/raw/puck.npz
"""

import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.spaces import Box

XML = Path(__file__).with_name("puck.xml")
STEPS, FRAME_SKIP = 90, 3
POCKET, POCKET_RADIUS = np.array([0.27, -0.25]), 0.08
GUTTER_HALF_WIDTH = 0.08  # it runs from the table's centre to its lower edge


class PuckEnv(MujocoEnv):
    """The action is the finger's velocity. The observation is the puck's place, and its offset
    from the finger. An episode ends when the puck is in the pocket or in the gutter."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 17}

    def __init__(self, **rendering: Any) -> None:
        super().__init__(str(XML), FRAME_SKIP, Box(-1, 1, (4,), np.float64), **rendering)

    def reset_model(self) -> np.ndarray:
        qpos = self.np_random.uniform([-0.48, -0.35, -0.3, -0.25], [-0.42, -0.25, -0.2, -0.15])
        self.set_state(qpos, np.zeros(4))
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        self.do_simulation(action, self.frame_skip)
        puck = self.data.qpos[2:]
        arrived = bool(np.linalg.norm(puck - POCKET) < POCKET_RADIUS)
        lost = bool(abs(puck[0]) < GUTTER_HALF_WIDTH and puck[1] < 0)
        return self._observe(), float(arrived), arrived or lost, False, {"success": arrived}

    def _observe(self) -> np.ndarray:
        finger, puck = self.data.qpos.reshape(2, 2)
        return np.concatenate([puck, puck - finger])


def demonstrate(path: str) -> None:
    """Write one episode of a slow and shaky script, in an easier scene than any reset draws: the
    puck begins clear of the gutter."""
    env, rng, rows = PuckEnv(), np.random.default_rng(0), []
    env.set_state(np.array([-0.4, 0.2, -0.25, 0.2]), np.zeros(4))
    seen, done, waypoints = env._observe(), False, [(0.22, 0.2), POCKET]
    while not done:
        if len(waypoints) > 1 and np.linalg.norm(waypoints[0] - seen[:2]) < 0.06:
            del waypoints[0]
        # It circles the puck until it is behind it, and pushes from there.
        heading, offset = complex(*(waypoints[0] - seen[:2])), complex(*seen[2:])
        ahead, error = offset / abs(offset), np.angle(heading / offset)
        closing = np.clip(20 * (abs(offset) - 0.11) + 0.8 * (abs(error) < 0.4), -1, 1)
        wanted = 0.4 * ahead * (closing - 1j * np.clip(2 * error, -1, 1))
        action = rng.normal([wanted.real, wanted.imag], 0.1).clip(-1, 1).astype(np.float32)
        state = env.data.qpos.copy(), env.data.qvel.copy()
        following, reward, done, *_ = env.step(action)
        rows.append((seen, action, reward, following, done, *state))
        seen = following
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "qpos", "qvel")
    np.savez(path, **dict(zip(names, map(np.array, zip(*rows)))))


gymnasium.register("Puck-v0", "puck:PuckEnv", max_episode_steps=STEPS)

if __name__ == "__main__":
    demonstrate(sys.argv[1])
