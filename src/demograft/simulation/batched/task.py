"""The extension point of the batched path: a MuJoCo task as functions of arrays."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

import mujoco
import numpy as np
from gymnasium import Space
from pydantic import Field

from demograft.base.errors import DemograftError
from demograft.base.settings import Count, Settings

Fields = Mapping[str, np.ndarray]  # mjData field → (simulations, ...)
Substeps = Annotated[int, Field(ge=1, le=1000)]


class BatchedTask(Settings):
    """Subclass this, and pass the class to `register_task`. Annotated fields are its arguments.

    `now` maps mjData's `qpos`, `qvel`, the `derived` fields, and any `act`, `mocap_pos`,
    `mocap_quat` and `userdata` of the model to arrays with a row for each simulation. `action` is
    a batch of the action space. A step calls `control`, `prepare`, the physics, `update`, and then
    the rest.
    """

    xml: ClassVar[Path | str]  # the MJCF file
    derived: ClassVar[tuple[str, ...]] = ()  # further mjData fields to read, such as "site_xpos"
    action_space: ClassVar[Space | None] = None  # None: the actuators' control ranges
    observation_space: ClassVar[Space | None] = None  # None: an unbounded vector

    max_episode_steps: Count = 1000
    frame_skip: Substeps = 1

    @cached_property
    def model(self) -> mujoco.MjModel:
        return mujoco.MjModel.from_xml_path(str(self.xml))

    @property
    def forwards(self) -> bool:
        """Whether `mj_forward` follows the physics. If not, `derived` fields lag by a substep."""
        return False

    def spaces(self) -> tuple[Space | None, Space | None]:
        return self.observation_space, self.action_space

    def reset(self, rng: np.random.Generator) -> Fields:
        """One simulation's first `qpos`, `qvel` and so on. A field left out is the model's own."""
        return {}

    def control(self, action: Any, now: Fields) -> np.ndarray:
        """mjData's `ctrl`, as (simulations, actuators)."""
        return action

    def prepare(self, action: Any, now: Fields) -> Fields:
        """New values for fields that the action sets before the physics, such as `mocap_pos`."""
        return {}

    def update(self, action: Any, now: Fields) -> Fields:
        """New values for any fields that the task itself changes, such as `userdata`."""
        return {}

    def observe(self, now: Fields) -> Any:
        raise NotImplementedError("a BatchedTask needs an `observe` method")

    def reward(self, before: Fields, action: Any, now: Fields) -> np.ndarray:
        raise NotImplementedError("a BatchedTask needs a `reward` method")

    def terminated(self, now: Fields) -> np.ndarray:
        return np.zeros(len(now["qpos"]), bool)

    def success(self, now: Fields) -> np.ndarray | None:
        """Whether an episode that ended now would have succeeded, if the task defines that."""
        return None


BATCHED: dict[str, type[BatchedTask]] = {}


def register_task(env: str, task: type[BatchedTask]) -> None:
    """Simulate the id `env` as `task`. A Gymnasium environment of that id becomes its twin."""
    if not (isinstance(task, type) and issubclass(task, BatchedTask)):
        raise DemograftError(f"{env}: register_task takes a subclass of BatchedTask; got {task!r}.")
    if BATCHED.get(env, task).__module__ != task.__module__:
        raise DemograftError(f"{env}: is already a task of {BATCHED[env].__module__}. Rename it.")
    BATCHED[env] = task
