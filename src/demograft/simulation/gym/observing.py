"""Finding a way to ask an environment for its observation, which Gymnasium does not offer."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.simulation.gym.instance import Instance
from demograft.simulation.snapshots import places
from demograft.simulation.snapshots.layout import Attribute

Observer = Callable[[], np.ndarray]
# Most environments have one of these methods.
METHODS = (
    "_get_obs", "get_obs", "_get_observation", "get_observation", "_observe", "observe", "_get_ob",
    "_obs", "_observation", "observation", "_compute_observation",
)  # fmt: skip
FROZEN_TIMESTEP = 1e-12  # seconds, in which nothing moves


def find_observer(instance: Instance) -> Observer | None:
    """The first way of observing that repeats the observations of two episodes, which it plays."""
    paths = [each.path for each, _ in instance.layout.placed if isinstance(each, Attribute)]
    names = [name for name in METHODS if callable(getattr(instance.env.unwrapped, name, None))]
    ways: list[Any] = [lambda k=k: instance.flat(getattr(instance.roots[0], k)()) for k in names]
    # A simple environment observes its state.
    ways += [lambda k=path: instance.flat(places.read(instance.roots, k)) for path in paths]
    if paths:
        ways = [partial(_undone, instance, way) for way in ways]
    if instance.layout.data:
        ways.append(partial(_undone, instance, partial(_frozen_step, instance)))
    return next((way for way in ways if all(_repeats(instance, way, k) for k in (0, 1))), None)


def _undone(instance: Instance, observer: Observer) -> np.ndarray:
    """Observing may change the environment, as where it remembers the previous frame."""
    before = instance.save()
    try:
        return observer()
    finally:
        instance.restore(before)


def _repeats(instance: Instance, observer: Observer, seed: int) -> bool:
    due, (_, high) = instance.reset(seed), spaces.bounds(instance.env.action_space, np.float64)
    with suppress(Exception):  # the method takes arguments, or gives something else
        repeated = np.allclose(observer(), due, rtol=1e-3, atol=1e-3)
        due = instance.step(high.clip(-1, 1)).observation
        # After a step, MuJoCo's positions lag by a substep, so only the first is compared.
        return repeated and (instance.data is not None or np.allclose(observer(), due, atol=1e-5))
    return False


def _frozen_step(instance: Instance) -> np.ndarray:
    assert instance.data is not None
    options, taken = instance.data.model.opt, list(instance.taken)
    timestep, options.timestep = options.timestep, FROZEN_TIMESTEP
    try:
        return instance.step(np.zeros(spaces.width(instance.env.action_space))).observation
    finally:
        options.timestep, instance.taken = timestep, taken
