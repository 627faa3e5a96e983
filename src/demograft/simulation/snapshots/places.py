"""Reading and writing a value that lies somewhere inside an environment."""

import copy
import dataclasses
import random
from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from demograft.simulation.snapshots.values import Absent

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Key(NamedTuple):
    """One step of a path: an attribute, or else a key or an index."""

    name: Any
    attribute: bool = True

    def __str__(self) -> str:
        return f".{self.name}" if self.attribute else f"[{self.name!r}]"


# A path starts at `layers(env)`, so its first key is the index of a layer.
Path = tuple[Key, ...]


def layers(env: gymnasium.Env) -> list[Any]:
    """The unwrapped environment, and then its wrappers from the inside out."""
    found = [env]
    while isinstance(found[0], gymnasium.Wrapper):
        found.insert(0, found[0].env)
    return found


def name_of(path: Path, roots: list[Any]) -> str:
    """Such as `env.goal`, or `FrameStack.frames[0]` in a wrapper."""
    layer = path[0].name
    root = type(roots[layer]).__name__ if layer else "env"
    earlier = sum(type(each) is type(roots[layer]) for each in roots[1:layer])
    return root + f"#{earlier + 1}" * bool(earlier) + "".join(map(str, path[1:]))


def read(holder: Any, path: Path) -> Any:
    """The value at `path`, or `Absent`."""
    for name, attribute in path:
        if attribute:
            holder = getattr(holder, name, Absent)
        elif isinstance(holder, dict):
            holder = holder.get(name, Absent)
        elif isinstance(holder, list | tuple | deque) and name < len(holder):
            holder = holder[name]
        else:
            return Absent
    return holder


def write(holder: Any, path: Path, value: Any, shared: Collection[Path], depth: int = 0) -> Any:
    """Put `value` at `path`, and return what is to take the place of `holder`.

    Arrays and containers are changed in place, since others may refer to them. Those at the
    `shared` paths are replaced by copies, since they may be the environment's constants.
    """
    in_place = path[:depth] not in shared
    if depth == len(path):
        return _overwritten(holder, value) if in_place else value
    key = path[depth]
    old = read(holder, (key,))
    if old is Absent and depth + 1 < len(path):
        return holder
    new = write(old, path, value, shared, depth + 1)
    return holder if new is old else _with(holder, key, new, in_place)


def _overwritten(old: Any, new: Any) -> Any:
    if type(old) is not type(new):
        return new
    if isinstance(old, np.ndarray) and old.flags.writeable:
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            return new
        old[...] = new
    elif isinstance(old, list | deque | set):
        old.clear()
        (old.update if isinstance(old, set) else old.extend)(new)
    else:
        return new
    return old


def _with(holder: Any, key: Key, value: Any, in_place: bool) -> Any:
    if isinstance(holder, tuple):
        items = [*holder[: key.name], value, *holder[key.name + 1 :]]
        return getattr(type(holder), "_make", tuple)(items)
    frozen = dataclasses.is_dataclass(holder) and vars(type(holder)).get("__setattr__")
    # A copy of an object with a destructor would release what the original still uses.
    if frozen or not (in_place or hasattr(holder, "__del__")):
        holder = copy.copy(holder)
    if not key.attribute and value is Absent:
        del holder[key.name]
    elif not key.attribute:
        holder[key.name] = value
    elif value is Absent:
        vars(holder).pop(key.name, None)
    else:
        object.__setattr__(holder, key.name, value)
    return holder


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
