"""Noise on a policy's observations."""

import numpy as np

from demograft.base import spaces
from demograft.rollouts.windows import Sensor
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task

CLIP = 3.0  # standard deviations


def sensor_noise(task: Task, level: float, seed: int) -> Sensor:
    """Clipped Gaussian noise of σ `level`, in the observation's own units: on a built-in robot's
    joint angles and velocities, and on every continuous column of any other task."""
    if task.joints:
        columns = np.concatenate(task.joints.joint_columns())
    else:
        columns = np.flatnonzero(~spaces.discrete_columns(task.spec.observations))
    rng = np.random.default_rng([seed, 2])

    def read(simulator: Simulator, ids: np.ndarray) -> np.ndarray:
        noisy, shape = simulator.observation[ids], (len(ids), len(columns))
        noisy[:, columns] += level * rng.standard_normal(shape).clip(-CLIP, CLIP)
        return noisy

    return read
