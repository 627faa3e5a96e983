"""Which feet of a built-in robot touch the floor, by MuJoCo's collision test."""

import mujoco
import numpy as np

from demograft.simulation.task import Task

FEET = {  # each foot's name, and its geom
    "Hopper": {"": "foot_geom"},
    "Walker2d": {"right": "foot_geom", "left": "foot_left_geom"},
    "HalfCheetah": {"back": "bfoot", "front": "ffoot"},
    "Ant": {
        "front left": "left_ankle_geom",
        "front right": "right_ankle_geom",
        "back left": "third_ankle_geom",
        "back right": "fourth_ankle_geom",
    },
    "Humanoid": {"right": "right_foot", "left": "left_foot"},
}


class Feet:
    def __init__(self, task: Task) -> None:
        assert task.joints is not None
        self._model = model = task.joints.model
        self._data, self._floor = mujoco.MjData(model), model.geom("floor").id
        self._feet = [model.geom(name).id for name in FEET[task.spec.family].values()]

    def touching(self, qpos: np.ndarray) -> list[bool]:
        self._data.qpos = qpos
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        pairs = self._data.contact.geom.tolist()  # a plane is always the first
        return [[self._floor, foot] in pairs for foot in self._feet]
