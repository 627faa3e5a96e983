"""GAIL (Ho and Ermon, 2016), and 2IWIL and IC-GAIL (Wu et al., 2019). None reads the task's reward.

A discriminator D = σ(logit) is the probability that a pair (s, a) is the agent's, and PPO
maximises −log D. The three differ only in the rows that D is shown.
"""

from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from demograft.base.errors import DemograftError
from demograft.base.scaling import divisor
from demograft.base.settings import Count, Positive, Share, Widths
from demograft.learning import graft, ppo
from demograft.learning.classifier import classify, label_weights
from demograft.learning.run import Run
from demograft.learning.sampling import WeightedRows
from demograft.learning.settings import BatchSize
from demograft.learning.tensors import Trainable
from demograft.learning.weights import row_weights
from demograft.policies.network import mlp, new_mlp
from demograft.policies.policy import Policy
from demograft.trajectories.schema import Rows
from demograft.trajectories.sidecars import read_labels


class GAILSettings(graft.BranchSettings):
    steps: Count = 400_000
    noise: Positive | None = 0.4
    learning_rate: Positive = 1e-3
    gamma: Share = 0.997
    reset_share: Share = 0.5
    reset_steps: Count = 200
    discriminator_hidden: Widths = [100, 100]
    discriminator_steps: Annotated[int, Field(ge=1, le=1000)] = 4  # in each round
    discriminator_batch_size: BatchSize = 512
    discriminator_learning_rate: Positive = 1e-3


class ICGAILSettings(GAILSettings):
    least_agent_share: Share = 0.7  # λ = max(α, this), where α is the mean label


class Stand(NamedTuple):
    """Demonstration rows that stand on the agent's side, with this share of it."""

    rows: WeightedRows
    share: float


def discriminator_loss(agent: Tensor, demos: Tensor, poor: Tensor, poor_share: float) -> Tensor:
    """−E_demos log(1 − D) − λ·E_agent log D − (1 − λ)·E_poor log D, from logits."""
    loss = softplus(demos).mean() + (1 - poor_share) * softplus(-agent).mean()
    return loss + poor_share * softplus(-poor).mean() if poor_share else loss


def gail(run: Run, settings: GAILSettings) -> Policy:
    weights = row_weights(run, settings)
    return _imitate(run, settings, weights, WeightedRows(weights))


def two_step(run: Run, settings: GAILSettings) -> Policy:
    """2IWIL. Drawing rows by their confidence r equals weighting their term by r / α."""
    _ensure_confidence(run)
    return gail(run, settings)


def ic_gail(run: Run, settings: ICGAILSettings) -> Policy:
    """The agent, topped up with the poor rows, has to look like all rows."""
    assert run.demos is not None
    repeats = run.demos.read(["count"])["count"]
    count = np.ones_like(repeats) if settings.distinct else repeats
    if (labels := run.confidence) is None:
        labels = read_labels(run.demos)
        run.given.add("labels")
    if settings.filtered:
        labels = np.where(np.isnan(labels), np.nan, labels > 0.5)
    weights, labels = label_weights(labels, repeats) * (count / repeats), np.nan_to_num(labels)
    share = 1 - max(float(np.average(labels, weights=weights)), settings.least_agent_share)
    poor = Stand(WeightedRows(weights * (1 - labels)), share) if share > 0 else None
    if settings.clone_steps or settings.reset_share < 1:
        _ensure_confidence(run)  # for the clone and the starts only
    return _imitate(run, settings, row_weights(run, settings), WeightedRows(count), poor)


def _ensure_confidence(run: Run) -> None:
    assert run.demos is not None
    if run.confidence is None:
        run.confidence = classify(run.demos, run.rng)
        run.given.add("labels")
        if not run.confidence.any():
            raise DemograftError(f"{run.demos.path}: every label is 0, so nothing is to imitate.")


def _imitate(
    run: Run,
    settings: GAILSettings,
    weights: np.ndarray,
    demos: WeightedRows,
    poor: Stand | None = None,
) -> Policy:
    """`weights` are for the clone and the starts, and `demos` for the discriminator."""
    assert run.demos is not None
    rows = run.demos.read(["observation", "action"])
    discriminator = Discriminator(rows, demos, poor, settings, run.rng)
    states = graft.demo_states(run, settings, weights)
    policy = graft.clone(run, settings, rows, weights)
    return graft.grow(run, settings, policy, states, discriminator)


class Discriminator(Trainable):
    """A `ppo.Reward`."""

    def __init__(
        self,
        rows: Rows,
        demos: WeightedRows,
        poor: Stand | None,
        settings: GAILSettings,
        rng: np.random.Generator,
    ) -> None:
        pairs = np.hstack([rows["observation"], rows["action"]])
        sizes = [pairs.shape[1], *settings.discriminator_hidden, 1]
        super().__init__(new_mlp(sizes, rng, output_gain=0.1), settings.device)
        self._centre, self._scale = pairs.mean(0, np.float64), divisor(pairs.std(0, np.float64))
        self._pairs, self._demos, self._poor = self._standardised(pairs), demos, poor
        self._settings, self._rng = settings, rng

    def _standardised(self, pairs: np.ndarray) -> Tensor:
        return self.tensor(((pairs - self._centre) / self._scale).clip(-10, 10))

    def _logits(self, pairs: Tensor) -> Tensor:
        return mlp(self.weights, pairs, "tanh", torch)[:, 0]

    def rewards(self, batch: ppo.Batch) -> np.ndarray:
        """Learn from this round, and return −log D for each of its steps."""
        settings, rng, poor = self._settings, self._rng, self._poor
        # The action and not the sample, which is out of bounds where a demonstration cannot be.
        pairs = np.concatenate([batch.observation, batch.action], axis=2)
        agent = self._standardised(pairs.reshape(batch.reward.size, -1))
        size = settings.discriminator_batch_size
        for _ in range(settings.discriminator_steps):
            shown = [agent[rng.integers(len(agent), size=size)]]
            shown += [self._pairs[self._demos.draw(rng, size)]]
            shown += [self._pairs[poor.rows.draw(rng, size)]] if poor else []
            logits = self._logits(torch.cat(shown)).split(size)
            loss = discriminator_loss(logits[0], logits[1], logits[-1], poor.share if poor else 0)
            self.descend(loss, settings.discriminator_learning_rate)
        with torch.no_grad():
            return softplus(-self._logits(agent)).cpu().numpy().reshape(batch.reward.shape)
