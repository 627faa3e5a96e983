"""The settings of `score` and `select`."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, field_validator

from demograft.base.settings import Count, Seed, Settings, Share


class ScoreSettings(Settings):
    """Giving each demonstration row a confidence from 0 to 1."""

    # What it goes by: the rollouts' returns, or the rows' own rewards; the nearest labels, or a
    # classifier of them that may see the rollouts too; or agreement with the other episodes.
    method: Literal[
        "rollouts", "rewards", "labels", "classifier", "classifier_rollouts", "agreement"
    ] = "rollouts"
    # The discount of later rows' returns in a row's value. With 0 they are ignored.
    gamma: Annotated[float, Field(ge=0, le=0.999)] = 0.99
    seed: Seed = 0  # The classifier's seed.


class SelectSettings(Settings):
    """Writing some of a table's episodes as a new table."""

    drop: list[StrictInt | str] = []  # The episodes to drop, by their ids or names in the source.
    successful: bool = False  # Keep only episodes that succeed at any step.
    min_quality: Share | None = None  # Drop episodes of a lower quality. Null drops none.
    best: Count | None = None  # Keep this many of those that pass the other filters. Null is all.
    trim_idle: bool = False  # Cut the idle rows off each episode's start and end.
    until_success: bool = False  # Cut each episode after its first success.
    # The share of the episodes with a quality of 0.5 or more that is first set aside in _held_out.
    held_out: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    seed: Seed = 0  # The seed of the draw for held_out.

    @field_validator("drop", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        """One episode stands for a list of it, and NumPy's numbers count as Python's."""
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple | set):
            return [each.item() if hasattr(each, "item") else each for each in value]
        return [value] if isinstance(value, int | str) else value
