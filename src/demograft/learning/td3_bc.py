"""TD3+BC (Fujimoto and Gu, 2021): TD3 on stored transitions, held near the demonstrations.

It never simulates. The augmentations show the critic what other actions lead to. The actor is held
near the demonstrations alone, since the teacher's actions are not worth imitating.
"""

import math

import numpy as np
from torch import Tensor

from demograft.base.settings import Count, Positive, Share, Widths
from demograft.learning.replay import Replay
from demograft.learning.run import Memory, Run
from demograft.learning.sampling import WeightedRows
from demograft.learning.settings import BatchSize, LearnerSettings
from demograft.learning.tensors import Actor
from demograft.learning.twin_critic import SlowCopy, TwinCritic, bootstrap
from demograft.learning.weights import WeightSettings, mix, rollout_weights, row_weights
from demograft.policies.policy import Policy

TARGET_NOISE, TARGET_NOISE_CLIP, POLICY_DELAY = 0.2, 0.5, 2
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


def learn(run: Run, settings: TD3BCSettings) -> Policy:
    task, rng = run.task.spec, run.rng
    replay, sampler, demos = _stored(run, settings)
    seen = replay[sampler.draw(rng, 20_000)]
    reward_scale = float(np.abs(seen.reward).mean()) * 10 or 1.0  # keeps Q of the order of 10
    policy = Policy.new(task, settings.hidden, math.log(ACTING_NOISE), rng, bounding="tanh_mean")
    policy.set_statistics(seen.observation.mean(0), seen.observation.std(0))
    actor = Actor(policy, settings.device)
    critic = TwinCritic(policy, settings.critic_hidden, rng, settings.device)
    slow_actor, slow_critic = SlowCopy(actor), SlowCopy(critic)

    def act(observation: Tensor, weights: dict[str, Tensor]) -> Tensor:
        return actor.gaussian(observation, weights)[0].tanh()

    def update(step: int) -> Tensor:
        batch, decay = replay[sampler.draw(rng, settings.batch_size)], 1 - step / settings.steps
        noise = rng.normal(0, TARGET_NOISE, batch.action.shape)
        observation, following, stored, reward, terminated, smoothing = map(actor.tensor, (
            policy.normalise(batch.observation), policy.normalise(batch.next_observation),
            policy.to_samples(batch.action), batch.reward / reward_scale, batch.terminated,
            noise.clip(-TARGET_NOISE_CLIP, TARGET_NOISE_CLIP),
        ))  # fmt: skip
        next_action = (act(following, slow_actor.weights) + smoothing).clamp(-1, 1)
        next_values = critic.values(following, next_action, slow_critic.weights)
        target = bootstrap(reward, terminated, next_values, settings.gamma)
        loss = (critic.values(observation, stored) - target).square().mean()
        critic.descend(loss, settings.critic_learning_rate * decay)
        if step % POLICY_DELAY == 0:
            shown = replay[demos.draw(rng, settings.batch_size)]
            observation = actor.tensor(policy.normalise(shown.observation))
            stored = actor.tensor(policy.to_samples(shown.action))
            action = act(observation, actor.weights)
            value = critic.values(observation, action, critic.first)[0]
            actor.descend(
                actor_loss(value, action, stored, settings.value_weight),
                settings.learning_rate * decay,
            )
            slow_actor.follow(settings.target_rate)
            slow_critic.follow(settings.target_rate)
        return loss

    def memory() -> Memory:
        slow = slow_actor.memory("slow_actor") | slow_critic.memory("slow_critic")
        return actor.memory("actor") | critic.memory("critic") | slow

    run.gradient_steps("TD3+BC", settings, actor, update, memory)
    return policy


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
