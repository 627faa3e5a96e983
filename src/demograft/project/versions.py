"""The versions of the library and of the packages, which are among every stage's inputs.

DVC sees only files. So the `check` stage writes the versions down, the other stages depend on what
it wrote, and `Pipeline` reruns `check` when the installed ones are no longer those.
"""

import json
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from demograft import __version__
from demograft.base.hashing import NUMERIC_PACKAGES, library_hash

ENVIRONMENT = "data/environment.json"
SOURCE = "src/demograft"  # of the library, in a project that has its own
LEARNING = ("safetensors", "scipy", "torch")
# Only the report depends on these packages and on this part of the library.
PLOTTING, REPORTING = ("matplotlib",), "reporting"


def result_versions(packages: Sequence[str]) -> dict[str, Any]:
    """Return the versions of the packages that simulate and of these, and the library's hash."""
    releases = {name: _release(name) for name in (*NUMERIC_PACKAGES, *packages)}
    return {
        "library": library_hash(without=REPORTING),
        "packages": releases | {"demograft": __version__},
    }


def packages_changed(project: Path) -> bool:
    """Say whether the installed packages differ from those with which `check` last ran."""
    try:
        recorded = dict(json.loads((project / ENVIRONMENT).read_bytes())["packages"])
    except (OSError, ValueError, KeyError, TypeError):
        return False  # DVC reruns a stage whose output is missing or was edited.
    library = recorded.pop("demograft", None)
    if not (project / SOURCE).is_dir() and library != library_hash():
        return True
    return any(_release(name) != each.partition("+")[0] for name, each in recorded.items())


def _release(package: str) -> str | None:
    """A build's label, as in 2.13.0+cpu, is left out, so that machines can share results."""
    try:
        return version(package).partition("+")[0]
    except PackageNotFoundError:
        return None
