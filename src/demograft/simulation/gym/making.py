"""Closing a copy of a Gymnasium environment, and making it anew."""

import weakref
from collections.abc import Callable
from typing import Any

import gymnasium

from demograft.simulation.snapshots.engines import PyBullet
from demograft.simulation.success import DefinedSuccess

# `make_env` notes these on the unwrapped environment: what makes another like it, and any
# connection to PyBullet that its constructor opened.
MAKER, CONNECTION = "_make_another", "_pybullet"


def note_origin(env: gymnasium.Env, make: Callable[[], gymnasium.Env], free: PyBullet) -> None:
    """`free` is the connection that was free before `env` was made."""
    vars(env.unwrapped)[MAKER] = make
    if free.is_open:
        vars(env.unwrapped)[CONNECTION] = free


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
