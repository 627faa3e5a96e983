"""Where training's episodes start: ordinary resets, demonstration states and the policy's own."""

from itertools import islice

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.settings import Count, Share
from demograft.learning.checkpoints import Stateful
from demograft.learning.inputs import WeightedRows, WeightSettings
from demograft.learning.run import Run
from demograft.learning.settings import Requirements, SimulationSettings
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out
from demograft.rollouts.windows import Windows
from demograft.simulation.restoring.starts import stored_starts, usable_starts
from demograft.simulation.restoring.verification import (
    missing_states,
    require_restoring,
    snapshot_fault,
)
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows, concatenate, take

SCOUTED_STATES = 1024  # starts are drawn among this many of the scouts' latest states
SIMULATIONS_PER_SCOUT = 16
APPROXIMATE_STARTS = (
    "%(approximate)d of the %(states)d start states are approximate (state_exact is false), so "
    "episodes begin only near those rows. Set exact_starts=true to leave them out."
)
NO_TRUE_STATES = (
    "%s: has no exact state (state_exact), and an approximate one is not where the demonstrator "
    "was. `demograft audit` says why. Set exact_starts=false to start from those all the same."
)


class StartSettings(WeightSettings, SimulationSettings):
    """Where episodes begin and end. One that is cut short is bootstrapped."""

    # Cut every episode after so many steps; null: at the time limit.
    episode_steps: Count | None = None
    # The share of episodes that start from a reset; the others branch from a state. Null is 1, or
    # under a curriculum a share that grows from 0.1 to 0.9.
    reset_share: Share | None = None
    own_share: Share = 0.0  # the share of branches that start where the noiseless policy has been
    # Cut a branch after so many steps. Null is the time limit, or under a curriculum 20 steps and
    # 3/2 of what the demonstrator still needed (2/3 if they are slow).
    branch_steps: Count | None = None
    # The same for an episode from a reset, in a run that branches. Null is the time limit, or under
    # a curriculum twice the longest demonstration and 20 steps.
    reset_steps: Count | None = None

    @property
    def branches(self) -> bool:
        return self.reset_share is not None and self.reset_share < 1

    def episode_limit(self, task: Task) -> int:
        return min(task.spec.step_limit, self.episode_steps or task.spec.step_limit)

    def requirements(self) -> Requirements:
        yield from super().requirements()
        # The control of a run that branches keeps these keys, and sets reset_share to 1.
        branches = self.branches or self.is_set("reset_share")
        yield "own_share branch_steps reset_steps exact_starts", branches, "a reset_share below 1"

    def demo_keys(self) -> list[str]:
        asked = self.branches and self.own_share < 1 and self.reset_share is not None
        return super().demo_keys() + ["reset_share"] * asked


def is_usable(task: Task, rows: Rows, settings: SimulationSettings) -> np.ndarray:
    """Mark the demonstration rows from which an episode may start."""
    usable = usable_starts(task, rows, exact_only=settings.exact_starts is not False)
    return usable & rows["state_exact"] if settings.exact_starts else usable


def can_branch(run: Run, settings: SimulationSettings) -> bool:
    """Say whether the demonstrations have states to start from, and if not, warn of why."""
    task, demos = run.task, run.inputs.required_demos
    if not (lack := missing_states(task, demos)):
        batches = stored_starts(task, demos, ["state_exact"])
        if any(is_usable(task, rows, settings).any() for rows in batches):
            return True
        lack = NO_TRUE_STATES % demos.path
    log.warning("Nothing can branch, so every episode starts from a reset. %s", lack)
    return False


def note_start_states(run: Run, exact: np.ndarray) -> None:
    """Count the demonstration states in the run's summary, and warn of those that are not exact."""
    counts = {"states": len(exact), "approximate": int((~exact).sum())}
    run.summary["demonstration_starts"] = counts
    if counts["approximate"]:
        log.warning(APPROXIMATE_STARTS, counts)


class DemoStates:
    """The states of the demonstration rows, drawn by the rows' weights."""

    def __init__(self, run: Run, settings: StartSettings) -> None:
        demos = run.inputs.required_demos
        require_restoring(run.task, demos)
        rows = concatenate(list(stored_starts(run.task, demos, ["state_exact"])))
        if not (usable := is_usable(run.task, rows, settings)).any():
            raise DemograftError(NO_TRUE_STATES % demos.path)
        if not (weights := run.inputs.row_weights(settings) * usable).any():
            raise DemograftError(
                f"{demos.path}: no row with a state has any weight. Raise weight_floor."
            )
        self._states = {name: rows[name] for name in run.task.start_columns}
        self._rows = WeightedRows(weights)
        note_start_states(run, rows["state_exact"][weights > 0])

    def draw(self, rng: np.random.Generator, size: int) -> Rows:
        return take(self._states, self._rows.draw(rng, size))


