"""The settings of `score`."""

from typing import Literal

from demograft.base.settings import Settings


class ScoreSettings(Settings):
    method: Literal["rollouts", "labels"] = "rollouts"  # only "labels" reads the labels
