"""The settings of `bc`, which trains a perceptron or, with some keys, a student."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from demograft.base.errors import DemograftError
from demograft.base.settings import BatchSize, Count, Positive, Share, Widths
from demograft.learning.offline import OfflineSettings
from demograft.learning.settings import (
    CurvePoints,
    LearnerSettings,
    Objections,
    Precision,
    Requirements,
)
from demograft.policies.senses import MOST_CAMERAS, Chunk, Column, ImageSize
from demograft.simulation.task import Task

STUDENT_KEYS = ("cameras", "state", "chunk")


class BCSettings(OfflineSettings):
    """Behaviour cloning. With `cameras`, `state` or `chunk` it trains a student."""

    steps: Count = 3000
    # The cameras that a student sees.
    cameras: Annotated[list[str], Field(max_length=MOST_CAMERAS)] = []
    # The columns of the observation that a student sees. Null is none of them with cameras, and
    # all of them without.
    state: list[Column] | None = None
    # How many actions a student predicts at a time, and plays before it looks again.
    chunk: Chunk = 1
    # The share of each batch that is drawn from the augmentations. Null weighs their rows as those
    # of the demonstrations, for a student or where they have scenes, and is otherwise 0.
    augmentation_share: Share | None = None
    noise: Positive | None = None  # σ of sampled actions, where the bounds are ±1; null: as fitted
    choice_noise: Share = 0.0  # the share of a discrete choice that is spread over all choices
    curve_points: CurvePoints = 1

    @field_validator("cameras", "state")
    @classmethod
    def _once_each(cls, values: list[Any] | None) -> list[Any] | None:
        if values and len(set(values)) < len(values):
            raise ValueError("name each one only once")
        return values

    @classmethod
    def model_for(cls, values: dict[str, Any], where: str) -> type[LearnerSettings]:
        own = BCSettings.parse({key: values[key] for key in STUDENT_KEYS if key in values}, where)
        if any(map(own.is_set, STUDENT_KEYS)):
            return StudentSettings
        for key in sorted(values.keys() & StudentSettings.model_fields - cls.model_fields.keys()):
            raise DemograftError(
                f"{where}{key}: is for a student. Set cameras, state or chunk, or leave it out."
            )
        return cls

    def inputs_read(self) -> set[str]:
        return super().inputs_read() | ({"augmentations"} if self.augmentation_share else set())

    def reads_scenes(self) -> bool:
        return self.augmentation_share != 0


class StudentSettings(BCSettings):
    """A student: a clone that sees cameras or a part of the observation, or acts in chunks."""

    steps: Count = 5000
    hidden: Widths = [256, 256]
    batch_size: BatchSize = 64
    learning_rate: Positive = 4e-3
    curve_points: CurvePoints = 0
    # Frames with a longer side than this, in pixels, are shrunk to it.
    image_size: ImageSize = 96
    # The type of the hidden layers in updates. `auto` is float32. With bfloat16, torch computes
    # them, and rounds by the CPU.
    precision: Precision = "auto"

    @model_validator(mode="after")
    def _sees_something(self) -> Self:
        if self.state == [] and not self.cameras:
            raise ValueError("state: is empty, so nothing is seen. Name columns or cameras")
        return self

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "image_size", bool(self.cameras), "cameras"
        yield "batch_size", self.batch_size > 1 or not self.cameras, "to be 2 or more with cameras"

    def objections(self, task: Task) -> Objections:
        yield from super().objections(task)
        if (last := max(self.state or [0])) >= (width := task.spec.observation_size):
            yield "state", f"has column {last}, and the observation's are 0 to {width - 1}"

    def inputs_read(self) -> set[str]:
        return super().inputs_read() | ({"augmentations"} if self.reads_scenes() else set())