class PolicyStates(Stateful):
    """The latest states of *scouts*, which run the policy without noise, as it will be used.

    That takes it to states which the noisy episodes miss, such as higher speeds, and in which it
    would otherwise fall. Until the scouts have filled it, the pool holds the `first` states.
    """

    checkpointed = ("states", "simulator", "_windows.seen")

    def __init__(self, run: Run, settings: StartSettings, policy: Policy, first: Rows) -> None:
        ids = np.arange(-(-settings.simulations // SIMULATIONS_PER_SCOUT))
        self.simulator, self._policy, self._rng = run.task.simulator(len(ids)), policy, run.rng
        self.simulator.vary(settings.dynamics)
        reset(self.simulator, ids, run.rng)
        self._windows, left = Windows(self.simulator, policy), self.simulator.steps_left
        # Spread their endings, so that together they come to cover the whole of an episode.
        left[:] = np.ceil(left * np.linspace(1, 0, len(ids), endpoint=False))
        now = {"observation": self.simulator.observation, **self.simulator.states(ids)}
        repeated = np.resize(ids, SCOUTED_STATES)
        names = [name for name in run.task.start_columns if name in now]
        self.states = {name: first[name] if first else now[name][repeated] for name in names}

    def advance(self, steps: int) -> None:
        seen, played = [], roll_out(self.simulator, self._policy, None, None, True, self._windows)
        for step in islice(played, steps):
            reset(self.simulator, np.flatnonzero(self.simulator.steps_left == 0), self._rng)
            seen.append({"observation": step.observation, **step.state})
        for name, kept in self.states.items():
            kept[:] = np.concatenate([kept, *(each[name] for each in seen)])[-SCOUTED_STATES:]


class Starts(Stateful):
    """Owns a run's simulations, and begins their episodes. This base class only resets them."""

    checkpointed: tuple[str, ...] = ("simulator",)
    scouts = 0  # further simulations, whose steps count too

    def __init__(self, run: Run, settings: StartSettings) -> None:
        self._run, self._settings = run, settings
        self.simulator = run.task.simulator(settings.simulations, run.workers, settings.steps)
        self.simulator.vary(settings.dynamics)
        self.simulator.limit = settings.episode_limit(run.task)

    def windows(self, policy: Policy) -> Windows:
        """What `policy` senses of the simulations, and how its actions reach them."""
        return Windows(self.simulator, policy)

    def begin(self) -> None:
        """Start every simulation. The first episodes are cut at random, because on a task that
        never terminates they would otherwise stay in step."""
        self.restart(np.arange(self.simulator.size))
        self.simulator.steps_left[:] = self._run.rng.integers(self.simulator.steps_left) + 1

    def restart(self, ids: np.ndarray) -> None:
        """Begin a new episode in each of these simulations."""
        reset(self.simulator, ids, self._run.rng)

    def begin_round(self, steps: int) -> None:
        """Prepare for a round, in which each simulation takes this many `steps`."""

    def follow(self, step: Step) -> None:
        """Take in a step of every simulation."""

    def finish(self) -> None:
        """Add to the run's summary."""


class Branches(Starts):
    """Branches a share of the episodes from states of the demonstrations or of the policy's own.
    Pass `demos` if they have been read already."""

    checkpointed = ("simulator", "own")

    def __init__(
        self, run: Run, settings: StartSettings, policy: Policy, demos: DemoStates | None = None
    ) -> None:
        require_restoring(run.task)
        if settings.own_share and (fault := snapshot_fault(run.task, run.inputs.demos)):
            if settings.is_set("own_share"):
                raise DemograftError(f"own_share: needs whole snapshots. {fault} Set it to 0.")
            log.info("No branch starts from the policy's own states. %s", fault)
            settings = settings.model_copy(update={"own_share": 0})
        self._demos = demos or (DemoStates(run, settings) if settings.own_share < 1 else None)
        first = self._demos.draw(run.rng, SCOUTED_STATES) if self._demos else {}
        self.own = PolicyStates(run, settings, policy, first) if settings.own_share else None
        self.scouts = self.own.simulator.size if self.own else 0
        super().__init__(run, settings)

    def restart(self, ids: np.ndarray) -> None:
        rng, settings, limit = self._run.rng, self._settings, self.simulator.limit
        resets = rng.random(len(ids)) < (settings.reset_share or 0)
        super().restart(ids[resets])
        count = len(ids[~resets])
        starts = self._demos.draw(rng, count) if self._demos else {}
        scouted = rng.integers(SCOUTED_STATES, size=count)
        own = rng.random((count, 1)) < settings.own_share
        for name, states in self.own.states.items() if self.own else ():
            starts[name] = np.where(own, states[scouted], starts.get(name, np.nan))
        self.simulator.restore(ids[~resets], starts, limit, rng)
        lengths = np.where(resets, settings.reset_steps or limit, settings.branch_steps or limit)
        self.simulator.steps_left[ids] = lengths.clip(max=limit)

    def begin_round(self, steps: int) -> None:
        if self.own:
            self.own.advance(steps)


def make_starts(
    run: Run, settings: StartSettings, policy: Policy, demos: DemoStates | None = None
) -> Starts:
    return Branches(run, settings, policy, demos) if settings.branches else Starts(run, settings)


def reset(simulator: Simulator, ids: np.ndarray, rng: np.random.Generator) -> None:
    simulator.reset(ids, rng.integers(2**62, size=len(ids)))
