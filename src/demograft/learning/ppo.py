"""Proximal policy optimisation (Schulman et al., 2017): the one on-policy loop."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from demograft.base.errors import DemograftError, NotFinite
from demograft.base.progress import log
from demograft.base.settings import Count, Positive, Share, Widths
from demograft.learning.critic import Critic
from demograft.learning.run import Memory, Run, is_curve_point
from demograft.learning.settings import BatchSize, LearnerSettings
from demograft.learning.starts import Resets
from demograft.learning.tensors import Actor
from demograft.policies.policy import Policy

MAX_ROUND = 2**21  # steps, all of which are held in memory
NOISE, CRITIC_ROUNDS = 0.5, 8


class PPOSettings(LearnerSettings):
    steps: Count = 1_500_000  # rounded down to whole rounds, and at least one
    simulations: BatchSize = 64
    round_steps: BatchSize = 64  # of each simulation, between updates
    epochs: Annotated[int, Field(ge=1, le=1000)] = 4
    minibatches: Count = 8
    gamma: Share = 0.993
    gae_lambda: Share = 0.97
    clip: Positive = 0.3
    clipping: Literal["joint", "per_head"] = "joint"  # whose probability ratio is clipped
    max_kl: Positive = 0.1  # an update ends once the policy has moved this far
    entropy_weight: Annotated[float, Field(ge=0)] = 0.0
    learning_rate: Positive = 2e-3  # this and the critic's fall linearly to 0
    critic_learning_rate: Positive = 3e-3
    critic_hidden: Widths = [64, 64]
    critic_rounds: Annotated[int, Field(ge=0)] = 0  # first rounds, in which only the critic learns
    max_grad_norm: Positive = 1.0
    noise: Positive | None = NOISE  # σ at the start, where the bounds are ±1
    state_dependent_noise: bool = False  # σ is learned as a function of the observation

    @classmethod
    def fixed_by(cls, policy: Policy) -> dict[str, Any]:
        return {"hidden": policy.architecture.hidden}

    @classmethod
    def continuing(cls) -> dict[str, Any]:
        """The policy comes with no critic."""
        return {"noise": None, "critic_rounds": CRITIC_ROUNDS}

    def take_up(self, policy: Policy, where: str = "") -> None:
        own = policy.architecture
        if own.impedance or own.context or (own.encoder.kind, own.encoder.seq_len) != ("mlp", 1):
            raise DemograftError(
                f"{where}policy: has a context, a window encoder or impedance actions, which this "
                "algorithm cannot train. Leave it out."
            )
        if self.noise:
            policy.weights[policy.last("weight")][:, policy.log_std_outputs()] = 0
            policy.set_log_std(math.log(self.noise))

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


def actor_loss(
    log_ratio: Tensor, advantage: Tensor, entropy: Tensor | None, settings: PPOSettings
) -> Tensor:
    """The clipped surrogate, less the entropy bonus. `log_ratio` and `entropy` are (n, heads)."""
    ratio = (log_ratio.sum(1, keepdim=True) if settings.clipping == "joint" else log_ratio).exp()
    clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
    loss = -torch.minimum(ratio * advantage[:, None], clipped * advantage[:, None]).mean()
    return loss if entropy is None else loss - settings.entropy_weight * entropy.sum(1).mean()


def divergence(log_ratio: Tensor) -> float:
    """An estimate of KL(old ‖ new) that is never negative."""
    return (log_ratio.expm1() - log_ratio).mean().item()


def learn(run: Run, settings: PPOSettings) -> Policy:
    policy = run.start or Policy.new(
        run.task.spec, settings.hidden, np.log(settings.noise or NOISE), run.rng
    )
    starts = Resets(run.simulator(settings.simulations), run.rng)
    return improve(run, settings, policy, starts, learn_statistics=run.start is None)


def improve(
    run: Run,
    settings: PPOSettings,
    policy: Policy,
    starts: Resets,
    reward: Reward | None = None,
    learn_statistics: bool = False,
) -> Policy:
    """Train `policy` by PPO, on episodes that `starts` begins."""
    simulator = starts.simulator
    size = policy.task.observation_size
    if settings.state_dependent_noise:
        policy.architecture = policy.architecture.model_copy(update={"state_dependent_std": True})
    actor = Actor(policy, settings.device)
    critic = Critic(policy.input_size, settings.critic_hidden, run.rng, settings.device)
    moments = np.zeros((2, size))  # the mean of the observations so far, and of their squares
    starts.begin()

    def memory() -> Memory:
        own = {"moments": moments, "values": critic.statistics, **policy.statistics()}
        learned = reward.memory("reward") if reward else {}
        return {
            **actor.memory("actor"),
            **critic.memory("critic"),
            **learned,
            **starts.memory(),
            **own,
        }

    round_size = (settings.simulations + starts.scouts) * settings.round_steps
    total = max(1, settings.steps // round_size)
    if total <= settings.critic_rounds:
        log.warning("All %d rounds are critic_rounds, so PPO changes nothing. Raise steps.", total)
    run.last_good = None
    for number in run.rounds("PPO", total, memory):
        actor.sync()  # with a restored checkpoint
        run.last_good = run.last_good or policy.copy()
        if number == 0 and settings.curve_points:
            run.measure(policy, 0)
        starts.scout(policy, settings.round_steps)
        batch = _collect(starts, policy, settings.round_steps, run.rng)
        run.simulator_steps += round_size
        if reward:
            batch = batch._replace(reward=reward.rewards(batch))
        if number == 0:
            ending = max(1 - settings.gamma + batch.terminated.mean(), 1 / simulator.limit)
            critic.expect(batch.reward.mean() / ending)
        losses = _update(actor, critic, batch, settings, number, total, run)
        run.last_good = policy.copy()  # as it was before this update
        if learn_statistics:
            seen = batch.observation.reshape(-1, size)
            moments += (np.stack([seen.mean(0), np.square(seen).mean(0)]) - moments) / (number + 1)
            policy.set_statistics(moments[0], np.sqrt((moments[1] - moments[0] ** 2).clip(0)))
        run.note(run.simulator_steps, losses)
        if is_curve_point(number, total, settings.curve_points):
            actor.sync()
            run.measure(policy, run.simulator_steps, **losses)
    actor.sync()
    return policy


def _collect(starts: Resets, policy: Policy, steps: int, rng: np.random.Generator) -> Batch:
    history = []
    for step in starts.play(policy, steps, rng):
        observation, reward, terminated, truncated, *_ = step.outcome
        taken = (step.observation, step.choice.sample, step.choice.action)
        history.append((*taken, observation, reward, terminated, truncated))
    return Batch(*map(np.stack, zip(*history)))


def _update(
    actor: Actor,
    critic: Critic,
    batch: Batch,
    settings: PPOSettings,
    number: int,
    total: int,
    run: Run,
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
        old_log_prob, entropy = actor.log_prob(outputs, sample), actor.entropy(outputs).mean(0)

    decay, max_norm = 1 - number / total, settings.max_grad_norm
    epochs = (torch.as_tensor(run.rng.permutation(size)) for _ in range(settings.epochs))
    minibatches = [rows for order in epochs for rows in order.tensor_split(settings.minibatches)]

    def fit_critic() -> float:
        for rows in minibatches:
            loss = critic.loss(observation[rows], target[rows])
            critic.descend(loss, settings.critic_learning_rate * decay, max_norm)
        return loss.item()

    def fit_actor() -> float:
        moved = 0.0
        for rows in minibatches if number >= settings.critic_rounds else ():
            outputs = actor.outputs(observation[rows])
            log_ratio = actor.log_prob(outputs, sample[rows]) - old_log_prob[rows]
            if (moved := divergence(log_ratio.detach().sum(1))) > settings.max_kl:
                break
            bonus = actor.entropy(outputs) if settings.entropy_weight else None
            loss = actor_loss(log_ratio, advantage[rows], bonus, settings)
            actor.descend(loss, settings.learning_rate * decay, max_norm)
        return moved

    # The two networks share nothing, so they can learn on a core each.
    threads = min(run.threads, 2)
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        value_loss, kl = pool.map(lambda fit: fit(), (fit_critic, fit_actor))
    if not math.isfinite(kl):
        raise NotFinite("Training diverged: the policy is NaN or infinite. Lower learning_rate.")
    heads = {f"entropy.{slot.name}": h for slot, h in zip(actor.policy.slots, entropy.tolist())}
    return {"value_loss": value_loss, "kl": kl, "entropy": sum(heads.values()), **heads}
