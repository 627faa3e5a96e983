"""What a task may be able to do beyond resetting and stepping.

`Task` has a property for each protocol here, which is None where the task lacks it. Code outside
this package asks for the capability that it needs, and never for the kind of task.
"""

from typing import Any, Protocol, runtime_checkable

import mujoco
import numpy as np

from demograft.simulation.batched import Fields
from demograft.trajectories.schema import Rows


@runtime_checkable
class Joints(Protocol):
    """The observation holds the angle and velocity of every actuated joint of a known model."""

    @property
    def model(self) -> mujoco.MjModel: ...

    @property
    def frame_skip(self) -> int: ...

    def joint_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The observation's columns of each actuator's joint angle, and of its velocity."""


@runtime_checkable
class ObservedState(Protocol):
    """The observation holds `qpos` and `qvel`, so every demonstration row has a state."""

    @property
    def position_size(self) -> int:
        """The number of leading observation columns that are positions."""

    @property
    def state_size(self) -> int:
        """The number of leading observation columns that are positions and velocities."""

    @property
    def contact_size(self) -> int:
        """The number of trailing observation columns that are contact forces."""

    @property
    def velocity_limit(self) -> float:
        """Observed velocities are clipped to this size."""

    @property
    def can_terminate(self) -> bool: ...

    def recover(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `qpos` and `qvel` behind each observation."""

    def observe_state(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        """The first `state_size` observation columns of these states."""

    def looks_initial(self, observation: np.ndarray) -> np.ndarray:
        """Which observations could be the result of a reset."""

    def terminated(self, now: Fields) -> np.ndarray:
        """Which of these states, given as `qpos` and `qvel`, end an episode."""

    def columns_from(self, width: int) -> np.ndarray | None:
        """Where the observation's columns are in another version's rows of this `width`."""


@runtime_checkable
class Goals(Protocol):
    """The state holds a goal, and the task can judge any other goal in its place."""

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        """The reward for each pair of goals."""

    def is_reached(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Which of the achieved goals count as success."""

    def is_feasible(self, goals: np.ndarray) -> np.ndarray:
        """Which goals could be reached at all."""

    def complete(self, stored: Rows, seen: dict[str, np.ndarray]) -> Rows:
        """Fill in the `stored` state columns, where they are NaN, from the observation's parts."""

    def viewing(self) -> tuple[dict[str, Any], str]:
        """The fields of the task's own camera, and the name of the site that marks the goal."""
