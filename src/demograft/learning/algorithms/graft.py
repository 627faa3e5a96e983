"""Graft: clone the good rows, then learn from rollouts that branch from their states.

Branching puts the learner straight into the states that a good demonstrator reached. A share of
ordinary resets keeps it able to get there. On a dense reward the learner is PPO, as below. On a
sparse one it is that of the package `success`.
"""

import math

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.settings import Count, Positive, Share, Steps
from demograft.learning.algorithms import bc, ppo
from demograft.learning.collector import transitions_of
from demograft.learning.curve import CURVE_SEED
from demograft.learning.guard import Guard, GuardSettings, Schedule, Validation
from demograft.learning.rewards.compose import make_reward
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.learning.starts import DemoStates
from demograft.learning.success import loop
from demograft.learning.success.settings import OWN_KEYS, SuccessSettings
from demograft.learning.success.signal import SuccessSignal, sparse_signal
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out
from demograft.simulation.simulator import Simulator
from demograft.simulation.verification import missing_states

LEAST_NOISE, MOST_NOISE = 0.1, 0.8  # σ, where the bounds are ±1
BLIND_NOISE = 0.3  # where the trials tell nothing, since their rewards never vary
TOLERATED_LOSS = 0.25  # the share of the return with the least noise that more noise may cost
SEARCH_STATES, SEARCH_STEPS, HALVINGS = 32, 100, 4
STEPS_PER_STATE = SEARCH_STEPS * (HALVINGS + 1)
TRUST_ROUNDS = 12  # λ reaches gae_lambda after this many times critic_rounds
GUARD_STEPS = 2000  # a check has at least 8 episodes, and more of a task whose episodes are short
SPARSE_UNDER_PPO = (
    "The reward is sparse, but with %s graft runs PPO, which seldom finds such a reward. Leave "
    "that out to learn along a curriculum."
)


class BranchingSettings(ppo.PPOSettings):
    clone_steps: Steps = 3000  # gradient steps of cloning, before PPO
    choice_noise: Share = 0.1  # without it, the clone of a sure demonstrator would try nothing else
    critic_rounds: Steps = ppo.CRITIC_ROUNDS
    noise: Positive | None = None  # None: what the clone tolerates
    reset_share: Share = 0.3
    own_share: Share = 0.5
    branch_steps: Count | None = 200
    reset_steps: Count | None = 400


class GraftSettings(SuccessSettings, GuardSettings, BranchingSettings):
    def lambda_in(self, round_number: int) -> float:
        """Lower λ from 1 only slowly. Until the critic has seen where a lunge leads, a short
        horizon would trade the clone's gait for one."""
        trust = np.interp(round_number, np.array([1, TRUST_ROUNDS]) * self.critic_rounds, [0, 1])
        return 1 - (1 - self.gae_lambda) * float(trust)


def learn(run: Run, settings: GraftSettings) -> Policy:
    if signal := success_signal(run, settings):
        run.inputs.given.add("task reward")
        return loop.learn(run, settings, signal)
    if run.inputs.confidence is None:
        log.warning("With no --scores, graft takes every row to be as good as any.")
    reward, search_noise = make_reward(run, settings), settings.noise is None
    return clone_and_branch(run, settings, reward, search_noise, settings.validation_share)


def success_signal(run: Run, settings: GraftSettings) -> SuccessSignal | None:
    """Return what marks success if that is the run's objective, and None if the return is."""
    task, own_keys = run.task, [key for key in OWN_KEYS if settings.is_set(key)]
    insisted = "objective" if settings.objective == "success" else next(iter(own_keys), None)
    if settings.objective == "return":
        return None
    signal = sparse_signal(task, run.inputs.required_demos)
    if keys := ["policy"] * (run.inputs.policy is not None) + settings.return_keys():
        if insisted:
            raise DemograftError(f"{insisted}: only PPO continues from a policy. Leave one out.")
        if signal:
            log.warning(SPARSE_UNDER_PPO, keys[0])
        return None
    if signal:
        log.info("The reward is sparse, so graft learns to succeed, along a curriculum.")
        return signal
    if settings.objective == "success" and task.reports_success:
        return SuccessSignal()
    if insisted:
        fix = "Set objective=success" if task.reports_success else "Put success in its info"
        raise DemograftError(
            f"{insisted}: the demonstrations show no sparse reward on {task.spec.env}. {fix}, or "
            f"leave {insisted} out."
        )
    if task.reports_success:
        log.info("The reward is dense, so graft raises the return. See objective=success too.")
    return None


