"""Walker2d's observations as gait readings: foot contacts, joint angles and speed."""

import numpy as np

from demograft.gait.feet import Feet
from demograft.simulation.task import Task

# A reading's columns. Angles are in degrees, with flexion and dorsiflexion positive.
JOINTS = ("right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle")
ANGLES, CONTACTS, SPEED, READING_SIZE = slice(0, 6), slice(6, 8), 8, 9
SIGNS = np.array([1, -1, 1] * 2)  # the model's knee angle falls as the knee bends


def has_gait(task: Task) -> bool:
    return task.observed_state is not None and task.spec.family == "Walker2d"


class Walker:
    """Readings come from the observation alone, so stored tables have them too."""

    def __init__(self, task: Task) -> None:
        assert task.observed_state is not None
        assert task.joints is not None
        self._state, self._feet = task.observed_state, Feet(task)
        self.dt = float(task.joints.model.opt.timestep * task.joints.frame_skip)

    def read(self, observations: np.ndarray) -> np.ndarray:
        """Return a reading for each observation, with shape (n, READING_SIZE)."""
        qpos, qvel = self._state.recover(observations)
        contacts = np.reshape([*map(self._feet.touching, qpos)], (-1, 2))
        return np.hstack([np.degrees(qpos[:, 3:]) * SIGNS, contacts, qvel[:, :1]])
