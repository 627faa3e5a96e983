"""A policy in training, and the cloning term that any actor can add to its loss."""

from typing import Any

import numpy as np

from demograft.base.settings import Weight
from demograft.learning.networks import functions
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.functions import join
from demograft.learning.networks.network import Network
from demograft.learning.networks.weights import Weights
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

    def __init__(self, policy: Policy, device: str | None, precision: str = "float32") -> None:
        layers = {k: v for k, v in policy.weights.items() if k.startswith(("weight", "bias"))}
        super().__init__(layers, device, precision)
        self.policy = policy
        if not policy.architecture.state_dependent_std:
            mask = np.ones(len(self.weights.flat))
            self.weights.views(mask)[policy.last("weight")][:, policy.log_std_outputs()] = 0
            self.gradient_mask = self.tensor(mask)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self.policy.statistics()

    def sync(self) -> None:
        """Bring the policy's NumPy arrays up to date with the tensors."""
        self.policy.weights |= self.arrays()

    def outputs(self, normalised: Tensor, weights: Weights | None = None) -> Tensor:
        form, weights = self.policy.architecture, weights or self.weights
        return weights.mlp(weights.encoded(form.encoder, normalised), form.activation)

    def gaussian(self, normalised: Tensor, weights: Weights | None = None) -> tuple[Tensor, Tensor]:
        """Return the means and log σ, before any squashing, where every head is Gaussian."""
        outputs = self.outputs(normalised, weights)
        places = [(slot.outputs.start, slot.head.size) for slot in self.policy.slots]
        means = [outputs[:, first : first + size] for first, size in places]
        log_stds = [outputs[:, first + size : first + 2 * size] for first, size in places]
        return join(means), join(log_stds)

    def log_prob(self, outputs: Tensor, sample: Tensor) -> Tensor:
        """Return each action head's log-probability, with shape (batch, heads)."""
        slots = self.policy.slots
        each = [
            s.head.log_prob(outputs[:, s.outputs], sample[:, s.columns], functions) for s in slots
        ]
        return join([one.reshape(-1, 1) for one in each])

    def entropy(self, outputs: Tensor) -> Tensor:
        """Return each action head's entropy, with shape (batch, heads)."""
        each = [
            slot.head.entropy(outputs[:, slot.outputs], functions) for slot in self.policy.slots
        ]
        return join([one.reshape(-1, 1) for one in each])

    def cloning_batch(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return the rows' normalised observations, and the samples that give their actions."""
        observation = self.tensor(self.policy.normalise(rows["observation"]))
        return observation, self.tensor(self.policy.to_samples(rows["action"]))

    def cloning_loss(self, observation: Tensor, sample: Tensor, choice_noise: float = 0) -> Tensor:
        """Return the mean of −log π(sample | observation). A share `choice_noise` of each discrete
        choice is spread over all choices (label smoothing)."""
        outputs = self.outputs(observation)
        total = 0.0
        for slot in self.policy.slots:
            own = outputs[:, slot.outputs]
            log_prob = slot.head.log_prob(own, sample[:, slot.columns], functions)
            if isinstance(slot.head, CategoricalHead):
                any_choice = functions.log_softmax(own).mean(1)
                log_prob = (1 - choice_noise) * log_prob + choice_noise * any_choice
            total = total - log_prob.mean()
        return total
