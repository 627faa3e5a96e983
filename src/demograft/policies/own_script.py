"""A controller that the user wrote, named as `module:function` in the place of a policy file."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.spec import TaskSpec
from demograft.policies.controller import Choice
from demograft.simulation.user_code import blaming, import_function


class OwnScript:
    """The function takes one observation and gives one action, both as the environment has them.

    A class is made anew for each episode, and then its `get_action` is called, or else it is. A
    function may remember things too, so its episodes are to be played one after another.
    """

    always_samples = False

    def __init__(self, name: str, spec: TaskSpec, home: Path) -> None:
        self._name, self._spec, self._script = name, spec, import_function(name, home)
        self.output_size = spec.action_size

    def new_state(self, size: int) -> np.ndarray:
        return np.zeros(size, [("script", object), ("seen", float, (self._spec.observation_size,))])

    def remember(
        self, state: np.ndarray, action: np.ndarray, observation: np.ndarray, first: np.ndarray
    ) -> np.ndarray:
        state["seen"] = observation
        with blaming(self._name):
            for each in np.flatnonzero(first):
                made = self._script() if inspect.isclass(self._script) else self._script
                state["script"][each] = getattr(made, "get_action", made)
        return state

    def act(self, state: np.ndarray, rng: np.random.Generator | None) -> Choice:
        observations = self._spec.observations
        with blaming(self._name):
            given = [script(spaces.unflatten(observations, seen)) for script, seen in state]
        meant = np.array([self._checked(each) for each in given])
        action = meant.clip(*spaces.bounds(self._spec.actions)).astype(np.float32)
        return Choice(meant, action, action)

    def _checked(self, given: Any) -> np.ndarray:
        """A value beyond a Box is clipped, as environments do. A choice has to be one."""
        space, size = self._spec.actions, self.output_size
        try:
            shaped = (
                np.reshape(given, space.shape or ()) if isinstance(space, spaces.Leaf) else given
            )
            row = spaces.flatten(space, shaped)
        except (DemograftError, LookupError, TypeError, ValueError):
            row = np.full(size, np.nan)
        if row.shape == (size,) and np.isfinite(row).all():
            is_off = row != row.round().clip(*spaces.bounds(space))
            if not is_off[spaces.discrete_columns(space)].any():
                return row
        raise DemograftError(
            f"{self._name}: gave {' '.join(repr(given).split()):.80}, which is no action of "
            f"{space}. Make it return one action, with finite numbers."
        )
