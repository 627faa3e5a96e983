"""Executing a teacher's actions with noise, so that its rollouts show how to recover."""

import numpy as np

from demograft.base import spaces
from demograft.policies.controller import Choice
from demograft.policies.heads import GaussianHead
from demograft.policies.policy import Policy


class Noisy:
    """A controller that adds normal noise to the policy's most likely action.

    `sigma` is in units where the bounds are ±1. A discrete choice is instead drawn uniformly, in
    that share of the steps.
    """

    always_samples = True

    def __init__(self, policy: Policy, sigma: float) -> None:
        self._policy, self._sigma = policy, sigma
        self._low, self._high = spaces.bounds(policy.action_space, np.float64)
        self._discrete = spaces.discrete_columns(policy.action_space)
        _, self._half = GaussianHead(self._low, self._high, "clip").scale
        self.output_size = policy.output_size
        self.new_state, self.remember = policy.new_state, policy.remember

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        choice, discrete = self._policy.act(window, None), self._discrete
        action = choice.action + self._sigma * self._half * rng.standard_normal(choice.action.shape)
        if discrete.any():
            meant = choice.action[:, discrete]
            drawn = rng.integers(self._high[discrete].astype(np.int64) + 1, size=meant.shape)
            action[:, discrete] = np.where(rng.random(meant.shape) < self._sigma, drawn, meant)
        return choice._replace(action=action.clip(self._low, self._high).astype(np.float32))
