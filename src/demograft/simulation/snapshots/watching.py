"""Recording what an environment holds at one moment, to compare it with other moments."""

import logging
import types
import zlib
from collections import deque
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePath
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec

from demograft.simulation.snapshots import values
from demograft.simulation.snapshots.engines import engine_of, is_foreign
from demograft.simulation.snapshots.places import GENERATORS, Key, Path
from demograft.simulation.snapshots.values import Absent, Form

MOST_NUMBERS = 10_000  # in one attribute
MOST_ITEMS, MOST_DEPTH = 256, 8  # of a container whose items are looked at one by one
MOST_BESIDE = 32  # likewise, of a list beside an engine
IGNORED_TYPES = (
    type, types.ModuleType, types.FunctionType, types.MethodType, gymnasium.Space, EnvSpec,
    logging.Logger, mujoco.MjModel, PurePath,
)  # fmt: skip
# Objects of these libraries hold data and caches, and no state that could be set from outside.
IGNORED_PACKAGES = {"pandas", "torch", "scipy", "sklearn", "matplotlib", "pygame", "threading"}
IGNORED_NAMES = {
    "_np_random_seed", "_ezpickle_args", "_ezpickle_kwargs", "_saved_kwargs", "_model_names",
    "mujoco_renderer", "metadata", "_metadata", "_make_another",
}  # fmt: skip
# These wrappers only keep records, some of them of the wall clock.
IGNORED_WRAPPERS = (
    gymnasium.wrappers.OrderEnforcing,
    gymnasium.wrappers.PassiveEnvChecker,
    gymnasium.wrappers.RecordEpisodeStatistics,
)


@dataclass
class Node:
    """A value at one moment."""

    value: Any  # the object itself, which tells later whether it was replaced or changed
    digest: int = 0  # of its contents; 0 for one that is ignored
    encoded: tuple[Form, np.ndarray] | None = None
    children: dict[Key, "Node"] | None = None
    is_view: bool = False  # of MuJoCo's memory, which restoring MuJoCo restores
    is_foreign: bool = False  # whether it stands for a compiled library's memory
    words: tuple[str, ...] = ()  # its items, if it is a collection of words
    engine: str | None = None  # whose world it is, with its bodies `encoded`


MISSING = Node(Absent, 0, values.encode(Absent))


@dataclass
class Walk:
    """One pass over the attributes of an environment, its wrappers, and all that they hold."""

    roots: list[Any]
    data: list[Path] = field(default_factory=list)  # where each MjData is
    generators: list[Path] = field(default_factory=list)
    is_foreign: bool = False  # whether any of it is
    has_engine: bool = False

    def __post_init__(self) -> None:
        paths = [(Key(layer, False),) for layer in range(len(self.roots))]
        self._seen: dict[int, Path] = {id(each): path for each, path in zip(self.roots, paths)}
        self.tree = self._branch(
            self.roots,
            {
                path[0]: self._object(each, path)
                for each, path in zip(self.roots, paths)
                if not isinstance(each, IGNORED_WRAPPERS)
            },
        )

    def _node(self, value: Any, path: Path) -> Node:
        if isinstance(value, GENERATORS):
            self.generators.append(path)
        elif isinstance(value, mujoco.MjData):
            self.data.append(path)
        elif isinstance(value, np.ndarray):
            return _array(value)
        elif isinstance(value, dict | list | tuple | deque | set):
            node = self._container(value, path)
            node.words = values.words_in(value) if len(value) <= MOST_ITEMS else ()
            return node
        elif (encoded := values.encode(value)) is not None:
            return Node(value, hash((encoded[0], encoded[1].tobytes())), encoded)
        elif isinstance(value, str | bytes | int | frozenset | Enum):
            return Node(value, hash(value))
        elif isinstance(value, types.FunctionType | types.MethodType):
            return Node(value, hash(value.__qualname__))
        elif id(value) in self._seen:  # a second reference, such as to the present target
            return Node(value, hash(self._seen[id(value)]))
        elif engine := engine_of(value):
            self._seen[id(value)], self.is_foreign, self.has_engine = path, True, True
            numbers = np.array([number for body in engine.read() for number in body])
            encoded = values.encode(numbers)
            return Node(value, hash(numbers.tobytes()), encoded, engine=type(engine).__name__)
        elif not _is_ignored(value) and is_foreign(value):
            self.is_foreign = True
            return Node(value, is_foreign=True)
        elif not _is_ignored(value) and len(path) < MOST_DEPTH:
            self._seen[id(value)] = path
            return self._object(value, path)
        return Node(value)

    def _object(self, value: Any, path: Path) -> Node:
        slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
        own = {name: getattr(value, name) for name in slots if hasattr(value, name)}
        own |= getattr(value, "__dict__", {})
        keys = [Key(name) for name in own if name not in IGNORED_NAMES and name[:2] != "__"]
        return self._branch(value, {key: self._node(own[key.name], (*path, key)) for key in keys})

    def _container(self, value: Any, path: Path) -> Node:
        encoded = values.encode(value) if len(value) <= MOST_NUMBERS else None
        # Beside an engine, long or nested lists are scenery, such as a terrain's polygons.
        kinds = set(map(type, value)) if self.has_engine and type(value) is list else ()
        is_scenery = bool(kinds) and (list in kinds or tuple in kinds or len(value) > MOST_BESIDE)
        if (
            len(value) > MOST_ITEMS
            or len(path) >= MOST_DEPTH
            or isinstance(value, set)
            or is_scenery
        ):
            contents = frozenset(value) if isinstance(value, set) else len(value)
            return Node(value, hash(encoded[1].tobytes() if encoded else contents), encoded)
        items = value.items() if isinstance(value, dict) else enumerate(value)
        keyed = [(Key(name, False), each) for name, each in items]
        node = self._branch(value, {key: self._node(each, (*path, key)) for key, each in keyed})
        node.encoded = encoded
        return node

    def _branch(self, value: Any, children: dict[Key, Node]) -> Node:
        digest = hash(frozenset((key, each.digest) for key, each in children.items()))
        return Node(value, digest, None, children)


def _is_ignored(value: Any) -> bool:
    package = type(value).__module__.partition(".")[0]
    return isinstance(value, IGNORED_TYPES) or package in IGNORED_PACKAGES


def _array(array: np.ndarray) -> Node:
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    # MuJoCo's bindings hand out their memory with a capsule or the structure itself as its owner.
    is_view = type(base).__name__ == "PyCapsule" or type(base).__module__.startswith("mujoco")
    encoded = values.encode(array) if array.size <= MOST_NUMBERS else None
    # An array that is too large to hold is only sampled, since it may be a whole dataset.
    sample = array.flat[:: max(1, array.size // MOST_NUMBERS)]
    digest = 0 if array.dtype.hasobject else zlib.crc32(sample.tobytes())
    return Node(array, hash((digest, array.shape)), encoded, None, is_view)
