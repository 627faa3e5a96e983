"""What every reader and writer of HDF5 shares. Links could lead to other files, so none is used."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from demograft.base.limits import MAX_ROWS, MOST_COMPRESSION
from demograft.base.paths import natural_order
from demograft.base.spec import require_version
from demograft.formats import trees
from demograft.formats.names import role_of
from demograft.formats.source import Request, Source, Stored, check_shape

CHUNK_CACHE_BYTES = 64 * 2**20  # compressed files are often chunked by column
DESCRIPTION, DESCRIPTION_VERSION = "demograft", 1  # an attribute of the files that we write


def open_file(request: Request, path: Path) -> h5py.File:
    options = {"rdcc_nbytes": CHUNK_CACHE_BYTES, "rdcc_nslots": 10_007}
    try:
        file = h5py.File(path, "r", locking=False, **options)  # some file systems have no locks
    except OSError:  # HDF5 insists on the same locking if this process has the file open already
        file = h5py.File(path, "r", **options)
    return request.resources.enter_context(file)


def datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Every dataset below `group`, at any depth."""
    found = {}
    group.visititems(lambda name, item: found.update({name: item}))
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}


def member(group: h5py.Group, name: str, kind: type = h5py.HLObject) -> Any:
    """What is directly in `group` under this name, if it is of that `kind`, and else None."""
    item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
    return item if isinstance(item, kind) else None


def subgroups(group: h5py.Group) -> list[str]:
    return sorted((name for name in group if member(group, name, h5py.Group)), key=natural_order)


def checked(request: Request, dataset: h5py.Dataset) -> h5py.Dataset:
    """Refuse a dataset that lives in other files, or claims more than this one can hold."""
    if dataset.external or dataset.is_virtual:
        raise request.refuse(f"{dataset.name} is stored in another file. Copy it into this one.")
    check_shape(request, dataset.name, dataset.shape or (), dataset.chunks or ())
    # A flag that is never set takes no storage, so a byte a row comes free.
    most = MOST_COMPRESSION * dataset.id.get_storage_size() + MAX_ROWS * (dataset.ndim < 2) * 8
    if dataset.nbytes > most + 2**20:
        raise request.refuse(f"{dataset.name} claims shape {dataset.shape}, but was never filled.")
    return dataset


def stored(request: Request, group: h5py.Group) -> dict[str, Stored]:
    """The datasets below `group`, and what its attributes say of an episode."""
    arrays = {
        name: Stored(each.shape or (), each.dtype, partial(checked, request, each))
        for name, each in datasets(group).items()
    }
    roles = {role_of(name, request.keys) for name in arrays}
    said = trees.attributes(request, group.attrs).items()
    return arrays | {name: each for name, each in said if role_of(name, request.keys) not in roles}


def storable(values: np.ndarray) -> np.ndarray:
    """The same values, with any text marked as such for h5py."""
    return values.astype(h5py.string_dtype()) if values.dtype == object else values


@contextmanager
def new_file(path: Path, about: Mapping[str, Any], **options: Any) -> Iterator[h5py.File]:
    # Through a Python file, so that a full disk is an ordinary OSError.
    with path.open("w+b") as raw, h5py.File(raw, "w", **options) as file:
        file.attrs[DESCRIPTION] = json.dumps({"format_version": DESCRIPTION_VERSION, **about})
        yield file


def with_description(request: Request, source: Source, attributes: Mapping[str, Any]) -> Source:
    """Add the frame rate and the names of the values, if `new_file` has left them."""
    if DESCRIPTION in attributes:
        about = json.loads(attributes[DESCRIPTION])
        require_version(about.get("format_version"), DESCRIPTION_VERSION, request.path)
        source.origin |= {"fps": about["fps"]} if "fps" in about else {}
        names = about.get("value_names", {}).items()
        source.value_names = {role: each for role, each in names if role not in request.keys}
    return source
