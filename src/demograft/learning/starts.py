"""Where training's episodes start: ordinary resets, demonstration states and the policy's own."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.settings import Count, Settings, Share
from demograft.learning.run import Run
from demograft.learning.sampling import WeightedRows
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out
from demograft.simulation.restoring import is_known, stored_starts
from demograft.simulation.simulator import Simulator
from demograft.trajectories.schema import Rows, concatenate, take

SCOUTED_STATES = 1024  # the latest, among which starts are drawn
SIMULATIONS_PER_SCOUT = 16


class StartSettings(Settings):
    branch_steps: Count = 200  # a branch is cut, and bootstrapped, after this many steps
    reset_share: Share = 0.3  # of the starts, which are ordinary resets instead
    reset_steps: Count = 400  # and those are cut after this many
    own_share: Share = 0.5  # of the branches, which start where the noiseless policy has been


class DemoStates:
    """The demonstration rows that have a state, drawn by their `weights`."""

    def __init__(self, run: Run, weights: np.ndarray) -> None:
        assert run.demos is not None
        rows = concatenate(list(stored_starts(run.task, run.demos)))
        self._states = {name: rows[name] for name in run.task.start_columns}
        weights = weights * is_known(run.task, rows)
        if not weights.any():
            raise DemograftError(f"{run.demos.path}: no row has both a state and any weight.")
        self._rows = WeightedRows(weights)

    def draw(self, rng: np.random.Generator, size: int) -> Rows:
        return take(self._states, self._rows.draw(rng, size))


class Resets:
    """Every episode starts from an ordinary reset, and is cut after any `steps`."""

    def __init__(
        self, simulator: Simulator, rng: np.random.Generator, steps: int | None = None
    ) -> None:
        self.simulator, self._rng = simulator, rng
        simulator.limit = min(simulator.limit, steps or simulator.limit)
        self.scouts = 0  # further simulations that `scout` steps

    def begin(self) -> None:
        """Start every simulation. The first episodes are cut at random, or those of a task that
        never terminates would stay in step."""
        self.restart(np.arange(self.simulator.size))
        self.simulator.steps_left[:] = self._rng.integers(self.simulator.steps_left) + 1

    def restart(self, ids: np.ndarray) -> None:
        self.simulator.reset(ids, self._rng.integers(2**62, size=len(ids)))

    def play(
        self, policy: Policy, steps: int, rng: np.random.Generator | None, every_state: bool = False
    ) -> Iterator[Step]:
        """`steps` steps of every simulation, each of which starts again as its episode ends."""
        for step in islice(roll_out(self.simulator, policy, rng, every_state=every_state), steps):
            if (ended := step.ids[step.outcome.terminated | step.outcome.truncated]).size:
                self.restart(ended)
            yield step

    def scout(self, policy: Policy, steps: int) -> None:
        """Called before each round."""

    def memory(self) -> dict[str, np.ndarray]:
        return self.simulator.memory()


class Branches(Resets):
    """Most episodes branch from one of the demonstration `states`, or from a scout's state.

    Scouts run the policy without noise, as it will be used. That takes it to states which the noisy
    episodes miss, such as higher speeds, and where it would otherwise fall.
    """

    def __init__(self, run: Run, size: int, states: DemoStates, settings: StartSettings) -> None:
        super().__init__(run.simulator(size), run.rng)
        self._settings, self._states = settings, states
        self._own = states.draw(run.rng, SCOUTED_STATES)
        self._scouts: Resets | None = None
        if settings.own_share:
            self.scouts = -(-size // SIMULATIONS_PER_SCOUT)
            self._scouts = Resets(run.simulator(self.scouts, 1), run.rng)
            self._scouts.restart(np.arange(self.scouts))
            # Spread their endings, so that they come to cover the whole of an episode.
            left = self._scouts.simulator.steps_left
            left[:] = np.ceil(left * np.linspace(1, 0, len(left), endpoint=False))

    def restart(self, ids: np.ndarray) -> None:
        rng, settings, simulator = self._rng, self._settings, self.simulator
        resets = rng.random(len(ids)) < settings.reset_share
        super().restart(ids[resets])
        count = len(ids[~resets])
        shown, scouted = self._states.draw(rng, count), rng.integers(SCOUTED_STATES, size=count)
        own = rng.random((count, 1)) < settings.own_share
        starts = {name: np.where(own, self._own[name][scouted], shown[name]) for name in shown}
        simulator.restore(ids[~resets], starts, simulator.limit, rng)
        lengths = np.where(resets, settings.reset_steps, settings.branch_steps)
        simulator.steps_left[ids] = lengths.clip(max=simulator.limit)

    def scout(self, policy: Policy, steps: int) -> None:
        if self._scouts is None:
            return
        played = self._scouts.play(policy, steps, None, every_state=True)
        seen = [{"observation": step.observation, **step.state} for step in played]
        for name, kept in self._own.items():
            kept[:] = np.concatenate([kept, *(each[name] for each in seen)])[-SCOUTED_STATES:]

    def memory(self) -> dict[str, np.ndarray]:
        scouts = self._scouts.memory() if self._scouts else {}
        own = {f"own.{name}": each for name, each in self._own.items()}
        return super().memory() | own | {f"scouts.{name}": each for name, each in scouts.items()}
