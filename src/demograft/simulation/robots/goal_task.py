"""What Fetch and PointMaze share. Their model and resets are those of a Gymnasium environment."""

import warnings
from functools import cached_property
from typing import Any, Literal

import gymnasium
import mujoco
import numpy as np

from demograft.base.goals import ACHIEVED, DESIRED, OWN
from demograft.simulation.batched.task import BatchedTask, Fields
from demograft.trajectories.schema import Rows


class GoalTask(BatchedTask):
    """The goal is the start of `userdata`, so it is restored with the rest of the state."""

    twin: str  # the id in Gymnasium
    reward_type: Literal["sparse", "dense"]

    @cached_property
    def env(self) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return gymnasium.make(
                self.twin, **self.model_dump(exclude={"twin", "frame_skip"})
            ).unwrapped

    @property
    def dt(self) -> float:
        return float(self.frame_skip * self.model.opt.timestep)

    def spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        return self.env.observation_space, self.env.action_space

    def compiled(self, xml: str, userdata: int) -> mujoco.MjModel:
        spec = mujoco.MjSpec.from_file(xml)
        spec.nuserdata = userdata
        return spec.compile()

    def first_observation(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        self.env.np_random = rng
        return dict(self.env.reset()[0])

    def reward(self, before: Fields, action: Any, now: Fields) -> np.ndarray:
        return self.compute_reward(*self._goals(now), None)

    def terminated(self, now: Fields) -> np.ndarray:
        return self.compute_terminated(*self._goals(now), None)

    def success(self, now: Fields) -> np.ndarray:
        return self.is_reached(*self._goals(now))

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        return np.asarray(self.env.compute_reward(achieved, desired, info))

    def compute_terminated(
        self, achieved: np.ndarray, desired: np.ndarray, info: Any
    ) -> np.ndarray:
        return np.zeros(len(achieved), bool)

    def is_reached(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def is_feasible(self, goals: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def complete(self, stored: Rows, seen: dict[str, np.ndarray]) -> Rows:
        """The state columns of rows whose file lacks some. `stored` is NaN where it does."""
        raise NotImplementedError

    def viewing(self) -> tuple[dict[str, Any], str]:
        """The fields of the task's own camera, and the name of the site that marks the goal."""
        raise NotImplementedError

    def _goals(self, now: Fields) -> tuple[np.ndarray, np.ndarray]:
        seen = self.observe(now)
        return seen[ACHIEVED], seen[DESIRED]


def goal_observation(own: np.ndarray, achieved: np.ndarray, desired: np.ndarray) -> Rows:
    return {OWN: own, ACHIEVED: achieved, DESIRED: desired}
