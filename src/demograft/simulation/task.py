"""A task that can be simulated, on either path."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.spec import TaskSpec
from demograft.simulation import user_code
from demograft.simulation.batched import BatchedTask
from demograft.simulation.capabilities import Goals, Joints, ObservedState
from demograft.simulation.goals.task import GoalTask
from demograft.simulation.robot import Robot
from demograft.simulation.simulator import BatchedSimulator, Simulator, random_actions
from demograft.simulation.variants import Variant
from demograft.simulation.vector import GymnasiumSimulator

COPIES_AT_ONCE = 16  # of a Gymnasium environment, each of which may be slow to make
SUCCESS_SEARCH_STEPS = 1000


@dataclass(frozen=True)
class Task:
    """With neither `batched` nor `source`, it is known only from a dataset's description."""

    spec: TaskSpec
    batched: BatchedTask | None = None
    source: EnvSpec | None = None  # the Gymnasium environment; of a batched task, its twin
    state_widths: dict[str, int] = field(default_factory=dict)  # of the columns that restore it

    @property
    def installed(self) -> bool:
        return bool(self.batched or self.source)

    @property
    def restores(self) -> bool:
        """Whether episodes can start from stored states."""
        return bool(self.state_widths)

    @property
    def joints(self) -> Joints | None:
        return self.batched if isinstance(self.batched, Joints) else None

    @property
    def observed_state(self) -> ObservedState | None:
        return self.batched if isinstance(self.batched, ObservedState) else None

    @property
    def goals(self) -> Goals | None:
        """`GoalRules` offers the part of this that a Gymnasium goal environment has too."""
        return self.batched if isinstance(self.batched, Goals) else None

    @cached_property
    def reports_success(self) -> bool:
        """Whether the task says if an episode succeeded. Some only say so as an episode ends, so
        this plays one with random actions."""
        if not self.installed:
            return False
        simulator, ids = self.simulator(1), np.arange(1)
        simulator.reset(ids, [0])
        for action in islice(random_actions(self.spec), SUCCESS_SEARCH_STEPS):
            success = simulator.step(ids, action).success
            if success is not None and not np.isnan(success[0]):
                return True
            if not simulator.running().size:
                break
        return False

    @property
    def robot(self) -> Robot | None:
        """Set for the built-in tasks, whose states can be recovered from observations."""
        return self.batched if isinstance(self.batched, Robot) else None

    @property
    def goal_task(self) -> GoalTask | None:
        """Set for Fetch and PointMaze, on the batched path."""
        return self.batched if isinstance(self.batched, GoalTask) else None

    @property
    def path(self) -> str:
        return "batched" if self.batched else "gymnasium"

    @property
    def start_columns(self) -> list[str]:
        """What `Simulator.restore` reads. Gymnasium has no way to ask for an observation."""
        return [*self.state_widths] + ([] if self.batched else ["observation"])

    @property
    def needed_columns(self) -> list[str]:
        """The state columns that a row cannot be restored without."""
        return ["qpos", "qvel"] if "qpos" in self.state_widths else [*self.state_widths]

    def simulator(self, size: int, threads: int = 1) -> Simulator:
        self.require_installed()
        if self.batched:
            return BatchedSimulator(self.spec, self.batched, size, threads)
        assert self.source is not None
        return GymnasiumSimulator(self.spec, self.source, size)

    @cached_property
    def model(self) -> mujoco.MjModel | None:
        return self.batched.model if self.batched else self.simulator(1).model

    def require_variants(self, variants: Sequence[Variant], where: str = "") -> None:
        if variants and self.model is None:
            raise DemograftError(
                f"{where}variants: these edit a MuJoCo model, and {self.spec.env} has none. Leave "
                "them out."
            )
        with user_code.blaming(f"{where}variants"):
            for each in variants:
                each.require_effect(self.model)

    def at_once(self, episodes: int) -> int:
        """How many of these short episodes to simulate together."""
        return episodes if self.batched else min(episodes, COPIES_AT_ONCE)

    def announce(self) -> None:
        if self.installed:
            where = "the batched path" if self.batched else "Gymnasium's vector environment"
            log.info("%s runs on %s.", self.spec.env, where)

    def require_installed(self) -> None:
        if not self.installed:
            raise DemograftError(
                f"{self.spec.env}: is not installed, so it cannot be simulated. Name it as "
                "module:Id, or only clone its demonstrations, with `demograft train bc`."
            )
