"""Graft: clone the good rows, then run PPO on rollouts that branch from their states.

Branching puts the learner straight into the states that a good demonstrator reached. A share of
ordinary resets keeps it able to get there. It needs the task's reward.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from demograft.base.progress import log
from demograft.base.settings import Count, Positive, Share
from demograft.learning import bc, ppo
from demograft.learning.run import Run
from demograft.learning.sampling import WeightedRows
from demograft.learning.weights import WeightSettings, row_weights
from demograft.policies.policy import Policy
from demograft.simulation.simulator import RobotSimulator


class GraftSettings(WeightSettings, ppo.PPOSettings):
    clone_steps: Annotated[int, Field(ge=0, le=10**12)] = 3000  # gradient steps, before PPO
    branch_steps: Count = 200  # a branch is cut, and bootstrapped, after this many steps
    reset_share: Share = 0.25  # of the branches, which start from an ordinary reset instead
    critic_rounds: Annotated[int, Field(ge=0)] = 8
    learning_rate: Positive = 5e-4
    noise: Positive = 0.3


def learn(run: Run, settings: GraftSettings) -> Policy:
    if run.confidence is None:
        log.warning("With no --scores, graft takes every row to be as good as any.")
    return grow(run, settings, row_weights(run, settings))


def grow(
    run: Run, settings: GraftSettings, weights: np.ndarray, reward: ppo.Reward | None = None
) -> Policy:
    """Clone and branch by the `weights` of the rows. `reward` takes the place of the task's."""
    assert run.demos is not None
    simulator = run.task.simulator(settings.simulations, run.threads)
    cloning = bc.BCSettings(hidden=settings.hidden, device=settings.device, noise=settings.noise)
    cloning = cloning.model_copy(update={"steps": settings.clone_steps, "curve_points": 0})
    policy = bc.clone(run, cloning, run.demos.read(["observation", "action"]), weights)
    if settings.reset_share == 1 or not isinstance(simulator, RobotSimulator):
        return ppo.improve(run, settings, policy, simulator, reward=reward)

    states, starts = run.demos.read(["qpos", "qvel"]), WeightedRows(weights)

    def restart(ids: np.ndarray) -> None:
        resets = run.rng.random(len(ids)) < settings.reset_share
        ppo.reset(simulator, ids[resets], run.rng)
        rows = starts.draw(run.rng, len(ids[~resets]))
        simulator.restore(ids[~resets], states["qpos"][rows], states["qvel"][rows], simulator.limit)
        simulator.steps_left[ids] = min(settings.branch_steps, simulator.limit)

    return ppo.improve(run, settings, policy, simulator, restart, reward)
