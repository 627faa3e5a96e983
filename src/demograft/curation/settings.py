"""The settings of `score` and `select`."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, field_validator

from demograft.base.settings import Count, Seed, Settings, Share


class ScoreSettings(Settings):
    # The first two read the reward, the next three read labels, and the last reads neither.
    method: Literal[
        "rollouts", "rewards", "labels", "classifier", "classifier_rollouts", "agreement"
    ] = "rollouts"
    gamma: Annotated[float, Field(ge=0, le=0.999)] = 0.99  # of later rows' returns; 0 ignores them
    seed: Seed = 0  # of the classifier


class SelectSettings(Settings):
    drop: list[StrictInt | str] = []  # episode ids, or their names in the source
    successful: bool = False  # keep only episodes that succeed at any step
    min_quality: Share | None = None
    best: Count | None = None  # of the episodes that pass the other filters
    trim_idle: bool = False  # cut the idle rows off each episode's start and end
    until_success: bool = False  # cut each episode after its first success
    held_out: Annotated[float, Field(ge=0, le=0.9)] = 0.0  # of the sound episodes, set aside first
    seed: Seed = 0  # of the draw for `held_out`

    @field_validator("drop", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        """One episode stands for a list of it, and NumPy's numbers count as Python's."""
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple | set):
            return [each.item() if hasattr(each, "item") else each for each in value]
        return [value] if isinstance(value, int | str) else value
