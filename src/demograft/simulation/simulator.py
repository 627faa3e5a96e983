"""A batch of simulations of one task, each somewhere in its own episode."""

from collections.abc import Sequence
from typing import NamedTuple

import gymnasium
import numpy as np

from demograft.base import spaces
from demograft.base.spec import TaskSpec
from demograft.simulation.physics import BatchedPhysics, DerivedPhysics, Physics
from demograft.simulation.robot import Fields, Robot

UNLIMITED_EPISODE_STEPS = 10_000  # where an environment sets no limit of its own


class Outcome(NamedTuple):
    observation: np.ndarray  # (n, observation size), after the step
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    diverged: np.ndarray


class Simulator:
    """Nothing resets by itself: a simulation whose episode ended waits to be started again."""

    def __init__(self, spec: TaskSpec, size: int) -> None:
        self.spec, self.size = spec, size
        self.limit = spec.max_episode_steps or UNLIMITED_EPISODE_STEPS
        self.observation = np.zeros((size, spec.observation_size))
        self.steps_left = np.zeros(size, np.int64)

    def running(self) -> np.ndarray:
        return np.flatnonzero(self.steps_left)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | np.ndarray) -> None:
        """Start the episodes that Gymnasium's `reset(seed=...)` would."""
        raise NotImplementedError

    def step(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        """Step the simulations `ids` (sorted) with actions (n, action size) that are in bounds."""
        outcome = self._advance(ids, action)
        truncated = outcome.truncated | ((self.steps_left[ids] == 1) & ~outcome.terminated)
        self.steps_left[ids] = np.where(outcome.terminated | truncated, 0, self.steps_left[ids] - 1)
        self.observation[ids] = outcome.observation
        return outcome._replace(truncated=truncated)

    def _advance(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        raise NotImplementedError

    def states(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """The table columns that would restore these simulations, if any would."""
        return {}

    def memory(self) -> dict[str, np.ndarray]:
        """Live arrays that, copied back, continue every episode exactly. Empty if none can."""
        return {}


class RobotSimulator(Simulator):
    def __init__(self, spec: TaskSpec, robot: Robot, size: int, threads: int) -> None:
        super().__init__(spec, size)
        self.robot = robot
        self.physics: Physics = (
            DerivedPhysics(robot.model, size, threads, robot.derived)
            if robot.derived
            else BatchedPhysics(robot.model, size, threads)
        )

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | np.ndarray) -> None:
        states = [self.robot.initial_state(np.random.default_rng(seed)) for seed in seeds]
        if states:
            qpos, qvel = map(np.array, zip(*states))
            self.restore(ids, qpos, qvel, self.limit)

    def restore(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, steps: int) -> None:
        """Start episodes of at most `steps` steps from these states."""
        self.physics.restore(ids, qpos, qvel)
        self.observation[ids] = self.robot.observe(self._fields(ids))
        self.steps_left[ids] = steps

    def _advance(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        robot = self.robot
        before = robot.forward_position(self._fields(ids))
        diverged = self.physics.step(ids, action, robot.frame_skip)
        now = self._fields(ids)
        observation, reward = robot.observe(now), robot.reward(before, action, now)
        # What follows a divergence is MuJoCo's silent reset, which is no part of the episode.
        observation[diverged], reward[diverged] = self.observation[ids[diverged]], 0
        return Outcome(observation, reward, robot.terminated(now) & ~diverged, diverged, diverged)

    def _fields(self, ids: np.ndarray) -> Fields:
        return {name: values[ids] for name, values in self.physics.fields.items()}

    def states(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self.physics.fields[name][ids] for name in ("qpos", "qvel")}

    def memory(self) -> dict[str, np.ndarray]:
        own = {"observation": self.observation, "steps_left": self.steps_left}
        return {**own, "state": self.physics.state, **self.physics.fields}


class GymnasiumSimulator(Simulator):
    """Any other registered environment, stepped one copy at a time. It cannot be restored."""

    def __init__(self, spec: TaskSpec, size: int) -> None:
        super().__init__(spec, size)
        self.envs = [gymnasium.make(spec.env, **spec.env_args) for _ in range(size)]

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | np.ndarray) -> None:
        for i, seed in zip(ids, seeds, strict=True):
            observation, _ = self.envs[i].reset(seed=int(seed))
            self.observation[i] = spaces.flatten(self.spec.observations, observation)
        self.steps_left[ids] = self.limit

    def _advance(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        actions = (spaces.unflatten(self.spec.actions, row) for row in action)
        observations, *rest, _ = zip(*(self.envs[i].step(a) for i, a in zip(ids, actions)))
        flat = np.array([spaces.flatten(self.spec.observations, each) for each in observations])
        reward, terminated, truncated = map(np.array, rest, (float, bool, bool))
        return Outcome(flat, reward, terminated, truncated, np.zeros(len(ids), bool))
