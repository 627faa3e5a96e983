"""Making copies of a Gymnasium environment, here or in a worker process."""

import pickle
import weakref
from functools import cached_property
from pathlib import Path

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec

from demograft.base.spec import TaskSpec
from demograft.simulation import packages, user_code
from demograft.simulation.gym.instance import Instance
from demograft.simulation.gym.making import make_env
from demograft.simulation.snapshots.layout import Layout
from demograft.simulation.success import with_success
from demograft.trajectories.schema import Rows

SAMPLE_STEPS = 3


class Factory:
    """Compiling a MuJoCo model is slow, so a copy that is given back is used again, provided
    that a snapshot can make it as good as new."""

    def __init__(self, spec: TaskSpec, source: EnvSpec, layout: Layout) -> None:
        self.spec, self.source, self.layout = spec, source, layout
        self._spare: list[Instance] = []
        self._new_state: Rows | None = None  # of a new copy, after its first reset
        weakref.finalize(self, _close, self._spare)

    def take(self) -> Instance:
        with user_code.blaming(self.spec.env):
            if self._spare and self._new_state:
                instance = self._spare.pop()
                instance.reset(0)
                instance.restore(self._new_state)
                return instance
            env = with_success(make_env(self.source, self.spec.env_args), self.spec)
            instance = Instance(env, self.layout)
            if self.layout.data and self.layout.is_whole and not instance.has_state_methods:
                instance.reset(0)
                self._new_state = instance.save()
                instance.restore(self._new_state)
            return instance

    def give_back(self, instances: list[Instance]) -> None:
        for each in instances:
            if self._new_state and not each.variant:
                self._spare.append(each)
            else:
                each.close()

    def sample(self) -> np.ndarray | None:
        """A few observations and rewards, by which two processes can tell that they simulate the
        same environment. None if they would differ even here."""
        instance, action = self.take(), np.zeros(self.spec.action_size, np.float32)
        tries: list[list[np.ndarray | float]] = [[], []]
        with user_code.blaming(self.spec.env):
            for seen in tries:
                seen.append(instance.reset(0))
                for _ in range(SAMPLE_STEPS):
                    step = instance.step(action)
                    seen += [step.observation, step.reward]
                    if step.terminated or step.truncated:
                        break
        self.give_back([instance])
        first, second = (np.hstack(each).astype(np.float32) for each in tries)
        return first if np.array_equal(first, second) else None

    @cached_property
    def packed(self) -> bytes | None:
        """What `install` takes. A class that a script defines goes as its code. None if the
        environment's description holds something that cannot be sent, such as an open file."""
        try:
            return bytes(cloudpickle.dumps((self.spec, self.source, self.layout)))
        except Exception:
            return None


def _close(instances: list[Instance]) -> None:
    for each in instances:
        each.close()


_installed: list[Factory] = []


def install(env: str, packed: bytes) -> None:
    """In a worker process, set up the one factory that it serves."""
    packages.register(env)
    if ":" in env:
        user_code.import_module(env, Path())
    with user_code.blaming(env):
        _installed[:] = [Factory(*pickle.loads(packed))]


def installed() -> Factory:
    return _installed[0]
