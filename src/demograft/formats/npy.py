"""NumPy's `.npy` (a row is an observation and then an action) and `.npz` (named arrays)."""

import math
import zipfile
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np

from demograft.base.limits import check_archive
from demograft.formats import pickled
from demograft.formats.parts import named_columns
from demograft.formats.source import Column, FlatFile, Request, Source, from_arrays, join_episodes
from demograft.trajectories.schema import Rows


def _header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > size - file.tell():
        raise ValueError(f"its header claims shape {shape}, which is more than it holds")
    return shape, fortran, dtype


def read_npy(request: Request) -> Source:
    path = request.path
    with path.open("rb") as file:
        shape, fortran, dtype = _header(file, path.stat().st_size)
        offset = file.tell()
    if dtype.hasobject:
        return pickled.read(request, offset)
    matrix: Column = np.load(path, "r") if fortran else FlatFile(path, offset, shape, dtype)
    if len(shape) == 3:
        matrix = np.load(path, "r")
        ends = np.arange(shape[0] * shape[1]) % shape[1] == shape[1] - 1
        return Source("npy", {"state_action": matrix.reshape(-1, shape[2]), "end": ends})
    return Source("npy", {"state_action": matrix})


def read_vector(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        _header(file, path.stat().st_size)
    return np.load(path)


def read_npz(request: Request) -> Source:
    with zipfile.ZipFile(request.path) as archive:
        check_archive(request.path, archive)
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
        if not members:
            raise request.refuse("is an archive with no NumPy arrays. Save a spreadsheet as CSV.")

        def array(name: str) -> np.ndarray:
            with archive.open(members[name]) as file:
                if _header(file, members[name].file_size)[2].hasobject:
                    raise request.refuse(f"{name!r} is pickled. Save it as a plain array.")
                file.seek(0)
                return np.lib.format.read_array(file)

        if members.keys() == {"arr_0"}:
            return Source("npz", {"state_action": array("arr_0")})
        columns, ignored = named_columns(request, members, array)
        if "indices" not in members:
            return Source("npz", from_arrays(request, columns), ignored)
        episodes = _imitation_episodes(columns, array("indices"))
        ignored.remove("indices")
        return Source("imitation npz", join_episodes(request, episodes), ignored)


def _imitation_episodes(columns: Rows, indices: np.ndarray) -> list[Rows]:
    """`indices` splits the actions. Each episode has one observation more, and one `terminal`,
    which is also set on a time-out."""
    complete = columns.pop("terminated", None)
    observation, rows = columns.pop("observation"), len(columns["action"])
    edges = [0, *indices.tolist(), rows]
    if len(observation) != rows + len(edges) - 1 or edges != sorted(edges):
        raise ValueError("its indices do not fit its observations and actions")
    return [
        {role: values[start:stop] for role, values in columns.items()}
        | {"observation": observation[start + number : stop + number + 1]}
        | ({} if complete is None else {"terminated": np.asarray(complete[number])})
        for number, (start, stop) in enumerate(pairwise(edges))
    ]
