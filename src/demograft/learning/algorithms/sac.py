"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from demograft.base.settings import Positive, Share
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.functions import detach, exp, minimum, softplus, tanh, to_numpy
from demograft.learning.networks.weights import Weights
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.settings import OffPolicySettings, RobotSettings
from demograft.policies.heads import LOG_STD_RANGE
from demograft.simulation.task import Task

SQUASHED_HEADS = {"bounding": "tanh", "state_dependent_std": True, "log_std": -0.5}


class SACKeys(OffPolicySettings):
    """SAC's temperature."""

    temperature: Positive = 0.01  # α at the start, relative to the scaled rewards
    temperature_rate: Share = 0.003  # the learning rate of log α; 0 keeps it fixed
    target_entropy: float = -1.0  # the entropy aimed at, for each dimension of the action

    def architecture(self, task: Task | None = None) -> dict[str, Any]:
        return super().architecture(task) | SQUASHED_HEADS


class SACSettings(RobotSettings, SACKeys):
    """The settings of `sac`."""


def squashed_log_prob(sample: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """Return log π(tanh(sample)) for sample = μ + σ·noise. It stays finite where tanh gives ±1."""
    normal = -0.5 * noise**2 - math.log(4 * math.sqrt(2 * math.pi)) - log_std
    # log(1 − tanh² x) = log 4 − 2x − 2·softplus(−2x), whose constant is in the line above.
    return (normal + 2 * (sample + softplus(-2 * sample))).sum(1)


class SAC(Agent[SACKeys]):
    checkpointed: tuple[str, ...] = (*Agent.checkpointed, "log_temperature")
    stochastic = True

    @cached_property
    def log_temperature(self) -> np.ndarray:
        return np.array(math.log(self.settings.temperature))

    @property
    def temperature(self) -> float:
        return math.exp(self.log_temperature)

    def sample_action(self, observation: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
        """Return reparameterised actions, and their log π."""
        mean, log_std = self.actor.gaussian(observation, weights)
        log_std, noise = log_std.clip(*LOG_STD_RANGE), self.standard_normal(mean)
        sample = mean + exp(log_std) * noise
        return tanh(sample), squashed_log_prob(sample, noise, log_std)

    def next_values(self, batch: Batch) -> Tensor:
        action, log_prob = self.sample_action(batch.next_observation, self.actor.held)
        values = self.critic.values(batch.next_observation, action, self.target_critic.weights)
        return values - self.temperature * log_prob

    def actor_loss(self, batch: Batch) -> Tensor:
        """Return the mean of α log π − Q. This also updates the temperature."""
        action, log_prob = self.sample_action(batch.observation, self.actor.weights)
        values = self.actor_objective(batch, action, self.critic.held)
        loss = (self.temperature * log_prob - minimum(values[0], values[1])).mean()
        # This is a gradient step on log α · (entropy − target), for each dimension.
        shortfall = self.settings.target_entropy + detach(log_prob).mean().item() / action.shape[1]
        self.log_temperature[...] += self.settings.temperature_rate * min(max(shortfall, -1), 1)
        return loss

    def entropy_bonus(self, window: np.ndarray, sample: np.ndarray) -> np.ndarray:
        """Return −α log π."""
        observation = self.actor.tensor(self.policy.normalise(window))
        mean, log_std = self.actor.gaussian(observation, self.actor.held)
        drawn, log_std = self.actor.tensor(sample), log_std.clip(*LOG_STD_RANGE)
        log_prob = squashed_log_prob(drawn, (drawn - mean) / exp(log_std), log_std)
        return -self.temperature * to_numpy(log_prob)

    def metrics(self) -> dict[str, float]:
        return {"temperature": self.temperature}
