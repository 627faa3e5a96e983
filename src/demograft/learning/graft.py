"""Graft: clone the good rows, then run PPO on rollouts that branch from their states.

Branching puts the learner straight into the states that a good demonstrator reached. A share of
ordinary resets keeps it able to get there. It needs the task's reward.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from demograft.base.progress import log
from demograft.base.settings import Positive
from demograft.learning import bc, noise, ppo
from demograft.learning.run import Run
from demograft.learning.sampling import WeightedRows
from demograft.learning.starts import Branches, Resets, StartSettings
from demograft.learning.weights import WeightSettings, row_weights
from demograft.policies.policy import Policy
from demograft.trajectories.schema import take


class BranchSettings(WeightSettings, StartSettings, ppo.PPOSettings):
    clone_steps: Annotated[int, Field(ge=0, le=10**12)] = 3000  # gradient steps, before PPO
    critic_rounds: Annotated[int, Field(ge=0)] = 8


class GraftSettings(BranchSettings):
    noise: Positive | None = None  # type: ignore[assignment]  # None: what the clone tolerates


def learn(run: Run, settings: GraftSettings) -> Policy:
    assert run.demos is not None
    if run.confidence is None:
        log.warning("With no --scores, graft takes every row to be as good as any.")
    weights = row_weights(run, settings)
    policy = clone(run, settings, weights)
    if settings.noise is None:
        # The trials take at most a tenth of the steps, which PPO does without.
        count = min(noise.STATES, math.ceil(settings.steps / 10 / noise.STEPS_PER_STATE))
        rows = WeightedRows(weights).draw(run.rng, count)
        found = noise.tolerated_noise(run, policy, take(run.demos.read(["qpos", "qvel"]), rows))
        policy.set_log_std(math.log(found))
        left = settings.steps - count * noise.STEPS_PER_STATE
        settings = settings.model_copy(update={"steps": left})
    return grow(run, settings, policy, weights)


def clone(run: Run, settings: BranchSettings, weights: np.ndarray) -> Policy:
    assert run.demos is not None
    cloning = bc.BCSettings(hidden=settings.hidden, device=settings.device, noise=settings.noise)
    cloning = cloning.model_copy(update={"steps": settings.clone_steps, "curve_points": 0})
    return bc.clone(run, cloning, run.demos.read(["observation", "action"]), weights)


def grow(
    run: Run,
    settings: BranchSettings,
    policy: Policy,
    weights: np.ndarray,
    reward: ppo.Reward | None = None,
) -> Policy:
    """PPO from rows drawn by their `weights`. `reward` takes the place of the task's."""
    if settings.reset_share == 1 or run.task.robot is None:
        starts = Resets(run.task.simulator(settings.simulations, run.threads), run.rng)
    else:
        starts = Branches(run, settings.simulations, weights, settings)
    return ppo.improve(run, settings, policy, starts, reward)
