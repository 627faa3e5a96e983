"""Behaviour cloning: maximise the likelihood of the demonstrated actions.

Rows are drawn by their weights, from the teacher's scenes and better branches too. This file
trains a perceptron, and `students` a student.
"""

import math

import numpy as np

from demograft.base.errors import DemograftError
from demograft.learning.cloning_settings import BCSettings, StudentSettings
from demograft.learning.inputs import WeightedRows, has_scenes, mix
from demograft.learning.labelled import augmentation_rows, demonstration_rows
from demograft.learning.networks.actor import Actor
from demograft.learning.networks.autograd import Tensor
from demograft.learning.offline import clone
from demograft.learning.run import Run
from demograft.policies.policy import Policy
from demograft.trajectories.schema import concatenate, take


def learn(run: Run, settings: BCSettings) -> Policy:
    inputs, share = run.inputs, settings.augmentation_share
    if share and inputs.augmentations is None:
        raise DemograftError("augmentation_share: needs rollouts. Give --augmentations.")
    if isinstance(settings, StudentSettings):
        from demograft.learning.students.learn import learn_student  # which imports torch

        return learn_student(run, settings)
    rows = concatenate([*demonstration_rows(inputs, settings)])
    if table := inputs.augmentations:
        more = concatenate([*augmentation_rows(inputs, settings, keep_failed=True)])
        more = take(more, more["weight"] > 0) if has_scenes(table) else more
        mixed = {"weight": mix(rows["weight"], more["weight"], share)} if share else {}
        rows = concatenate([rows, more]) | mixed

    policy, seen = Policy.new(run.task.spec, settings.hidden, -0.5, run.rng), rows["observation"]
    policy.set_statistics(seen.mean(0, np.float64), seen.std(0, np.float64))
    # Cloning says nothing about an input that never varies in the file, such as contact forces
    # that were not recorded. Its random weights would steer the policy where it does vary.
    policy.weights["weight.0"][np.ptp(policy.normalise(seen), axis=0) == 0] = 0
    actor, chooser = Actor(policy, settings.torch_device), WeightedRows(rows["weight"])
    observations, targets = actor.cloning_batch(rows)

    def batch_loss() -> Tensor:
        batch = chooser.draw(run.rng, settings.batch_size)
        return actor.cloning_loss(observations[batch], targets[batch], settings.choice_noise)

    clone(run, settings, actor, batch_loss)
    if settings.noise is not None:
        policy.set_log_std(math.log(settings.noise))
    return policy
