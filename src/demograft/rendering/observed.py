"""Asking an environment for the images that it observes, which Gymnasium gives only with a step."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.images import part_at
from demograft.simulation.gym.making import close_env, make_env
from demograft.simulation.gym.observing import METHODS
from demograft.simulation.snapshots.places import layers
from demograft.simulation.task import Task
from demograft.simulation.user_code import blaming

Images = dict[spaces.Keys, np.ndarray]


class ImageMethods:
    """For each image, a method of the environment that is seen to give it. Finding them plays a
    few steps. Use it inside `blaming`."""

    def __init__(self, env: gymnasium.Env) -> None:
        own, wanted = env.unwrapped, spaces.images(env.observation_space)
        shared = sorted(_names_in(own.reset) & _names_in(own.step))
        self._methods: dict[spaces.Keys, str] = {}
        for name in dict.fromkeys([*METHODS, *shared, "render"]):
            if len(self._methods) < len(wanted) and callable(getattr(own, name, None)):
                self._methods = dict.fromkeys(_repeated(env, name, wanted), name) | self._methods
        self.are_found = len(self._methods) == len(wanted)

    def ask(self, env: gymnasium.Env) -> Images:
        """The images of the present state of `env`, which may be another copy."""
        if not self.are_found:
            raise DemograftError(
                "has no method that gives its images without a step, so a restored state cannot "
                "be seen. Give it _get_obs(), which returns its observation."
            )
        call = cache(partial(_call, env))
        return {keys: _image(call(name), keys) for keys, name in self._methods.items()}


def require_methods(task: Task) -> None:
    """Refuse a task whose images cannot be had for a restored state."""
    assert task.source is not None
    with blaming(task.spec.env):
        env = make_env(task.source, task.spec.env_args, draws=True)
        ImageMethods(env).ask(env)
        close_env(env)


def _names_in(method: Callable[..., Any]) -> set[str]:
    code = getattr(inspect.unwrap(method), "__code__", None)
    return set(code.co_names if code else ())


def _call(env: gymnasium.Env, method: str) -> Any:
    seen = getattr(env.unwrapped, method)()
    for layer in layers(env):
        if isinstance(layer, gymnasium.ObservationWrapper):
            seen = layer.observation(seen)
    return seen


def _image(seen: Any, keys: spaces.Keys) -> np.ndarray:
    """A method may give the whole observation, or one image."""
    return np.array(seen if isinstance(seen, np.ndarray) else part_at(seen, keys))


def _repeated(env: gymnasium.Env, method: str, wanted: list[spaces.Keys]) -> list[spaces.Keys]:
    """The images that `method` gives as they were observed, after a reset and after a step."""
    _, high = spaces.bounds(env.action_space, np.float64)
    step = partial(env.step, spaces.to_action(env.action_space, high.clip(-1, 1)))
    for move in (partial(env.reset, seed=0), step):
        observation, same = move()[0], []
        due = {keys: _image(observation, keys) for keys in wanted}
        with suppress(Exception):  # the method takes arguments, or gives something else
            seen = _call(env, method)
            same = [keys for keys in wanted if np.array_equal(_image(seen, keys), due[keys])]
        if not (wanted := same):
            break
    return wanted
