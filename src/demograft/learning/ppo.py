"""Proximal policy optimisation (Schulman et al., 2017): the one on-policy loop."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Annotated, NamedTuple, Protocol, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from demograft.base.settings import Count, Positive, Share, Widths
from demograft.learning.critic import Critic
from demograft.learning.run import Memory, Run, is_curve_point
from demograft.learning.settings import BatchSize, LearnerSettings
from demograft.learning.tensors import Actor
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out
from demograft.simulation.simulator import Simulator

MAX_ROUND = 2**21  # steps, all of which are held in memory


class PPOSettings(LearnerSettings):
    steps: Count = 1_000_000  # rounded down to whole rounds, and at least one
    simulations: BatchSize = 64
    round_steps: BatchSize = 64  # of each simulation, between updates
    epochs: Annotated[int, Field(ge=1, le=1000)] = 4
    minibatches: Count = 8
    gamma: Share = 0.995
    gae_lambda: Share = 0.95
    clip: Positive = 0.2
    entropy_weight: Annotated[float, Field(ge=0)] = 0.0
    learning_rate: Positive = 1e-3  # this and the critic's fall linearly to 0
    critic_learning_rate: Positive = 2e-3
    critic_hidden: Widths = [64, 64]
    critic_rounds: Annotated[int, Field(ge=0)] = 0  # first rounds, in which only the critic learns
    max_grad_norm: Positive = 1.0
    noise: Positive = 0.5  # σ at the start, where the bounds are ±1

    @model_validator(mode="after")
    def _round_fits(self) -> Self:
        if not self.minibatches <= self.simulations * self.round_steps <= MAX_ROUND:
            raise ValueError(f"simulations × round_steps must be from minibatches to {MAX_ROUND:,}")
        return self


class Batch(NamedTuple):
    """A round of experience. Each array is (round steps, simulations, ...)."""

    observation: np.ndarray
    sample: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Reward(Protocol):
    """A reward that takes the place of the task's, and may learn as it goes."""

    def rewards(self, batch: Batch) -> np.ndarray: ...

    def memory(self, prefix: str) -> dict[str, Tensor]: ...


