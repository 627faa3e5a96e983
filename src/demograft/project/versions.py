"""The versions of the library and of the packages, which are among every stage's inputs.

DVC sees only files. So the `check` stage writes the versions down, the other stages depend on what
it wrote, and `Pipeline` reruns `check` when the installed ones are no longer those.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from demograft import __version__
from demograft.base.hashing import LIBRARY, NUMERIC_PACKAGES, library_hash, releases

ENVIRONMENT, VERSIONS = "data/environment.json", "data/plans/_versions.json"
LEARNING = ("numba", "safetensors", "scipy", "torch")
DRAWING = ("av", "fast-simplification", "pillow")  # Only frames and videos depend on these.
# Only the report depends on these packages and on this part of the library.
PLOTTING, REPORTING = ("matplotlib",), "reporting"


def library_of(project: Path) -> Path:
    """A revision of demograft's own repository runs with its own source."""
    own = project / "src/demograft"
    return own if own.is_dir() else LIBRARY


def result_versions(packages: Sequence[str]) -> dict[str, Any]:
    """Return the versions of the packages that simulate and of these, and the library's hash."""
    versions = releases([*NUMERIC_PACKAGES, *packages]) | {"demograft": __version__}
    return {"library": library_hash(without=REPORTING), "packages": versions}


def recorded_packages(project: Path) -> list[str]:
    """Return the names of the packages on which the project's results depend."""
    return [name for name in _recorded(project) if name not in ("demograft", *PLOTTING)]


def packages_changed(project: Path) -> bool:
    """Say whether the installed packages differ from those with which `check` last ran."""
    recorded = {name: each.partition("+")[0] for name, each in _recorded(project).items()}
    return recorded != releases(recorded) | {"demograft": library_hash(library_of(project))}


def _recorded(project: Path) -> dict[str, str]:
    try:
        return dict(json.loads((project / ENVIRONMENT).read_bytes())["packages"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
