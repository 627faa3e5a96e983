"""The settings of `score`."""

from typing import Annotated, Literal

from pydantic import Field

from demograft.base.settings import Settings


class ScoreSettings(Settings):
    method: Literal["rollouts", "labels"] = "rollouts"  # only "labels" reads the labels
    gamma: Annotated[float, Field(ge=0, le=0.999)] = 0.99  # of later rows' returns; 0 ignores them
