"""A task that can be simulated, on either path."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.spec import TaskSpec
from demograft.simulation import user_code
from demograft.simulation.batched.instance import BatchedInstance
from demograft.simulation.batched.physics import has_mjbatch, uses_mjbatch
from demograft.simulation.batched.simulator import BatchedSimulator
from demograft.simulation.batched.task import BatchedTask
from demograft.simulation.gym.factory import Factory
from demograft.simulation.gym.instance import Instance
from demograft.simulation.gym.making import make_env, short_seed
from demograft.simulation.gym.observing import Observer, find_observer
from demograft.simulation.gym.pool import Pool
from demograft.simulation.gym.simulator import GymnasiumSimulator, SharedCopies
from demograft.simulation.mujoco_state import EXTRAS, FROM_LAST_STEP
from demograft.simulation.robots.goal_task import GoalTask
from demograft.simulation.robots.robot import Robot
from demograft.simulation.simulator import Simulator, random_actions
from demograft.simulation.snapshots import stored
from demograft.simulation.snapshots.layout import COLUMN, Layout, MujocoField, StatePart
from demograft.simulation.variants import Variant

COPIES_AT_ONCE = 16  # Each copy of a Gymnasium environment may be slow to make.
SUCCESS_SEARCH_STEPS = 1000
ARM_FREEDOMS = 8  # those of an arm with a gripper


@dataclass(frozen=True)
class Task:
    """An environment with its arguments, and what can be done with it.

    A task that has neither `batched` nor `source` is not installed. It is known only from a
    dataset's description, and cannot be simulated. Code outside this package asks for what it
    needs, such as `joints` or `goals`, and never for the kind of task.
    """

    spec: TaskSpec
    batched: BatchedTask | None = None
    source: EnvSpec | None = None  # the Gymnasium environment, which is a batched task's twin
    state_widths: dict[str, int] = field(default_factory=dict)  # the size of each state column
    layout: Layout = field(default_factory=Layout)  # of its snapshots, on the Gymnasium path
    has_state_methods: bool = False  # whether its own save_state and restore_state take their place
    step_seconds: float = 0.0  # about how long a step of the Gymnasium environment takes
    # The results of checks that are slow, so that each runs once.
    verdicts: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def installed(self) -> bool:
        return bool(self.batched or self.source)

    @property
    def restores(self) -> bool:
        """Whether episodes can start from stored states."""
        return bool(self.state_widths)

    @property
    def state_is_whole(self) -> bool:
        """Whether its steps can read nothing but its state columns, so that these need no check."""
        return self.batched is not None

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that it was given, and the defaults of the others as far as they are known."""
        defaults = self.source.kwargs if self.source else {}
        own = self.batched.model_dump(mode="json") if self.batched else {}
        return defaults | own | self.spec.env_args

    @property
    def has_twin(self) -> bool:
        """Whether it is written twice, as a batched task and as a Gymnasium environment."""
        return bool(self.batched and self.source)

    @property
    def description(self) -> str:
        """The docstring of the environment's own class."""
        if self.source is None:
            return (self.batched and type(self.batched).__doc__) or ""
        with user_code.blaming(self.spec.env):
            env = make_env(self.source, self.spec.env_args)
            env.close()
        return type(env.unwrapped).__doc__ or ""

    def gymnasium_seed(self, seed: int) -> int:
        """The seed with which Gymnasium's `reset` begins the episode of `Simulator.reset`'s."""
        return seed if self.batched else short_seed(seed)

    @property
    def is_heavy(self) -> bool:
        """Whether its steps and its copies are costly. No clock is read, so machines agree."""
        return self.layout.is_foreign or (self.model is not None and self.model.nv >= ARM_FREEDOMS)

    @property
    def resets_slowly(self) -> bool:
        return bool(self.batched) or self.layout.reset_simulates

    @property
    def observed_state(self) -> Robot | None:
        """Set if the observation holds `qpos` and `qvel`, so that every row has a state."""
        return self.batched if isinstance(self.batched, Robot) else None

    @property
    def joints(self) -> Robot | None:
        """Set if the observation holds the angle and the velocity of every actuated joint."""
        return self.observed_state

    @property
    def goals(self) -> GoalTask | None:
        """Set if the state holds a goal, and the task can judge any other in its place.
        `GoalRules` offers the part of this that a Gymnasium goal environment has too."""
        return self.batched if isinstance(self.batched, GoalTask) else None

    @property
    def defined_success(self) -> str | None:
        """The user's definition. That of a task which is not installed is only a file's word."""
        return self.spec.success if self.installed else None

    @cached_property
    def reports_success(self) -> bool:
        """Whether the task says if an episode succeeded. Some only say so as an episode ends, so
        this plays one with random actions."""
        if self.spec.success or not self.installed:
            return bool(self.spec.success)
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
    def path(self) -> str:
        return "batched" if self.batched else "gymnasium"

    @property
    def stepped_by(self) -> str:
        if not self.batched:
            return "its own step"
        return "mjbatch" if uses_mjbatch(self.batched.derived) else "a Python loop"

    @property
    def start_columns(self) -> list[str]:
        """What `Simulator.restore` reads. The first observation is the stored one wherever the
        state does not give it: Gymnasium cannot be asked, and forces come from the step before.
        "route" holds a `Route` for each row that is restored by replay, and None for the others."""
        if not self.batched:
            return [*self.state_widths, "observation", "route"]
        lags = FROM_LAST_STEP.intersection(self.batched.derived)
        return [*self.state_widths] + ["observation"] * bool(lags)

    @property
    def needed_columns(self) -> list[str]:
        """The state columns that a row cannot be restored without."""
        return ["qpos", "qvel"] if "qpos" in self.state_widths else [*self.state_widths]

    @property
    def takes_snapshots(self) -> bool:
        """Whether its states are the automatic snapshots, whose parts have names."""
        return bool(self.source and self.restores) and not (self.batched or self.has_state_methods)

    @property
    def state_parts(self) -> list[StatePart]:
        """The named parts of the state columns. Unless it takes snapshots, each is one part."""
        if self.takes_snapshots:
            return self.layout.parts
        widths = self.state_widths.items()
        return [StatePart(name, name, slice(0, size), np.ones(size, bool)) for name, size in widths]

    @cached_property
    def mujoco_fields(self) -> list[tuple[MujocoField, slice]]:
        """The fields of MuJoCo that `simulator_state` holds, each with its place there."""
        layout = self.layout
        if self.batched:
            data = mujoco.MjData(self.batched.model)
            held = (MujocoField(k, "data", k, None, getattr(data, k).size) for k in EXTRAS)
            layout = Layout(held=tuple(held))
        placed = () if self.has_state_methods else layout.placed
        return [(each, place) for each, place in placed if isinstance(each, MujocoField)]

    @property
    def state_layout(self) -> list[dict[str, Any]] | None:
        """The names and sizes of the parts of `simulator_state`, for a table's metadata."""
        if self.takes_snapshots:
            return stored.describe(self.layout)
        return stored.marks(self.layout) or None

    def with_layout(self, layout: Layout) -> "Task":
        widths = layout.widths if self.takes_snapshots else self.state_widths
        return replace(self, layout=layout, state_widths=widths, verdicts={})

    def with_state_layout(self, described: stored.Described | None) -> "Task":
        """This task, with what a table's demonstrations have shown about its state."""
        if self.batched or not self.source or described in (None, self.state_layout):
            return self
        return self.with_layout(stored.with_described(self.layout, described or ()))

    def adapt_state(self, values: np.ndarray, layout: stored.Described | None = None) -> np.ndarray:
        """Stored rows of `simulator_state`, whose table names this `layout` or none, as the task
        restores them now. Parts that they lack are NaN."""
        width, found = self.state_widths.get(COLUMN, 0), values.shape[1]
        if self.has_state_methods and any(each["size"] for each in layout or ()):
            raise DemograftError(
                f"its {COLUMN} holds automatic snapshots, and {self.spec.env} now has its own "
                "save_state. Record or load the demonstrations again."
            )
        if found == width and not (layout and self.takes_snapshots):
            return values
        # The first tables held MuJoCo's `EXTRAS` alone, and named no layout.
        if self.takes_snapshots:
            own = self.state_layout or []
            layout = layout or [k for k in own if k["name"].removeprefix("data.") in EXTRAS]
            if sum(each["size"] for each in layout) == found:
                return stored.rearranged(values, layout, own)
        elif self.batched:
            data = mujoco.MjData(self.batched.model)
            if sum(getattr(data, name).size for name in EXTRAS) == found:
                return np.pad(values, ((0, 0), (0, width - found)), constant_values=np.nan)
        raise DemograftError(
            f"its {COLUMN} has {found} values, which are not the {width} that "
            f"{self.spec.env} now has. Record or load the demonstrations again."
        )

    def instance(self) -> Instance | BatchedInstance:
        """One simulation, which takes one action at a time and has no time limit."""
        if self.batched:
            return BatchedInstance(BatchedSimulator(self.spec, self.batched, 1, 1))
        return self.factory.take()

    def observer(self, instance: Instance | BatchedInstance) -> Observer | None:
        """What gives the observation of an instance's present state, if anything does. Finding out
        ends its episode."""
        return find_observer(instance) if isinstance(instance, Instance) else instance.observe

    @contextmanager
    def instances(self, count: int) -> Iterator[list[Any]]:
        """Some instances, which can be used again afterwards."""
        taken: list[Any] = [self.instance() for _ in range(count)]
        yield taken
        if not self.batched:
            self.factory.give_back(taken)

    @cached_property
    def factory(self) -> Factory:
        assert self.source is not None
        assert self.batched is None
        return Factory(self.spec, self.source, self.layout)

    @cached_property
    def pool(self) -> Pool | None:
        """Its worker processes. A task that has none is stepped on threads."""
        return Pool(self.factory, self.step_seconds) if self.source and not self.batched else None

    def simulator(self, size: int, threads: int = 1, steps: float = math.inf) -> Simulator:
        """`size` simulations on up to `threads` cores, which changes none of their results.

        `steps` is about how many they will take in all. A short job starts no worker processes.
        """
        self.require_installed()
        pool, count, shared = self.pool, min(size, threads), None
        if pool is None:
            assert self.batched is not None
            return BatchedSimulator(self.spec, self.batched, size, threads)
        worth = count > 1 and pool.is_worth_each_step(size) and pool.is_worth_a_job(steps)
        if worth and (workers := pool.workers(count)):
            shared = SharedCopies(pool, workers, size)
        return GymnasiumSimulator(self.factory, size, shared)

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
            where = "the batched path" if self.batched else "the Gymnasium path"
            if self.batched and not has_mjbatch():
                where += f" in a Python loop, with no mjbatch for MuJoCo {mujoco.__version__}"
            log.info("%s runs on %s.", self.spec.env, where)

    def require_installed(self) -> None:
        if not self.spec.is_named:
            raise DemograftError(
                "env: this needs a simulator, and the demonstrations were loaded without one. Load "
                "them again with --env, or only clone them, with `demograft train bc`."
            )
        if not self.installed:
            raise DemograftError(
                f"{self.spec.env}: is not installed, so it cannot be simulated. Name it as "
                "module:Id, or only clone its demonstrations, with `demograft train bc`."
            )
