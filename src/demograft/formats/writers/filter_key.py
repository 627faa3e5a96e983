"""A copy of a robomimic file, with a filter key that names the demos that a table has kept.

The copy keeps what a table does not: images, the simulator's models, and every other dataset.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError, reading
from demograft.base.outputs import output_file
from demograft.base.progress import log
from demograft.formats import hdf5, robomimic
from demograft.formats.source import Request
from demograft.formats.writers.robomimic import add_filter_keys, filter_key_names
from demograft.formats.writers.rows import Exported, by_episode
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows


class Stretch(NamedTuple):
    """The rows of a demo that one of the table's episodes holds."""

    demo: str
    rows: slice
    demo_rows: int
    confidence: np.ndarray | None


def write(rows: Exported, out: Path, source: Path, mask: str) -> None:
    table = rows.table
    if "source_episode" not in table.columns:
        raise DemograftError(
            f"{table.path}: does not name its episodes' sources. Load {source} again, or leave out "
            "--source."
        )
    columns = ["step", "action", "source_file", "source_episode"]
    episodes = by_episode(rows.batches(columns + ["confidence"] * (rows.scores is not None)))
    with output_file(out) as path:
        with ExitStack() as resources, reading(source, "HDF5"):
            request = Request(source, {}, resources)
            file = hdf5.open_file(request, source)
            _require_room(request, file, mask)
            stretches = _find_stretches(request, file, table, episodes)
            held_out = robomimic.filter_keys(request, file).get("valid", ())
        shutil.copyfile(source, path)
        with path.open("r+b") as raw, h5py.File(raw, "r+") as copy:
            add_filter_keys(copy, mask, {each.demo for each in stretches}, held_out)
            _add_confidence(copy["data"], stretches)
    if cut := {each.demo for each in stretches if each.rows != slice(0, each.demo_rows)}:
        log.warning(
            "A filter key names whole demos, so %s has all the rows of those that the table has "
            "trimmed (%d). Leave out --source to write only the table's rows.", out, len(cut),
        )  # fmt: skip


def _require_room(request: Request, file: h5py.File, mask: str) -> None:
    if not robomimic.is_dataset(file):
        raise request.refuse("is no robomimic file. Give the one that was loaded as --source.")
    if file.get("mask", getlink=True) is None:
        return
    if not (hdf5.has_member(file, "mask") and isinstance(file["mask"], h5py.Group)):
        raise request.refuse("has a `mask` that is no group of its own. Leave out --source.")
    if taken := sorted(set(file["mask"]).intersection(filter_key_names(mask))):
        raise request.refuse(f"has the filter key {taken[0]!r} already. Choose another --mask.")


def _find_stretches(
    request: Request, file: h5py.File, table: Table, episodes: Iterable[Rows]
) -> list[Stretch]:
    """Files are told by their actions and not by their names, which many datasets share. So a
    selection from a low-dimensional file also applies to the same demos with images."""
    names, bounds = set(robomimic.demo_names(file)), spaces.bounds(table.task.actions)
    found, strangers = defaultdict[str, list[Stretch]](list), dict[str, str]()
    for episode in episodes:
        origin, name = episode["source_file"][0], episode["source_episode"][0]
        if origin in strangers:
            continue
        demo = file["data"][name] if name in names else None
        if demo is not None and (stretch := _stretch(request, demo, episode, bounds)):
            found[origin].append(stretch)
        else:
            strangers[origin] = name
    if not (
        kept := [each for origin in found if origin not in strangers for each in found[origin]]
    ):
        origin, name = next(iter(strangers.items()))
        raise request.refuse(
            f"has no demo {name!r} with the actions that {table.path} has from {origin}. Give the "
            "file that was loaded as --source."
        )
    for origin in strangers:
        log.info("The episodes from %s are not in %s, and are left out.", origin, request.path)
    return kept


def _stretch(
    request: Request, demo: h5py.Group, episode: Rows, bounds: tuple[np.ndarray, np.ndarray]
) -> Stretch | None:
    wanted, arrays = episode["action"].clip(*bounds), hdf5.datasets(demo)
    for name in (name for name in arrays if name.startswith("action")):
        if np.prod(arrays[name].shape[1:]) != wanted.shape[1] or len(arrays[name]) < len(wanted):
            continue
        stored = hdf5.checked(request, arrays[name])[:].reshape(-1, wanted.shape[1])
        stored = stored.astype(np.float32).clip(*bounds)
        begins = (stored[: len(stored) - len(wanted) + 1] == wanted[0]).all(axis=1)
        for first in np.flatnonzero(begins).tolist():
            if np.array_equal(stored[(rows := slice(first, first + len(wanted)))], wanted):
                own = demo.name.rpartition("/")[2]
                return Stretch(own, rows, len(stored), episode.get("confidence"))
    return None


def _add_confidence(data: h5py.Group, stretches: list[Stretch]) -> None:
    """Every demo gets a `confidence`, which is 0 on the rows that the table has dropped."""
    if stretches[0].confidence is None:
        return
    columns = {each.demo: np.zeros(each.demo_rows, np.float32) for each in stretches}
    for each in stretches:
        columns[each.demo][each.rows] = each.confidence
    for name in robomimic.demo_names(data.file):
        demo = data[name]
        if name not in columns and not hdf5.has_member(demo, "actions"):
            continue
        if demo.get("confidence", getlink=True) is not None:
            del demo["confidence"]
        values = columns[name] if name in columns else np.zeros(len(demo["actions"]), np.float32)
        demo["confidence"] = values
