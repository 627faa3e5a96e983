"""Graft: clone the good rows, then run PPO on rollouts that branch from their states.

Branching puts the learner straight into the states that a good demonstrator reached. A share of
ordinary resets keeps it able to get there. It needs the task's reward.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from demograft.base.settings import Count, Positive, Share
from demograft.learning import bc, ppo
from demograft.learning.run import Run
from demograft.learning.sampling import WeightedRows
from demograft.policies.policy import Policy


class GraftSettings(ppo.PPOSettings):
    clone_steps: Count = 3000  # gradient steps of cloning, before PPO
    weight_floor: Share = 0.002  # added to each confidence
    branch_steps: Count = 200  # a branch is cut, and bootstrapped, after this many steps
    reset_share: Share = 0.25  # of the branches, which start from an ordinary reset instead
    critic_rounds: Annotated[int, Field(ge=0)] = 8
    learning_rate: Positive = 5e-4
    noise: Positive = 0.3


def learn(run: Run, settings: GraftSettings) -> Policy:
    assert run.demos is not None
    simulator = run.task.restorable(settings.simulations, run.threads)
    rows = run.demos.read(["observation", "action", "count", "qpos", "qvel"])
    weights = rows["count"].astype(np.float64)
    if run.confidence is not None:
        weights *= run.confidence + settings.weight_floor
    cloning = bc.BCSettings(
        steps=settings.clone_steps,
        hidden=settings.hidden,
        device=settings.device,
        noise=settings.noise,
        curve_points=0,
    )
    policy = bc.clone(run, cloning, rows, weights)
    starts = WeightedRows(weights)

    def restart(ids: np.ndarray) -> None:
        resets = run.rng.random(len(ids)) < settings.reset_share
        ppo.reset(simulator, ids[resets], run.rng)
        chosen = starts.draw(run.rng, len(ids[~resets]))
        simulator.restore(ids[~resets], rows["qpos"][chosen], rows["qvel"][chosen], simulator.limit)
        simulator.steps_left[ids] = min(settings.branch_steps, simulator.limit)

    return ppo.improve(run, settings, policy, simulator, restart)
