"""The settings of `evaluate`."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from demograft.base.errors import DemograftError
from demograft.base.settings import NamedFile
from demograft.evaluation.hooks import Hook, users_hook
from demograft.evaluation.phases import SHIPPED
from demograft.gait.walker import has_gait
from demograft.rendering.view import Quality
from demograft.rollouts.settings import Delay, EpisodeSettings, NoiseLevel
from demograft.simulation.task import Task
from demograft.simulation.variants import Varied


class EvaluateSettings(Varied, EpisodeSettings):
    """Measuring a policy on episodes from ordinary resets."""

    # For each σ, the episodes are run again with that noise on the joint readings, or on every
    # continuous observation of a task that is no built-in robot.
    observation_noise: Annotated[list[NoiseLevel], Field(max_length=100)] = []
    action_delay: Delay = 0  # Each action takes effect so many steps after it is chosen.
    gait_reference: NamedFile = None  # A CSV of human joint angles. Null is the built-in one.
    held_out: NamedFile = None  # Demonstrations to measure the imitation error on, or null.
    # How a camera policy's frames are drawn: `full` or `fast`. Null is as those it learned from.
    quality: Quality | None = None
    # Callbacks that label each step: gait_phase, fetch_phase, or your own as module:Class.
    hooks: Annotated[list[str], Field(max_length=20)] = []

    @field_validator("hooks")
    @classmethod
    def _named(cls, names: list[str]) -> list[str]:
        if not all(name in SHIPPED or re.fullmatch(r"[\w.]+:\w+", name) for name in names):
            raise ValueError(f"each should be {', '.join(SHIPPED)} or module:Class")
        return list(dict.fromkeys(names))

    def open_hooks(self, task: Task, home: Path) -> dict[str, Hook]:
        return {
            name: SHIPPED[name](task) if name in SHIPPED else users_hook(name, home)
            for name in self.hooks
        }

    def require_suited(self, task: Task, where: str = "") -> None:
        task.require_variants(self.dynamics, where)
        if self.gait_reference and not has_gait(task):
            raise DemograftError(
                f"{where}gait_reference: needs Walker2d's own model, and this is {task.spec.env}. "
                "Leave it out."
            )
