"""TD3 (Fujimoto et al., 2018), and ATD3 (Zhang et al., 2019), whose critics are pushed apart."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor

from demograft.base.settings import Positive, Share
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.twin_critic import SlowCopy, bootstrap, squared_error
from demograft.simulation.tasks import Task


class TD3Settings(OffPolicySettings):
    noise: Positive = 0.3  # σ of exploration, where the bounds are ±1
    target_noise: Share = 0.2
    target_noise_clip: Share = 0.5
    # Of the actions' squares before their tanh, which passes no gradient once it saturates.
    saturation_weight: Annotated[float, Field(ge=0)] = 0.05


class ATD3Settings(TD3Settings):
    # From 0.5, the critics' loss has no least value.
    disagreement_weight: Annotated[float, Field(ge=0, lt=0.5)] = 0.1


class TD3(Agent[TD3Settings]):
    def __init__(self, task: Task, settings: TD3Settings, rng: np.random.Generator) -> None:
        super().__init__(task, settings, rng, math.log(settings.noise), bounding="tanh_mean")
        self.slow_actor = SlowCopy(self.actor)

    def critic_loss(self, batch: Batch) -> Tensor:
        following, limit = batch.next_observation, self.settings.target_noise_clip
        noise = self.normal(batch.action).mul_(self.settings.target_noise).clamp_(-limit, limit)
        action = self.actor.gaussian(following, self.slow_actor.weights)[0].tanh()
        values = self.critic.values(
            following, (action + noise).clamp_(-1, 1), self.slow_critic.weights
        )
        target = bootstrap(batch.reward, batch.terminated, values, batch.discount)
        return self.error(self.critic.values(batch.observation, batch.action), target)

    def improve_actor(self, batch: Batch, learning_rate: float) -> None:
        unsquashed, _ = self.actor.gaussian(batch.observation)
        penalty = self.settings.saturation_weight * unsquashed.square().mean()
        self.actor.descend(
            penalty - self.value(batch.observation, unsquashed.tanh()), learning_rate
        )
        self.slow_actor.follow(self.settings.target_rate)

    def error(self, values: Tensor, target: Tensor) -> Tensor:
        return squared_error(values, target)

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        """The mean of Q₁"""
        return self.critic.values(observation, action, self.critic.first).mean()

    def memory(self) -> dict[str, Any]:
        return super().memory() | self.slow_actor.memory("slow_actor")


class ATD3(TD3):
    settings: ATD3Settings

    def error(self, values: Tensor, target: Tensor) -> Tensor:
        """TD3's, less β(Q₁ − Q₂)²"""
        disagreement = values.diff(dim=0).square().mean()
        return squared_error(values, target) - self.settings.disagreement_weight * disagreement

    def value(self, observation: Tensor, action: Tensor) -> Tensor:
        """The mean of ½(Q₁ + Q₂)"""
        return self.critic.values(observation, action, self.critic.both).mean()
