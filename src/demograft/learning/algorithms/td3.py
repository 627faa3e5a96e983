"""TD3 (Fujimoto et al., 2018); DDPG, with one critic; and ATD3, whose critics are pushed apart."""

import math
from typing import Annotated, Any

from pydantic import Field

from demograft.base.settings import Positive, Share, Weight
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.functions import tanh
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.settings import OffPolicySettings, RobotSettings
from demograft.simulation.task import Task


class TD3Keys(OffPolicySettings):
    """TD3's noise."""

    noise: Positive = 0.3  # σ of exploration, where the bounds are ±1
    target_noise: Share = 0.2  # σ of the noise that smooths the target's action
    target_noise_clip: Share = 0.5  # the limit of that noise
    # This penalises the squared actions before their tanh, which has no gradient once it saturates.
    saturation_weight: Weight = 0.05

    def architecture(self, task: Task | None = None) -> dict[str, Any]:
        heads = {"bounding": "tanh_mean", "state_dependent_std": False}
        return super().architecture(task) | heads | {"log_std": math.log(self.noise)}


class TD3Settings(RobotSettings, TD3Keys):
    """The settings of `td3`."""


class ATD3Settings(TD3Settings):
    """TD3 with its critics pushed apart."""

    # The weight of −(Q₁ − Q₂)². From 0.5 upwards, the critics' loss would have no minimum.
    disagreement_weight: Annotated[float, Field(ge=0, lt=0.5)] = 0.1


class TD3(Agent[TD3Keys]):
    def next_action(self, batch: Batch) -> Tensor:
        return tanh(self.actor.gaussian(batch.next_observation, self.target_actor.weights)[0])

    def smoothed(self, action: Tensor) -> Tensor:
        limit = self.settings.target_noise_clip
        noise = (self.settings.target_noise * self.standard_normal(action)).clip(-limit, limit)
        return (action + noise).clip(-1, 1)

    def next_values(self, batch: Batch) -> Tensor:
        action = self.smoothed(self.next_action(batch))
        return self.critic.values(batch.next_observation, action, self.target_critic.weights)

    def actor_loss(self, batch: Batch) -> Tensor:
        unsquashed, _ = self.actor.gaussian(batch.observation)
        penalty = self.settings.saturation_weight * (unsquashed**2).mean()
        return penalty - self.value(batch, tanh(unsquashed))

    def value(self, batch: Batch, action: Tensor) -> Tensor:
        """Return the mean of Q₁."""
        return self.actor_objective(batch, action, self.critic.first).mean()


class DDPG(TD3):
    twins = 1

    def smoothed(self, action: Tensor) -> Tensor:
        return action


class ATD3(TD3):
    settings: ATD3Settings

    def error(self, values: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        """Return TD3's error minus β(Q₁ − Q₂)²."""
        disagreement = self.settings.disagreement_weight * ((values[0] - values[1]) ** 2).mean()
        return super().error(values, target, weight) - disagreement

    def value(self, batch: Batch, action: Tensor) -> Tensor:
        """Return the mean of ½(Q₁ + Q₂)."""
        return self.actor_objective(batch, action, self.critic.held).mean()
