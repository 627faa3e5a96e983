"""TD3+BC (Fujimoto and Gu, 2021): TD3 on stored transitions, held near the demonstrations.

It never simulates. The augmentations show the critic what other actions lead to. The actor is held
near the demonstrations alone, since the teacher's actions are not worth imitating.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from demograft.base.settings import Count, Positive, Share, Widths
from demograft.learning.off_policy.agent import Batch
from demograft.learning.off_policy.td3 import TD3, TD3Settings
from demograft.learning.replay import Replay, Transitions
from demograft.learning.run import Run
from demograft.learning.sampling import WeightedRows
from demograft.learning.settings import BatchSize, LearnerSettings
from demograft.learning.weights import WeightSettings, mix, rollout_weights, row_weights
from demograft.policies.policy import Policy

ACTING_NOISE = 0.1  # σ of the saved policy, where it is asked to sample


class TD3BCSettings(WeightSettings, LearnerSettings):
    steps: Count = 5000
    critic_hidden: Widths = [128, 128]
    batch_size: BatchSize = 256
    learning_rate: Positive = 2e-3  # this and the critic's fall linearly to 0
    critic_learning_rate: Positive = 2e-3
    gamma: Share = 0.998
    target_rate: Share = 0.15  # τ, high so that a short run still looks far ahead
    value_weight: Positive = 1.0  # α: higher trusts the critic more, and lower the stored actions
    augmentation_share: Share = 0.5  # of the critic's batch, where augmentations are given


def actor_loss(value: Tensor, action: Tensor, stored: Tensor, value_weight: float) -> Tensor:
    """‖π(s) − a‖² − α·Q / mean|Q|"""
    scale = value_weight / value.detach().abs().mean().clamp(min=1e-8)
    return (action - stored).square().mean() - scale * value.mean()


class AgentSettings(TD3Settings):
    def architecture(self) -> dict[str, Any]:
        return super().architecture() | {"activation": "tanh"}


class TD3BC(TD3):
    """Its actor learns on rows of its own, which `shown` draws."""

    def __init__(
        self, run: Run, settings: TD3BCSettings, seen: Transitions, shown: Callable[[], Transitions]
    ) -> None:
        scale = 1 / (float(np.abs(seen.reward).mean()) * 10 or 1)  # keeps Q of the order of 10
        shared = settings.model_dump(include=set(TD3Settings.model_fields))
        own = AgentSettings(**shared, noise=ACTING_NOISE, reward_scale=scale, precision="float32")
        super().__init__(run.task, own, run.rng)
        self.policy.set_statistics(seen.observation.mean(0), seen.observation.std(0))
        self._shown, self._value_weight = shown, settings.value_weight

    def actor_loss(self, batch: Batch) -> Tensor:
        rows = self._shown()
        observation, stored = self.inputs(rows.observation, rows.action)
        action = self.actor.gaussian(observation)[0].tanh()
        value = self.critic.values(observation, action, self.critic.first)[0]
        return actor_loss(value, action, stored, self._value_weight)


def learn(run: Run, settings: TD3BCSettings) -> Policy:
    rng, size = run.rng, settings.batch_size
    replay, sampler, demos = _stored(run, settings)
    seen, discount = replay[sampler.draw(rng, 20_000)], np.full(size, settings.gamma)
    agent = TD3BC(run, settings, seen, lambda: replay[demos.draw(rng, size)])

    def update(step: int) -> Tensor:
        (batch,) = agent.batches(replay[sampler.draw(rng, size)], discount, 1)
        return agent.update(batch, step, 1 - step / settings.steps)

    run.gradient_steps("TD3+BC", settings, agent.actor, update, agent.memory)
    return agent.policy


def _stored(run: Run, settings: TD3BCSettings) -> tuple[Replay, WeightedRows, WeightedRows]:
    """The transitions, with a sampler of them all and one of the demonstrations'."""
    assert run.demos is not None
    task = run.task.spec
    rollouts = run.augmentations if settings.augmentation_share else None
    replay = Replay(
        task.observation_size, task.action_size, run.demos.rows + (rollouts.rows if rollouts else 0)
    )
    weights = row_weights(run, settings)
    drawn = demos = weights[replay.fill(run.demos)]
    if rollouts:
        run.given.add("teacher")
        episode = rollouts.read(["episode_id"])["episode_id"][replay.fill(rollouts)]
        branched = rollout_weights(run, weights).ravel()[episode]
        drawn = mix(drawn, branched, settings.augmentation_share)
    return replay, WeightedRows(drawn), WeightedRows(demos)
