"""Proximal policy optimisation (Schulman et al., 2017), which is the one on-policy loop."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from demograft.base.errors import DemograftError, NotFinite
from demograft.base.progress import log
from demograft.base.settings import BatchSize, Count, Positive, Share, Steps, Weight, Widths
from demograft.learning.buffers.replay import Transitions
from demograft.learning.collector import Collector
from demograft.learning.curve import is_curve_point
from demograft.learning.guard import Guard, Validation
from demograft.learning.inputs import WeightedRows
from demograft.learning.networks.actor import Actor, CloningSettings
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.critics import ValueCritic
from demograft.learning.networks.functions import detach, exp, minimum
from demograft.learning.rewards.compose import OnlineRewardSettings, make_reward
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.learning.starts import DemoStates, StartSettings, make_starts
from demograft.policies.policy import Policy
from demograft.trajectories.schema import take

MAX_ROUND = 2**21  # steps, all of which are held in memory
NOISE, CRITIC_ROUNDS = 0.5, 8


class PPOSettings(StartSettings, OnlineRewardSettings, CloningSettings):
    """Proximal policy optimisation. A round collects steps, and then updates on them."""

    steps: Count = 1_500_000
    simulations: BatchSize = 64
    reset_share: Share = 1.0
    round_steps: BatchSize = 64  # each simulation's steps in a round
    epochs: Annotated[int, Field(ge=1, le=1000)] = 4  # passes over a round's steps
    minibatches: Count = 8  # minibatches in each pass
    gamma: Share = 0.993  # the discount
    gae_lambda: Share = 0.97  # λ of generalised advantage estimation
    clip: Positive = 0.3  # how far the probability ratio may move from 1
    clipping: Literal["joint", "per_head"] = "joint"  # clip the joint ratio, or each head's
    max_kl: Positive = 0.1  # an update ends once the policy has moved by this KL divergence
    entropy_weight: Weight = 0.0  # the weight of the entropy bonus
    learning_rate: Positive = 2e-3  # the actor's learning rate, which falls linearly to 0
    critic_learning_rate: Positive = 3e-3  # each critic's learning rate, which falls to 0
    critic_hidden: Widths = [64, 64]  # the widths of each critic's layers
    critic_rounds: Steps = 0  # the first rounds, in which only the critic learns
    max_grad_norm: Positive = 1.0  # each gradient is clipped to this norm
    # The initial σ, where the bounds are ±1. With null, `graft` measures what its clone tolerates,
    # and any other clone or continued policy keeps its own.
    noise: Positive | None = NOISE
    state_dependent_noise: bool = False  # σ is learned as a function of the observation

    @model_validator(mode="after")
    def _round_fits(self) -> Self:
        if not self.minibatches <= self.simulations * self.round_steps <= MAX_ROUND:
            raise ValueError(f"simulations × round_steps must be from minibatches to {MAX_ROUND:,}")
        return self

    def lambda_in(self, round_number: int) -> float:
        """Return GAE's λ. A new critic is too short-sighted to lean on, so at first it is 1."""
        return 1.0 if round_number < self.critic_rounds else self.gae_lambda

    @classmethod
    def parse_continuing(cls, values: dict[str, Any], policy: Policy, where: str) -> Self:
        """The policy comes without a critic, so by default the first rounds train only that."""
        own, defaults = policy.architecture, {"noise": None, "critic_rounds": CRITIC_ROUNDS}
        settings = cls.parse_with({"hidden": own.hidden}, defaults | values, where)
        if own.impedance or own.context or (own.encoder.kind, own.encoder.seq_len) != ("mlp", 1):
            raise DemograftError(
                f"{where}policy: has a context, a window encoder or impedance actions, which this "
                "algorithm cannot train. Leave it out."
            )
        if settings.noise:
            policy.weights[policy.last("weight")][:, policy.log_std_outputs()] = 0
            policy.set_log_std(math.log(settings.noise))
        return settings


class Rollout(NamedTuple):
    """A round of experience. Rows are in order of their step, and then of their simulation."""

    rows: Transitions
    sample: np.ndarray  # what the action heads drew, before it was clipped
    ended: np.ndarray  # terminated or truncated, with shape (round steps, simulations)


