"""What a user's code needs in order to run elsewhere: its files, and the installed packages."""

import ast
import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import PackageNotFoundError, distribution, packages_distributions, requires
from importlib.util import find_spec
from itertools import islice, product
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.hashing import LIBRARY, NUMERIC_PACKAGES
from demograft.base.temporary import temporary_folder
from demograft.simulation.processes import Worker
from demograft.simulation.simulator import random_actions
from demograft.simulation.tasks import make_task
from demograft.simulation.user_code import ENVS, is_installed, locate, own_files

TRIED_RESETS, TRIED_STEPS = 50, 4  # A reset may draw one of several files, as of levels or objects.
# Every study depends on these, so they need no looking up.
ALWAYS = {"demograft", *NUMERIC_PACKAGES}
# Simulators list these among their requirements, though no result depends on them.
TOOLS = {"packaging", "pip", "setuptools", "typing-extensions", "wheel"}
FILE_ATTRIBUTE = re.compile(r"""\b(file\w*|meshdir|texturedir|assetdir)\s*=\s*(["'])(.*?)\2""")


def used_files(env: str, env_args: Mapping[str, Any]) -> dict[str, Path]:
    """Return the files that an environment imports or opens, by their paths from the folder of its
    module. There are none if that is installed. The environment is run to find out."""
    start = locate(env, Path())
    if start is None or is_installed(start):
        return {}
    folder = start.parent
    opened = Worker(env).call(_watch, env, dict(env_args), Path.cwd(), None)
    used = _with_imports(folder, opened)
    return dict(sorted((used | _opened_unseen(env, env_args, folder, used)).items()))


def imported_files(function: str) -> dict[str, Path]:
    """The same for a `module:function`: its module, and what that imports."""
    start = locate(function, Path())
    if start is None or is_installed(start):
        return {}
    parts = function.rpartition(":")[0].split(".")
    return dict(sorted(_with_imports(start.parent, _module_files(start.parent, parts)).items()))


def _with_imports(folder: Path, files: Iterable[Path]) -> dict[str, Path]:
    used = _within(folder, files)
    waiting = [path for path in used.values() if path.suffix == ".py"]
    while waiting:  # A module that only some episodes import may not have been opened.
        for name, path in _within(folder, _imported_files(waiting.pop(), folder)).items():
            waiting += [path] * (name not in used)
            used[name] = path
    return used


def _within(folder: Path, paths: Iterable[Path]) -> dict[str, Path]:
    """The user's own files among these. The folder may be a home folder, which also holds a virtual
    environment, and hidden settings and keys that libraries read."""
    found = {}
    for path, top in product(paths, {folder, folder.resolve()}):
        if path.is_relative_to(top) and path.is_file():
            name = path.relative_to(top)
            hidden = any(part.startswith((".", "__pycache__")) for part in name.parts)
            if not (hidden or path.is_relative_to(LIBRARY) or is_installed(path)):
                found[name.as_posix()] = path
    return found


def _imported_files(file: Path, folder: Path) -> Iterator[Path]:
    for dots, parts in imports_of(file):
        yield from _module_files(file.parents[dots - 1] if dots else folder, parts)


def _module_files(path: Path, parts: list[str]) -> Iterator[Path]:
    for part in parts:
        path /= part
        yield from (path / "__init__.py", path.with_name(f"{part}.py"))


def _opened_unseen(
    env: str, env_args: Mapping[str, Any], folder: Path, used: dict[str, Path]
) -> dict[str, Path]:
    """Python does not see what a library such as h5py or PyBullet opens. So a file that the code
    names counts as opened if the environment fails in a copy that lacks it."""

    def works_with(files: dict[str, Path]) -> bool:
        with temporary_folder() as copy:
            for name, path in files.items():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                # Code finds its files from where it really lies, so it cannot be a link.
                (shutil.copyfile if path.suffix == ".py" else os.symlink)(path, copy / name)
            try:
                Worker(env).call(_watch, env, dict(env_args), copy, folder)
            except DemograftError:
                return False
        return True

    named = {name: path for name, path in own_files(env, Path()).items() if name not in used}
    if not named or works_with(used) or not works_with(used | named):
        return {}
    groups = defaultdict(list)  # A trial is slow, so a folder of meshes gets only one.
    with_code = {Path(name).parent for name in used if name.endswith(".py")}
    for name in named:
        groups[name if Path(name).parent in with_code else Path(name).parent].append(name)
    for group in groups.values():
        rest = {name: path for name, path in named.items() if name not in group}
        named = rest if works_with(used | rest) else named
    return named


