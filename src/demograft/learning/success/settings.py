"""The keys of the success objective, and the plan that they and the demonstrations give."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np

from demograft.base.settings import Steps
from demograft.learning.settings import Part, Requirements
from demograft.learning.success.paths import Paths

Use = Literal["frontier", "critic", "cloning"]
OWN_KEYS = ("curriculum", "augmentation_uses", "look_ahead", "stop_when_solved")
# These mean the same under both objectives. The keys of `Plan` are shared too.
COMMON_KEYS = (
    "objective", "variants", "curve_points", "curve_episodes", "checkpoints", "validation_share",
)  # fmt: skip


class SuccessSettings(Part):
    objective: Literal["auto", "return", "success"] = "auto"  # auto: success, for a sparse reward
    curriculum: Literal["frontier", "uniform"] = "frontier"  # where along a path branches start
    augmentation_uses: list[Use] = ["frontier", "critic", "cloning"]  # of any stored rollouts
    look_ahead: Steps | None = None  # the clone copies the action of this many steps later
    stop_when_solved: bool = True  # end the run once its validation episodes succeed

    def return_keys(self) -> list[str]:
        """Return the keys that are set and that only the return objective has."""
        shared = {*COMMON_KEYS, *OWN_KEYS, *(each.name for each in fields(Plan))}
        return [key for key in type(self).model_fields if key not in shared and self.is_set(key)]

    @property
    def may_aim_at_success(self) -> bool:
        return self.objective != "return" and not self.return_keys()

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield " ".join(self.return_keys()), self.objective != "success", "the objective return"
        yield " ".join(OWN_KEYS), self.may_aim_at_success, "the objective success, and no PPO key"

    def inputs_read(self) -> set[str]:
        reads = self.may_aim_at_success and self.augmentation_uses
        return super().inputs_read() | ({"augmentations"} if reads else set())


@dataclass(frozen=True)
class Plan:
    """The values in force under the success objective. Each is a key of `graft`, but the defaults
    are these, and not PPO's."""

    steps: int
    device: str
    gamma: float
    reset_steps: int
    curriculum: str
    exact_starts: bool
    hidden: list[int] = field(default_factory=lambda: [128, 128])
    critic_hidden: list[int] = field(default_factory=lambda: [128, 128])
    simulations: int = 16
    clone_steps: int = 1500
    clone_weight: float = 2.0
    learning_rate: float = 5e-4
    critic_learning_rate: float = 1e-3
    noise: float = 0.3  # as a share of the spread of the demonstrated actions
    reset_share: float | None = None  # None: it grows as the policy learns
    branch_steps: int | None = None  # None: by what the demonstrator still needed

    @classmethod
    def of(cls, settings: SuccessSettings, paths: Paths) -> Self:
        names = [each.name for each in fields(cls)]
        always = {"steps", "device", "curriculum", "exact_starts"}
        given = {k: getattr(settings, k) for k in names if k in always | settings.model_fields_set}
        # At least a twentieth of the prize is left at the beginning of a path. Smaller values than
        # that are lost in the critic's errors.
        gamma = round(float(np.clip(1 - 3 / paths.duration, 0.98, 0.999)), 4)
        measured: dict[str, Any] = {"gamma": gamma, "reset_steps": paths.patience}
        return cls(**measured | {k: value for k, value in given.items() if value is not None})
