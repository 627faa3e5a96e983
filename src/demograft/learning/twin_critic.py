"""The off-policy learners' two action-value networks, and slow copies of networks."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from demograft.learning.tensors import Trainable
from demograft.policies.network import mlp, new_mlp


class TwinCritic(Trainable):
    """Q₁ and Q₂, whose weights are stacked so that each layer is one batched product."""

    def __init__(
        self, inputs: int, hidden: Sequence[int], rng: np.random.Generator, device: str
    ) -> None:
        twins = [new_mlp([inputs, *hidden, 1], rng, output_gain=0.1) for _ in range(2)]
        stacked = {name: np.stack([np.atleast_2d(t[name]) for t in twins]) for name in twins[0]}
        super().__init__(stacked, device)


def action_values(weights: Mapping[str, Tensor], observation: Tensor, action: Tensor) -> Tensor:
    """(2, n), from a `TwinCritic`'s weights or their slow copy."""
    inputs = torch.cat([observation, action], dim=1)
    return mlp(weights, inputs.expand(2, -1, -1), "relu", torch)[..., 0]


def bootstrap(reward: Tensor, terminated: Tensor, next_values: Tensor, gamma: float) -> Tensor:
    """y = r + γ(1 − terminated)·min(Q₁′, Q₂′)"""
    return reward + gamma * (1 - terminated) * next_values.amin(0)


class SlowCopy:
    """Weights that trail those of a network in training."""

    def __init__(self, network: Trainable) -> None:
        self._leader, self._flat = network.flat, network.flat.clone()
        self.weights = network.views(self._flat)

    def follow(self, rate: float) -> None:
        self._flat.lerp_(self._leader, rate)

    def memory(self, prefix: str) -> dict[str, Tensor]:
        return {prefix: self._flat}
