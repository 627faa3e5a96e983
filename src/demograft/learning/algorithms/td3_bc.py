"""TD3+BC (Fujimoto and Gu, 2021): TD3 on stored transitions, held near the demonstrations.

It never simulates. The augmentations show the critic what other actions lead to. The actor is held
near the demonstrations alone, since the teacher's actions are not worth imitating.
"""

from collections.abc import Callable

import numpy as np

from demograft.base.settings import Count, Positive, Share, Widths
from demograft.learning.algorithms.td3 import TD3, TD3Settings
from demograft.learning.buffers.replay import Transitions
from demograft.learning.buffers.tables import read_episodes
from demograft.learning.inputs import WeightedRows, mix
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.functions import detach, tanh
from demograft.learning.off_policy.agent import Batch
from demograft.learning.offline import OfflineSettings, take_gradient_steps
from demograft.learning.rewards.compose import GAIL, TASK, RewardSettings, make_reward
from demograft.learning.run import Run
from demograft.learning.settings import Requirements
from demograft.policies.policy import Policy

ACTING_NOISE = 0.1  # σ of the saved policy, where it is asked to sample


class TD3BCSettings(OfflineSettings, RewardSettings):
    """TD3 on stored transitions, held near the demonstrations."""

    steps: Count = 5000
    critic_hidden: Widths = [128, 128]  # the widths of each critic's layers
    learning_rate: Positive = 2e-3
    critic_learning_rate: Positive = 2e-3  # each critic's learning rate, which falls to 0
    gamma: Share = 0.998  # the discount
    target_rate: Share = 0.15  # τ of the targets, high so that a short run still looks far ahead
    value_weight: Positive = 1.0  # α: higher trusts the critic more, and lower the stored actions
    augmentation_share: Share = 0.5  # the share of the critics' batch from any augmentations

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "reward", GAIL not in self.terms, "an algorithm that simulates, for gail"

    def inputs_read(self) -> set[str]:
        return super().inputs_read() | ({"augmentations"} if self.augmentation_share else set())

    def reads_stored_rewards(self) -> bool:
        return TASK in self.terms


def actor_loss(value: Tensor, action: Tensor, stored: Tensor, value_weight: float) -> Tensor:
    """Return ‖π(s) − a‖² − α·Q / mean|Q|."""
    scale = value_weight / max(abs(detach(value)).mean().item(), 1e-8)
    return ((action - stored) ** 2).mean() - scale * value.mean()


class TD3BC(TD3):
    """Its actor learns on rows of its own, which `shown` draws. `seen` sets the inputs' scales."""

    def __init__(
        self, run: Run, settings: TD3BCSettings, seen: Transitions, shown: Callable[[], Transitions]
    ) -> None:
        scale = 1 / (float(np.abs(seen.reward).mean()) * 10 or 1)  # keeps Q of the order of 10
        own = {"noise": ACTING_NOISE, "reward_scale": scale}
        super().__init__(run.task, TD3Settings().model_copy(update=dict(settings) | own), run.rng)
        form = self.policy.architecture
        self.policy.architecture = form.model_copy(update={"activation": "tanh"})
        self.policy.set_statistics(seen.observation.mean(0), seen.observation.std(0))
        self._shown, self._value_weight = shown, settings.value_weight

    def actor_loss(self, batch: Batch) -> Tensor:
        observation, stored = self.inputs(self._shown())
        action = tanh(self.actor.gaussian(observation)[0])
        value = self.critic.values(observation, action, self.critic.first)[0]
        return actor_loss(value, action, stored, self._value_weight)


def learn(run: Run, settings: TD3BCSettings) -> Policy:
    inputs, reward, rng, size = run.inputs, make_reward(run, settings), run.rng, settings.batch_size
    rows, _, kept = read_episodes(inputs.required_demos, None, None, reward)
    weights = inputs.row_weights(settings)[kept]
    every = demos = WeightedRows(weights)
    if inputs.augmentations:
        branches, _, kept = read_episodes(inputs.augmentations, None, None, reward)
        branched, rows = inputs.rollout_weights(settings)[kept], Transitions.join([rows, branches])
        every = WeightedRows(mix(weights, branched, settings.augmentation_share))
    seen, discount = rows.take(every.draw(rng, 20_000)), np.full(size, settings.gamma)
    agent = TD3BC(run, settings, seen, lambda: rows.take(demos.draw(rng, size)))

    def update(step: int) -> Tensor:
        (batch,) = agent.batches(rows.take(every.draw(rng, size)), discount, 1)
        return agent.update(batch, step, 1 - step / settings.steps)

    take_gradient_steps(run, settings, agent.actor, update, agent, "TD3+BC")
    return agent.policy
