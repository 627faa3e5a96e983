"""What a user's code needs in order to run elsewhere: its files, and the installed packages."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution, packages_distributions, requires
from importlib.util import find_spec
from pathlib import Path

import gymnasium

from demograft.base.hashing import NUMERIC_PACKAGES
from demograft.simulation.user_code import ENVS

# Every study depends on these, so they need no looking up.
ALWAYS = {"demograft", *NUMERIC_PACKAGES}
# Simulators list these among their requirements, though no result depends on them.
TOOLS = {"packaging", "pip", "setuptools", "typing-extensions", "wheel"}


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
    owners = packages_distributions() if tops else {}  # which reads every package's list of files
    direct = {each for top in tops for each in owners.get(top, ())}
    required = (each for name in direct for each in requires(name) or () if "extra ==" not in each)
    found = set()
    for requirement in (*direct, *required):
        with suppress(PackageNotFoundError):  # It is for another platform.
            name = distribution(re.split(r"[^\w.-]", requirement)[0]).name
            found.add(re.sub(r"[-_.]+", "-", name).lower())
    return sorted(found - ALWAYS - TOOLS)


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
