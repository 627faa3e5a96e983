"""The behaviour-cloning term, which any actor can add to its loss.

An actor with Q-functions uses a squared distance instead, in `Agent.actor_objective`.
"""

import torch
from torch import Tensor

from demograft.learning.networks.actor import Actor
from demograft.learning.settings import Part, Weight
from demograft.policies.heads import CategoricalHead
from demograft.trajectories.schema import Rows


class CloningSettings(Part):
    clone_weight: Weight = 0.0  # of the cloning term in the actor's loss

    def demo_keys(self) -> list[str]:
        return super().demo_keys() + ["clone_weight"] * (self.clone_weight > 0)


def cloning_batch(actor: Actor, rows: Rows) -> tuple[Tensor, Tensor]:
    """Return the rows' normalised observations, and the samples that would give their actions."""
    observation = actor.tensor(actor.policy.normalise(rows["observation"]))
    return observation, actor.tensor(actor.policy.to_samples(rows["action"]))


def cloning_loss(
    actor: Actor, observation: Tensor, sample: Tensor, choice_noise: float = 0.0
) -> Tensor:
    """Return the mean of −log π(sample | observation).

    A share `choice_noise` of each discrete choice is spread over all choices (label smoothing).
    """
    outputs = actor.outputs(observation)
    log_probs = list(actor.log_prob(outputs, sample).unbind(1))
    for place, slot in enumerate(actor.policy.slots):
        if isinstance(slot.head, CategoricalHead):
            any_choice = outputs[:, slot.outputs].log_softmax(1).mean(1)
            log_probs[place] = log_probs[place].lerp(any_choice, choice_noise)
    return -torch.stack(log_probs).sum(0).mean()
