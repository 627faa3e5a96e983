"""Behaviour cloning: maximise the likelihood of the demonstrated actions.

Rows are drawn in proportion to `count`, times their confidence where scores are given.
"""

import math

import numpy as np
import torch

from demograft.base.settings import Count, Positive, Share
from demograft.learning.run import Run, is_curve_point
from demograft.learning.sampling import WeightedRows
from demograft.learning.settings import BatchSize, CurvePoints, LearnerSettings
from demograft.learning.tensors import Actor
from demograft.policies.policy import Policy
from demograft.trajectories.schema import Rows

STEPS_PER_ROUND = 100


class BCSettings(LearnerSettings):
    steps: Count = 3000
    batch_size: BatchSize = 256
    learning_rate: Positive = 3e-3  # falls linearly to 0
    weight_floor: Share = 0.002  # added to each confidence, so that no state is left without a row
    noise: Positive | None = None  # σ of sampled actions, where the bounds are ±1; None: as fitted
    curve_points: CurvePoints = 1


def learn(run: Run, settings: BCSettings) -> Policy:
    assert run.demos is not None
    rows = run.demos.read(["observation", "action", "count"])
    weights = rows["count"].astype(np.float64)
    if run.confidence is not None:
        weights *= run.confidence + settings.weight_floor
    return clone(run, settings, rows, weights)


def clone(run: Run, settings: BCSettings, rows: Rows, weights: np.ndarray) -> Policy:
    policy = Policy.new(run.task.spec, settings.hidden, log_std=-0.5, rng=run.rng)
    observation = rows["observation"]
    policy.set_statistics(observation.mean(0, np.float64), observation.std(0, np.float64))
    actor, sampler = Actor(policy, settings.device), WeightedRows(weights)
    inputs = actor.tensor(policy.normalise(observation))
    targets = actor.tensor(policy.to_samples(rows["action"]))

    total = math.ceil(settings.steps / STEPS_PER_ROUND)
    for number in run.rounds("cloning", total, lambda: actor.memory("actor")):
        steps = range(settings.steps)[number * STEPS_PER_ROUND :][:STEPS_PER_ROUND]
        for step in steps:
            batch = torch.as_tensor(sampler.draw(run.rng, settings.batch_size))
            loss = -actor.log_prob(actor.outputs(inputs[batch]), targets[batch]).sum(1).mean()
            actor.descend(loss, settings.learning_rate * (1 - step / settings.steps))
        if is_curve_point(number, total, settings.curve_points):
            actor.sync()
            run.measure(policy, steps.stop, loss=loss.item())

    actor.sync()
    if settings.noise is not None:
        policy.set_log_std(math.log(settings.noise))
    return policy
