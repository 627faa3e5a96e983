"""The user's module of a `module:Id`: finding it, importing it, and reporting its errors."""

import importlib
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

from demograft.base.errors import DemograftError
from demograft.base.hashing import LIBRARY, hash_json, hash_path
from demograft.base.printing import diverted
from demograft.simulation import packages
from demograft.simulation.robosuite import arguments as robosuite

ENVS = "envs"  # the folder of a project that holds its environments' code
# An import, or the first part of a path in quotes.
MENTION = re.compile(rb"""^\s*(?:from|import)\s+(\w+)|["'][./]*([\w.-]{1,255})(?=["'/])""", re.M)


@contextmanager
def blaming(env: str) -> Iterator[None]:
    """Report an error in an environment's code as one message, with the line that raised it."""
    try:
        yield
    except DemograftError as error:
        if str(error).startswith(env):
            raise
        raise DemograftError(f"{env}: {error}") from error
    except Exception as error:
        frames = [(Path(f.filename), f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        own = [
            f" at {path.name}, line {line}"
            for path, line in frames
            if path.is_file() and not (path.is_relative_to(LIBRARY) or is_installed(path))
        ]
        cause = " ".join(str(error).split())[:300].rstrip(".") or "no message"
        fix = packages.advice(env, error) or "Check its code and its arguments."
        raise DemograftError(
            f"{env}: failed with {type(error).__name__}{own[-1] if own else ''}: {cause}. {fix}"
        ) from error


def is_installed(path: Path) -> bool:
    path, standard = path.resolve(), Path(sysconfig.get_path("stdlib")).resolve()
    in_packages = {"site-packages", "dist-packages"}.intersection(path.parts)
    return bool(in_packages) or path.is_relative_to(standard)


def locate(env: str, home: Path) -> Path | None:
    """The file or top package of `env`'s module, found without running it: in the `envs` of
    `home`, on Python's path, or in `home`."""
    module = env.rpartition(":")[0]
    if module.endswith(".py") or not all(part.isidentifier() for part in module.split(".")):
        return None
    if robosuite.is_named(env):  # whose code is the adapter's, wherever robosuite lies
        return None
    top = module.partition(".")[0]
    importlib.invalidate_caches()
    found = PathFinder.find_spec(top, [str(home.resolve() / ENVS)])
    with suppress(ValueError):  # a running script has no spec
        found = found or find_spec(top)
    found = found or PathFinder.find_spec(top, [str(home.resolve())])
    if found is None:
        return None
    return Path(next(iter(found.submodule_search_locations or [found.origin or ""]))).absolute()


def import_module(env: str, home: Path) -> ModuleType:
    module, path = env.rpartition(":")[0], locate(env, home)
    if path is None and module not in sys.modules:
        fix = packages.install_advice(env) or "Name it as in an import, without folders or .py."
        raise DemograftError(
            f"{env}: there is no module {module!r} in {ENVS}/, in this folder or on Python's path. "
            + fix
        )
    for folder in (home.resolve(), home.resolve() / ENVS):
        if path and path.parent == folder and str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    with blaming(env), diverted():
        return importlib.import_module(module)


def import_function(name: str, home: Path) -> Callable[..., Any]:
    """The function of a `module:function`."""
    function = getattr(import_module(name, home), name.rpartition(":")[2], None)
    if not callable(function):
        raise DemograftError(f"{name}: that module has no such function or class. Check the name.")
    return function


def own_files(env: str, home: Path) -> dict[str, Path]:
    """The files of a module that is not installed, with those beside it that it imports or
    names, by their paths from its folder."""
    start = locate(env, home)
    if start is None or is_installed(start):
        return {}
    files: dict[str, Path] = {}
    waiting, seen = [start], {start}
    while waiting:
        top = waiting.pop()
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            name = path.relative_to(start.parent)
            if not path.is_file() or any(re.match(r"\.|__pycache__", part) for part in name.parts):
                continue
            files[name.as_posix()] = path
            text = path.read_bytes() if path.suffix in (".py", ".xml") else b""
            for module, word in MENTION.findall(text):
                names = (module, module + b".py") if module else (word,)
                beside = {start.parent / each.decode() for each in names if each.strip(b".")}
                waiting += [each for each in beside - seen if each.exists()]
                seen |= beside
    return files


def code_hash(env: str, home: Path) -> str:
    return hash_json({name: hash_path(path) for name, path in own_files(env, home).items()})


def remember(env: str, arguments: dict[str, Any], home: Path) -> None:
    """Note that the user named this environment, so that a file may name it from now on."""
    with suppress(OSError):  # without the note, the user is asked to name it again
        note = _note(env, arguments, home)
        note.parent.mkdir(parents=True, exist_ok=True)
        note.touch()


def was_named(env: str, arguments: dict[str, Any], home: Path) -> bool:
    return _note(env, arguments, home).exists()


def _note(env: str, arguments: dict[str, Any], home: Path) -> Path:
    key = hash_json([env, arguments, str(locate(env, home))])
    return platformdirs.user_cache_path("demograft") / "named" / key
