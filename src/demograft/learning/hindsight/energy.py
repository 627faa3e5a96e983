"""Energy-based prioritisation (Zhao and Tresp, 2018)."""

import numpy as np

from demograft.learning.buffers.priorities import SumTree
from demograft.learning.buffers.replay import ReplayBuffer

GRAVITY = 9.81
MOST_GAIN = 0.5  # the most energy that one step can count for
ENERGY_FLOOR = 0.01  # so that an episode in which nothing moved is still drawn


class EnergyPriority(SumTree):
    """Draws episodes by the energy that their object gained. `position` and `angles` are the
    object's columns in a window, and `dt` is the duration of a step."""

    def __init__(
        self, buffer: ReplayBuffer, position: np.ndarray, angles: np.ndarray, dt: float
    ) -> None:
        super().__init__(buffer)
        self._position, self._angles, self._dt = position, angles, dt

    def add(self, slots: np.ndarray) -> None:
        rows, episode = self.buffer[slots], self.buffer.episode_of(slots)
        change = rows.next_observation.astype(np.float64) - rows.observation
        moved, turned = change[:, self._position], change[:, self._angles]
        turned = (turned + np.pi) % (2 * np.pi) - np.pi
        kinetic = 0.5 * np.square(np.hstack([moved, turned]) / self._dt).sum(axis=1)
        before = np.roll(kinetic, 1) * (np.diff(episode, prepend=-1) == 0)
        lifted = GRAVITY * moved[:, 2] if moved.shape[1] == 3 else 0
        gained = np.bincount(episode, (lifted + kinetic - before).clip(0, MOST_GAIN))
        self.set(slots, (gained + ENERGY_FLOOR)[episode] / np.bincount(episode)[episode])
