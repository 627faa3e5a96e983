"""Whether two outputs whose bytes differ still say the same."""

import json
import math
from pathlib import Path
from typing import Any

import matplotlib.image
import numpy as np
import pyarrow.parquet as pq
import safetensors.numpy

from demograft.trajectories.schema import METADATA_KEY

TOLERANCE = 0.05  # of the largest return in a metrics file


def first_difference(expected: Path, found: Path) -> str | None:
    """None if the two hold the same values, whatever their encoding or their inputs' hashes."""
    if not expected.is_dir():
        return None if _same(expected, found) else "its contents differ"
    names = [
        {each.relative_to(top) for each in top.rglob("*") if each.is_file()}
        for top in (expected, found)
    ]
    if odd := names[0] ^ names[1]:
        return f"only one has {min(odd)}"
    return next(
        (
            f"{name} differs"
            for name in sorted(names[0])
            if not _same(expected / name, found / name)
        ),
        None,
    )


def _same(expected: Path, found: Path) -> bool:
    paths = (expected, found)
    if expected.read_bytes() == found.read_bytes():
        return True
    match expected.suffix:
        case ".parquet":
            first, second = map(pq.read_table, paths)
            about = [
                _plain(t.schema.metadata.get(METADATA_KEY, b"0")) if t.schema.metadata else None
                for t in (first, second)
            ]
            return bool(first.equals(second)) and about[0] == about[1]
        case ".safetensors":
            first, second = map(safetensors.numpy.load_file, paths)
            return first.keys() == second.keys() and all(
                np.array_equal(first[k], second[k]) for k in first
            )
        case ".png":
            first, second = map(matplotlib.image.imread, paths)
            return np.array_equal(first, second)
        case ".json":
            return bool(_plain(expected.read_bytes()) == _plain(found.read_bytes()))
    return False


def _plain(content: bytes) -> Any:
    """An input's own comparison says whether it matters that its hash changed."""
    value = json.loads(content)
    return (
        {k: v for k, v in value.items() if k not in ("inputs", "sha256")}
        if isinstance(value, dict)
        else value
    )


def outside_tolerance(expected: Path, found: Path) -> str | None:
    """The first metric that moved too far. Counts, which are integers, may not move at all."""
    old, new = (_flat(json.loads(each.read_bytes())) for each in (expected, found))
    allowed = TOLERANCE * max(
        (abs(each) for each in old.values() if isinstance(each, float)), default=0
    )
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        reals = isinstance(before, float) and isinstance(after, float)
        if not (math.isclose(before, after, abs_tol=allowed) if reals else before == after):  # type: ignore[arg-type]
            return f"{key} was {before} and is {after}"
    return None


def _flat(value: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        return {prefix[:-1]: value}
    return {k: v for key, each in value.items() for k, v in _flat(each, f"{prefix}{key}.").items()}
