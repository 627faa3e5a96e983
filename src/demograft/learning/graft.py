"""Graft: clone the good rows, then run PPO on rollouts that branch from their states.

Branching puts the learner straight into the states that a good demonstrator reached. A share of
ordinary resets keeps it able to get there. It needs the task's reward.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from demograft.base.progress import log
from demograft.base.settings import Positive, Share
from demograft.learning import bc, noise, ppo
from demograft.learning.run import Run
from demograft.learning.starts import Branches, DemoStates, Resets, StartSettings
from demograft.learning.weights import WeightSettings, row_weights
from demograft.policies.policy import Policy
from demograft.simulation.verification import missing_states, require_restoring
from demograft.trajectories.schema import Rows


class BranchSettings(WeightSettings, StartSettings, ppo.PPOSettings):
    clone_steps: Annotated[int, Field(ge=0, le=10**12)] = 3000  # gradient steps, before PPO
    critic_rounds: Annotated[int, Field(ge=0)] = ppo.CRITIC_ROUNDS
    choice_noise: Share = 0.1  # or the clone of a sure demonstrator would try nothing else


class GraftSettings(BranchSettings):
    noise: Positive | None = None  # None: what the clone tolerates


def learn(run: Run, settings: GraftSettings) -> Policy:
    assert run.demos is not None
    if run.confidence is None:
        log.warning("With no --scores, graft takes every row to be as good as any.")
    weights = row_weights(run, settings)
    states = demo_states(run, settings, weights)
    policy = clone(run, settings, run.demos.read(["observation", "action"]), weights)
    if settings.noise is None and run.start is None and policy.log_std_outputs().any():
        # The trials take at most a tenth of the steps, which PPO does without.
        count = min(noise.STATES, math.ceil(settings.steps / 10 / noise.STEPS_PER_STATE))
        policy.set_log_std(math.log(noise.tolerated_noise(run, policy, states, count)))
        left = settings.steps - count * noise.STEPS_PER_STATE
        settings = settings.model_copy(update={"steps": left})
    return grow(run, settings, policy, states)


def demo_states(run: Run, settings: BranchSettings, weights: np.ndarray) -> DemoStates | None:
    """The states to start from, once restoring them is verified. None if there are none."""
    if settings.reset_share == 1 and not run.task.robot:  # a robot's serve the noise trials
        return None
    if lack := missing_states(run.task, run.demos):
        log.warning("Nothing can branch, so every episode starts from a reset. %s", lack)
        return None
    require_restoring(run.task, run.demos)
    return DemoStates(run, weights)


def clone(run: Run, settings: BranchSettings, rows: Rows, weights: np.ndarray) -> Policy:
    """A policy to continue from takes the clone's place."""
    shared = settings.model_dump(include={"hidden", "device", "noise", "choice_noise"})
    cloning = bc.BCSettings(**shared, curve_points=0)
    cloning = cloning.model_copy(update={"steps": settings.clone_steps})
    return run.start or bc.clone(run, cloning, rows, weights)


def grow(
    run: Run,
    settings: BranchSettings,
    policy: Policy,
    states: DemoStates | None,
    reward: ppo.Reward | None = None,
) -> Policy:
    """PPO, branching from `states`. `reward` takes the place of the task's."""
    if states is None or settings.reset_share == 1:
        starts = Resets(run.simulator(settings.simulations), run.rng)
    else:
        starts = Branches(run, settings.simulations, states, settings)
    return ppo.improve(run, settings, policy, starts, reward)
