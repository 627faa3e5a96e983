"""What the policy of each simulation sees."""

from collections.abc import Callable

import numpy as np

from demograft.policies.encoders import slide
from demograft.policies.policy import Policy
from demograft.simulation.simulator import Simulator

Disturbance = Callable[[np.ndarray], np.ndarray]


class Windows:
    """The latest observations of each simulation's episode, each disturbed once, as it arrives."""

    def __init__(
        self, simulator: Simulator, policy: Policy, disturb: Disturbance | None = None
    ) -> None:
        self._simulator, self._disturb = simulator, disturb
        self.seen = np.zeros((simulator.size, policy.window_size))

    def look(self, ids: np.ndarray) -> np.ndarray:
        """Call this once before each step."""
        observation = self._simulator.observation[ids]
        if self._disturb:
            observation = self._disturb(observation)
        self.seen[ids] = window = slide(self.seen[ids], observation, self._simulator.age[ids] == 0)
        return window
