"""NumPy's `.npy` (a row is an observation and then an action) and `.npz` (named arrays)."""

import io
import math
import zipfile
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from demograft.base.limits import check_archive
from demograft.base.unpickle import Arrays, unpickle
from demograft.formats import pickled
from demograft.formats.layouts import flatten_axes, from_arrays, is_optional, join_episodes
from demograft.formats.names import role_of
from demograft.formats.parts import named_columns
from demograft.formats.source import Column, FlatFile, Request, Source, check_shape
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
    check_shape(request, "the array", shape)
    matrix: Column = np.load(path, "r") if fortran else FlatFile(path, offset, shape, dtype)
    return _bare_matrix(request, matrix, "npy")


def _bare_matrix(request: Request, matrix: Column, format: str) -> Source:
    columns = {"state_action": matrix}
    if len(matrix.shape) != 3 or matrix.shape[1] == 1:
        return Source(format, columns)
    axes = matrix.shape[:2]
    return Source(format, flatten_axes(request, columns, axes), inner_axis=axes[1])


def read_vector(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        _header(file, path.stat().st_size)
    return np.load(path)


class Member:
    """An array in an archive. It is unpacked on first use, so its shape can refuse it sooner."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self._archive, self.info = archive, info
        with archive.open(info) as file:
            self.shape, _, self.dtype = _header(file, info.file_size)
            self._offset = file.tell()

    @cached_property
    def values(self) -> np.ndarray:
        with self._archive.open(self.info) as file:
            return np.lib.format.read_array(file)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.values[rows]

    def unpickled(self, source: object) -> Any:
        """The content of an object array, read through the allow-list."""
        file = io.BytesIO(self._archive.read(self.info))
        file.seek(self._offset)
        return unpickle(file, source)


def read_npz(request: Request) -> Source:
    archive = request.resources.enter_context(zipfile.ZipFile(request.path))
    check_archive(request.path, archive)
    infos = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
    if not infos:
        raise request.refuse("is an archive with no NumPy arrays. Save a spreadsheet as CSV.")
    members = {name: Member(archive, info) for name, info in infos.items()}

    def array(name: str) -> Column:
        if members[name].dtype.hasobject:
            raise request.refuse(f"{name!r} is pickled. Save it as a plain array.")
        check_shape(request, name, members[name].shape)
        return members[name] if members[name].shape else members[name].values

    # Pickled times are objects of `datetime`, which the allow-list would refuse the whole file for.
    roles = {name: role_of(name, request.keys) for name in members}
    read = [n for n in members if len(members) == 1 or roles[n] not in (None, "timestamp")]
    if any(members[name].dtype.hasobject for name in read):
        return _object_arrays(request, members, read)
    if members.keys() == {"arr_0"}:
        return _bare_matrix(request, array("arr_0"), "npz")
    named = named_columns(request, members, array)
    if "indices" not in members:
        columns, inner = from_arrays(request, named.columns)
        return Source("npz", columns, named.ignored, inner_axis=inner, names=named.names)
    whole = {role: each[:] for role, each in named.columns.items() if not is_optional(role)}
    episodes = _imitation_episodes(whole, array("indices")[:])
    named.ignored.remove("indices")
    return Source("imitation npz", join_episodes(request, episodes), named.ignored)


def _object_arrays(request: Request, members: dict[str, Member], read: list[str]) -> Source:
    """An archive in which some of the arrays to `read` are pickled, such as lists of episodes."""
    arrays = Arrays(request.path, sum(each.info.file_size for each in members.values()))
    content = {}
    for name, member in members.items():
        if not member.dtype.hasobject:
            check_shape(request, name, member.shape)
            content[name] = member.values
        elif name in read:
            content[name] = arrays.plain(member.unpickled(f"{request.path}: {name!r} is pickled"))
    whole = next(iter(content.values())) if len(members) == 1 else content
    source = pickled.from_content(request, whole, arrays, "npz")
    source.ignored += [name for name in members if name not in content]
    return source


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
