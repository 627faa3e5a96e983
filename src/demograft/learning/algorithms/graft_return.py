"""`graft` under the return objective: clone the good rows, then run PPO on rollouts that branch
from their states.

Branching puts the learner straight into the states that a good demonstrator reached. A share of
ordinary resets keeps it able to get there, and branches from the noiseless policy's own states
cover what it will meet in use. Before PPO, a bisection finds how much noise the clone tolerates.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np

from demograft.base.progress import log
from demograft.base.settings import Count, Positive, Share, Steps
from demograft.learning.algorithms import bc, ppo
from demograft.learning.collector import transitions_of
from demograft.learning.curve import CURVE_SEED
from demograft.learning.guard import MOST_CHECKS, GuardSettings, Validation
from demograft.learning.rewards.compose import make_reward
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.learning.starts import DemoStates, can_branch
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out
from demograft.simulation.simulator import Simulator
from demograft.trajectories.schema import concatenate

LEAST_NOISE, MOST_NOISE = 0.1, 0.8  # σ, where the bounds are ±1
BLIND_NOISE = 0.3  # where the trials tell nothing, since their rewards never vary
TOLERATED_LOSS = 0.25  # the share of the return with the least noise that more noise may cost
SEARCH_STATES, SEARCH_STEPS, HALVINGS = 32, 100, 4
STEPS_PER_STATE = SEARCH_STEPS * (HALVINGS + 1)
TRUST_ROUNDS = 12  # λ reaches gae_lambda after this many times critic_rounds
GUARD_STEPS = 2000  # a check has at least 8 episodes, and more of a task whose episodes are short


class BranchingSettings(ppo.PPOSettings):
    """Cloning, and then PPO on branches from the demonstrations' states."""

    clone_steps: Steps = 3000  # gradient steps of cloning, before PPO
    # The share of a cloned choice that is spread over all choices. Without it, the clone of a sure
    # demonstrator would try nothing else.
    choice_noise: Share = 0.1
    critic_rounds: Steps = ppo.CRITIC_ROUNDS
    noise: Positive | None = None
    reset_share: Share = 0.3
    own_share: Share = 0.5
    branch_steps: Count | None = 200
    reset_steps: Count | None = 400

    def inputs_read(self) -> set[str]:
        return super().inputs_read() | ({"scores"} if self.clone_steps else set())

    @classmethod
    def parse_continuing(cls, values: dict[str, Any], policy: Policy, where: str) -> Self:
        """The policy takes the clone's place."""
        return super().parse_continuing(values | {"clone_steps": 0}, policy, where)


class GraftReturnSettings(BranchingSettings, GuardSettings):
    """`graft` under the return objective."""

    objective: Literal["return"] = "return"  # raise the return

    def lambda_in(self, round_number: int) -> float:
        """Lower λ from 1 only slowly. Until the critic has seen where a lunge leads, a short
        horizon would trade the clone's gait for one."""
        trust = np.interp(round_number, np.array([1, TRUST_ROUNDS]) * self.critic_rounds, [0, 1])
        return 1 - (1 - self.gae_lambda) * float(trust)


class ReturnValidation(Validation):
    """An episode's result is its return under the training reward."""

    def __init__(self, run: Run, settings: GraftReturnSettings, reward: RewardSum) -> None:
        self._reward, length = reward, settings.episode_limit(run.task)
        # A reward that learns can compare two policies only at the same time, as the pairs do.
        checks = 0 if reward.learned else MOST_CHECKS
        super().__init__(run, settings, length, max(8, GUARD_STEPS // length), checks)

    def score(self, steps: Iterator[Step], episodes: int) -> np.ndarray:
        paid = [{"id": step.ids, **self._reward(transitions_of(step))._asdict()} for step in steps]
        rows = concatenate(paid)
        own = (rows["id"] == each for each in range(episodes))
        found = (
            self._reward.with_gait(rows["reward"][k], rows["next_observation"][k]) for k in own
        )
        return np.array([each.sum(dtype=np.float64) for each in found])


def learn(run: Run, settings: GraftReturnSettings) -> Policy:
    if run.inputs.confidence is None:
        log.warning("With no --scores, graft takes every row to be as good as any.")
    reward, searches = make_reward(run, settings), not (settings.noise or run.inputs.policy)
    # Where the observations give the states for free, the noise search starts from them too.
    states = start_states(run, settings, searches and bool(run.task.observed_state))
    policy = first_policy(run, settings)
    if searches and policy.log_std_outputs().any():
        # The search takes about a tenth of the steps, and never more than half.
        affordable = settings.steps / STEPS_PER_STATE
        noise = BLIND_NOISE
        if count := min(SEARCH_STATES, math.ceil(affordable / 10), int(affordable / 2)):
            simulator = run.task.simulator(count, run.workers, count * STEPS_PER_STATE)
            simulator.vary(settings.dynamics)
            noise = tolerated_noise(run, simulator, policy, reward, states)
        policy.set_log_std(math.log(noise))
    validation = ReturnValidation(run, settings, reward) if settings.validation_share else None
    return branch(run, settings, reward, policy, states, validation)


def start_states(run: Run, settings: BranchingSettings, wanted: bool = False) -> DemoStates | None:
    """Return any states of the demonstrations, if the run branches or they are `wanted` anyway."""
    usable = (settings.branches or wanted) and can_branch(run, settings)
    return DemoStates(run, settings) if usable else None


def first_policy(run: Run, settings: BranchingSettings) -> Policy:
    """Return the policy to continue from, or else a clone."""
    shared = {"hidden", "device", "noise", "choice_noise", "weight_floor", "filtered", "distinct"}
    cloning = bc.BCSettings(**settings.model_dump(include=shared), curve_points=0)
    cloning = cloning.model_copy(update={"steps": settings.clone_steps})  # which may be 0
    return run.inputs.policy or bc.learn(run, cloning)


def branch(
    run: Run,
    settings: BranchingSettings,
    reward: RewardSum,
    policy: Policy,
    states: DemoStates | None,
    validation: Validation | None = None,
) -> Policy:
    """Improve `policy` by PPO. Without `states`, every episode starts from a reset."""
    settings = settings if states else settings.model_copy(update={"reset_share": 1})
    return ppo.improve(run, settings, reward, policy, states, validation)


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
