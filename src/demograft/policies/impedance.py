"""Impedance actions: the policy gives each joint a stiffness k, a damping b and a target q*."""

from functools import cached_property
from typing import Self

import numpy as np
from gymnasium.spaces import Box

from demograft.base import spaces
from demograft.base.settings import Positive, Settings
from demograft.base.spec import TaskSpec
from demograft.simulation.robots.robot import Robot

GIVE = 0.2  # radians by which a joint may pass its limits, which are soft


class Impedance(Settings):
    """Each list has an entry for each actuator. Outputs are all k, then all b, then all q*."""

    positions: list[int]  # the observation's columns of q
    velocities: list[int]  # and of q̇
    lowest: list[float]  # q*
    highest: list[float]
    stiffness: list[Positive]  # the most k, in units of the action for a radian
    damping: list[Positive]  # the most b

    @classmethod
    def of(cls, robot: Robot, stiffness: float, damping: float) -> Self:
        """`stiffness` and `damping` are in units where the torque's bounds are ±1."""
        model, (positions, velocities) = robot.model, robot.joint_columns()
        torque = np.abs(model.actuator_ctrlrange).max(axis=1)
        lowest, highest = model.jnt_range[model.actuator_trnid[:, 0]].T
        reach = 1 / stiffness + GIVE  # past its range, so that full torque can be had in any pose
        return cls(
            positions=positions.tolist(),
            velocities=velocities.tolist(),
            lowest=(lowest - reach).tolist(),
            highest=(highest + reach).tolist(),
            stiffness=(stiffness * torque).tolist(),
            damping=(damping * torque).tolist(),
        )

    def require_fit(self, task: TaskSpec) -> None:
        sizes = {len(each) for each in self.model_dump().values()}
        columns = set(self.positions + self.velocities)
        if sizes != {task.action_size} or not columns <= set(range(task.observation_size)):
            raise ValueError("its impedance does not fit its spaces")

    @cached_property
    def space(self) -> Box:
        low = np.array([0, 0] * len(self.lowest) + self.lowest, np.float32)
        return Box(low, np.array(self.stiffness + self.damping + self.highest, np.float32))

    def torque(self, output: np.ndarray, observation: np.ndarray) -> np.ndarray:
        """k(q* − q) − b·q̇, before it is clipped."""
        stiffness, damping, target = np.split(output, 3, axis=1)
        position, velocity = observation[:, self.positions], observation[:, self.velocities]
        return stiffness * (target - position) - damping * velocity

    def output_for(self, torque: np.ndarray, observation: np.ndarray) -> np.ndarray:
        """The stiffest undamped outputs that give `torque`; NaN where q* would be out of range."""
        stiffness = np.broadcast_to(self.stiffness, torque.shape)
        target = observation[:, self.positions] + torque / stiffness
        output = np.hstack([stiffness, 0 * stiffness, target]).astype(np.float32)
        low, high = spaces.bounds(self.space)
        return np.where((low <= output) & (output <= high), output, np.nan)
