"""Choosing the reader from the file itself. A new format is a module and a line here."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from demograft.base.errors import reading
from demograft.formats import (
    d3rlpy,
    folders,
    hdf5,
    imitation,
    lerobot,
    maniskill,
    minari,
    npy,
    parquet,
    pickled,
    robomimic,
    text,
    zarr_store,
)
from demograft.formats.source import Request, Source
from demograft.formats.timestamps import read_timestamps
from demograft.trajectories.reader import list_parts

Reader = Callable[[Request], Source]


def _read_hdf5(request: Request) -> Source:
    file = hdf5.open_file(request, request.path)
    if minari.is_main_data(file):
        return minari.read(request)
    if robomimic.is_dataset(file):
        return robomimic.read(request, file)
    if d3rlpy.is_dump(file):
        return d3rlpy.read(request, file)
    numbered = hdf5.episode_groups(request, file)
    is_maniskill = numbered and all(name.startswith("traj_") for name in numbered)
    return (maniskill if is_maniskill else hdf5).read(request, file, numbered)


def _read_archive(request: Request) -> Source:
    return (zarr_store.read if zarr_store.is_store(request.path) else npy.read_npz)(request)


SIGNATURES: dict[bytes, tuple[str, Reader]] = {
    b"\x93NUMPY": ("a NumPy array", npy.read_npy),
    b"PK": ("an archive of arrays", _read_archive),
    b"\x89HDF": ("HDF5", _read_hdf5),
    b"PAR1": ("Parquet", parquet.read),
    imitation.STREAM_START: ("an Arrow stream", imitation.read),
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
    if imitation.is_folder(request.path):
        return "an imitation dataset", imitation.read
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
        imitation.separate_timeouts(request, source)
    widths = {role: math.prod(each.shape[1:]) for role, each in source.columns.items()}
    source.value_names = {k: v for k, v in source.value_names.items() if len(v) == widths.get(k)}
    return source


def read_labels(request: Request, count: int) -> np.ndarray:
    """A confidence file with `count` values: `.npy`, or text with a value on each line."""
    with reading(request.path, "confidence labels"):
        if _start(request).startswith(b"\x93NUMPY"):
            labels = npy.read_vector(request.path).astype(np.float64)
        else:
            labels = text.read_labels(request, count)
    if labels.size != count or max(labels.shape, default=1) != count:
        raise request.refuse(
            f"has {labels.size:,} labels, and the demonstrations have {count:,} rows. "
            "Give one for each row, with NaN where there is none."
        )
    return labels.ravel()
