"""What a goal task says about other goals than the one that it set."""

import weakref
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.goals import DESIRED, goal_columns
from demograft.simulation.gym.making import make_env
from demograft.simulation.robots.fetch import ANGLES, GRIPPER, Fetch
from demograft.simulation.robots.maze import Maze
from demograft.simulation.simulator import random_actions
from demograft.simulation.task import Task
from demograft.simulation.user_code import blaming
from demograft.simulation.user_reward import for_each_row

TRIAL_STEPS, TRIAL_SIMULATIONS = 25, 2


class GoalRules:
    """These are the methods of Gymnasium-Robotics' GoalEnv, on a batched task or an environment."""

    def __init__(self, task: Task) -> None:
        self._task, self.columns = task, goal_columns(task.spec)
        task.require_installed()
        self._env, self._space = task.spec.env, dict(spaces.parts(task.spec.observations))[DESIRED]
        self._owner: Any = task.batched
        if task.batched is None and task.source:
            with blaming(self._env):
                self._owner = make_env(task.source, task.spec.env_args)
            weakref.finalize(self, self._owner.close)
        self.grid = task.batched.grid if isinstance(task.batched, Maze) else None
        self.dt = float(self.find("dt") or 1.0)
        # Columns of the "observation" key, where they are known.
        arm = isinstance(task.batched, Fetch) and task.batched.env.has_object
        self.gripper, self.angles = ([*range(e.start, e.stop)] * arm for e in (GRIPPER, ANGLES))

    def find(self, name: str) -> Any:
        if self._task.batched:
            return getattr(self._owner, name, None)
        return self._owner.get_wrapper_attr(name) if self._owner.has_wrapper_attr(name) else None

    def reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = np.full(len(achieved), {}, object)
        return self._call("compute_reward", self._shaped(achieved), self._shaped(desired), infos)

    def terminated(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Where these goals end an episode. An environment's method takes one pair at a time."""
        goals, method = (self._shaped(achieved), self._shaped(desired)), "compute_terminated"
        if (ends := self.find(method)) is None:
            return np.zeros(len(achieved), bool)
        if self._task.batched:
            return self._call(method, *goals, None) != 0
        with blaming(self._env):
            return np.array([bool(ends(*pair, {})) for pair in zip(*goals)], bool)

    def feasible(self, goals: np.ndarray) -> np.ndarray:
        return self._call("is_feasible", self._shaped(goals)) != 0

    def require_true_reward(self, where: str) -> None:
        """Refuse a `compute_reward` that does not give what `step` does."""
        fix = f"Mend it, or set {where}goal_reward to threshold or weighted."
        if self.find("compute_reward") is None:
            raise DemograftError(f"{self._env}: has no compute_reward method. {fix}")
        simulator, drawn = self._task.simulator(TRIAL_SIMULATIONS), random_actions(self._task.spec)
        ids = np.arange(TRIAL_SIMULATIONS)
        for step in range(TRIAL_STEPS):
            ended = ids[simulator.steps_left == 0]
            simulator.reset(ended, step * TRIAL_SIMULATIONS + ended)
            outcome = simulator.step(ids, np.vstack([next(drawn) for _ in ids]))
            seen = outcome.observation
            computed = self.reward(seen[:, self.columns.achieved], seen[:, self.columns.desired])
            if (wrong := ~np.isclose(computed, outcome.reward, 1e-4, 1e-4)).any():
                raise DemograftError(
                    f"{self._env}: compute_reward, given the goals and empty infos, gives "
                    f"{computed[wrong][0]:g} where step gave {outcome.reward[wrong][0]:g}. {fix}"
                )

    def _shaped(self, goals: np.ndarray) -> np.ndarray:
        return spaces.unflatten(self._space, goals)

    def _call(self, name: str, *batches: Any) -> np.ndarray:
        return for_each_row(self.find(name), f"{self._env}: {name}", *batches)
