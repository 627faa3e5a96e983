"""Which whole episodes to run: the settings that `evaluate`, `record` and learning curves share."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from demograft.base.settings import Seed, Settings

MOST_EPISODES = 1_000_000
ATTEMPTS_PER_SUCCESS = 20
Episodes = Annotated[int, Field(ge=1, le=MOST_EPISODES)]
NoiseLevel = Annotated[float, Field(ge=0, le=1e6, strict=True)]
Delay = Annotated[int, Field(ge=0, le=100, strict=True)]


class EpisodeSettings(Settings):
    episodes: Episodes = 20  # How many episodes each policy plays.
    seed: Seed = 0  # Episode i starts as Gymnasium's reset(seed=seed + i).
    stochastic: bool = False  # Sample the actions, instead of taking the most likely ones.


class RecordSettings(EpisodeSettings):
    """Making demonstrations by running policies."""

    # Episode i starts as reset(seed=seed + i). No evaluation from seed 0 reaches the default.
    seed: Seed = MOST_EPISODES
    # Keep only episodes that succeed at any step, until there are this many. Null keeps them all.
    successes: Episodes | None = None

    @property
    def attempts(self) -> int:
        """The most episodes that each policy plays. Beside `successes`, `episodes` is a limit."""
        if self.successes is None or "episodes" in self.model_fields_set:
            return self.episodes
        return min(MOST_EPISODES, ATTEMPTS_PER_SUCCESS * self.successes)

    @model_validator(mode="after")
    def _within_reach(self) -> Self:
        if self.attempts < (self.successes or 0):
            raise ValueError("episodes: is the limit on attempts, so it cannot be below successes")
        return self
