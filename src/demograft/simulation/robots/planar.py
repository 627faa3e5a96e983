"""Swimmer, HalfCheetah, Hopper and Walker2d, whose observations are positions and velocities."""

import numpy as np

from demograft.simulation.batched.task import Fields, Substeps
from demograft.simulation.robots.robot import FallingRobot, Range, Robot, Scale, within


class Swimmer(Robot):
    xml = "swimmer.xml"
    root_size = 2

    ctrl_cost_weight: float = 1e-4
    reset_noise_scale: Scale = 0.1


class HalfCheetah(Robot):
    xml = "half_cheetah.xml"
    normal_reset_velocity = True

    frame_skip: Substeps = 5
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: Scale = 0.1


class Walker2d(FallingRobot):
    xml = "walker2d_v5.xml"
    velocity_limit = 10.0

    ctrl_cost_weight: float = 1e-3
    reset_noise_scale: Scale = 5e-3
    healthy_z_range: Range = (0.8, 2.0)
    healthy_angle_range: Range = (-1.0, 1.0)

    def healthy(self, now: Fields) -> np.ndarray:
        height, angle = now["qpos"][:, 1], now["qpos"][:, 2]
        return within(height, self.healthy_z_range) & within(angle, self.healthy_angle_range)


class Hopper(Walker2d):
    xml = "hopper.xml"

    healthy_z_range: Range = (0.7, np.inf)
    healthy_angle_range: Range = (-0.2, 0.2)
    healthy_state_range: Range = (-100.0, 100.0)

    def healthy(self, now: Fields) -> np.ndarray:
        state = np.concatenate([now["qpos"][:, 2:], now["qvel"]], axis=1)
        return super().healthy(now) & within(state, self.healthy_state_range).all(axis=1)


class HopperV4(Hopper):
    version = 4


class Walker2dV4(Walker2d):
    xml = "walker2d.xml"  # its feet differ in friction
    version = 4
