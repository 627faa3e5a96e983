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
from demograft.policies.heads import LOG_STD_RANGE
from demograft.policies.policy import Policy
from demograft.simulation.task import Task

SQUASHED = {"bounding": "tanh", "state_dependent_std": True}
FIRST_LOG_STD = -0.5


class SACSettings(OffPolicySettings):
    temperature: Positive = 0.01  # α at the start, beside the scaled rewards
    temperature_rate: Share = 0.003  # its logarithm's learning rate; 0 keeps it
    target_entropy: float = -1.0  # for each dimension of the action

    @property
    def log_std(self) -> float:
        return FIRST_LOG_STD

    def architecture(self) -> dict[str, Any]:
        return super().architecture() | SQUASHED


def squashed_log_prob(sample: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """log π(tanh(sample)), where sample = μ + σ·noise. It stays finite where tanh rounds to ±1."""
    normal = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 − tanh² x) = 2(log 2 − x − softplus(−2x))
    return (normal + 2 * (sample + softplus(-2 * sample) - math.log(2))).sum(1)


class SAC(Agent[SACSettings]):
    stochastic = True

    def __init__(
        self,
        task: Task,
        settings: SACSettings,
        rng: np.random.Generator,
        start: Policy | None = None,
    ) -> None:
        super().__init__(task, settings, rng, start)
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

    @torch.no_grad()
    def next_values(self, batch: Batch) -> Tensor:
        action, log_prob = self.choose(batch.next_observation)
        values = self.critic.values(batch.next_observation, action, self.slow_critic.weights)
        return values - self.temperature * log_prob

    def actor_loss(self, batch: Batch) -> Tensor:
        """This also moves the temperature."""
        action, log_prob = self.choose(batch.observation)
        value = self.worth(batch, action, self.critic.both).min(0).values
        loss = (self.temperature * log_prob - value).mean()
        # A gradient step on log α · (entropy − target), for each dimension.
        shortfall = self.settings.target_entropy + log_prob.mean().item() / action.shape[1]
        self._log_temperature += self.settings.temperature_rate * np.clip(shortfall, -1, 1)
        return loss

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
