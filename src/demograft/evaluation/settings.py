"""The settings of `evaluate` and `record`."""

from typing import Annotated

from pydantic import Field

from demograft.base.settings import Seed, Settings


class EvaluateSettings(Settings):
    episodes: Annotated[int, Field(ge=1, le=1_000_000)] = 20
    seed: Seed = 0  # episode i starts as Gymnasium's reset(seed=seed + i)
    stochastic: bool = False  # sample actions, instead of taking the most likely one
