"""One simulation of a task that can start from stored rows, behind Gymnasium's interface."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.simulation.gym.instance import Instance
from demograft.simulation.gym.making import make_env, short_seed
from demograft.simulation.success import with_success
from demograft.simulation.task import Task
from demograft.simulation.tasks import define_success, gymnasium_task
from demograft.simulation.user_code import blaming
from demograft.trajectories.schema import STATE_COLUMNS, Rows

Branch = Callable[
    [Rows, int], None
]  # starts an episode from one row's `start_columns`, with a seed


def as_played(task: Task, with_states: bool) -> Task:
    """A batched task's twin, unless its states are needed and mean something else to that."""
    if task.batched and task.source and (task.observed_state or not with_states):
        twin = gymnasium_task(task.spec.env, task.spec.env_args, task.source)
        return define_success(twin, task.spec.success)
    return task


def restorable_env(
    task: Task, render_mode: str | None
) -> tuple[gymnasium.Env, Branch, Callable[[], Rows]]:
    """The environment, what starts it from a row, and what gives its present state."""
    if task.batched:
        if render_mode is not None:
            raise DemograftError(
                f"render_mode: {task.spec.env} is restored on the batched path, which does not "
                "render. Leave it out, and draw stored episodes with `demograft video`."
            )
        simulated = SimulatedGoalEnv(task) if task.goals else SimulatedEnv(task)
        return simulated, simulated.branch, simulated.save
    assert task.source is not None
    rendering = {} if render_mode is None else {"render_mode": render_mode}
    with blaming(task.spec.env):
        env = make_env(task.source, task.spec.env_args | rendering, draws=True)
        instance = Instance(with_success(env, task.spec), task.layout)
    return instance.env, lambda row, seed: instance.start(row, short_seed(seed)), instance.save


class SimulatedEnv(gymnasium.Env):
    """For tasks whose stored states only the batched path can restore. It does not render."""

    def __init__(self, task: Task) -> None:
        self._task, self._instance = task, task.instance()
        self.save = self._instance.save
        self.observation_space = spaces.from_json(task.spec.observation_space)
        self.action_space = spaces.from_json(task.spec.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**62)) if seed is None else seed
        return spaces.unflatten(self.observation_space, self._instance.reset(seed)), {}

    def branch(self, row: Rows, seed: int) -> None:
        super().reset(seed=seed)
        self._instance.restore({name: row[name] for name in STATE_COLUMNS if name in row})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        flat = spaces.flatten(self.action_space, action).clip(*spaces.bounds(self.action_space))
        step = self._instance.step(flat.astype(np.float32))
        info = {} if np.isnan(step.success) else {"is_success": bool(step.success)}
        observation = spaces.unflatten(self.observation_space, step.observation)
        return observation, step.reward, step.terminated, step.diverged, info


class SimulatedGoalEnv(SimulatedEnv):
    """Libraries take an environment for a goal task if it has `compute_reward`."""

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> np.ndarray:
        assert self._task.goals is not None
        return self._task.goals.compute_reward(achieved_goal, desired_goal, info)
