"""Where PPO's episodes start: ordinary resets, demonstration states and the policy's own."""

from itertools import islice

import numpy as np

from demograft.base.settings import Count, Settings, Share
from demograft.learning.run import Run
from demograft.learning.sampling import WeightedRows
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out
from demograft.simulation.simulator import RobotSimulator, Simulator

SCOUTED_STATES = 1024  # the latest, among which starts are drawn
SIMULATIONS_PER_SCOUT = 16


class StartSettings(Settings):
    branch_steps: Count = 200  # a branch is cut, and bootstrapped, after this many steps
    reset_share: Share = 0.3  # of the starts, which are ordinary resets instead
    reset_steps: Count = 400  # and those are cut after this many
    own_share: Share = 0.5  # of the branches, which start where the noiseless policy has been


class Resets:
    """Every episode starts from an ordinary reset."""

    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        self.simulator, self._rng = simulator, rng
        self.scouts = 0  # further simulations that `scout` steps

    def restart(self, ids: np.ndarray) -> None:
        self.simulator.reset(ids, self._rng.integers(2**62, size=len(ids)))

    def scout(self, policy: Policy, steps: int) -> None:
        """Called before each round."""

    def memory(self) -> dict[str, np.ndarray]:
        return self.simulator.memory()


class Branches(Resets):
    """Most episodes branch from a demonstration row, drawn by `weights`, or from a scout's state.

    Scouts run the policy without noise, as it will be used. That takes it to states which the noisy
    episodes miss, such as higher speeds, and where it would otherwise fall.
    """

    simulator: RobotSimulator

    def __init__(self, run: Run, size: int, weights: np.ndarray, settings: StartSettings) -> None:
        assert run.demos is not None
        super().__init__(run.task.restorable(size, run.threads), run.rng)
        self._settings, self._rows = settings, WeightedRows(weights)
        self._states = run.demos.read(["qpos", "qvel"])
        first = self._rows.draw(run.rng, SCOUTED_STATES)
        self._own = {name: values[first] for name, values in self._states.items()}
        self.scouts = -(-size // SIMULATIONS_PER_SCOUT) if settings.own_share else 0
        self._scouts = Resets(run.task.restorable(self.scouts or 1), run.rng)
        self._scouts.restart(np.arange(self.scouts))
        # Spread their endings, so that they come to cover the whole of an episode.
        left = self._scouts.simulator.steps_left
        left[:] = np.ceil(left * np.linspace(1, 0, len(left), endpoint=False))

    def restart(self, ids: np.ndarray) -> None:
        rng, settings, simulator = self._rng, self._settings, self.simulator
        resets = rng.random(len(ids)) < settings.reset_share
        super().restart(ids[resets])
        count = len(ids[~resets])
        rows, scouted = self._rows.draw(rng, count), rng.integers(SCOUTED_STATES, size=count)
        own = rng.random((count, 1)) < settings.own_share
        qpos, qvel = (
            np.where(own, self._own[k][scouted], v[rows]) for k, v in self._states.items()
        )
        simulator.restore(ids[~resets], qpos, qvel, simulator.limit)
        lengths = np.where(resets, settings.reset_steps, settings.branch_steps)
        simulator.steps_left[ids] = lengths.clip(max=simulator.limit)

    def scout(self, policy: Policy, steps: int) -> None:
        seen = []
        for step in islice(roll_out(self._scouts.simulator, policy, None, every_state=True), steps):
            seen.append(step.state)
            if (ended := step.ids[step.outcome.terminated | step.outcome.truncated]).size:
                self._scouts.restart(ended)
        for name, kept in self._own.items():
            kept[:] = np.concatenate([kept, *(each[name] for each in seen)])[-SCOUTED_STATES:]

    def memory(self) -> dict[str, np.ndarray]:
        scouts = {f"scouts.{name}": each for name, each in self._scouts.memory().items()}
        return super().memory() | scouts | {f"own.{name}": each for name, each in self._own.items()}
