"""One simulation of a batched task, with the methods by which an `Instance` is replayed."""

import numpy as np

from demograft.simulation.batched.simulator import BatchedSimulator
from demograft.simulation.steps import Route, Transition
from demograft.trajectories.schema import Rows

ONE = np.arange(1)
ENDLESS = 2**62  # steps, as a recorded episode may go on past the time limit


class BatchedInstance:
    def __init__(self, simulator: BatchedSimulator) -> None:
        self._simulator, self._rng = simulator, np.random.default_rng(0)

    def reset(self, seed: int) -> np.ndarray:
        self._simulator.reset(ONE, [seed])
        return self.observe()

    def observe(self) -> np.ndarray:
        return np.array(self._simulator.observation[0])

    def save(self) -> Rows:
        return {name: values[0].copy() for name, values in self._simulator.states(ONE).items()}

    def restore(self, state: Rows) -> None:
        self._simulator.restore(ONE, {k: v[None] for k, v in state.items()}, ENDLESS, self._rng)

    def branch(self, state: Rows, seed: int) -> None:
        self.restore(state)

    def follow(self, route: Route) -> None:
        self.restore(route.state) if route.state else self.reset(route.seed)
        for action in route.actions[: route.steps]:
            self.step(action)

    def step(self, action: np.ndarray) -> Transition:
        self._simulator.steps_left[:] = ENDLESS
        after = self._simulator.step(ONE, action[None])
        success = np.nan if after.success is None else float(after.success[0])
        terminated, diverged = bool(after.terminated[0]), bool(after.diverged[0])
        reward = float(after.reward[0])
        return Transition(after.observation[0], reward, terminated, False, diverged, success)

    reset_plainly = reset

    def reseed(self, seed: int) -> None:
        """Only its resets draw random numbers."""
