"""Choosing the reader from the file itself. A new format is a module and a line here."""

from collections.abc import Callable

import numpy as np

from demograft.base.errors import reading
from demograft.formats import (
    d3rlpy,
    hdf5,
    imitation,
    lerobot,
    minari,
    npy,
    parquet,
    pickled,
    robomimic,
    text,
)
from demograft.formats.source import Request, Source
from demograft.formats.timestamps import read_timestamps

Reader = Callable[[Request], Source]


def _read_hdf5(request: Request) -> Source:
    file = hdf5.open_file(request, request.path)
    if file.get("episode_0", getlink=True) is not None:
        return minari.read(request)
    if robomimic.is_dataset(file):
        return robomimic.read(request, file)
    return d3rlpy.read(request, file) if d3rlpy.is_dump(file) else hdf5.read(request, file)


SIGNATURES: dict[bytes, tuple[str, Reader]] = {
    b"\x93NUMPY": ("a NumPy array", npy.read_npy),
    b"PK": ("a NumPy archive", npy.read_npz),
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
        return "Parquet", parquet.read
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
