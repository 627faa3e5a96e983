"""The simulators that come as packages: their ids, and what to do if one is missing or broken."""

import importlib
import os
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from importlib.metadata import PackageNotFoundError, requires, version
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

import gymnasium
from packaging.requirements import Requirement

from demograft.base.errors import DemograftError
from demograft.base.printing import diverted, quiet


class Package(NamedTuple):
    modules: tuple[str, ...]  # whose import registers its ids
    ids: tuple[str, ...]  # how they begin, in lower case
    install: str


PACKAGES = (
    Package(
        ("robosuite",),
        (),
        'pip install "mujoco==3.3.7" opencv-python-headless termcolor tqdm && '
        "pip install --no-deps robosuite==1.5.2",
    ),
    Package(("metaworld",), ("meta-world/",), "pip install metaworld==3.0.0"),
    Package(
        ("gymnasium_robotics",),
        ("fetch", "pointmaze", "antmaze", "hand", "adroit", "franka"),
        'pip install gymnasium-robotics==1.4.2 "mujoco<3.12"',
    ),
    Package(("gym_hil",), ("gym_hil/",), "pip install gym-hil==0.1.14"),
    Package(("gym_pusht",), ("gym_pusht/",), "pip install gym-pusht==0.1.8"),
    Package(("panda_gym", "pybullet"), ("panda",), "pip install panda-gym==3.0.7"),
    Package(("Box2D",), ("bipedalwalker", "carracing", "lunarlander"), "pip install Box2D pygame"),
    Package(
        ("dm_control", "shimmy"),
        ("dm_control/",),
        "pip install dm-control==1.0.44 mujoco==3.11.0 shimmy",
    ),
)
# Modules that fail on releases which their packages allow.
UNDECLARED = {"robosuite": "mujoco<3.10", "gymnasium_robotics.utils": "mujoco<3.12"}
GENERATED = "dm_control"  # from the headers of the oldest MuJoCo that it allows, and fits no other


def package_of(env: str) -> Package | None:
    """The package that an id may come from, with or without its `module:`."""
    module, _, name = env.rpartition(":")
    for each in PACKAGES:
        if module in each.modules if module else name.lower().startswith(each.ids):
            return each
    return None


def install_advice(env: str) -> str | None:
    """How to install the package of an id, if that is missing."""
    package = package_of(env)
    if package is None or all(map(find_spec, package.modules)):
        return None
    return f"It needs {package.modules[0]}. Run `{package.install}`."


def register(env: str) -> None:
    """Make the ids of its package known to Gymnasium, if that is installed."""
    package, known = package_of(env), env.rpartition(":")[2] in gymnasium.registry
    if package and not known and not install_advice(env):
        for module in package.modules:
            load(module)


def load(module: str) -> ModuleType:
    """Import a simulator without its banners. robosuite would also choose OpenGL for everyone."""
    chosen = os.environ.get("MUJOCO_GL")
    try:
        with quiet():
            return importlib.import_module(module)
    except Exception as error:
        fix = advice(f"{module}:", error) or "Install it again."
        raise DemograftError(f"{module}: cannot be imported ({error!r:.300}). {fix}") from error
    finally:
        os.environ.pop("MUJOCO_GL", None)
        os.environ.update({"MUJOCO_GL": chosen} if chosen is not None else {})


def without_banners(env: str) -> AbstractContextManager[None]:
    """For making an environment. What the user's own prints can still be seen."""
    return quiet() if package_of(env) else diverted()


def advice(env: str, error: Exception) -> str | None:
    """The fix for an error that comes from what is installed, and not from the user's code."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in frames]
    for module in dict.fromkeys(reversed(modules)):
        if (top := module.partition(".")[0]) == "demograft":
            continue
        with suppress(PackageNotFoundError):
            for need in _unmet(module, top):
                return (
                    f"{top} {version(top)} needs {need}, and {need.name} {version(need.name)} is "
                    f'installed. Run `pip install "{need}"`.'
                )
    if isinstance(error, ModuleNotFoundError | gymnasium.error.DependencyNotInstalled):
        missing = str(getattr(error, "name", "")).partition(".")[0]
        if package := package_of(f"{missing}:") or package_of(env):
            return f"Run `{package.install}`."
    return None


def _unmet(module: str, top: str) -> Iterator[Requirement]:
    """What the package of a module needs, and is installed in another version."""
    needs = [need for name, need in UNDECLARED.items() if f"{module}.".startswith(f"{name}.")]
    for text in (*needs, *(requires(top) or ())):
        need = Requirement(text.replace("mujoco>=", "mujoco==") if top == GENERATED else text)
        with suppress(PackageNotFoundError):
            applies = need.marker is None or need.marker.evaluate({"extra": ""})
            if applies and not need.specifier.contains(version(need.name), prereleases=True):
                need.marker = None
                yield need
