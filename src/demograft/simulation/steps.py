"""What one simulation of either back end takes and gives."""

import dataclasses
from typing import NamedTuple

import numpy as np

from demograft.trajectories.schema import Rows


class Transition(NamedTuple):
    observation: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    diverged: bool
    success: float  # 1, 0, or NaN where the task does not say


@dataclasses.dataclass(frozen=True, eq=False)
class Route:
    """The way to a state that is right for any environment that repeats itself: a reset with
    `seed`, then any snapshot `state` of the episode's start, and then `steps` of its `actions`."""

    seed: int
    state: Rows = dataclasses.field(default_factory=dict)
    actions: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    steps: int = 0


def row_of(rows: Rows, place: int) -> Rows:
    return {name: values[place] for name, values in rows.items()}
