"""What the rollout loop needs of whatever chooses the actions: a network, a script or a person."""

from typing import Any, NamedTuple, Protocol

import numpy as np


class Choice(NamedTuple):
    """Each array has a row for each simulation."""

    sample: np.ndarray  # what was drawn
    output: np.ndarray  # that within its bounds: the action, or the impedance that gives it
    action: np.ndarray
    state: np.ndarray | None = None  # the next state, if acting changes it, as it uses up a chunk


class Controller(Protocol):
    """Acts in many episodes at once, and keeps nothing of them itself.

    All that it knows of an episode is that episode's row of a *state*, which the caller holds. So
    episodes can end, restart and be checkpointed one by one. A state is an array of any type, and
    a structured one can hold camera frames beside numbers.
    """

    output_size: int  # the width of a choice's `output`
    always_samples: bool  # whether it needs `rng` even in a deterministic evaluation

    def new_state(self, size: int) -> np.ndarray:
        """The state of `size` episodes that have not begun."""

    def remember(
        self, state: np.ndarray, action: np.ndarray, observation: Any, first: np.ndarray, /
    ) -> np.ndarray:
        """The state once `action` has led to `observation`, or that is the `first` of its episode.

        The action need not be the one that it chose.
        """

    def act(self, state: np.ndarray, rng: np.random.Generator | None, /) -> Choice:
        """Without `rng`, the choice has no noise."""
