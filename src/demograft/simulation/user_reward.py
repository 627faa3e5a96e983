"""A reward that the user wrote, named as `module:function`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.simulation.user_code import blaming, import_function


@dataclass(frozen=True)
class UserReward:
    """The user's function, with a check of everything that it returns."""

    name: str
    function: Callable[..., Any]

    def __call__(
        self, observation: np.ndarray, action: np.ndarray, next_observation: np.ndarray
    ) -> np.ndarray:
        """The rewards of n transitions, as float32 with shape (n,).

        The arguments have shape (n, width). The function is given float32 copies, so that it sees
        the same numbers in a simulation as in a table, and cannot change the caller's arrays.
        """
        if not len(action):
            return np.zeros(0, np.float32)
        batches = (np.array(each, np.float32) for each in (observation, action, next_observation))
        return for_each_row(self.function, self.name, *batches)


def load_reward(name: str, home: Path = Path()) -> UserReward:
    """Import `module:function` from the `envs` folder of `home`, Python's path, or `home`."""
    module, _, function = name.rpartition(":")
    if not module or not function.isidentifier():
        raise DemograftError(
            f"reward: {name!r} does not name a function. Write it as module:function, where "
            "function(observation, action, next_observation) gives a reward for each row."
        )
    return UserReward(name, import_function(name, home))


def for_each_row(function: Callable[..., Any], name: str, *batches: Any) -> np.ndarray:
    """Call a user's `function` on batches, and require one finite number for each row."""
    size = len(batches[0])
    with blaming(name), np.errstate(over="ignore"):
        returned = function(*batches)
        values = np.asarray(returned, np.float32)
    if values.shape != (size,):
        found = "None" if returned is None else f"shape {values.shape}"
        raise DemograftError(
            f"{name}: gave {found} for a batch of {size}. Make it give one number for each row, "
            "as with axis=-1."
        )
    if not np.isfinite(values).all():
        raise DemograftError(
            f"{name}: gave NaN or infinity for {np.sum(~np.isfinite(values))} of a batch of "
            f"{size}. Make it give a finite number for each row."
        )
    return values
