"""Whether two outputs whose bytes differ still say the same."""

import json
import math
import re
from pathlib import Path
from typing import Any

import matplotlib.image
import numpy as np
import pyarrow.parquet as pq
import safetensors.numpy

from demograft.base.params_file import flatten
from demograft.trajectories.schema import METADATA_KEY

# How far a metric may move, by the start of its name. Any other may move by a share of itself.
ABSOLUTE_TOLERANCES = {
    "success_rate": 0.05,
    "improvement_over": 0.25,  # With three seeds, each pair that swaps places moves it by 0.11.
    **dict.fromkeys(("seeds", "episodes", "distinct_starts", "seen_starts"), 0.0),
}
RELATIVE_TOLERANCE = 0.05
ANIMATIONS = rb"(?s)<aside>.*</aside>"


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
        case ".html":  # The report's animations show which OpenGL the machine has, if any.
            first, second = (re.sub(ANIMATIONS, b"", each.read_bytes()) for each in paths)
            return bool(first == second)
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
    """Describe the first metric that moved further than its own tolerance, if one did."""
    old, new = (dict(flatten(json.loads(each.read_bytes()))) for each in (expected, found))
    for path in old | new:
        before, after = old.get(path), new.get(path)
        if not _is_close(path, before, after):
            return f"{'.'.join(path)} was {before} and is {after}"
    return None


def _is_close(path: tuple[str, ...], before: Any, after: Any) -> bool:
    if not {type(before), type(after)} <= {int, float} or not math.isfinite(before):
        return repr(before) == repr(after)
    metric = path[1] if len(path) > 1 else "".join(path)  # The first key is the experiment's name.
    own = (each for name, each in ABSOLUTE_TOLERANCES.items() if metric.startswith(name))
    return bool(round(abs(after - before), 12) <= next(own, RELATIVE_TOLERANCE * abs(before)))
