"""zarr stores of versions 2 and 3, as folders or zipped, such as diffusion_policy's replay buffers.

Arrays are listed from their own descriptions, and opened only when they are needed. So the states
can be read even if the images are in a codec that is not installed.
"""

import json
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from posixpath import basename, dirname, join
from typing import Any

import numpy as np

from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, MOST_COMPRESSION, require_within
from demograft.formats import trees
from demograft.formats.names import role_of
from demograft.formats.parts import is_image
from demograft.formats.source import Column, Request, Source, Stored, check_shape

GROUPS = (".zgroup", "zarr.json")
DESCRIPTIONS = (*GROUPS, ".zarray", ".zattrs")
MAX_DESCRIPTION_BYTES = 2**24
# These only rearrange, compress or check numbers. Others, such as pickle, can run code.
SAFE_CODECS = {
    "adler32", "astype", "bitround", "blosc", "bytes", "bz2", "crc32", "crc32c", "delta",
    "fixedscaleoffset", "fletcher32", "gzip", "lz4", "lzma", "packbits", "quantize",
    "sharding_indexed", "shuffle", "transpose", "zlib", "zstd",
}  # fmt: skip


def is_store(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).is_file() for name in GROUPS)
    with zipfile.ZipFile(path) as archive:
        return any(basename(name) in GROUPS for name in archive.namelist())


def read(request: Request) -> Source:
    import zarr  # here, because it is slow to import

    path, warnings = request.path, list[str]()
    arrays, attributes = dict[str, Stored](), dict[str, Stored]()
    described = dict(_descriptions(request))
    root = min(map(dirname, described), key=len)  # a zip file may hold the store's folder
    store = path if path.is_dir() else zarr.storage.ZipStore(path, mode="r")
    group = zarr.open_group(store, path=root, mode="r", use_consolidated=False)
    request.resources.callback(group.store.close)
    for file, about in described.items():
        name = dirname(file).removeprefix(root).lstrip("/")
        if basename(file) == ".zarray" or about.get("node_type") == "array":
            opened = partial(_open, request, group, name, warnings)
            arrays[name] = Stored(tuple(about["shape"]), _dtype(about), opened)
        else:
            values = about if basename(file) == ".zattrs" else about.get("attributes", {})
            attributes |= {join(name, k): v for k, v in trees.attributes(request, values).items()}
    source = trees.read_tree(request, "zarr", dict(sorted((attributes | arrays).items())))
    source.warnings += dict.fromkeys(warnings)
    return source


def _descriptions(request: Request) -> Iterator[tuple[str, Any]]:
    if request.path.is_dir():
        for file in (each for each in request.path.rglob("*") if each.name in DESCRIPTIONS):
            yield file.relative_to(request.path).as_posix(), json.loads(file.read_bytes())
        return
    with zipfile.ZipFile(request.path) as archive:
        for info in archive.infolist():
            is_description = basename(info.filename) in DESCRIPTIONS
            limit = MAX_DESCRIPTION_BYTES if is_description else MAX_IN_MEMORY
            require_within(f"{request.path}: {info.filename}", info.file_size, limit, "bytes")
            if is_description:
                yield info.filename, json.loads(archive.read(info))


def _dtype(about: dict[str, Any]) -> np.dtype:
    try:
        return np.dtype(about.get("dtype") or about["data_type"])
    except (TypeError, ValueError):  # such as text or records
        return np.dtype(object)


def _codecs(described: Any) -> Iterator[str]:
    """The names of all codecs in a part of an array's description, at any depth."""
    if isinstance(described, dict):
        names = (described.get(key) for key in ("id", "name"))
        yield from (each.removeprefix("numcodecs.") for each in names if isinstance(each, str))
        described = list(described.values())
    for each in described if isinstance(described, list | tuple) else ():
        yield from _codecs(each)


def _open(request: Request, group: Any, name: str, warnings: list[str]) -> Column:
    try:
        array = group[name]
    except (ValueError, KeyError, TypeError) as error:
        raise request.refuse(
            f"{name!r} has a codec or type that is not read ({error}). Save it as plain numbers."
        ) from error
    about = array.metadata.to_dict()  # of the very array that would be decoded
    used = _codecs([about.get(key) for key in ("compressor", "filters", "codecs")])
    if unsafe := sorted(set(used) - SAFE_CODECS):
        raise request.refuse(
            f"{name!r} uses the codec {unsafe[0]!r}, which is outside the allow-list, so it was "
            "not opened. Save it again as plain numbers."
        )
    block = array.shards or array.chunks
    check_shape(request, name, array.shape, block)
    if array.nbytes > 8 * MAX_ROWS and array.nbytes > MOST_COMPRESSION * array.nbytes_stored():
        raise request.refuse(f"{name} claims shape {array.shape}, but was never filled.")
    # zarr reads a chunk that is missing as its fill value, and need not write one that holds only
    # that. An arm may be told to rest for so long, but a whole observation is never blank.
    role = role_of(basename(name), request.keys)
    if role in ("observation", "action") and (lost := array.nchunks - array.nchunks_initialized):
        text = f"{name!r} lacks {lost:,} of its {array.nchunks:,} chunks"
        has_whole_rows = array.ndim > 1 and block[1:] == array.shape[1:]
        if has_whole_rows and (role == "observation" or not _may_rest(array, block[0])):
            raise request.refuse(
                f"{text}. Copy it again or, if it is whole, save it with write_empty_chunks=True."
            )
        warnings.append(f"{text}, which read as {array.fill_value}. Check that it is whole.")
    elif (
        role is None
        and is_image(name, array)
        and (held := array.nchunks_initialized) < array.nchunks
    ):
        text = f"{name!r} has {held:,} of its {array.nchunks:,} chunks"
        if held < array.nchunks / 2:
            raise request.refuse(f"{text}. Copy it again.")
        warnings.append(f"{text}, and the others read as blank frames. Check that it is whole.")
    return array


def _may_rest(actions: Any, rows: int) -> bool:
    """A true rest does not begin and end with its chunks of `rows`, so others have a part of it."""
    chunks = (actions[start : start + rows] for start in range(0, actions.shape[0], rows))
    blank = ((each == actions.fill_value).reshape(len(each), -1).all(axis=1) for each in chunks)
    return rows == 1 or any(each.any() and not each.all() for each in blank)
