"""What the learners that do not simulate share: their keys and their loop."""

import math
from collections.abc import Callable
from typing import Any, Protocol

from demograft.base.settings import BatchSize, Positive
from demograft.learning.curve import is_curve_point
from demograft.learning.inputs import WeightSettings
from demograft.learning.networks.actor import Actor
from demograft.learning.networks.autograd import Tensor
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings
from demograft.policies.policy import Policy

STEPS_PER_ROUND = 100


class OfflineSettings(WeightSettings, LearnerSettings):
    """The keys of a learner that does not simulate."""

    batch_size: BatchSize = 256  # rows in each gradient step
    learning_rate: Positive = 3e-3  # the actor's learning rate, which falls linearly to 0

    def inputs_read(self) -> set[str]:
        return {"scores"}


class InTraining(Protocol):
    policy: Policy

    def sync(self) -> None:
        """Bring `policy` up to date."""


def take_gradient_steps(
    run: Run,
    settings: OfflineSettings,
    actor: InTraining,
    update: Callable[[int], Tensor],
    state: Any,
    phase: str,
) -> None:
    """Call `update` with each step's number. It changes only `state`, and returns its loss."""
    total = math.ceil(settings.steps / STEPS_PER_ROUND)
    for number in run.rounds(phase, total, state, settings.steps):
        steps = range(settings.steps)[number * STEPS_PER_ROUND :][:STEPS_PER_ROUND]
        actor.sync()
        for step in steps:
            loss = update(step)
        run.last_good = actor.policy.copy()
        run.board.add("train", steps.stop, {f"{phase}/loss": loss.item()})
        if is_curve_point(number, total, settings.curve_points):
            actor.sync()
            run.measure(actor.policy, steps.stop, loss=loss.item())
    actor.sync()


def clone(
    run: Run,
    settings: OfflineSettings,
    actor: Actor,
    batch_loss: Callable[[], Tensor],
    phase: str = "cloning",
) -> None:
    """Fit `actor` to the demonstrations. `batch_loss` draws a batch, and returns its loss."""

    def update(step: int) -> Tensor:
        loss = batch_loss()
        actor.optimiser_step(loss, settings.learning_rate * (1 - step / settings.steps))
        return loss

    take_gradient_steps(run, settings, actor, update, actor, phase)