def _watch(env: str, env_args: dict[str, Any], home: Path, hidden: Path | None) -> list[Path]:
    """In a new process, play a little in `home`, and return the files that were read. Nothing is
    imported from the folder `hidden`."""
    os.chdir(home)
    sys.path[:] = [each for each in sys.path if not hidden or Path(each).resolve() != hidden]
    read: set[str] = set()
    written: set[str] = set()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            writes = arguments[2] & os.O_ACCMODE == os.O_WRONLY or arguments[2] & os.O_TRUNC
            (written if writes else read).add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100

    def watched(load: Callable[..., Any], is_file: bool) -> Any:
        def load_model(*given: Any, **named: Any) -> Any:
            source = given[0] if given else named.get("filename") or named["xml"]
            with suppress(Exception):  # MuJoCo reports what is wrong with it.
                text = Path(source).read_text(errors="replace") if is_file else source
                files = _model_files(text, Path(source).parent if is_file else Path())
                read.update(map(os.path.abspath, files))
            return load(*given, **named)

        return staticmethod(load_model)

    sys.addaudithook(on_event)
    for owner, from_file, from_text in (
        (mujoco.MjModel, "from_xml_path", "from_xml_string"),
        (mujoco.MjSpec, "from_file", "from_string"),
    ):
        setattr(owner, from_file, watched(getattr(owner, from_file), True))
        setattr(owner, from_text, watched(getattr(owner, from_text), False))
    task = make_task(env, env_args)
    simulator, ids, actions = task.simulator(1), np.arange(1), random_actions(task.spec)
    for seed in range(TRIED_RESETS):
        simulator.reset(ids, [seed])
        for action in islice(actions, TRIED_STEPS):
            if simulator.running().size:
                simulator.step(ids, action)
    modules = (
        vars(each).get("__file__")
        for each in list(sys.modules.values())
        if hasattr(each, "__dict__")
    )
    return [*map(Path, read - written), *(Path(each) for each in modules if isinstance(each, str))]


def _model_files(xml: str, folder: Path) -> set[Path]:
    """The files that a MuJoCo model in `folder` names, wherever it may look for them. Only newer
    releases of MuJoCo can list them."""
    found, homes = set[Path](), {folder}
    while True:
        attributes = FILE_ATTRIBUTE.findall(re.sub(r"<!--.*?-->", "", xml, flags=re.S))
        names = {value for key, _, value in attributes if key.startswith("file")}
        folders = {"", *(value for key, _, value in attributes if key.endswith("dir"))}
        paths = (Path(os.path.normpath(Path(*each))) for each in product(homes, folders, names))
        new = {path for path in paths if path.is_file()} - found
        found |= new
        if not (models := [path for path in new if path.suffix in (".xml", ".mjcf")]):
            return found
        xml += "".join(path.read_text(errors="replace") for path in models)
        homes |= {path.parent for path in models}


def imports_of(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each name that a Python file may import, with the number of dots before it.

    What it does only when it is run as a script is left out.
    """
    try:
        nodes = ast.parse(file.read_bytes()).body
    except (SyntaxError, ValueError):  # Importing it reports that.
        return
    for top in nodes:
        if isinstance(top, ast.If) and ast.unparse(top.test) == "__name__ == '__main__'":
            continue
        for node in ast.walk(top):
            if isinstance(node, ast.Import):
                yield from ((0, each.name.split(".")) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = node.module.split(".") if node.module else []
                yield from ((node.level, [*module, each.name]) for each in node.names)


def packages_of(names: Iterable[str], project: Path) -> list[str]:
    """Return the installed packages that these environments and `module:function`s come from.

    They are those of their modules, those that these and the project's `envs` import, and those
    that any of them requires. Call this once the environments have been made.
    """
    modules = [module for name in names for module in _modules_of(name)]
    files = [*(project / ENVS).rglob("*.py")]
    for module in modules:
        with suppress(ImportError, ValueError):  # A running script has no spec.
            if (spec := find_spec(module)) and spec.has_location:
                files.append(Path(str(spec.origin)))
    tops = {module.partition(".")[0] for module in modules}
    tops |= {name[0] for file in files for dots, name in imports_of(file) if not dots}
    tops -= ALWAYS | sys.stdlib_module_names
    tops -= {each.stem for each in (project / ENVS).glob("*")}
    folders = [each for each in map(Path, sys.path) if each.exists()]
    owners = _owners(*((each, each.stat().st_mtime_ns) for each in folders)) if tops else {}
    direct = {each for top in tops for each in owners.get(top, ())}
    required = (each for name in direct for each in requires(name) or () if "extra ==" not in each)
    found = set()
    for requirement in (*direct, *required):
        with suppress(PackageNotFoundError):  # It is for another platform.
            name = distribution(re.split(r"[^\w.-]", requirement)[0]).name
            found.add(re.sub(r"[-_.]+", "-", name).lower())
    return sorted(found - ALWAYS - TOOLS)


@lru_cache(maxsize=1)
def _owners(*folders: tuple[Path, int]) -> Mapping[str, list[str]]:
    """This reads every package's list of files, so it is kept while Python's `folders` stay."""
    return packages_distributions()


def _modules_of(name: str) -> Iterator[str]:
    """The module that a name begins with, and those of the classes that are registered under it."""
    module, _, member = name.rpartition(":")
    if module:
        yield module
    makers = [getattr(sys.modules.get(module), member, None)]
    if spec := gymnasium.registry.get(member):
        makers += [spec.entry_point, *(each.entry_point for each in spec.additional_wrappers)]
    for maker in filter(None, makers):
        maker = getattr(maker, "func", maker)  # of a partial
        yield maker.partition(":")[0] if isinstance(maker, str) else maker.__module__
