"""The settings of `score`."""

from typing import Annotated, Literal

from pydantic import Field

from demograft.base.settings import Seed, Settings


class ScoreSettings(Settings):
    # The first two read the reward, the next three read labels, and the last reads neither.
    method: Literal[
        "rollouts", "rewards", "labels", "classifier", "classifier_rollouts", "agreement"
    ] = "rollouts"
    gamma: Annotated[float, Field(ge=0, le=0.999)] = 0.99  # of later rows' returns; 0 ignores them
    seed: Seed = 0  # of the classifier
