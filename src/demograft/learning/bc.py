"""Behaviour cloning: maximise the likelihood of the demonstrated actions.

Rows are drawn by their weights, and optionally from the better rollouts too.
"""

import math

import numpy as np
import torch
from torch import Tensor

from demograft.base.errors import DemograftError
from demograft.base.settings import Count, Positive, Share
from demograft.learning.run import Run
from demograft.learning.sampling import WeightedRows
from demograft.learning.settings import BatchSize, CurvePoints, LearnerSettings
from demograft.learning.tensors import Actor
from demograft.learning.weights import WeightSettings, merits, mix, rollout_weights, row_weights
from demograft.policies.heads import CategoricalHead
from demograft.policies.policy import Policy
from demograft.trajectories.schema import Rows, concatenate


class BCSettings(WeightSettings, LearnerSettings):
    steps: Count = 3000
    batch_size: BatchSize = 256
    learning_rate: Positive = 3e-3  # falls linearly to 0
    augmentation_share: Share = 0.0  # of each batch, which is drawn from the rollouts
    noise: Positive | None = None  # σ of sampled actions, where the bounds are ±1; None: as fitted
    choice_noise: Share = 0.0  # of a discrete choice's probability, which is spread over all
    curve_points: CurvePoints = 1


def learn(run: Run, settings: BCSettings) -> Policy:
    assert run.demos is not None
    rows, weights = run.demos.read(["observation", "action"]), row_weights(run, settings)
    if settings.augmentation_share:
        if run.augmentations is None:
            raise DemograftError("augmentation_share: needs rollouts. Give --augmentations.")
        run.given |= {"teacher", "task reward"}
        branches = run.augmentations.read(["observation", "action", "episode_id", "reward"])
        episode, by_state = branches["episode_id"], rollout_weights(run, weights)
        returns = np.bincount(episode, branches["reward"]).reshape(by_state.shape)
        branched = (by_state * merits(returns, settings.filtered)).ravel()[episode]
        rows = concatenate([rows, branches])
        weights = mix(weights, branched, settings.augmentation_share)
    return clone(run, settings, rows, weights)


def cloning_loss(actor: Actor, observation: Tensor, sample: Tensor, choice_noise: float) -> Tensor:
    """−log π(sample), where that share of each discrete choice is any choice alike."""
    outputs = actor.outputs(observation)
    log_probs = list(actor.log_prob(outputs, sample).unbind(1))
    for place, slot in enumerate(actor.policy.slots):
        if isinstance(slot.head, CategoricalHead):
            any_choice = outputs[:, slot.outputs].log_softmax(1).mean(1)
            log_probs[place] = log_probs[place].lerp(any_choice, choice_noise)
    return -torch.stack(log_probs).sum(0).mean()


def clone(run: Run, settings: BCSettings, rows: Rows, weights: np.ndarray) -> Policy:
    policy = Policy.new(run.task.spec, settings.hidden, log_std=-0.5, rng=run.rng)
    observation = rows["observation"]
    policy.set_statistics(observation.mean(0, np.float64), observation.std(0, np.float64))
    actor, sampler = Actor(policy, settings.device), WeightedRows(weights)
    inputs = actor.tensor(policy.normalise(observation))
    targets = actor.tensor(policy.to_samples(rows["action"]))

    def update(step: int) -> Tensor:
        batch = torch.as_tensor(sampler.draw(run.rng, settings.batch_size))
        loss = cloning_loss(actor, inputs[batch], targets[batch], settings.choice_noise)
        actor.descend(loss, settings.learning_rate * (1 - step / settings.steps))
        return loss

    run.gradient_steps("cloning", settings, actor, update, lambda: actor.memory("actor"))
    if settings.noise is not None:
        policy.set_log_std(math.log(settings.noise))
    return policy
