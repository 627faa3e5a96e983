"""Behaviour cloning: maximise the likelihood of the demonstrated actions.

Rows are drawn by their weights, and optionally from the better rollouts too.
"""

import math

import numpy as np
import torch
from torch import Tensor

from demograft.base.errors import DemograftError
from demograft.learning.cloning_settings import BCSettings
from demograft.learning.inputs import WeightedRows, mix
from demograft.learning.networks.actor import Actor
from demograft.learning.offline import clone
from demograft.learning.run import Run
from demograft.policies.policy import Policy
from demograft.trajectories.schema import concatenate


def rollout_shares(returns: np.ndarray, filtered: bool) -> np.ndarray:
    """Return each rollout's share among those from its state (axis 1), which are its baseline.

    The shares are a softmax of the standardised returns or, if `filtered`, all go to the best.
    """
    behind = returns - returns.max(axis=1, keepdims=True)
    spread = returns.std(axis=1, keepdims=True) + 1e-8
    merit = behind == 0 if filtered else np.exp(behind / spread)
    return merit / merit.sum(axis=1, keepdims=True)


def learn(run: Run, settings: BCSettings) -> Policy:
    rows = run.inputs.required_demos.read(["observation", "action"])
    weights = run.inputs.row_weights(settings)
    if settings.augmentation_share:
        if (table := run.inputs.augmentations) is None:
            raise DemograftError("augmentation_share: needs rollouts. Give --augmentations.")
        made_with = table.metadata.settings
        run.inputs.given.add("own reward" if made_with.get("reward") else "task reward")
        branches = table.read(["observation", "action", "episode_id", "reward"])
        returns = np.bincount(branches["episode_id"], branches["reward"])
        shares = rollout_shares(returns.reshape(-1, made_with["rollouts"]), settings.filtered)
        branched = run.inputs.rollout_weights(settings) * shares.ravel()[branches["episode_id"]]
        rows = concatenate([rows, branches])
        weights = mix(weights, branched, settings.augmentation_share)

    policy, seen = Policy.new(run.task.spec, settings.hidden, -0.5, run.rng), rows["observation"]
    policy.set_statistics(seen.mean(0, np.float64), seen.std(0, np.float64))
    # Cloning says nothing about an input that never varies in the file, such as contact forces
    # that were not recorded. Its random weights would steer the policy where it does vary.
    policy.weights["weight.0"][np.ptp(policy.normalise(seen), axis=0) == 0] = 0
    actor, chooser = Actor(policy, settings.device), WeightedRows(weights)
    inputs, targets = actor.cloning_batch(rows)

    def batch_loss() -> Tensor:
        batch = torch.as_tensor(chooser.draw(run.rng, settings.batch_size))
        return actor.cloning_loss(inputs[batch], targets[batch], settings.choice_noise)

    clone(run, settings, actor, batch_loss)
    if settings.noise is not None:
        policy.set_log_std(math.log(settings.noise))
    return policy
