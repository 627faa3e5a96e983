"""The default study's task.

This is an ordinary Gymnasium environment, with no code for demograft. Run as a script, it writes
the study's one demonstration: python envs/puck.py data/raw/puck.npz
"""

import sys
from functools import cache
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
FINGER_RADIUS, PUCK_RADIUS = 0.04, 0.06
VIEW = 0.54  # metres from a picture's centre to its nearer edges
TABLE, GUTTER, GREEN = (217, 217, 204), (38, 38, 38), (51, 178, 102)
BLUE, ORANGE = (51, 102, 178), (204, 76, 25)


class PuckEnv(MujocoEnv):
    """A blue finger must push an orange puck around the black gutter and into the green pocket.
    Only the puck's arrival is paid.

    The action is the finger's velocity. The observation is the puck's place, and its offset from
    the finger. An episode ends when the puck is in the pocket or in the gutter.
    """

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

    def render(self) -> Any:
        """The table from above. NumPy draws it, so it needs no OpenGL."""
        if self.render_mode != "rgb_array":
            return super().render()
        picture = empty_table(self.width, self.height).copy()
        finger, puck = self.data.qpos.reshape(2, 2)
        draw_disc(picture, puck, PUCK_RADIUS, ORANGE)
        draw_disc(picture, finger, FINGER_RADIUS, BLUE)
        return picture


@cache
def pixel_centres(width: int, height: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The x of each column, the y of each row, and a pixel's side, all in metres."""
    side = 2 * VIEW / min(width, height)
    x, y = np.arange(width) - (width - 1) / 2, (height - 1) / 2 - np.arange(height)
    return x * side, y * side, side


def paint(picture: np.ndarray, depth: np.ndarray, colour: tuple[int, ...]) -> None:
    """Fill a shape, given how many pixels deep each pixel lies in it. Its edge is blended, so even
    a small picture tells where the shape is to a fraction of a pixel."""
    cover = np.clip(depth + 0.5, 0, 1)[..., None]
    picture[:] = np.rint(picture + cover * (np.array(colour) - picture))


def draw_disc(picture: np.ndarray, at: np.ndarray, radius: float, colour: tuple[int, ...]) -> None:
    x, y, side = pixel_centres(picture.shape[1], picture.shape[0])
    x, y, reach = x - at[0], at[1] - y, (-radius - side, radius + side)
    columns, rows = slice(*x.searchsorted(reach)), slice(*y.searchsorted(reach))
    distance = np.sqrt(x[columns] ** 2 + y[rows, None] ** 2)
    paint(picture[rows, columns], (radius - distance) / side, colour)


@cache
def empty_table(width: int, height: int) -> np.ndarray:
    x, y, side = pixel_centres(width, height)
    x, y, picture = abs(x), y[:, None], np.full((height, width, 3), 255, np.uint8)
    paint(picture, np.minimum(0.5 - x, 0.5 - abs(y)) / side, TABLE)
    paint(picture, np.minimum(GUTTER_HALF_WIDTH - x, 0.25 - abs(y + 0.25)) / side, GUTTER)
    draw_disc(picture, POCKET, POCKET_RADIUS, GREEN)
    return picture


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
