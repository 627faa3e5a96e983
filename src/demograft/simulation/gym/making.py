"""Making, seeding and closing a copy of a Gymnasium environment."""

import random
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from demograft.simulation import headless
from demograft.simulation.packages import without_banners
from demograft.simulation.snapshots.engines import PyBullet
from demograft.simulation.success import DefinedSuccess

# `make_env` notes these on the unwrapped environment: what makes another like it, and any
# connection to PyBullet that its constructor opened.
MAKER, CONNECTION = "_make_another", "_pybullet"


def short_seed(seed: int) -> int:
    """Many environments hand their seed to np.random.seed, which takes 32 bits."""
    return int(seed) if seed < 2**32 else 2**31 + int(seed) % 2**31


def make_env(source: EnvSpec, arguments: dict[str, Any], draws: bool = False) -> gymnasium.Env:
    """The environment without a time limit, which the simulator keeps.

    Some constructors draw from the global generators, as Meta-World's does for its goals. Those
    are seeded meanwhile, so that all copies are alike.
    """
    own: dict[str, Any] = {"max_episode_steps": -1, "disable_env_checker": True}
    free = PyBullet.next_free()
    with warnings.catch_warnings(action="ignore"), seeded_globals(0), without_banners(source.id):
        env = headless.make(source, arguments | own, draws)
    vars(env.unwrapped)[MAKER] = partial(make_env, source, arguments, draws)
    if free.is_open:
        vars(env.unwrapped)[CONNECTION] = free
    return env


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    before = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(before[0])  # noqa: NPY002
        random.setstate(before[1])


def another(env: gymnasium.Env) -> gymnasium.Env:
    return vars(env.unwrapped)[MAKER]()


def connection_of(env: gymnasium.Env) -> PyBullet | None:
    return vars(env.unwrapped).get(CONNECTION)


def close_env(env: gymnasium.Env, shares_state: bool = False) -> None:
    """A connection that it leaves open is closed once its own destructor has had the chance.

    Copies that share a world call PyBullet without naming a connection. They all use the first,
    which therefore stays open.
    """
    connection = connection_of(env)
    if not (connection and shares_state):
        env.close()
    if connection and connection.is_open and (connection.client or not shares_state):
        weakref.finalize(env.unwrapped, connection.close)


def renewing(env: gymnasium.Env) -> gymnasium.Env:
    """`env` with `Renewed` around what `make_env` made."""
    if not isinstance(env, DefinedSuccess):
        return Renewed(env)
    env.env = Renewed(env.env)
    return env


class Renewed(gymnasium.Wrapper):
    """Plays each episode in a new copy, where a reset leaves traces of the episode before."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._is_used = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if self._is_used:
            old, self.env = self.env, another(self.env)
            self.np_random = old.np_random
            close_env(old)
        self._is_used = True
        return self.env.reset(seed=seed, options=options)