def advantages(
    batch: Batch, value: np.ndarray, next_value: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """δ = r + γ(1 − terminated)V(s′) − V(s);  A = δ + γλ(1 − ended)A′."""
    advantage = batch.reward + gamma * ~batch.terminated * next_value - value
    carries = gamma * gae_lambda * ~(batch.terminated | batch.truncated)
    for t in reversed(range(len(advantage) - 1)):
        advantage[t] += carries[t] * advantage[t + 1]
    return advantage


def clipped_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def learn(run: Run, settings: PPOSettings) -> Policy:
    policy = Policy.new(run.task.spec, settings.hidden, np.log(settings.noise), run.rng)
    simulator = run.task.simulator(settings.simulations, run.threads)
    return improve(run, settings, policy, simulator, learn_statistics=True)


def reset(simulator: Simulator, ids: np.ndarray, rng: np.random.Generator) -> None:
    simulator.reset(ids, rng.integers(2**62, size=len(ids)))


def improve(
    run: Run,
    settings: PPOSettings,
    policy: Policy,
    simulator: Simulator,
    restart: Callable[[np.ndarray], None] | None = None,
    reward: Reward | None = None,
    learn_statistics: bool = False,
) -> Policy:
    """Train `policy` by PPO. `restart` begins new episodes in the simulations that it is given."""
    restart = restart or (lambda ids: reset(simulator, ids, run.rng))
    size = policy.task.observation_size
    actor = Actor(policy, settings.device)
    critic = Critic(size, settings.critic_hidden, run.rng, settings.device)
    moments = np.zeros((2, size))  # the mean of the observations so far, and of their squares
    restart(np.arange(simulator.size))
    # Cut the first episodes at random, or those of a task that never terminates stay in step.
    simulator.steps_left[:] = run.rng.integers(simulator.steps_left) + 1

    def memory() -> Memory:
        statistics = {
            name: policy.weights[name] for name in ("observation_mean", "observation_std")
        }
        own = {"moments": moments, "values": critic.statistics, **statistics}
        learned = reward.memory("reward") if reward else {}
        return {
            **actor.memory("actor"),
            **critic.memory("critic"),
            **learned,
            **simulator.memory(),
            **own,
        }

    if settings.curve_points:
        run.measure(policy, 0)
    total = max(1, settings.steps // (settings.simulations * settings.round_steps))
    for number in run.rounds("PPO", total, memory):
        actor.sync()  # with a restored checkpoint
        batch = _collect(simulator, policy, restart, settings.round_steps, run.rng)
        run.simulator_steps += batch.reward.size
        if reward:
            batch = batch._replace(reward=reward.rewards(batch))
        losses = _update(actor, critic, batch, settings, number, total, run.rng)
        if learn_statistics:
            seen = batch.observation.reshape(-1, size)
            moments += (np.stack([seen.mean(0), np.square(seen).mean(0)]) - moments) / (number + 1)
            policy.set_statistics(moments[0], np.sqrt((moments[1] - moments[0] ** 2).clip(0)))
        if is_curve_point(number, total, settings.curve_points):
            actor.sync()
            run.measure(policy, run.simulator_steps, **losses)
    actor.sync()
    return policy


def _collect(
    simulator: Simulator,
    policy: Policy,
    restart: Callable[[np.ndarray], None],
    steps: int,
    rng: np.random.Generator,
) -> Batch:
    history = []
    for step in islice(roll_out(simulator, policy, rng), steps):
        observation, reward, terminated, truncated, _ = step.outcome
        taken = (step.observation, step.sample, step.action)
        history.append((*taken, observation, reward, terminated, truncated))
        if (ended := step.ids[terminated | truncated]).size:
            restart(ended)
    return Batch(*map(np.stack, zip(*history)))


def _update(
    actor: Actor,
    critic: Critic,
    batch: Batch,
    settings: PPOSettings,
    number: int,
    total: int,
    rng: np.random.Generator,
) -> dict[str, float]:
    shape, size = batch.reward.shape, batch.reward.size
    observation, next_observation = (
        actor.tensor(actor.policy.normalise(each.reshape(size, -1)))
        for each in (batch.observation, batch.next_observation)
    )
    value, next_value = (
        critic.value(each).reshape(shape) for each in (observation, next_observation)
    )
    # A new critic is too short-sighted to lean on, so its first targets use the whole round.
    gae_lambda = 1.0 if number < settings.critic_rounds else settings.gae_lambda
    raw = advantages(batch, value, next_value, settings.gamma, gae_lambda)
    critic.rescale(raw + value)
    target = actor.tensor((raw + value).ravel())
    advantage = actor.tensor(((raw - raw.mean()) / (raw.std() + 1e-8)).ravel())
    sample = actor.tensor(batch.sample.reshape(size, -1))
    with torch.no_grad():
        outputs = actor.outputs(observation)
        old_log_prob, entropy = actor.log_prob(outputs, sample).sum(1), actor.entropy(outputs)

    decay, max_norm = 1 - number / total, settings.max_grad_norm
    epochs = (torch.as_tensor(rng.permutation(size)) for _ in range(settings.epochs))
    minibatches = [rows for order in epochs for rows in order.tensor_split(settings.minibatches)]

    def fit_critic() -> float:
        for rows in minibatches:
            loss = critic.loss(observation[rows], target[rows])
            critic.descend(loss, settings.critic_learning_rate * decay, max_norm)
        return loss.item()

    # The two networks share nothing, so the critic learns on a second core.
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        value_loss = pool.submit(fit_critic)
        for rows in minibatches if number >= settings.critic_rounds else ():
            outputs = actor.outputs(observation[rows])
            log_ratio = actor.log_prob(outputs, sample[rows]).sum(1) - old_log_prob[rows]
            loss = clipped_loss(log_ratio, advantage[rows], settings.clip)
            if settings.entropy_weight:
                loss = loss - settings.entropy_weight * actor.entropy(outputs).sum(1).mean()
            actor.descend(loss, settings.learning_rate * decay, max_norm)
    return {"value_loss": value_loss.result(), "entropy": entropy.sum(1).mean().item()}
