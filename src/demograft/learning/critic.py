"""A state-value network that learns at one scale whatever the size of the rewards."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from demograft.learning.tensors import Trainable
from demograft.policies.network import mlp, new_mlp

STATISTICS_RATE = 0.1


class Critic(Trainable):
    """V = mean + std · network(s), with the running statistics of its targets (PopArt)."""

    def __init__(
        self, inputs: int, hidden: Sequence[int], rng: np.random.Generator, device: str
    ) -> None:
        super().__init__(new_mlp([inputs, *hidden, 1], rng, output_gain=0.1), device)
        self._last = len(hidden)
        self.statistics = np.array([0.0, 1.0, 0.0])  # mean, std, updates so far

    def expect(self, value: float) -> None:
        """Start a new critic near `value`, which bootstrapping would take many rounds to reach."""
        self.statistics[0] = value

    def _standardised(self, observation: Tensor) -> Tensor:
        return mlp(self.weights, observation, "tanh", torch)[:, 0]

    @torch.no_grad()
    def value(self, observation: Tensor) -> np.ndarray:
        mean, std, _ = self.statistics
        return mean + std * self._standardised(observation).cpu().numpy()

    def loss(self, observation: Tensor, target: Tensor) -> Tensor:
        mean, std, _ = self.statistics
        return (self._standardised(observation) - (target - mean) / std).square().mean()

    @torch.no_grad()
    def rescale(self, targets: np.ndarray) -> None:
        """Move the statistics towards those of `targets`, leaving every value as it is."""
        mean, std, updates = self.statistics
        rate = max(STATISTICS_RATE, 1 / (updates + 1))
        new_mean = mean + rate * (targets.mean() - mean)
        variance = (1 - rate) * std**2 + rate * np.square(targets - new_mean).mean()
        new_std = max(np.sqrt(variance), 1e-4)
        self.weights[f"weight.{self._last}"].mul_(std / new_std)
        self.weights[f"bias.{self._last}"].mul_(std).add_(mean - new_mean).div_(new_std)
        self.statistics[:] = new_mean, new_std, updates + 1
