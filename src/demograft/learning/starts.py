"""Where training's episodes start: ordinary resets, demonstration states and the policy's own."""

from itertools import islice

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.settings import Count, Share
from demograft.learning.checkpoints import Stateful
from demograft.learning.inputs import WeightedRows, WeightSettings
from demograft.learning.run import Run
from demograft.learning.settings import BatchSize, LearnerSettings, Requirements
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out
from demograft.rollouts.windows import Windows
from demograft.simulation.restoring import is_known, stored_starts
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

    def requirements(self) -> Requirements:
        yield from super().requirements()
        # A learner that branches by default keeps these keys when branching is switched off.
        branches = self.reset_probability < 1 or self.is_set("reset_share")
        yield "own_share branch_steps reset_steps exact_starts", branches, "a reset_share below 1"

    def demo_keys(self) -> list[str]:
        return super().demo_keys() + ["reset_share"] * (max(self.reset_share, self.own_share) < 1)


class Starts(Stateful):
    """Begins the episodes of a batch of simulations. This base class only ever resets."""

    checkpointed: tuple[str, ...] = ("simulator",)
    scouts = 0  # the number of further simulations that `scout` steps

    def __init__(self, run: Run, settings: StartSettings, workers: int) -> None:
        self.simulator, self._rng = run.task.simulator(settings.simulations, workers), run.rng
        self.simulator.vary(settings.dynamics)
        if settings.episode_steps:
            self.simulator.limit = min(self.simulator.limit, settings.episode_steps)

    def begin(self) -> None:
        """Start every simulation. The first episodes are cut at random, because on a task that
        never terminates they would otherwise stay in step."""
        self.restart(np.arange(self.simulator.size))
        self.simulator.steps_left[:] = self._rng.integers(self.simulator.steps_left) + 1

    def restart(self, ids: np.ndarray) -> None:
        """Begin a new episode in each of these simulations."""
        self.simulator.reset(ids, self._rng.integers(2**62, size=len(ids)))

    def scout(self, steps: int) -> None:
        """Look for new start states. This is called before each round of `steps` steps."""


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
        exact = rows["state_exact"][weights > 0]
        counts = {"states": len(exact), "approximate": int((~exact).sum())}
        run.summary["demonstration_starts"] = counts
        if counts["approximate"]:
            log.warning(APPROXIMATE_STARTS, counts)

    def draw(self, rng: np.random.Generator, size: int) -> Rows:
        return take(self._states, self._rows.draw(rng, size))


class PolicyStates(Stateful):
    """The latest states of *scouts*, which run the policy without noise, as it will be used.

    That takes it to states which the noisy episodes miss, such as higher speeds, and in which it
    would otherwise fall. Until the scouts have filled it, the pool holds the `first` states.
    """

    checkpointed = ("states", "resets", "_windows.seen")

    def __init__(
        self, run: Run, settings: StartSettings, policy: Policy, first: Rows | None
    ) -> None:
        ids = np.arange(-(-settings.simulations // SIMULATIONS_PER_SCOUT))
        scouts = settings.model_copy(update={"simulations": len(ids), "episode_steps": None})
        self.resets, self._policy = Starts(run, scouts, workers=1), policy
        self.resets.restart(ids)
        simulator = self.resets.simulator
        self._windows = Windows(simulator, policy)
        # Spread their endings, so that together they come to cover the whole of an episode.
        simulator.steps_left[:] = np.ceil(simulator.limit * np.linspace(1, 0, len(ids), False))
        now = {"observation": simulator.observation, **simulator.states(ids)}
        repeated = np.resize(ids, SCOUTED_STATES)
        self.states = first or {name: now[name][repeated] for name in run.task.start_columns}

    def advance(self, steps: int) -> None:
        seen = []
        played = roll_out(self.resets.simulator, self._policy, None, None, True, self._windows)
        for step in islice(played, steps):
            self.resets.restart(step.ids[step.outcome.terminated | step.outcome.truncated])
            seen.append({"observation": step.observation, **step.state})
        for name, kept in self.states.items():
            kept[:] = np.concatenate([kept, *(each[name] for each in seen)])[-SCOUTED_STATES:]


class Branching(Starts):
    """Starts a share of the episodes from the states of the `demos`, or from the policy's own."""

    checkpointed = ("simulator", "own")

    def __init__(
        self, run: Run, settings: StartSettings, policy: Policy, demos: DemoStates | None
    ) -> None:
        super().__init__(run, settings, run.workers)
        self._settings, self._demos = settings, demos
        first = demos.draw(run.rng, SCOUTED_STATES) if demos else None
        self.own = PolicyStates(run, settings, policy, first) if settings.own_share else None
        self.scouts = self.own.resets.simulator.size if self.own else 0

    def restart(self, ids: np.ndarray) -> None:
        rng, settings, limit = self._rng, self._settings, self.simulator.limit
        resets = rng.random(len(ids)) < settings.reset_probability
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

    def scout(self, steps: int) -> None:
        if self.own:
            self.own.advance(steps)


def make_starts(
    run: Run, settings: StartSettings, policy: Policy, demos: DemoStates | None = None
) -> Starts:
    """Return the starts that `settings` ask for. Pass `demos` if they have been read already."""
    if settings.reset_probability == 1:
        return Starts(run, settings, run.workers)
    if demos is None and settings.own_share < 1:
        demos = DemoStates(run, settings)
    elif demos is None:
        require_restoring(run.task)
    return Branching(run, settings, policy, demos)