def advantages(
    rollout: Rollout, value: np.ndarray, next_value: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """Return A = δ + γλ(1 − ended)A′ for each row, where δ = r + γ(1 − terminated)V(s′) − V(s)."""
    delta = rollout.rows.reward + gamma * ~rollout.rows.terminated * next_value - value
    advantage, carries = delta.reshape(rollout.ended.shape), gamma * gae_lambda * ~rollout.ended
    for t in reversed(range(len(advantage) - 1)):
        advantage[t] += carries[t] * advantage[t + 1]
    return advantage.ravel()


def actor_loss(
    log_ratio: Tensor, advantage: Tensor, entropy: Tensor | None, settings: PPOSettings
) -> Tensor:
    """Return minus the clipped surrogate and the entropy bonus. Ratios are (batch, heads)."""
    ratio = exp(log_ratio.sum(1).reshape(-1, 1) if settings.clipping == "joint" else log_ratio)
    clipped = ratio.clip(1 - settings.clip, 1 + settings.clip)
    loss = -minimum(ratio * advantage[:, None], clipped * advantage[:, None]).mean()
    return loss if entropy is None else loss - settings.entropy_weight * entropy.sum(1).mean()


def approximate_kl(log_ratio: Tensor) -> float:
    """Return an estimate of KL(old ‖ new) that is never negative."""
    return (exp(log_ratio) - 1 - log_ratio).mean().item()


def learn(run: Run, settings: PPOSettings) -> Policy:
    return improve(run, settings, make_reward(run, settings), run.inputs.policy, None)


def improve(
    run: Run,
    settings: PPOSettings,
    reward: RewardSum,
    start: Policy | None,
    demos: DemoStates | None,
    validation: Validation | None = None,
) -> Policy:
    """Train `start` by PPO, or else a new policy, which also learns its observation statistics.
    With a `validation`, a guard keeps the run from ending below `start`."""
    log_std = math.log(settings.noise or NOISE)
    policy = start or Policy.new(run.task.spec, settings.hidden, log_std, run.rng)
    starts = make_starts(run, settings, policy, demos)
    if settings.state_dependent_noise:
        policy.architecture = policy.architecture.model_copy(update={"state_dependent_std": True})
    agent = PPO(run, settings, policy)
    guard = validation and Guard(run, validation, agent.actor)
    budget = settings.steps - run.simulator_steps - (guard.schedule.steps if guard else 0)
    size = settings.simulations + starts.scouts
    ticks = max(1, min(settings.round_steps, budget // size))  # a small budget is one short round
    total = max(0, budget) // (size * ticks)
    collector = Collector(starts, reward, policy, total * ticks)
    moments = np.zeros((2, policy.task.observation_size))  # the mean observation, and mean square
    if total <= settings.critic_rounds:
        log.warning("All %d rounds are critic_rounds, so PPO changes nothing. Raise steps.", total)
    run.last_good = None
    for number in run.rounds("PPO", total, [agent.actor, agent.critic, collector, moments, guard]):
        agent.actor.sync()  # in case a checkpoint has been restored
        run.last_good = run.last_good or policy.copy()
        if number == 0 and settings.curve_points:
            run.measure(policy, 0)
        if guard:
            guard.watch(number / total)
        starts.begin_round(ticks)
        rows, _, _ = rollout = _collect(collector, policy, ticks, run.rng)
        run.simulator_steps += size * ticks
        if number == 0:
            ending = max(1 - settings.gamma + rows.terminated.mean(), 1 / starts.simulator.limit)
            agent.critic.start_at(rows.reward.mean() / ending)
        caution = float(guard.step_size) if guard else 1.0
        run.metrics |= agent.update(rollout, number, 1 - number / total, caution)
        run.last_good = policy.copy()  # this is still the policy from before the update
        if start is None:
            seen = rows.observation
            moments += (np.stack([seen.mean(0), np.square(seen).mean(0)]) - moments) / (number + 1)
            policy.set_statistics(moments[0], np.sqrt((moments[1] - moments[0] ** 2).clip(0)))
        run.board.add("train", run.simulator_steps, run.metrics)
        if number + 1 < total and is_curve_point(number, total, settings.curve_points):
            agent.actor.sync()
            run.measure(policy)
    agent.actor.sync()
    policy = guard.final_policy() if guard else policy
    if settings.curve_points:
        run.measure(policy)
    return policy


def _collect(collector: Collector, policy: Policy, steps: int, rng: np.random.Generator) -> Rollout:
    """Play a round. A reward that learns does so from this round, before it pays for it."""
    history = []
    for _ in range(steps):
        step, rows = collector.step(policy, rng)
        collector.restart(step, rows)
        history.append((rows, step.choice.sample, rows.terminated | step.outcome.truncated))
    parts, samples, ended = zip(*history)
    rows = Transitions.join(parts)
    collector.reward.update(lambda size: rows.take(rng.integers(len(rows.reward), size=size)))
    return Rollout(collector.reward.add_changing(rows), np.concatenate(samples), np.stack(ended))


class PPO:
    def __init__(self, run: Run, settings: PPOSettings, policy: Policy) -> None:
        self._run, self._settings, self.actor = run, settings, Actor(policy, settings.torch_device)
        sizes = [policy.input_size, *settings.critic_hidden]
        self.critic = ValueCritic(sizes, run.rng, settings.torch_device)
        if settings.clone_weight:
            self._demos = run.inputs.required_demos.read(["observation", "action"])
            self._demo_rows = WeightedRows(run.inputs.row_weights(settings))

    def update(
        self, rollout: Rollout, number: int, decay: float, caution: float = 1.0
    ) -> dict[str, float]:
        """Fit both networks to round `number`, and return metrics. Their learning rates are
        multiplied by `decay`, and the actor's also by `caution`."""
        actor, critic, settings, rng = self.actor, self.critic, self._settings, self._run.rng
        observation = actor.tensor(actor.policy.normalise(rollout.rows.observation))
        next_observation = actor.tensor(actor.policy.normalise(rollout.rows.next_observation))
        value, next_value = critic.value(observation), critic.value(next_observation)
        critic_only, gae_lambda = number < settings.critic_rounds, settings.lambda_in(number)
        raw = advantages(rollout, value, next_value, settings.gamma, gae_lambda)
        critic.rescale(raw + value)
        target, sample = actor.tensor(raw + value), actor.tensor(rollout.sample)
        advantage = actor.tensor((raw - raw.mean()) / (raw.std() + 1e-8))
        outputs = actor.outputs(observation, actor.held)
        old_log_prob, entropy = actor.log_prob(outputs, sample), actor.entropy(outputs).mean(0)
        epochs = (rng.permutation(len(raw)) for _ in range(settings.epochs))
        parts = min(settings.minibatches, len(raw))
        minibatches = [rows for each in epochs for rows in np.array_split(each, parts)]
        max_norm = settings.max_grad_norm

        def fit_critic() -> float:
            for rows in minibatches:
                loss = critic.loss(observation[rows], target[rows])
                critic.optimiser_step(loss, settings.critic_learning_rate * decay, max_norm)
            return loss.item()

        def fit_actor() -> float:
            moved = 0.0
            for rows in () if critic_only else minibatches:
                outputs = actor.outputs(observation[rows])
                log_ratio = actor.log_prob(outputs, sample[rows]) - old_log_prob[rows]
                if (moved := approximate_kl(detach(log_ratio).sum(1))) > settings.max_kl:
                    break
                bonus = actor.entropy(outputs) if settings.entropy_weight else None
                loss = actor_loss(log_ratio, advantage[rows], bonus, settings)
                if settings.clone_weight:
                    shown = take(self._demos, self._demo_rows.draw(rng, len(rows)))
                    loss += settings.clone_weight * actor.cloning_loss(*actor.cloning_batch(shown))
                actor.optimiser_step(loss, settings.learning_rate * decay * caution, max_norm)
            return moved

        # The two networks share nothing, so they can learn on a core each.
        with ThreadPoolExecutor(min(self._run.workers, 2)) as pool:
            value_loss, kl = pool.map(lambda fit: fit(), (fit_critic, fit_actor))
        if not math.isfinite(kl):
            raise NotFinite("Training diverged: the policy is NaN. Lower learning_rate.")
        heads = {f"entropy.{slot.name}": h for slot, h in zip(actor.policy.slots, entropy.tolist())}
        return {"value_loss": value_loss, "kl": kl, "entropy": sum(heads.values()), **heads}
