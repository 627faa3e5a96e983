"""What the controller of each simulation knows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from demograft.policies.controller import Controller
from demograft.simulation.simulator import Simulator

# Gives what a controller observes of the simulations `ids`, such as noisy readings or frames.
Sensor = Callable[[Simulator, np.ndarray], Any]


def true_observation(simulator: Simulator, ids: np.ndarray) -> np.ndarray:
    return simulator.observation[ids]


class Windows:
    """The controller's state for each simulation, which for a `Policy` is its window."""

    def __init__(
        self, simulator: Simulator, policy: Controller, sensor: Sensor = true_observation
    ) -> None:
        self._simulator, self._policy, self._sensor = simulator, policy, sensor
        self.seen = policy.new_state(simulator.size)

    def look(self, ids: np.ndarray) -> tuple[np.ndarray, Any]:
        """The new states, and what the sensor read. Call this once before each step."""
        observation = self._sensor(self._simulator, ids)
        action, first = self._simulator.action[ids], self._simulator.age[ids] == 0
        self.seen[ids] = window = self._policy.remember(self.seen[ids], action, observation, first)
        return window, observation
