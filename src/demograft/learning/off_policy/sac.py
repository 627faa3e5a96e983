"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from demograft.base.settings import Positive, Share
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.twin_critic import bootstrap, squared_error
from demograft.policies.heads import LOG_STD_RANGE
from demograft.simulation.tasks import Task


class SACSettings(OffPolicySettings):
    temperature: Positive = 0.01  # α at the start, beside the scaled rewards
    temperature_rate: Share = 0.003  # its logarithm's learning rate; 0 keeps it
    target_entropy: float = -1.0  # for each dimension of the action


def squashed_log_prob(sample: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """log π(tanh(sample)), where sample = μ + σ·noise. It stays finite where tanh rounds to ±1."""
    normal = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 − tanh² x) = 2(log 2 − x − softplus(−2x))
    return (normal + 2 * (sample + softplus(-2 * sample) - math.log(2))).sum(1)


class SAC(Agent[SACSettings]):
    stochastic = True

    def __init__(self, task: Task, settings: SACSettings, rng: np.random.Generator) -> None:
        super().__init__(task, settings, rng, -0.5, bounding="tanh", state_dependent_std=True)
        self._log_temperature = np.array(math.log(settings.temperature))

    @property
    def temperature(self) -> float:
        return math.exp(self._log_temperature)

    def choose(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Actions, and their log π."""
        mean, log_std = self.actor.gaussian(observation)
        log_std, noise = log_std.clamp(*LOG_STD_RANGE), self.normal(mean)
        sample = mean.addcmul(log_std.exp(), noise)
        return sample.tanh(), squashed_log_prob(sample, noise, log_std)

    def critic_loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            action, log_prob = self.choose(batch.next_observation)
            values = self.critic.values(batch.next_observation, action, self.slow_critic.weights)
            soft = values - self.temperature * log_prob
            target = bootstrap(batch.reward, batch.terminated, soft, batch.discount)
        return squared_error(self.critic.values(batch.observation, batch.action), target)

    def improve_actor(self, batch: Batch, learning_rate: float) -> None:
        action, log_prob = self.choose(batch.observation)
        value = self.critic.values(batch.observation, action, self.critic.both).min(0).values
        self.actor.descend((self.temperature * log_prob - value).mean(), learning_rate)
        # A gradient step on log α · (entropy − target), for each dimension.
        shortfall = self.settings.target_entropy + log_prob.mean().item() / action.shape[1]
        self._log_temperature += self.settings.temperature_rate * np.clip(shortfall, -1, 1)

    @torch.no_grad()
    def bonus(self, window: np.ndarray, sample: np.ndarray) -> np.ndarray:
        """−α log π"""
        mean, log_std = self.actor.gaussian(self.actor.tensor(self.policy.normalise(window)))
        drawn, log_std = self.actor.tensor(sample), log_std.clamp(*LOG_STD_RANGE)
        log_prob = squashed_log_prob(drawn, (drawn - mean) / log_std.exp(), log_std)
        return -self.temperature * log_prob.cpu().numpy()

    def figures(self) -> dict[str, float]:
        return {"temperature": self.temperature}

    def memory(self) -> dict[str, Any]:
        return super().memory() | {"log_temperature": self._log_temperature}
