"""Flat HDF5, as D4RL, d3rlpy and VILD write it."""

import math
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, require_within
from demograft.formats.layouts import from_arrays
from demograft.formats.parts import named_columns
from demograft.formats.source import Request, Source, check_shape
from demograft.trajectories.schema import Rows

CHUNK_CACHE_BYTES = 64 * 2**20  # compressed files are often chunked by column
MOST_COMPRESSION = 2000  # gzip cannot pass 1,032 to 1


def open_file(request: Request, path: Path) -> h5py.File:
    options = {"rdcc_nbytes": CHUNK_CACHE_BYTES, "rdcc_nslots": 10_007}
    try:
        file = h5py.File(path, "r", locking=False, **options)  # some file systems have no locks
    except OSError:  # HDF5 insists on the same locking if this process has the file open already
        file = h5py.File(path, "r", **options)
    return request.resources.enter_context(file)


def datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Every dataset below `group`. Links to other files are not followed."""
    found = {}
    group.visititems(lambda name, item: found.update({name: item}))
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}


def members(group: h5py.Group) -> list[str]:
    """The names directly in `group`, without links, which could lead to other files."""
    return [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]


def checked(request: Request, dataset: h5py.Dataset) -> h5py.Dataset:
    """Refuse a dataset that lives in other files, or claims more than this one can hold."""
    name = f"{request.path}: {dataset.name}"
    if dataset.external or dataset.is_virtual:
        raise request.refuse(f"{dataset.name} is stored in another file. Copy it into this one.")
    check_shape(request, dataset.name, dataset.shape or ())
    require_within(name, 8 * math.prod(dataset.chunks or ()), MAX_IN_MEMORY, "bytes a chunk")
    # A flag that is never set takes no storage, so a byte a row comes free.
    most = MOST_COMPRESSION * dataset.id.get_storage_size() + MAX_ROWS * (dataset.ndim < 2) * 8
    if dataset.nbytes > most + 2**20:
        raise request.refuse(f"{dataset.name} claims shape {dataset.shape}, but was never filled.")
    return dataset


def read(request: Request) -> Source:
    arrays = datasets(open_file(request, request.path))
    names = (name for name, item in arrays.items() if item.shape)
    named = named_columns(request, names, lambda name: checked(request, arrays[name]))
    ignored = [name for name in named.ignored if not name.startswith("metadata/")]
    columns, inner = from_arrays(request, named.columns)
    return Source("flat HDF5", columns, ignored, inner_axis=inner, names=named.names)


D4RL_NAMES = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
    "next_observation": "next_observations",
    "qpos": "infos/qpos",
    "qvel": "infos/qvel",
    "simulator_state": "infos/simulator_state",
    "confidence": "infos/confidence",
    "count": "infos/count",
}


def write(path: Path, batches: Iterable[Rows], rows: int) -> None:
    # Through a Python file, so that a full disk is an ordinary OSError.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        start = 0
        for batch in batches:
            size = len(batch["action"])
            for role in (role for role in D4RL_NAMES if role in batch):
                values = np.asarray(batch[role])
                shape = (rows, *values.shape[1:])
                file.require_dataset(D4RL_NAMES[role], shape, values.dtype)[
                    start : start + size
                ] = values
            start += size
