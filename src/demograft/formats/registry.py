"""Choosing the reader from the file itself. A new format is a module and a line here."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa

from demograft.base.errors import reading
from demograft.formats import (
    arrow,
    episodes,
    folders,
    hdf5,
    hdf5_layouts,
    lerobot,
    minari,
    npy,
    parquet,
    pickled,
    robomimic,
    text,
    zarr_store,
)
from demograft.formats.source import MARKS, Request, Source, width
from demograft.formats.timestamps import read_timestamps
from demograft.trajectories.reader import list_parts

Reader = Callable[[Request], Source]


def _read_hdf5(request: Request) -> Source:
    file = hdf5.open_file(request, request.path)
    if minari.is_main_data(file):
        return minari.read(request)
    if robomimic.is_dataset(file):
        return robomimic.read(request, file)
    return hdf5_layouts.read(request, file)


def _read_archive(request: Request) -> Source:
    return (zarr_store.read if zarr_store.is_store(request.path) else npy.read_npz)(request)


SIGNATURES: dict[bytes, tuple[str, Reader]] = {
    b"\x93NUMPY": ("a NumPy array", npy.read_npy),
    b"PK": ("an archive of arrays", _read_archive),
    b"\x89HDF": ("HDF5", _read_hdf5),
    b"PAR1": ("Parquet", parquet.read),
    arrow.STREAM_START: ("an Arrow stream", arrow.read),
    b"\x80": ("a pickle", pickled.read),
}
PICKLE_SUFFIXES = (".pkl", ".pickle", ".p")  # protocols 0 and 1 have no signature


def _start(request: Request) -> bytes:
    with request.path.open("rb") as file:
        if start := file.read(8):
            return start
    raise request.refuse("is empty. Copy or make it again.")


def _choose(request: Request) -> tuple[str, Reader]:
    if minari.data_folder(request.path):
        return "a Minari dataset", minari.read
    if lerobot.is_folder(request.path):
        return "a LeRobot dataset", lerobot.read
    if arrow.is_folder(request.path):
        return "an imitation dataset", arrow.read
    if request.path.is_dir():
        if zarr_store.is_store(request.path):
            return "zarr", zarr_store.read
        if list_parts(request.path):
            return "Parquet", parquet.read
        return "a folder of episodes", partial(folders.read, read_file=read_source)
    start = _start(request)
    for signature, choice in SIGNATURES.items():
        if start.startswith(signature):
            return choice
    if request.path.suffix.lower() in PICKLE_SUFFIXES:
        return "a pickle", pickled.read
    return "CSV", text.read


def read_source(request: Request) -> Source:
    with reading(request.path, "demonstrations"):
        what, read = _choose(request)
    with reading(request.path, what):
        source = read(request)
        read_timestamps(source)
        episodes.separate_timeouts(request, source)
        if not request.one_episode:  # a folder's are carried once its files are joined
            _carry_marks(source)
    widths = {role: width(each) for role, each in source.columns.items()}
    source.value_names = {k: v for k, v in source.value_names.items() if len(v) == widths.get(k)}
    return source


def _carry_marks(source: Source) -> None:
    """What an export has marked as simulated stays so, unless the user has left it out."""
    columns, marks = source.columns, {}
    for mark in (mark for mark in MARKS if mark in columns):
        values, role = np.ravel(columns.pop(mark)[:]), MARKS[mark].replace("final_", "next_")
        if role in columns and values.shape == columns[role].shape[:1]:
            marks[mark] = values == 1
    if marks:
        source.carried = pa.table(marks)


def files_beside(path: Path) -> list[Path]:
    """The other files that are read with the file `path`, and so belong to the same input."""
    if not path.is_file():
        return []
    if minari.data_folder(path):
        both = map(path.with_name, (minari.MAIN_DATA, minari.METADATA))
        return [each for each in both if each != path and each.exists()]
    is_listed = h5py.is_hdf5(path) and hdf5_layouts.maniskill_episodes(path)
    return [path.with_suffix(".json")] if is_listed else []


def read_labels(request: Request, count: int) -> np.ndarray:
    """A confidence file with `count` values: `.npy`, or text with a value on each line."""
    with reading(request.path, "confidence labels"):
        if _start(request).startswith(b"\x93NUMPY"):
            # A file that is mapped cannot claim more than it holds.
            labels = np.array(np.load(request.path, "r"), np.float64)
        else:
            labels = text.read_labels(request, count)
    if labels.size != count or max(labels.shape, default=1) != count:
        raise request.refuse(
            f"has {labels.size:,} labels, and the demonstrations have {count:,} rows. "
            "Give one for each row, with NaN where there is none."
        )
    return labels.ravel()
