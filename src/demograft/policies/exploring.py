"""A controller that mixes uniformly random actions into a policy's."""

import numpy as np

from demograft.base import spaces
from demograft.policies.controller import Choice
from demograft.policies.policy import Policy


class Exploring:
    """Acts as `policy` does, but uniformly at random in a `share` of the steps."""

    always_samples = True

    def __init__(self, policy: Policy, share: float) -> None:
        self._policy, self._share, self._bounds = policy, share, spaces.bounds(policy.output_space)
        self.output_size = policy.output_size
        self.new_state, self.remember = policy.new_state, policy.remember

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        if not self._share:
            return self._policy.act(window, rng)
        low, high = self._bounds
        output = rng.uniform(low, high, (len(window), len(low))).astype(np.float32)
        if self._share < 1:
            own = rng.random(len(window)) >= self._share
            output[own] = self._policy.act(window, rng).output[own]
        return Choice(output, output, self._policy.to_actions(output, window))
