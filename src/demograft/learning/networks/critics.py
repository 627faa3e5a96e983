"""The value networks: V(s) for PPO, and Q(s, a) for the off-policy learners."""

from collections.abc import Sequence

import numpy as np

from demograft.base import spaces
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.functions import join, to_numpy
from demograft.learning.networks.network import MLP, Network
from demograft.learning.networks.weights import Weights
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.policies.network import new_mlp
from demograft.policies.policy import Policy

STATISTICS_RATE = 0.1


class ValueCritic(MLP):
    """V = mean + std · network(s), with the running statistics of its targets (PopArt). The
    network therefore learns at one scale, whatever the size of the rewards."""

    checkpointed = (*MLP.checkpointed, "statistics")

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, device: str | None) -> None:
        super().__init__(sizes, rng, device)
        self._last = len(sizes) - 1
        self.statistics = np.array([0.0, 1.0, 0.0])  # mean, std, and the updates so far

    def start_at(self, value: float) -> None:
        """Start a new critic near `value`, which bootstrapping would take many rounds to reach."""
        self.statistics[0] = value

    def value(self, observation: Tensor) -> np.ndarray:
        mean, std, _ = self.statistics
        return mean + std * to_numpy(self(observation, self.held))

    def loss(self, observation: Tensor, target: Tensor) -> Tensor:
        mean, std, _ = self.statistics.tolist()
        return ((self(observation) - (target - mean) / std) ** 2).mean()

    def rescale(self, targets: np.ndarray) -> None:
        """Move the statistics towards those of `targets`, leaving every value as it is."""
        mean, std, updates = self.statistics
        rate = max(STATISTICS_RATE, 1 / (updates + 1))
        new_mean = mean + rate * (targets.mean() - mean)
        variance = (1 - rate) * std**2 + rate * np.square(targets - new_mean).mean()
        new_std = max(np.sqrt(variance), 1e-4)
        weight, bias = (self.views[f"{kind}.{self._last}"] for kind in ("weight", "bias"))
        weight *= float(std / new_std)
        bias[:] = bias * float(std / new_std) + float((mean - new_mean) / new_std)
        self.statistics[:] = new_mean, new_std, updates + 1


class Critic(Network):
    """Q(s, a). An actor's loss reads its weights without their gradient."""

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
        super().__init__(stacked, settings.torch_device, settings.precision)
        self.first = self.weights.held(rewards)

    def values(self, window: Tensor, action: Tensor, weights: Weights | None = None) -> Tensor:
        """Return Q for normalised windows and actions within ±1, as (twins, [rewards,] batch)."""
        weights = weights or self.weights
        values = weights.mlp(join([weights.encoded(self._encoder, window), action]), "relu")
        return values.reshape(-1, *[self._rewards] * (self._rewards > 1), window.shape[0])
