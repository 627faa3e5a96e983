"""Scripted demonstrators, named `scripted:NOISE` or `module:function` in the place of a policy."""

import re
from pathlib import Path

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_json, hash_path
from demograft.policies.controller import Choice, Controller
from demograft.policies.file import load_policy_for, policy_path
from demograft.policies.own_script import OwnScript
from demograft.simulation.robots.scripts import script_for
from demograft.simulation.task import Task
from demograft.simulation.user_code import code_hash

NAME = "scripted"


class Scripted:
    """Its Gaussian noise is part of it, and so is there in a deterministic evaluation too."""

    always_samples = True

    def __init__(self, name: str, task: Task) -> None:
        if not (parsed := re.fullmatch(rf"{NAME}(?::(\d{{1,6}}\.?\d*|\.\d+))?", name.lower())):
            raise DemograftError(f"{name}: give the noise as a number from 0, as in {NAME}:0.3.")
        if (script := script_for(task.goals)) is None:
            raise DemograftError(
                f"{name}: there are scripts for Fetch and PointMaze on the batched path, and none "
                f"for {task.spec.env}. Give a policy file."
            )
        self._script, self._noise = script, float(parsed[1] or 0)
        self._spec, self.output_size = task.spec, task.spec.action_size

    def new_state(self, size: int) -> np.ndarray:
        return np.zeros((size, self._spec.observation_size))

    def remember(
        self, state: np.ndarray, action: np.ndarray, observation: np.ndarray, first: np.ndarray
    ) -> np.ndarray:
        """A script needs only the newest observation."""
        return observation

    def act(self, state: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        bounds = spaces.bounds(self._spec.actions)
        meant = self._script(spaces.unflatten(self._spec.observations, state)).clip(*bounds)
        sample = meant + self._noise * rng.standard_normal(meant.shape)
        action = sample.clip(*bounds).astype(np.float32)
        return Choice(sample, action, action)


def is_scripted(name: Path | str) -> bool:
    """A file of that name comes first."""
    is_ours = str(name).lower().partition(":")[0] == NAME
    return is_own_script(name) or (is_ours and not Path(name).exists())


def is_own_script(name: Path | str) -> bool:
    module, _, function = str(name).rpartition(":")
    return bool(module) and function.isidentifier() and not Path(name).exists()


def open_actor(name: Path | str, task: Task, home: Path = Path()) -> Controller:
    """A policy file or a script."""
    if is_own_script(name):
        return OwnScript(str(name), task.spec, home)
    return Scripted(str(name), task) if is_scripted(name) else load_policy_for(name, task.spec)


def actor_hash(name: Path | str) -> str:
    if is_own_script(name):
        return hash_json([str(name), code_hash(str(name), Path())])
    return hash_json(str(name)) if is_scripted(name) else hash_path(policy_path(name))
