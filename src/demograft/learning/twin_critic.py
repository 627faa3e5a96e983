"""The off-policy learners' two action-value networks, and slow copies of networks."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.learning.tensors import Trainable
from demograft.policies.encoders import join
from demograft.policies.network import mlp, new_mlp
from demograft.policies.policy import Policy
from demograft.simulation.task import Task


class TwinCritic(Trainable):
    """Q₁ and Q₂, whose weights are stacked so that each layer is one batched product.

    Each has an encoder of its own, of the same kind as the `policy`'s. With several `rewards`,
    each of those has twins of its own.
    """

    def __init__(
        self,
        policy: Policy,
        hidden: Sequence[int],
        rng: np.random.Generator,
        device: str,
        precision: str = "float32",
        twins: int = 2,
        rewards: int = 1,
    ) -> None:
        self._rewards = rewards
        self._encoder, width = policy.architecture.encoder, policy.input_size
        sizes = [self._encoder.outputs(width) + spaces.width(policy.output_space), *hidden, 1]
        made = [
            new_mlp(sizes, rng, 0.1) | self._encoder.new(width, rng) for _ in range(twins * rewards)
        ]
        stacked = {name: np.stack([np.atleast_2d(each[name]) for each in made]) for name in made[0]}
        super().__init__(stacked, device, precision)
        # For an actor's loss, which changes no critic: both, and Q₁ alone.
        self.both = {name: each.detach() for name, each in self.weights.items()}
        self.first = {name: each[:rewards] for name, each in self.both.items()}

    def values(
        self, window: Tensor, action: Tensor, weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """(twins, n) or (twins, rewards, n), for normalised windows and actions within ±1."""
        weights = weights or self.weights
        inputs = join([self._encoder(weights, window, torch), action], torch)
        values = mlp(weights, inputs, "relu", torch).squeeze(-1)
        return values if self._rewards == 1 else values.unflatten(0, (-1, self._rewards))


def require_box(task: Task) -> None:
    actions = task.spec.actions
    if not all(isinstance(each, Box) and each.is_bounded() for each in spaces.leaves(actions)):
        raise DemograftError(
            f"{task.spec.env}: has the actions {actions}, and this algorithm needs continuous, "
            "bounded ones. Use bc, ppo or graft."
        )


def bootstrap(
    reward: Tensor, terminated: Tensor, next_values: Tensor, gamma: float | Tensor
) -> Tensor:
    """y = r + γ(1 − terminated)·min(Q₁′, Q₂′)"""
    return reward + gamma * (1 - terminated) * next_values.amin(0)


def squared_error(values: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """The mean of (Q₁ − y)² + (Q₂ − y)², each row's times its `weight`."""
    squares = (values - target).square()
    return (squares if weight is None else squares * weight).sum() / target.shape[-1]


class SlowCopy:
    """Weights that trail those of a network in training."""

    def __init__(self, network: Trainable) -> None:
        self._leader, self._flat = network.flat, network.flat.clone()
        self._rounded = self._flat.to(network.rounded.dtype)
        self.weights = network.mixed(self._flat, self._rounded)

    def follow(self, rate: float) -> None:
        self._rounded.copy_(self._flat.lerp_(self._leader, rate))

    def memory(self, prefix: str) -> dict[str, Tensor]:
        return {prefix: self._flat, f"{prefix}.rounded": self._rounded}
