"""Physics engines other than MuJoCo, whose bodies are read and moved only through their own calls.

Each keeps contacts from step to step that cannot be read. So its bodies give the start of an
episode, and every later state is reached by replay.
"""

import ctypes
import sys
from dataclasses import dataclass
from importlib.machinery import ExtensionFileLoader
from itertools import count
from types import ModuleType
from typing import Any

import numpy as np

PACKAGES = {"pymunk", "Box2D", "pybullet_utils"}  # whose objects are never looked into
HANDLES = (ctypes._SimpleCData, ctypes._Pointer, ctypes.Structure, ctypes.CDLL)
NOT_FOREIGN = {*sys.stdlib_module_names, "numpy", "mujoco"}
APART = 100.0  # metres, at which no two bodies touch


class Pymunk:
    """A body is its position, angle, velocity and angular velocity."""

    def __init__(self, space: Any) -> None:
        self._space, self._bodies = space, space.bodies

    def read(self) -> list[list[float]]:
        return [[*k.position, k.angle, *k.velocity, k.angular_velocity] for k in self._bodies]

    def write(self, index: int, numbers: list[float]) -> None:
        body = self._bodies[index]
        body.update_position(body, 0)  # This drops the push out of an overlap that was pending.
        # A body turns about its centre of gravity, which moves its position.
        body.angle = numbers[2]
        body.position, body.velocity, body.angular_velocity = numbers[:2], numbers[3:5], numbers[5]
        self._space.reindex_shapes_for_body(body)


class Box2D:
    """A body is as pymunk's. The static ones, of which a terrain has hundreds, are left out."""

    def __init__(self, world: Any) -> None:
        static = sys.modules["Box2D"].b2_staticBody
        self._bodies = [each for each in world.bodies if each.type != static]

    def read(self) -> list[list[float]]:
        return [[*k.position, k.angle, *k.linearVelocity, k.angularVelocity] for k in self._bodies]

    def write(self, index: int, numbers: list[float]) -> None:
        body = self._bodies[index]
        body.position, body.angle = numbers[:2], numbers[2]
        body.linearVelocity, body.angularVelocity = numbers[3:5], numbers[5]


@dataclass
class PyBullet:
    """A connection. A body is its position, quaternion, two velocities, and each joint's position
    and velocity."""

    client: int

    @classmethod
    def next_free(cls) -> "PyBullet":
        """The connection that PyBullet will open next."""
        return next(each for each in map(cls, count()) if not each.is_open)

    def _call(self, function: str, *arguments: Any) -> Any:
        return getattr(sys.modules["pybullet"], function)(*arguments, physicsClientId=self.client)

    @property
    def is_open(self) -> bool:
        return "pybullet" in sys.modules and bool(self._call("isConnected"))

    def close(self) -> None:
        if self.is_open:
            self._call("disconnect")

    def _bodies(self) -> list[int]:
        size = self._call("getNumBodies") if self.is_open else 0
        return [self._call("getBodyUniqueId", index) for index in range(size)]

    def _base(self, body: int) -> list[float]:
        pose = self._call("getBasePositionAndOrientation", body)
        return [number for part in pose + self._call("getBaseVelocity", body) for number in part]

    def _move_base(self, body: int, numbers: list[float]) -> None:
        self._call("resetBasePositionAndOrientation", body, numbers[:3], numbers[3:7])
        self._call("resetBaseVelocity", body, numbers[7:10], numbers[10:13])

    def read(self) -> list[list[float]]:
        found = []
        for body in self._bodies():
            joints = self._call("getJointStates", body, range(self._call("getNumJoints", body)))
            found.append(self._base(body) + [x for joint in joints or () for x in joint[:2]])
        return found

    def write(self, index: int, numbers: list[float]) -> None:
        body, turn = self._call("getBodyUniqueId", index), np.array(numbers[3:7])
        turn /= np.sqrt(np.square(turn).sum())  # A fitted or blended quaternion has any length.
        self._move_base(body, [*numbers[:3], *turn, *numbers[7:13]])
        for joint, motion in enumerate(zip(numbers[13::2], numbers[14::2])):
            self._call("resetJointState", body, joint, *motion)

    def forget_contacts(self) -> None:
        """The contact points of one episode outlast a reset, and change the next. PyBullet drops
        them when it finds their bodies apart."""
        bases = {body: self._base(body) for body in self._bodies()}
        for place, (body, base) in enumerate(bases.items(), 1):
            self._move_base(body, [APART * place, 0, APART * place, *base[3:]])
        if bases:
            self._call("performCollisionDetection")
        for body, base in bases.items():
            self._move_base(body, base)


Engine = Pymunk | Box2D | PyBullet


def engine_of(value: Any) -> Engine | None:
    """The engine whose world `value` is, if it is one."""
    if isinstance(value, PyBullet):
        return value
    kinds = {(_package(kind), kind.__name__) for kind in type(value).__mro__}
    if ("pymunk", "Space") in kinds:
        return Pymunk(value)
    return Box2D(value) if ("Box2D", "b2World") in kinds else None


def is_foreign(value: Any) -> bool:
    """Whether it is a compiled library, or stands for memory that such a library owns."""
    kind = type(value)
    if isinstance(value, ModuleType):
        is_compiled = isinstance(vars(value).get("__loader__"), ExtensionFileLoader)
        return is_compiled and value.__name__.partition(".")[0] not in NOT_FOREIGN
    if issubclass(kind, HANDLES) or kind.__name__ in ("SwigPyObject", "PyCapsule"):
        return True
    is_compiled = not (kind.__dictoffset__ or hasattr(kind, "__slots__"))
    return (is_compiled and _package(kind) not in NOT_FOREIGN) or any(
        _package(each) in PACKAGES for each in kind.__mro__
    )


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
