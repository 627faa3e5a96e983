"""The value networks: V(s) for PPO, and Q(s, a) for the off-policy learners."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from demograft.base import spaces
from demograft.learning.networks.network import MLP, Network, Weights
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.policies.encoders import join
from demograft.policies.network import mlp, new_mlp
from demograft.policies.policy import Policy

STATISTICS_RATE = 0.1


class ValueCritic(MLP):
    """V = mean + std · network(s), with the running statistics of its targets (PopArt). The
    network therefore learns at one scale, whatever the size of the rewards."""

    checkpointed = (*MLP.checkpointed, "statistics")

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, device: str) -> None:
        super().__init__(sizes, rng, device)
        self._last = len(sizes) - 1
        self.statistics = np.array([0.0, 1.0, 0.0])  # mean, std, and the updates so far

    def start_at(self, value: float) -> None:
        """Start a new critic near `value`, which bootstrapping would take many rounds to reach."""
        self.statistics[0] = value

    @torch.no_grad()
    def value(self, observation: Tensor) -> np.ndarray:
        mean, std, _ = self.statistics
        return mean + std * self(observation).cpu().numpy()

    def loss(self, observation: Tensor, target: Tensor) -> Tensor:
        mean, std, _ = self.statistics
        return (self(observation) - (target - mean) / std).square().mean()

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


class Critic(Network):
    """Q(s, a). An actor's loss reads its weights as the detached views `both` and `first`."""

    both: Weights  # of every twin
    first: Weights  # of Q₁ alone

    def values(self, window: Tensor, action: Tensor, weights: Weights | None = None) -> Tensor:
        raise NotImplementedError


class TwinCritic(Critic):
    """Q₁ and Q₂, whose weights are stacked so that each layer is one batched product.

    Each has an encoder of its own, of the same kind as the `policy`'s. Where several rewards
    are kept apart, each of those has twins of its own.
    """

    def __init__(
        self, policy: Policy, settings: OffPolicySettings, twins: int, rng: np.random.Generator
    ) -> None:
        self._rewards = rewards = settings.separate_rewards
        self._encoder, width = policy.architecture.encoder, policy.input_size
        inputs = self._encoder.outputs(width) + spaces.width(policy.output_space)
        sizes = [inputs, *settings.critic_hidden, 1]
        made = [
            new_mlp(sizes, rng, 0.1) | self._encoder.new(width, rng) for _ in range(twins * rewards)
        ]
        stacked = {name: np.stack([np.atleast_2d(each[name]) for each in made]) for name in made[0]}
        super().__init__(stacked, settings.device, settings.precision)
        self.both = {name: each.detach() for name, each in self.weights.items()}
        self.first = {name: each[:rewards] for name, each in self.both.items()}

    def values(self, window: Tensor, action: Tensor, weights: Weights | None = None) -> Tensor:
        """Return Q for normalised windows and actions within ±1, as (twins, [rewards,] batch)."""
        weights = weights or self.weights
        inputs = join([self._encoder(weights, window, torch), action], torch)
        values = mlp(weights, inputs, "relu", torch).squeeze(-1)
        return values if self._rewards == 1 else values.unflatten(0, (-1, self._rewards))
