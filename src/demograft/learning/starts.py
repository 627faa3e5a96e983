"""Where training's episodes start: ordinary resets, demonstration states and the policy's own."""

from itertools import islice

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.settings import BatchSize, Count, Share
from demograft.learning.checkpoints import Stateful
from demograft.learning.inputs import WeightedRows, WeightSettings
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings, Requirements
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out
from demograft.rollouts.windows import Windows
from demograft.simulation.restoring import is_known, stored_starts
from demograft.simulation.simulator import Simulator
from demograft.simulation.verification import require_restoring
from demograft.trajectories.schema import Rows, concatenate, take

SCOUTED_STATES = 1024  # starts are drawn among this many of the scouts' latest states
SIMULATIONS_PER_SCOUT = 16
APPROXIMATE_STARTS = (
    "%(approximate)d of the %(states)d start states are approximate (state_exact is false), so "
    "episodes begin only near those rows. Set exact_starts=true to leave them out."
)


class StartSettings(WeightSettings, LearnerSettings):
    """The keys of a learner that simulates. An episode that is cut short is bootstrapped."""

    simulations: BatchSize  # stepped together
    episode_steps: Count | None = None  # every episode is cut after this many steps
    reset_share: Share = 1.0  # of the starts, which are resets; the others branch from a state
    own_share: Share = 0.0  # of the branches, which start where the noiseless policy has been
    branch_steps: Count | None = None  # a branch is cut after this many steps
    reset_steps: Count | None = None  # and an episode from a reset, in a run that also branches
    exact_starts: bool = False  # leave out the demonstration rows whose state is approximate

    @property
    def reset_probability(self) -> float:
        return self.reset_share

    def episode_limit(self, task_limit: int) -> int:
        return min(task_limit, self.episode_steps or task_limit)

    def requirements(self) -> Requirements:
        yield from super().requirements()
        # A learner that branches by default keeps these keys when branching is switched off.
        branches = self.reset_probability < 1 or self.is_set("reset_share")
        yield "own_share branch_steps reset_steps exact_starts", branches, "a reset_share below 1"

    def demo_keys(self) -> list[str]:
        return super().demo_keys() + ["reset_share"] * (max(self.reset_share, self.own_share) < 1)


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
        usable = is_known(run.task, rows) & (rows["state_exact"] | (not settings.exact_starts))
        weights = run.inputs.row_weights(settings) * usable
        if not weights.any():
            state = "an exact state (exact_starts)" if settings.exact_starts else "a state"
            raise DemograftError(f"{demos.path}: no row has both {state} and any weight.")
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
        self.states = first or {name: now[name][repeated] for name in run.task.start_columns}

    def advance(self, steps: int) -> None:
        seen, played = [], roll_out(self.simulator, self._policy, None, None, True, self._windows)
        for step in islice(played, steps):
            reset(self.simulator, np.flatnonzero(self.simulator.steps_left == 0), self._rng)
            seen.append({"observation": step.observation, **step.state})
        for name, kept in self.states.items():
            kept[:] = np.concatenate([kept, *(each[name] for each in seen)])[-SCOUTED_STATES:]


class Starts(Stateful):
    """Begins each episode of a run's simulations from a reset, or branches it from a state of the
    demonstrations or of the policy's own. Pass `demos` if they have been read already."""

    checkpointed = ("simulator", "own")

    def __init__(
        self, run: Run, settings: StartSettings, policy: Policy, demos: DemoStates | None = None
    ) -> None:
        self._settings, self._rng, self._demos = settings, run.rng, demos
        self.own: PolicyStates | None = None
        if settings.reset_probability < 1:
            require_restoring(run.task)
            self._demos = demos or (DemoStates(run, settings) if settings.own_share < 1 else None)
            first = self._demos.draw(run.rng, SCOUTED_STATES) if self._demos else {}
            self.own = PolicyStates(run, settings, policy, first) if settings.own_share else None
        self.simulator = run.task.simulator(settings.simulations, run.workers, settings.steps)
        self.simulator.vary(settings.dynamics)
        self.simulator.limit = settings.episode_limit(self.simulator.limit)
        self.scouts = self.own.simulator.size if self.own else 0  # further simulations

    def begin(self) -> None:
        """Start every simulation. The first episodes are cut at random, because on a task that
        never terminates they would otherwise stay in step."""
        self.restart(np.arange(self.simulator.size))
        self.simulator.steps_left[:] = self._rng.integers(self.simulator.steps_left) + 1

    def restart(self, ids: np.ndarray) -> None:
        """Begin a new episode in each of these simulations."""
        rng, settings, limit = self._rng, self._settings, self.simulator.limit
        if settings.reset_probability == 1:
            return reset(self.simulator, ids, rng)
        resets = rng.random(len(ids)) < settings.reset_probability
        reset(self.simulator, ids[resets], rng)
        count = len(ids[~resets])
        starts = self._demos.draw(rng, count) if self._demos else {}
        scouted = rng.integers(SCOUTED_STATES, size=count)
        own = rng.random((count, 1)) < settings.own_share
        for name, states in self.own.states.items() if self.own else ():
            starts[name] = np.where(own, states[scouted], starts.get(name, np.nan))
        self.simulator.restore(ids[~resets], starts, limit, rng)
        lengths = np.where(resets, settings.reset_steps or limit, settings.branch_steps or limit)
        self.simulator.steps_left[ids] = lengths.clip(max=limit)

    def scout(self, steps: int) -> None:
        """Look for new start states. This is called before each round of `steps` steps."""
        if self.own:
            self.own.advance(steps)


def reset(simulator: Simulator, ids: np.ndarray, rng: np.random.Generator) -> None:
    simulator.reset(ids, rng.integers(2**62, size=len(ids)))
