"""What the controller of each simulation knows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.policies.controller import Controller
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task

NOISE_CLIP = 3.0  # in σ
# Gives what a controller observes of the simulations `ids`, such as noisy readings or frames.
Sensor = Callable[[Simulator, np.ndarray], Any]


def true_observation(simulator: Simulator, ids: np.ndarray) -> np.ndarray:
    return simulator.observation[ids]


def noisy_sensor(task: Task, level: float, rng: np.random.Generator) -> Sensor:
    """Clipped Gaussian noise of σ `level`, in the observation's own units: on a built-in robot's
    joint angles and velocities, and on every continuous column of any other task."""
    if task.joints:
        columns = np.concatenate(task.joints.joint_columns())
    else:
        columns = np.flatnonzero(~spaces.discrete_columns(task.spec.observations))

    def read(simulator: Simulator, ids: np.ndarray) -> np.ndarray:
        noisy, shape = simulator.observation[ids], (len(ids), len(columns))
        noisy[:, columns] += level * rng.standard_normal(shape).clip(-NOISE_CLIP, NOISE_CLIP)
        return noisy

    return read


class Windows:
    """The controller's state for each simulation, which for a `Policy` is its window, and the
    actions that are on their way there for `delay` steps."""

    def __init__(
        self,
        simulator: Simulator,
        policy: Controller,
        sensor: Sensor = true_observation,
        delay: int = 0,
    ) -> None:
        self._simulator, self._policy, self._sensor = simulator, policy, sensor
        self.seen = policy.new_state(simulator.size)
        self.sent = np.zeros((simulator.size, delay, simulator.spec.action_size), np.float32)

    def send(self, ids: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Return the actions that arrive now. Until one has, an episode's first stands in."""
        first = self._simulator.age[ids] == 0
        self.sent[ids[first]] = action[first, None]
        queue = np.concatenate([self.sent[ids], action[:, None]], axis=1)
        self.sent[ids] = queue[:, 1:]
        return queue[:, 0]

    def look(self, ids: np.ndarray) -> tuple[np.ndarray, Any]:
        """The new states, and what the sensor read. Call this once before each step."""
        observation = self._sensor(self._simulator, ids)
        action, first = self._simulator.action[ids], self._simulator.age[ids] == 0
        self.seen[ids] = window = self._policy.remember(self.seen[ids], action, observation, first)
        return window, observation
