"""What the policy of each simulation sees."""

from collections.abc import Callable

import numpy as np

from demograft.policies.policy import Policy
from demograft.simulation.simulator import Simulator

Disturbance = Callable[[np.ndarray], np.ndarray]


class Windows:
    """What each simulation's policy knows. An observation is disturbed once, as it arrives."""

    def __init__(
        self, simulator: Simulator, policy: Policy, disturb: Disturbance | None = None
    ) -> None:
        self._simulator, self._policy, self._disturb = simulator, policy, disturb
        self.seen = np.zeros((simulator.size, policy.window_size))

    def look(self, ids: np.ndarray) -> np.ndarray:
        """Call this once before each step."""
        observation = self._simulator.observation[ids]
        if self._disturb:
            observation = self._disturb(observation)
        action, first = self._simulator.action[ids], self._simulator.age[ids] == 0
        self.seen[ids] = window = self._policy.remember(self.seen[ids], action, observation, first)
        return window
