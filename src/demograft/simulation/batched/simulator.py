"""The batched path: all simulations of a task, stepped as arrays."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from demograft.base import spaces
from demograft.base.spec import TaskSpec
from demograft.simulation.batched.physics import BatchedPhysics, LoopPhysics, uses_mjbatch
from demograft.simulation.batched.task import BatchedTask, Fields
from demograft.simulation.mujoco_state import FROM_LAST_STEP
from demograft.simulation.simulator import Outcome, Seeds, Simulator
from demograft.simulation.success import judge_rows, load_success
from demograft.trajectories.schema import Rows


class BatchedSimulator(Simulator):
    def __init__(self, spec: TaskSpec, task: BatchedTask, size: int, threads: int) -> None:
        super().__init__(spec, size)
        self.task, self.model, self.substeps = task, task.model, task.frame_skip
        physics = BatchedPhysics if uses_mjbatch(task.derived) else LoopPhysics
        self.physics = physics(task.model, size, threads, task.derived)
        self._judge = load_success(spec.success) if spec.success else None

    def _vary(self, models: Sequence[mujoco.MjModel]) -> None:
        self.physics.vary(models)

    def _reset(self, ids: np.ndarray, seeds: Seeds) -> np.ndarray:
        drawn = [self.task.reset(np.random.default_rng(seed)) for seed in seeds]
        self.physics.restore(ids, {k: np.array([each[k] for each in drawn]) for k in drawn[0]})
        return self._observe(self._fields(ids))

    def _restore(self, ids: np.ndarray, starts: Rows, rng: np.random.Generator) -> np.ndarray:
        fields = {name: starts[name] for name in ("qpos", "qvel")}
        self.physics.restore(ids, fields, starts.get("simulator_state"))
        seen = self._observe(self._fields(ids))
        if FROM_LAST_STEP.intersection(self.task.derived) and "observation" in starts:
            return np.where(np.isfinite(starts["observation"]), starts["observation"], seen)
        return seen

    def _advance(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        task, before, size = self.task, self._fields(ids), len(ids)
        chosen = (
            action if task.action_space is None else spaces.to_action(task.action_space, action)
        )
        ctrl = _shaped("control", task.control(chosen, before), (size, task.model.nu))
        for name, values in task.prepare(chosen, before).items():
            self.physics.fields[name][ids] = _shaped("prepare", values, before[name].shape)
        diverged = self.physics.step(ids, ctrl, task.frame_skip)
        if task.forwards:
            self.physics.derive(ids)
        now = self._fields(ids)
        for name, values in task.update(chosen, now).items():
            now[name] = self.physics.fields[name][ids] = _shaped("update", values, now[name].shape)
        success = task.success(now)
        outcome = Outcome(
            self._observe(now),
            _shaped("reward", task.reward(before, chosen, now), (size,)),
            _shaped("terminated", task.terminated(now), (size,)) != 0,
            np.zeros(size, bool),
            diverged,
            None if success is None else _shaped("success", success, (size,)),
        )
        if self._judge:
            return outcome._replace(success=judge_rows(self._judge, self.spec, action, outcome))
        return outcome

    def _observe(self, now: Fields) -> np.ndarray:
        flat = spaces.flatten(self.spec.observations, self.task.observe(now))
        return _shaped("observe", flat, (len(now["qpos"]), self.spec.observation_size))

    def _fields(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[ids] for name, values in self.physics.fields.items()}

    def states(self, ids: np.ndarray) -> Rows:
        physics = self.physics
        states = {name: physics.fields[name][ids] for name in ("qpos", "qvel")}
        if len(physics.extras):
            states["simulator_state"] = physics.state[np.ix_(ids, physics.extras)]
        return states

    def state_dict(self) -> dict[str, np.ndarray]:
        return {**self._episodes(), "state": self.physics.state, **self.physics.fields}


def _shaped(method: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Require the exact shape. Broadcasting would hide a method that ignores the batch."""
    array = np.array(values, np.float64)
    if array.shape != shape:
        raise ValueError(f"`{method}` gave shape {array.shape}, where {shape} is due")
    return array
