"""Which whole episodes to run: the settings that `evaluate`, `record` and learning curves share."""

from typing import Annotated

from pydantic import Field

from demograft.base.settings import Seed, Settings

MOST_EPISODES = 1_000_000


class EpisodeSettings(Settings):
    episodes: Annotated[int, Field(ge=1, le=MOST_EPISODES)] = 20
    seed: Seed = 0  # episode i starts as Gymnasium's reset(seed=seed + i)
    stochastic: bool = False  # sample actions, instead of taking the most likely one


class RecordSettings(EpisodeSettings):
    # No evaluation from seed 0 gets this far, so none repeats a demonstration's own start.
    seed: Seed = MOST_EPISODES
