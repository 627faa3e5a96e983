"""Walker2d's observations as gait readings: foot contacts, joint angles and speed."""

import mujoco
import numpy as np

from demograft.simulation.tasks import Task

# A reading's columns. Angles are in degrees, with flexion and dorsiflexion positive.
JOINTS = ("right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle")
ANGLES, CONTACTS, SPEED, READING_SIZE = slice(0, 6), slice(6, 8), 8, 9
SIGNS = np.array([1, -1, 1] * 2)  # the model's knee angle falls as the knee bends
FEET = ("foot_geom", "foot_left_geom")


def has_gait(task: Task) -> bool:
    return task.robot is not None and task.spec.family == "Walker2d"


class Walker:
    """Readings come from the observation alone, so stored tables have them too."""

    def __init__(self, task: Task) -> None:
        assert task.robot is not None
        self._robot, model = task.robot, task.robot.model
        self._data = mujoco.MjData(model)
        self._feet = [model.geom(name).id for name in FEET]
        self.dt = float(model.opt.timestep * task.robot.frame_skip)

    def read(self, observations: np.ndarray) -> np.ndarray:
        """(n, READING_SIZE)"""
        (qpos, qvel), model, data = self._robot.recover(observations), self._robot.model, self._data
        contacts = []
        for pose in qpos:
            data.qpos = pose
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            touching = data.contact.geom2.tolist()  # the floor is each contact's first geom
            contacts.append([foot in touching for foot in self._feet])
        angles = np.degrees(qpos[:, 3:]) * SIGNS
        return np.hstack([angles, np.reshape(contacts, (-1, 2)), qvel[:, :1]])
