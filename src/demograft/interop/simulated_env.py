"""One simulation of a batched task, behind Gymnasium's interface."""

from typing import Any

import gymnasium
import numpy as np

from demograft.base import spaces
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows

FIRST = np.arange(1)
NO_LIMIT = 2**62  # steps; a wrapper keeps the time limit


class SimulatedEnv(gymnasium.Env):
    """For tasks whose stored states only the batched path can restore. It does not render."""

    def __init__(self, task: Task) -> None:
        self._task, self._simulator = task, task.simulator(1)
        self._simulator.limit = NO_LIMIT
        self.observation_space = spaces.from_json(task.spec.observation_space)
        self.action_space = spaces.from_json(task.spec.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._simulator.reset(
            FIRST, [int(self.np_random.integers(2**62)) if seed is None else seed]
        )
        return self._observation(), {}

    def branch(self, state: Rows, seed: int) -> None:
        """Start an episode from one row's state columns."""
        super().reset(seed=seed)
        batch = {name: values[None] for name, values in state.items()}
        self._simulator.restore(FIRST, batch, NO_LIMIT, self.np_random)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        flat = spaces.flatten(self.action_space, action).clip(*spaces.bounds(self.action_space))
        outcome = self._simulator.step(FIRST, flat[None].astype(np.float32))
        success = np.nan if outcome.success is None else outcome.success[0]
        info = {} if np.isnan(success) else {"is_success": bool(success)}
        ending = bool(outcome.terminated[0]), bool(outcome.truncated[0])
        return self._observation(), float(outcome.reward[0]), *ending, info

    def _observation(self) -> Any:
        return spaces.unflatten(self.observation_space, self._simulator.observation[0])


class SimulatedGoalEnv(SimulatedEnv):
    """Libraries take an environment for a goal task if it has `compute_reward`."""

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> np.ndarray:
        assert self._task.goals is not None
        return self._task.goals.compute_reward(achieved_goal, desired_goal, info)
