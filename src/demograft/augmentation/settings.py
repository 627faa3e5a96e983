"""The settings of `augment`."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from demograft.base.settings import Count, Seed
from demograft.simulation.variants import Varied


class AugmentSettings(Varied):
    """Rollouts of a policy from the demonstrations' states."""

    rollouts: Annotated[int, Field(ge=1, le=100_000)] = 10  # rollouts from each start state
    horizon: int | Literal["episode"] = 50  # a rollout's steps; `episode` is the time limit
    stride: Count = 1  # start from every nth row
    # "demo" begins with the row's own action, so that a rollout's return values that action.
    first_action: Literal["demo", "policy"] = "demo"
    exact_starts: bool = True  # leave out the rows whose state is approximate
    seed: Seed = 0  # the seed of the policy's noise and of the environment's random draws
    reward: str | None = None  # a `module:function` that gives the rewards; null: the task's own

    @field_validator("horizon", mode="before")
    @classmethod
    def _steps_or_episode(cls, value: Any) -> Any:
        if value != "episode" and not (str(value).isdecimal() and 1 <= int(value) <= 100_000):
            raise ValueError('should be a whole number from 1 to 100,000, or "episode"')
        return value

    def modules(self) -> dict[str, str]:
        """The user's code that these settings name, as `module:function`, by its key."""
        return {} if self.reward is None else {"reward": self.reward}
