"""NumPy's `.npy` (a row is an observation and then an action) and `.npz` (named arrays)."""

import io
import math
import zipfile
from functools import cached_property, partial
from typing import IO, Any

import numpy as np

from demograft.base.limits import check_archive
from demograft.base.unpickle import Arrays, unpickle
from demograft.formats import pickled, trees
from demograft.formats.layouts import flatten_axes
from demograft.formats.names import action_group, role_of
from demograft.formats.source import Column, FlatFile, Request, Source, Stored, check_shape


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
    source, is_stacked = Source(format, {"state_action": matrix}), len(matrix.shape) == 3
    return flatten_axes(request, source) if is_stacked and matrix.shape[1] > 1 else source


class Member:
    """An array in an archive. It is unpacked on first use, so its shape can refuse it sooner."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self._open = partial(archive.open, info)
        with self._open() as file:
            self.shape, _, self.dtype = _header(file, info.file_size)
            self._offset = file.tell()

    @cached_property
    def values(self) -> np.ndarray:
        with self._open() as file:
            return np.lib.format.read_array(file)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.values[rows]

    def unpickled(self, source: object) -> Any:
        """The content of an object array, read through the allow-list."""
        with self._open() as file:
            return unpickle(io.BytesIO(file.read()[self._offset :]), source)


def read_npz(request: Request) -> Source:
    archive = request.resources.enter_context(zipfile.ZipFile(request.path))
    size = check_archive(request.path, archive)
    infos = (each for each in archive.infolist() if each.filename.endswith(".npy"))
    if not (members := {each.filename[:-4]: Member(archive, each) for each in infos}):
        raise request.refuse("is an archive with no NumPy arrays. Save a spreadsheet as CSV.")

    def array(name: str) -> Column:
        if members[name].dtype.hasobject:
            raise request.refuse(f"{name!r} is pickled. Save it as a plain array.")
        check_shape(request, name, members[name].shape)
        return members[name] if members[name].shape else members[name].values

    # Pickled times are objects of `datetime`, which the allow-list would refuse the whole file for.
    read = [name for name in members if role_of(name, request.keys) not in (None, "timestamp")]
    if all(action_group(name, request.keys) is None for name in members):  # they may be episodes
        read += [name for name in members if len(members) == 1 or name[-1:].isdigit()]
    if any(members[name].dtype.hasobject for name in read):
        return _read_objects(request, members, read, Arrays(request.path, size))
    if members.keys() == {"arr_0"}:
        return _bare_matrix(request, array("arr_0"), "npz")
    arrays = {k: Stored(each.shape, each.dtype, partial(array, k)) for k, each in members.items()}
    return trees.read_tree(request, "imitation npz" if trees.SPLITS in members else "npz", arrays)


def _read_objects(
    request: Request, members: dict[str, Member], read: list[str], arrays: Arrays
) -> Source:
    """An archive in which some of the arrays to `read` are pickled, such as lists of episodes."""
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
