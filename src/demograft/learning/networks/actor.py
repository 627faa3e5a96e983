"""A policy in training, and the cloning term that any actor can add to its loss."""

from typing import Any

import torch
from torch import Tensor

from demograft.base.settings import Weight
from demograft.learning.networks.network import Network, Weights
from demograft.learning.settings import Part
from demograft.policies.heads import CategoricalHead
from demograft.policies.policy import Policy
from demograft.trajectories.schema import Rows


class CloningSettings(Part):
    """A term that holds the actor near the demonstrated actions."""

    clone_weight: Weight = 0.0  # the weight of the cloning term in the actor's loss

    def demo_keys(self) -> list[str]:
        return super().demo_keys() + ["clone_weight"] * (self.clone_weight > 0)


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

    def gaussian(self, normalised: Tensor, weights: Weights | None = None) -> tuple[Tensor, Tensor]:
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

    def cloning_batch(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return the rows' normalised observations, and the samples that give their actions."""
        observation = self.tensor(self.policy.normalise(rows["observation"]))
        return observation, self.tensor(self.policy.to_samples(rows["action"]))

    def cloning_loss(self, observation: Tensor, sample: Tensor, choice_noise: float = 0) -> Tensor:
        """Return the mean of −log π(sample | observation). A share `choice_noise` of each discrete
        choice is spread over all choices (label smoothing)."""
        outputs = self.outputs(observation)
        log_probs = list(self.log_prob(outputs, sample).unbind(1))
        for place, slot in enumerate(self.policy.slots):
            if isinstance(slot.head, CategoricalHead):
                any_choice = outputs[:, slot.outputs].log_softmax(1).mean(1)
                log_probs[place] = log_probs[place].lerp(any_choice, choice_noise)
        return -torch.stack(log_probs).sum(0).mean()
