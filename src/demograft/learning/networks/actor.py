"""A policy in training."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from demograft.learning.networks.network import Network
from demograft.policies.policy import Policy


class Actor(Network):
    """The layers of a `policy` as tensors. The policy itself acts with NumPy."""

    def __init__(self, policy: Policy, device: str, precision: str = "float32") -> None:
        layers = {k: v for k, v in policy.weights.items() if k.startswith(("weight", "bias"))}
        super().__init__(layers, device, precision)
        self.policy = policy
        if not policy.architecture.state_dependent_std:
            self.gradient_mask = torch.ones_like(self.flat)
            self.views(self.gradient_mask)[policy.last("weight")][:, policy.log_std_outputs()] = 0

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self.policy.statistics()

    def sync(self) -> None:
        """Bring the policy's NumPy arrays up to date with the tensors."""
        self.policy.weights |= self.arrays()

    def outputs(self, normalised: Tensor) -> Tensor:
        return self.policy.outputs(normalised, self.weights, torch)

    def gaussian(
        self, normalised: Tensor, weights: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the means and log σ, before any squashing, where every head is Gaussian."""
        outputs = self.policy.outputs(normalised, weights or self.weights, torch)
        parts = outputs.split([slot.head.size for slot in self.policy.slots for _ in range(2)], 1)
        if len(parts) == 2:
            return parts[0], parts[1]
        return torch.cat(parts[::2], 1), torch.cat(parts[1::2], 1)

    def log_prob(self, outputs: Tensor, sample: Tensor) -> Tensor:
        """Return each action head's log-probability, with shape (batch, heads)."""
        slots = self.policy.slots
        each = [s.head.log_prob(outputs[:, s.outputs], sample[:, s.columns], torch) for s in slots]
        return torch.stack(each, dim=1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """Return each action head's entropy, with shape (batch, heads)."""
        each = [slot.head.entropy(outputs[:, slot.outputs], torch) for slot in self.policy.slots]
        return torch.stack(each, dim=1)
