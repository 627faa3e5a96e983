"""The loop of a learner that does not simulate."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from demograft.learning.curve import is_curve_point
from demograft.learning.networks.actor import Actor
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings

STEPS_PER_ROUND = 100


def take_gradient_steps(
    run: Run,
    phase: str,
    settings: LearnerSettings,
    actor: Actor,
    update: Callable[[int], Tensor],
    state: Any,
) -> None:
    """Call `update` with each step's number. It changes only `state`, and returns its loss."""
    total = math.ceil(settings.steps / STEPS_PER_ROUND)
    for number in run.rounds(phase, total, state):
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
