"""The hooks that come with demograft: a walker's gait phase, and what Fetch is doing."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.goals import ACHIEVED
from demograft.evaluation.hooks import Hook
from demograft.gait.feet import FEET, Feet
from demograft.simulation.task import Task

LIFTED, MOVED = 0.03, 0.001  # metres above where the object lay; and along the table, in a step


class GaitPhase(Hook):
    """By the feet that touch the floor, before the step."""

    def __init__(self, task: Task) -> None:
        if not (task.joints and task.spec.family in FEET):
            raise DemograftError(
                f"gait_phase: is for {', '.join(FEET)} with their own models, and this is "
                f"{task.spec.env}. Leave it out."
            )
        self._feet, self._names = Feet(task), list(FEET[task.spec.family])

    def on_step(self, step: Mapping[str, Any]) -> str:
        down = [name for name, on in zip(self._names, self._feet.touching(step["qpos"])) if on]
        if len(down) > 1:
            return "double support" if len(self._names) == 2 else f"{len(down)} feet down"
        return f"{down[0]} stance".strip() if down else "flight"


class FetchPhase(Hook):
    """`lift` while the object is above the table, `push` while it moves on it, else `reach`."""

    def __init__(self, task: Task) -> None:
        if not task.spec.family.startswith("Fetch"):
            raise DemograftError(
                f"fetch_phase: is for the Fetch tasks, and this is {task.spec.env}. Leave it out."
            )
        self._has_object = not task.spec.family.startswith("FetchReach")

    def on_episode_start(self, episode: Mapping[str, Any]) -> None:
        self._table = episode["observation"][ACHIEVED][2]

    def on_step(self, step: Mapping[str, Any]) -> str:
        before, after = step["observation"][ACHIEVED], step["next_observation"][ACHIEVED]
        if self._has_object and after[2] > self._table + LIFTED:
            return "lift"
        moved = self._has_object and np.linalg.norm((after - before)[:2]) > MOVED
        return "push" if moved else "reach"


SHIPPED: dict[str, Callable[[Task], Hook]] = {"gait_phase": GaitPhase, "fetch_phase": FetchPhase}
