"""Graft: clone the good rows, then run PPO on rollouts that branch from their states.

Branching puts the learner straight into the states that a good demonstrator reached. A share of
ordinary resets keeps it able to get there.
"""

import math

import numpy as np

from demograft.base.progress import log
from demograft.base.settings import Count, Positive, Share, Steps
from demograft.learning.algorithms import bc, ppo
from demograft.learning.collector import transitions_of
from demograft.learning.curve import CURVE_SEED
from demograft.learning.rewards.compose import make_reward
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.learning.starts import DemoStates
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out
from demograft.simulation.simulator import Simulator
from demograft.simulation.verification import missing_states

LEAST_NOISE, MOST_NOISE = 0.1, 0.8  # σ, where the bounds are ±1
TOLERATED_LOSS = 0.25  # the share of the return with the least noise that more noise may cost
SEARCH_STATES, SEARCH_STEPS, HALVINGS = 32, 100, 4
STEPS_PER_STATE = SEARCH_STEPS * (HALVINGS + 1)


class GraftSettings(ppo.PPOSettings):
    clone_steps: Steps = 3000  # gradient steps of cloning, before PPO
    choice_noise: Share = 0.1  # without it, the clone of a sure demonstrator would try nothing else
    critic_rounds: Steps = ppo.CRITIC_ROUNDS
    noise: Positive | None = None  # None: what the clone tolerates
    reset_share: Share = 0.3
    own_share: Share = 0.5
    branch_steps: Count | None = 200
    reset_steps: Count | None = 400


def learn(run: Run, settings: GraftSettings) -> Policy:
    if run.inputs.confidence is None:
        log.warning("With no --scores, graft takes every row to be as good as any.")
    return clone_and_branch(run, settings, make_reward(run, settings), settings.noise is None)


def clone_and_branch(
    run: Run, settings: GraftSettings, reward: RewardSum, search_noise: bool = False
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
    if search_noise and run.inputs.policy is None and policy.log_std_outputs().any():
        # Spend at most a tenth of the step budget on the search, and take it from PPO's share.
        count = min(SEARCH_STATES, math.ceil(settings.steps / 10 / STEPS_PER_STATE))
        simulator = run.task.simulator(count, run.workers, count * STEPS_PER_STATE)
        simulator.vary(settings.dynamics)
        policy.set_log_std(math.log(tolerated_noise(run, simulator, policy, reward, states)))
        settings = settings.model_copy(update={"steps": settings.steps - count * STEPS_PER_STATE})
    return ppo.improve(run, settings, reward, policy, states)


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

    quiet, low, high = earned(LEAST_NOISE), LEAST_NOISE, MOST_NOISE
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        bearable = quiet - earned(middle) <= TOLERATED_LOSS * abs(quiet)
        low, high = (middle, high) if bearable else (low, middle)
    return math.sqrt(low * high)
