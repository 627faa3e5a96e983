"""Content hashes of inputs, of the library's code, and of rows."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

LIBRARY = Path(__file__).parents[1]
NUMERIC_PACKAGES = ("gymnasium", "mujoco", "numpy", "pyarrow")


def hash_path(path: Path, *patterns: str) -> str:
    """SHA-256 of a file, or of the names and contents of a folder's visible files."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    found = (each for pattern in patterns or ["*"] for each in path.rglob(pattern))
    names = (each.relative_to(path) for each in found if each.is_file())
    visible = (name for name in names if not any(part[0] == "." for part in name.parts))
    return hash_json({name.as_posix(): hash_path(path / name) for name in visible})


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def library_hash(library: Path = LIBRARY, without: str = "") -> str:
    """A hash of the library's source and version, apart from the package named by `without`."""
    packages = (each.parent for each in library.glob("*/__init__.py"))
    parts = (each for each in (*packages, *library.glob("*.py")) if each.name != without)
    return hash_json({each.name: hash_path(each, "*.py", "*.html") for each in parts})[:12]


@cache
def _running_library() -> str:
    """A process goes on with the code that it has imported, so it reads the source only once."""
    return library_hash()


def software(*packages: str) -> dict[str, str]:
    """The code that decides a simulation's bytes, and the versions of any further `packages`."""
    versions = {name: version(name) for name in (*NUMERIC_PACKAGES, *packages)}
    return {"demograft": _running_library(), **versions}


def releases(packages: Iterable[str]) -> dict[str, str | None]:
    """Each package's version, or None if it is not installed. A build's label, as in 2.13.0+cpu, is
    left out, so that machines can share results."""
    found = dict.fromkeys(packages)
    for name in found:
        with suppress(PackageNotFoundError):
            found[name] = version(name).partition("+")[0]
    return found


def hash_rows(*matrices: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of the matrices side by side."""
    hashes = np.zeros(len(matrices[0]), np.uint64)
    for matrix in matrices:
        # Adding zero turns -0.0 into 0.0. The mixing step is SplitMix64's.
        for column in (matrix.astype(np.float64) + 0.0).view(np.uint64).T:
            hashes += column
            hashes = (hashes ^ (hashes >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
            hashes = (hashes ^ (hashes >> 27)) * np.uint64(0x94D049BB133111EB)
            hashes = (hashes ^ (hashes >> 31)) + np.uint64(0x9E3779B97F4A7C15)
    return hashes
