"""A policy that mixes uniformly random actions into another's."""

import numpy as np

from demograft.base import spaces
from demograft.policies.policy import Choice, Policy


class Exploring(Policy):
    """Acts as `policy` does, but uniformly at random in a `share` of the steps."""

    def __init__(self, policy: Policy, share: float) -> None:
        super().__init__(policy.task, policy.architecture, {})
        self._policy, self._share, self._bounds = policy, share, spaces.bounds(self.output_space)

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        if not self._share:
            return self._policy.act(window, rng)
        low, high = self._bounds
        output = rng.uniform(low, high, (len(window), len(low))).astype(np.float32)
        if self._share < 1:
            own = rng.random(len(window)) >= self._share
            output[own] = self._policy.act(window, rng).output[own]
        return Choice(output, output, self.to_actions(output, window))
