"""The discriminator, and the reward that it pays for acting like the demonstrations.

D = σ(logit) is the probability that a step is the agent's (Ho and Ermon, 2016).
"""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from demograft.base.scaling import divisor
from demograft.base.settings import BatchSize, Positive, Weight, Widths
from demograft.learning.buffers.replay import Transitions
from demograft.learning.inputs import WeightedRows, WeightSettings
from demograft.learning.networks.autograd import Tensor, gradients
from demograft.learning.networks.functions import softplus, to_numpy, with_gradient
from demograft.learning.networks.network import MLP
from demograft.learning.rewards.reward import Draw, LearnedReward, in_task_terms
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings
from demograft.policies.policy import Policy

SLOPE_STEP = 0.01  # in standard deviations of the inputs
DiscriminatorSteps = Annotated[int, Field(ge=1, le=1000)]


class DiscriminatorSettings(WeightSettings, LearnerSettings):
    """The discriminator of the reward term `gail`."""

    discriminator_hidden: Widths = [100, 100]  # the widths of the discriminator's layers
    # The discriminator's gradient steps for each round of PPO, or for eight off-policy updates.
    discriminator_steps: DiscriminatorSteps = 4
    discriminator_batch_size: BatchSize = 512  # the discriminator's rows of each kind in a batch
    discriminator_learning_rate: Positive = 1e-3  # the discriminator's learning rate
    gradient_penalty: Weight = 0.0  # holds the logit's slope near 1 (Gulrajani et al., 2017)


class NegativeDemos(NamedTuple):
    """Demonstration rows that count as the agent's, and their share of that class."""

    rows: WeightedRows
    share: float


def discriminator_loss(logits: Tensor, share: float) -> Tensor:
    """Return −(1 − share)·E_agent log D − E_demos log(1 − D) − share·E_negatives log D, from the
    logits of those kinds of rows in that order."""
    loss = softplus(logits[1]).mean() + (1 - share) * softplus(-logits[0]).mean()
    return loss + share * softplus(-logits[2]).mean() if share else loss


def steepest_slope(network: MLP, inputs: Tensor) -> Tensor:
    """Return ‖∇ logit‖ as a difference along that gradient, which needs no second derivative."""
    leaf = with_gradient(inputs)
    gradient = to_numpy(*gradients(network(leaf, network.held).sum(), [leaf]))
    length = np.linalg.norm(gradient, axis=1, keepdims=True).clip(1e-20)
    step = network.tensor(SLOPE_STEP * gradient / length)
    return (network(inputs + step) - network(inputs - step)) / (2 * SLOPE_STEP)


class GAILReward(LearnedReward):
    """Pays −log D(s, a). `policy` is needed where it has windows or impedance actions."""

    checkpointed = ("discriminator",)
    input_size: int | None = None  # a subclass that overrides `inputs` sets this to their width

    def __init__(self, run: Run, settings: DiscriminatorSettings, policy: Policy | None) -> None:
        self._settings, self._policy, self._rng = settings, policy, run.rng
        pairs = np.hstack([*run.inputs.required_demos.read(["observation", "action"]).values()])
        self._centre, self._scale = pairs.mean(0, np.float64), divisor(pairs.std(0, np.float64))
        self._pairs = self._standardised(pairs)
        self.positives = WeightedRows(run.inputs.row_weights(settings))  # the demonstrations' class
        self.negatives: NegativeDemos | None = None
        sizes = [self.input_size or pairs.shape[1], *settings.discriminator_hidden]
        self.discriminator = MLP(sizes, run.rng, settings.torch_device)

    def _standardised(self, pairs: np.ndarray) -> np.ndarray:
        return ((pairs - self._centre) / self._scale).clip(-10, 10).astype(np.float32)

    def inputs(self, rows: Transitions) -> np.ndarray:
        return self._standardised(np.hstack(in_task_terms(rows, self._policy)[:2]))

    def logits(self, rows: Transitions) -> Tensor:
        network = self.discriminator
        return network(network.tensor(self.inputs(rows)), network.held)

    def __call__(self, rows: Transitions) -> np.ndarray:
        return to_numpy(softplus(-self.logits(rows)))

    def update(self, agent: Draw, demos: Draw | None) -> dict[str, float]:
        settings, network, rng, poor = self._settings, self.discriminator, self._rng, self.negatives
        size, pairs = settings.discriminator_batch_size, self._pairs
        for _ in range(settings.discriminator_steps):
            shown = [self.inputs(agent(size))]
            shown += [self.inputs(demos(size)) if demos else pairs[self.positives.draw(rng, size)]]
            shown += [pairs[poor.rows.draw(rng, size)]] if poor else []
            logits = network(network.tensor(np.concatenate(shown))).reshape(len(shown), size)
            total = loss = discriminator_loss(logits, poor.share if poor else 0)
            if settings.gradient_penalty:
                between = network.tensor(shown[0] + (shown[1] - shown[0]) * rng.random((size, 1)))
                penalty = ((steepest_slope(network, between) - 1) ** 2).mean()
                total = loss + settings.gradient_penalty * penalty
            network.optimiser_step(total, settings.discriminator_learning_rate)
        return {"discriminator_loss": loss.item()}
