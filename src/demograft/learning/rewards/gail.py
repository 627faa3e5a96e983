"""The discriminator, and the reward that it pays for acting like the demonstrations.

D = σ(logit) is the probability that a step is the agent's (Ho and Ermon, 2016).
"""

from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from demograft.base.scaling import divisor
from demograft.base.settings import Positive, Widths
from demograft.learning.buffers.replay import Transitions
from demograft.learning.inputs import WeightedRows, WeightSettings
from demograft.learning.networks.network import MLP
from demograft.learning.rewards.reward import Draw, LearnedReward, in_task_terms
from demograft.learning.run import Run
from demograft.learning.settings import BatchSize, LearnerSettings, Weight
from demograft.policies.policy import Policy

DiscriminatorSteps = Annotated[int, Field(ge=1, le=1000)]


class DiscriminatorSettings(WeightSettings, LearnerSettings):
    discriminator_hidden: Widths = [100, 100]
    discriminator_steps: DiscriminatorSteps = 4  # each time that it is updated
    discriminator_batch_size: BatchSize = 512
    discriminator_learning_rate: Positive = 1e-3
    gradient_penalty: Weight = 0.0  # holds the logit's slope near 1 (Gulrajani et al., 2017)


class NegativeDemos(NamedTuple):
    """Demonstration rows that count as the agent's, and their share of that class."""

    rows: WeightedRows
    share: float


def discriminator_loss(agent: Tensor, demos: Tensor, negatives: Tensor, share: float) -> Tensor:
    """Return −E_demos log(1 − D) − (1 − share)·E_agent log D − share·E_negatives log D."""
    loss = softplus(demos).mean() + (1 - share) * softplus(-agent).mean()
    return loss + share * softplus(-negatives).mean() if share else loss


class Discriminator(MLP):
    def __init__(
        self, inputs: int, settings: DiscriminatorSettings, rng: np.random.Generator
    ) -> None:
        super().__init__([inputs, *settings.discriminator_hidden], rng, settings.device)
        self._settings, self._rng = settings, rng

    def update(self, batches: list[np.ndarray], negative_share: float = 0.0) -> dict[str, float]:
        """Take a step on equal batches of the agent's, the demonstrated and any negative inputs."""
        inputs, size = self.tensor(np.concatenate(batches)), len(batches[0])
        logits = self(inputs).split(size)
        total = loss = discriminator_loss(logits[0], logits[1], logits[-1], negative_share)
        if weight := self._settings.gradient_penalty:
            agent, demos, *_ = inputs.split(size)
            between = agent.lerp(demos, self.tensor(self._rng.random((size, 1)))).requires_grad_()
            (slope,) = torch.autograd.grad(self(between).sum(), between, create_graph=True)
            total = loss + weight * (slope.norm(dim=1) - 1).square().mean()
        self.optimiser_step(total, self._settings.discriminator_learning_rate)
        return {"discriminator_loss": loss.item()}


class GAILReward(LearnedReward):
    """Pays −log D(s, a). The demonstration rows are drawn by `weights`, or else by their own."""

    checkpointed = ("discriminator",)

    def __init__(
        self,
        run: Run,
        settings: DiscriminatorSettings,
        policy: Policy | None = None,
        weights: np.ndarray | None = None,
        negatives: NegativeDemos | None = None,
    ) -> None:
        self._settings, self._policy, self._rng = settings, policy, run.rng
        pairs = np.hstack([*run.inputs.required_demos.read(["observation", "action"]).values()])
        self._centre, self._scale = pairs.mean(0, np.float64), divisor(pairs.std(0, np.float64))
        self._pairs, self._negatives = self._standardised(pairs), negatives
        self._rows = WeightedRows(run.inputs.row_weights(settings) if weights is None else weights)
        self.discriminator = Discriminator(self.input_size(), settings, run.rng)

    def _standardised(self, pairs: np.ndarray) -> np.ndarray:
        return ((pairs - self._centre) / self._scale).clip(-10, 10).astype(np.float32)

    def input_size(self) -> int:
        return self._pairs.shape[1]

    def inputs(self, rows: Transitions) -> np.ndarray:
        return self._standardised(np.hstack(in_task_terms(rows, self._policy)[:2]))

    @torch.no_grad()
    def logits(self, rows: Transitions) -> Tensor:
        return self.discriminator(self.discriminator.tensor(self.inputs(rows)))

    def __call__(self, rows: Transitions) -> np.ndarray:
        return softplus(-self.logits(rows)).cpu().numpy()

    def update(self, agent: Draw, demos: Draw | None) -> dict[str, float]:
        size, rng, negatives = self._settings.discriminator_batch_size, self._rng, self._negatives
        for _ in range(self._settings.discriminator_steps):
            own = self.inputs(agent(size))
            shown = self.inputs(demos(size)) if demos else self._pairs[self._rows.draw(rng, size)]
            poor = [self._pairs[negatives.rows.draw(rng, size)]] if negatives else []
            share = negatives.share if negatives else 0
            metrics = self.discriminator.update([own, shown, *poor], share)
        return metrics
