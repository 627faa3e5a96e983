"""GAIL (Ho and Ermon, 2016), and 2IWIL and IC-GAIL (Wu et al., 2019).

Each is `graft` with the discriminator's reward in the place of the task's. They differ only in the
demonstration rows that the discriminator is shown. With `clone_steps` 0 and `reset_share` 1 they
are the published forms, but for PPO in the place of TRPO.
"""

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.settings import Count, Positive, Share
from demograft.learning.algorithms.graft_return import (
    BranchingSettings,
    branch,
    first_policy,
    start_states,
)
from demograft.learning.classifier import classify, label_weights
from demograft.learning.inputs import WeightedRows
from demograft.learning.rewards.compose import GAIL, Terms, make_reward
from demograft.learning.rewards.gail import GAILReward, NegativeDemos
from demograft.learning.run import Run
from demograft.policies.policy import Policy
from demograft.trajectories.sidecars import read_labels


class GAILSettings(BranchingSettings):
    """`gail` and `2iwil`: cloning and branching, with the discriminator's reward."""

    reward: Terms = {GAIL: 1.0}
    steps: Count = 400_000
    noise: Positive | None = 0.4
    learning_rate: Positive = 1e-3
    gamma: Share = 0.997
    reset_share: Share = 0.5
    reset_steps: Count | None = 200


class ICGAILSettings(GAILSettings):
    """`ic_gail`, whose discriminator also counts poor rows as the agent's."""

    least_agent_share: Share = 0.7  # λ = max(α, this), where α is the mean label


def gail(run: Run, settings: GAILSettings, imitation: GAILReward | None = None) -> Policy:
    reward, states = make_reward(run, settings, gail=imitation), start_states(run, settings)
    return branch(run, settings, reward, first_policy(run, settings), states)


def two_step(run: Run, settings: GAILSettings) -> Policy:
    """2IWIL. Drawing rows by their confidence r equals weighting their term by r / α."""
    _ensure_confidence(run)
    return gail(run, settings)


def ic_gail(run: Run, settings: ICGAILSettings) -> Policy:
    """The agent's steps, topped up with the poor rows, have to look like all the rows."""
    demos, count = run.inputs.required_demos, run.inputs.row_counts(settings)
    if (labels := run.inputs.confidence) is None:
        labels = read_labels(demos)
        run.inputs.given.add("labels")
    if settings.filtered:
        labels = np.where(np.isnan(labels), np.nan, labels > 0.5)
    repeats = demos.read(["count"])["count"]
    weights, labels = label_weights(labels, repeats) * (count / repeats), np.nan_to_num(labels)
    share = 1 - max(float(np.average(labels, weights=weights)), settings.least_agent_share)
    poor = NegativeDemos(WeightedRows(weights * (1 - labels)), share) if share > 0 else None
    if settings.clone_steps or settings.branches:
        _ensure_confidence(run)  # only the clone and the starts use it
    imitation = GAILReward(run, settings, None)
    imitation.positives, imitation.negatives = WeightedRows(count), poor
    return gail(run, settings, imitation)


def _ensure_confidence(run: Run) -> None:
    """Without scores, let the classifier extend the labels to every row."""
    inputs, demos = run.inputs, run.inputs.required_demos
    if inputs.confidence is None:
        inputs.confidence = classify(demos, run.rng)
        inputs.given.add("labels")
        if not inputs.confidence.any():
            raise DemograftError(f"{demos.path}: every label is 0, so nothing is to imitate.")
