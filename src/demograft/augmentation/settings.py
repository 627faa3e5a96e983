"""The settings of `augment`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from demograft.base.settings import Count, Seed, Share
from demograft.rollouts.settings import MOST_EPISODES
from demograft.simulation.variants import Varied


class AugmentSettings(Varied):
    """Rollouts of a policy from the demonstrations' states, and from new scenes."""

    rollouts: Annotated[int, Field(ge=0, le=100_000)] = 10  # branches from each start state
    horizon: int | Literal["episode"] = 50  # a branch's steps; `episode` is the time limit
    stride: Count = 1  # start from every nth row
    # "demo" begins with the row's own action, so that a rollout's return values that action.
    first_action: Literal["demo", "policy"] = "demo"
    exact_starts: bool = True  # leave out the rows whose state is approximate
    scenes: Annotated[int, Field(ge=0, le=MOST_EPISODES)] = 0  # whole episodes from new resets
    # σ of the noise on the executed actions, where the bounds are ±1. A discrete choice is random
    # in this share of the steps. `auto` is the most, up to 0.3, that keeps four fifths of the
    # teacher's successes. Null: branches sample from the policy, and scenes have no noise.
    noise: float | Literal["auto"] | None = None
    hold: Count | None = 30  # a scene ends after so many successful steps; null: at the time limit
    # Stop with a diagnosis if a smaller share of the scenes succeeds. A study's default is 0.5.
    min_success: Share = 0.0
    seed: Seed = 0  # the seed of the scenes, of the noise and of the environment's random draws
    reward: str | None = None  # a `module:function` that gives the rewards; null: the task's own

    @field_validator("horizon", mode="before")
    @classmethod
    def _steps_or_episode(cls, value: Any) -> Any:
        if value != "episode" and not (str(value).isdecimal() and 1 <= int(value) <= 100_000):
            raise ValueError('should be a whole number from 1 to 100,000, or "episode"')
        return value

    @field_validator("noise", mode="wrap")
    @classmethod
    def _sigma_or_auto(cls, value: Any, parse: Callable[[Any], Any]) -> Any:
        with suppress(ValidationError):
            if not isinstance(noise := parse(value), float) or 0 <= noise <= 10:
                return noise
        raise ValueError('should be a number from 0 to 10, or "auto"')

    @model_validator(mode="after")
    def _asks_for_some(self) -> Self:
        if not (self.rollouts or self.scenes):
            raise ValueError("rollouts: 0 leaves nothing to do. Raise it, or ask for scenes")
        return self

    def modules(self) -> dict[str, str]:
        """The user's code that these settings name, as `module:function`, by its key."""
        return {} if self.reward is None else {"reward": self.reward}