def clone_and_branch(
    run: Run,
    settings: BranchingSettings,
    reward: RewardSum,
    search_noise: bool = False,
    validation_share: float = 0.0,
) -> Policy:
    """Run the whole method on any reward. A policy to continue from takes the clone's place."""
    states = None
    # Where the observations give the states for free, the noise search starts from them too.
    if settings.reset_share < 1 or (search_noise and run.task.observed_state):
        if lack := missing_states(run.task, run.inputs.demos):
            log.warning("Nothing can branch, so every episode starts from a reset. %s", lack)
            settings = settings.model_copy(update={"reset_share": 1})
        else:
            states = DemoStates(run, settings)
    shared = {"hidden", "device", "noise", "choice_noise", "weight_floor", "filtered", "distinct"}
    cloning = bc.BCSettings(**settings.model_dump(include=shared), curve_points=0)
    cloning = cloning.model_copy(update={"steps": settings.clone_steps})  # which may be 0
    policy = run.inputs.policy or bc.learn(run, cloning)
    guard = return_guard(run, settings, reward, policy, validation_share)
    if search_noise and run.inputs.policy is None and policy.log_std_outputs().any():
        # Spend at most a tenth of the step budget on the search, and take it from PPO's share.
        count = min(SEARCH_STATES, math.ceil(settings.steps / 10 / STEPS_PER_STATE))
        simulator = run.task.simulator(count, run.workers, count * STEPS_PER_STATE)
        simulator.vary(settings.dynamics)
        policy.set_log_std(math.log(tolerated_noise(run, simulator, policy, reward, states)))
        settings = settings.model_copy(update={"steps": settings.steps - count * STEPS_PER_STATE})
    if guard:
        reserved = guard.schedule.episodes * settings.episode_limit(run.task.spec.step_limit)
        settings = settings.model_copy(update={"steps": settings.steps - reserved})
    return ppo.improve(run, settings, reward, policy, states, guard)


def return_guard(
    run: Run, settings: BranchingSettings, reward: RewardSum, clone: Policy, share: float
) -> Guard | None:
    """Return a guard on the training reward, if that is the same all through the run and `share`
    of the steps are enough for one."""
    limit = settings.episode_limit(run.task.spec.step_limit)
    schedule = Schedule.within(share * settings.steps / limit, max(8, GUARD_STEPS // limit))
    if not schedule or reward.gait or not all(term.stationary for term in reward.terms):
        return None
    validation = Validation(run, settings, limit, schedule.last)

    def returns(policy: Policy, episodes: int) -> np.ndarray:
        paid = validation.totals(policy, episodes, lambda step: reward(transitions_of(step)).reward)
        return np.concatenate(list(paid))

    return Guard(run, schedule, returns, clone.weights)


def tolerated_noise(
    run: Run, simulator: Simulator, policy: Policy, reward: RewardSum, states: DemoStates | None
) -> float:
    """Return the σ at which short rollouts, from `states` or else resets, lose `TOLERATED_LOSS`.

    Too little noise finds nothing better than the demonstrator, and too much wrecks a delicate
    gait. What suits one task is several times too much for another, so it is measured.
    """
    ids = np.arange(simulator.size)
    starts = states.draw(run.rng, len(ids)) if states else None

    def earned(noise: float) -> float:
        policy.set_log_std(math.log(noise))
        if starts:
            simulator.restore(ids, starts, SEARCH_STEPS, run.rng)
        else:
            simulator.reset(ids, CURVE_SEED - 1 - ids)
            simulator.steps_left[:] = min(SEARCH_STEPS, simulator.limit)
        played = roll_out(simulator, policy, run.rng)
        rewards = np.concatenate([reward(transitions_of(step)).reward for step in played])
        run.simulator_steps += len(rewards)
        return float(rewards.sum())

    quiet, low, high, differs = earned(LEAST_NOISE), LEAST_NOISE, MOST_NOISE, False
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        lost = quiet - earned(middle)
        bearable, differs = lost <= TOLERATED_LOSS * abs(quiet), differs or lost != 0
        low, high = (middle, high) if bearable else (low, middle)
    if not differs:
        log.warning("Every trial of the noise earned the same, so σ is %s.", BLIND_NOISE)
    return math.sqrt(low * high) if differs else BLIND_NOISE
