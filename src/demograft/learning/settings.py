"""The settings that every learner has."""

from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field, field_validator

from demograft.base.settings import Count, Settings, Widths
from demograft.simulation.tasks import Task

CurvePoints = Annotated[int, Field(ge=0, le=10_000)]
BatchSize = Annotated[int, Field(ge=1, le=65_536)]


class LearnerSettings(Settings):
    steps: Count  # simulator steps; for a learner that does not simulate, gradient steps
    hidden: Widths = [64, 64]  # the policy's layers
    device: Literal["cpu", "cuda"] = "cpu"  # where the gradients are computed
    curve_points: CurvePoints = 8  # evaluations during training
    curve_episodes: Annotated[int, Field(ge=1, le=10_000)] = 2  # episodes in each
    checkpoints: bool = False  # keep the policy of each curve point

    @field_validator("device")
    @classmethod
    def _present(cls, device: str) -> str:
        if device == "cuda" and not torch.cuda.is_available():
            raise ValueError("torch finds no CUDA device here, so use cpu")
        return device

    def files(self) -> dict[str, Path]:
        """The files that these settings name, by key."""
        return {key: value for key, value in self if isinstance(value, Path)}

    def require_suited(self, task: Task, where: str = "") -> None:
        """Refuse a setting that `task` cannot meet. `where` is put before its key."""
