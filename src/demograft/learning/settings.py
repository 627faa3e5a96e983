"""The settings that every learner has."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, field_validator, model_validator

from demograft.base.settings import Count, Widths
from demograft.policies.policy import Policy
from demograft.simulation.task import Task
from demograft.simulation.variants import Varied

CurvePoints = Annotated[int, Field(ge=0, le=10_000)]
BatchSize = Annotated[int, Field(ge=1, le=65_536)]


class LearnerSettings(Varied):
    steps: Count  # simulator steps; for a learner that does not simulate, gradient steps
    hidden: Widths = [64, 64]  # the policy's layers
    device: Literal["cpu", "cuda"] = "cpu"  # where the gradients are computed
    curve_points: CurvePoints = 8  # evaluations during training
    curve_episodes: Annotated[int, Field(ge=1, le=10_000)] = 2  # episodes in each
    checkpoints: bool = False  # keep the policy of each curve point

    @model_validator(mode="after")
    def _variants_fit(self) -> Self:
        if len(self.dynamics) > (size := getattr(self, "simulations", 0)):
            raise ValueError(
                f"simulations: each has one variant, so give at least {len(self.dynamics)}"
                if size
                else "variants: this algorithm does not simulate, so leave them out"
            )
        return self

    @field_validator("device")
    @classmethod
    def _present(cls, device: str) -> str:
        if device == "cuda" and not torch.cuda.is_available():
            raise ValueError("torch finds no CUDA device here, so use cpu")
        return device

    def files(self) -> dict[str, Path]:
        """The files that these settings name, by key."""
        return {key: value for key, value in self if isinstance(value, Path)}

    def demo_keys(self) -> list[str]:
        """Those that are set and need demonstrations, in a learner that can do without."""
        return []

    def modules(self) -> dict[str, str]:
        """The user's code that these settings name, as module:name, by key."""
        return {}

    @classmethod
    def fixed_by(cls, policy: Policy) -> dict[str, Any]:
        """The settings that a `policy` to continue from decides; none if this learner cannot."""
        return {}

    @classmethod
    def continuing(cls) -> dict[str, Any]:
        """The defaults that differ in such a run."""
        return {}

    def take_up(self, policy: Policy, where: str = "") -> None:
        """Refuse to continue from `policy`, or give it the noise of these settings."""

    def require_suited(self, task: Task, where: str = "") -> None:
        """Refuse a setting that `task` cannot meet. `where` is put before its key."""
