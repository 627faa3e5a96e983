"""A copy of a robomimic file, with a filter key that names the demos that a table has kept.

The copy keeps what a table does not: images, the simulator's models, and every other dataset.
"""

import shutil
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError, reading
from demograft.base.outputs import output_file
from demograft.base.progress import log
from demograft.formats import hdf5, robomimic
from demograft.formats.source import Request, width
from demograft.formats.writers.robomimic import add_filter_keys, filter_key_names
from demograft.formats.writers.rows import Exported, by_episode

DROPPED = -1  # in place of the confidence of a demo's row that the table lacks


def write(rows: Exported, out: Path, source: Path, mask: str) -> None:
    if "source_episode" not in rows.table.columns:
        raise DemograftError(
            f"{rows.table.path}: does not name its episodes' sources. Load {source} again, or "
            "leave out --source."
        )
    with output_file(out) as path:
        with ExitStack() as resources, reading(source, "HDF5"):
            request = Request(source, {}, resources)
            file = hdf5.open_file(request, source)
            _require_room(request, file, mask)
            kept = _kept_demos(request, file["data"], rows)
            held_out = robomimic.filter_keys(request, file).get("valid", ())
        shutil.copyfile(source, path)
        with path.open("r+b") as raw, h5py.File(raw, "r+") as copy:
            add_filter_keys(copy, mask, kept, held_out)
            if rows.scores is not None:
                _add_confidence(copy["data"], kept)
    if cut := sum(DROPPED in each for each in kept.values()):
        log.warning(
            "A filter key names whole demos, so %s has all the rows of those that the table has "
            "trimmed (%d). Leave out --source to write only the table's rows.", out, cut,
        )  # fmt: skip


def _require_room(request: Request, file: h5py.File, mask: str) -> None:
    if not robomimic.is_dataset(file):
        raise request.refuse("is no robomimic file. Give the one that was loaded as --source.")
    if file.get("mask", getlink=True) and not hdf5.member(file, "mask", h5py.Group):
        raise request.refuse("has a `mask` that is no group of its own. Leave out --source.")
    if taken := sorted(set(file.get("mask", ())).intersection(filter_key_names(mask))):
        raise request.refuse(f"has the filter key {taken[0]!r} already. Choose another --mask.")


def _kept_demos(request: Request, data: h5py.Group, rows: Exported) -> dict[str, np.ndarray]:
    """The confidence of each row of the demos that the table has any of.

    Files are told by their actions and not by their names, which many datasets share. So a
    selection from a low-dimensional file also applies to the same demos with images.
    """
    names, bounds = set(hdf5.subgroups(data)), spaces.bounds(rows.task.actions)
    found, strangers = defaultdict[str, dict[str, np.ndarray]](dict), dict[str, str]()
    columns = ["step", "action", "confidence", "source_file", "source_episode"]
    for episode in by_episode(rows.batches(columns)):
        origin, name = episode["source_file"][0], episode["source_episode"][0]
        if origin in strangers:
            continue
        held = _held_rows(request, data[name], episode["action"], bounds) if name in names else None
        if held is None:
            strangers[origin] = name
            found.pop(origin, None)
        else:
            confidence = found[origin].setdefault(name, np.full(len(held), DROPPED, np.float32))
            confidence[held] = episode.get("confidence", 1)
    if not found:
        origin, name = next(iter(strangers.items()))
        raise request.refuse(
            f"has no demo {name!r} with the actions that {rows.table.path} has from {origin}. Give "
            "the file that was loaded as --source."
        )
    for origin in strangers:
        log.info("The episodes from %s are not in %s, and are left out.", origin, request.path)
    return {name: each for demos in found.values() for name, each in demos.items()}


def _held_rows(
    request: Request, demo: h5py.Group, actions: np.ndarray, bounds: tuple[np.ndarray, np.ndarray]
) -> np.ndarray | None:
    """A mask of the demo's first run of rows that has these `actions`, if there is one."""
    wanted, (size, due) = actions.clip(*bounds), actions.shape
    for name, array in hdf5.datasets(demo).items():
        if not name.startswith("action") or width(array) != due or len(array) < size:
            continue
        stored = hdf5.checked(request, array)[:].reshape(-1, due).astype(np.float32).clip(*bounds)
        for first in np.flatnonzero((stored[: len(stored) - size + 1] == wanted[0]).all(axis=1)):
            if np.array_equal(stored[first : first + size], wanted):
                return np.isin(np.arange(len(stored)), np.arange(first, first + size))
    return None


def _add_confidence(data: h5py.Group, kept: dict[str, np.ndarray]) -> None:
    """Every demo gets a `confidence`, which is 0 on the rows that the table has dropped."""
    for name in hdf5.subgroups(data):
        demo = data[name]
        if name in kept or hdf5.member(demo, "actions"):
            if demo.get("confidence", getlink=True):
                del demo["confidence"]
            values = kept[name] if name in kept else np.zeros(len(demo["actions"]), np.float32)
            demo["confidence"] = values.clip(0)
