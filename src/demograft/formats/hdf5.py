"""HDF5 of no particular tool, such as D4RL's flat files, and what every reader of HDF5 shares."""

import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, require_within
from demograft.formats import trees
from demograft.formats.names import role_of
from demograft.formats.source import Request, Source, Stored, check_shape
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
    return [name for name in group if has_member(group, name)]


def has_member(group: h5py.Group, name: str) -> bool:
    return isinstance(group.get(name, getlink=True), h5py.HardLink)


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


def stored(request: Request, group: h5py.Group) -> dict[str, Stored]:
    """The datasets below `group`, and what its attributes say of an episode."""
    arrays = {
        name: Stored(each.shape or (), each.dtype, partial(checked, request, each))
        for name, each in datasets(group).items()
    }
    roles = {role_of(name, request.keys) for name in arrays}
    said = trees.attributes(request, group.attrs).items()
    return arrays | {name: each for name, each in said if role_of(name, request.keys) not in roles}


def episode_groups(request: Request, file: h5py.File) -> list[str]:
    names: list[str] = []
    file.visit(names.append)
    numbered = trees.numbered_groups(request, names)
    return [name for name in numbered if isinstance(file[name], h5py.Group)]


def read(request: Request, file: h5py.File, numbered: list[str]) -> Source:
    """`numbered` are its `episode_groups`."""
    if numbered:
        groups = ((name, stored(request, file[name])) for name in numbered)
        return trees.read_numbered(request, Source("HDF5"), groups)
    arrays = stored(request, file).items()
    # A single value, such as the `count` of episodes, describes the file and not its rows.
    kept = {k: v for k, v in arrays if v.shape or role_of(k, request.keys) in trees.ATTRIBUTE_ROLES}
    source = trees.read_flat(request, "flat HDF5", kept)
    source.ignored = [name for name in source.ignored if not name.startswith("metadata/")]
    return source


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
    "success": "infos/success",
    "variant_set": "infos/variant_set",
    "variant": "infos/variant",
    "end": "episode_terminals",  # with which d3rlpy's `load_v1` finds the time-outs
}


def storable(values: np.ndarray) -> np.ndarray:
    """The same values, with any text marked as such for h5py."""
    return values.astype(h5py.string_dtype()) if values.dtype == object else values


def write(path: Path, batches: Iterable[Rows], rows: int) -> None:
    # Through a Python file, so that a full disk is an ordinary OSError.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        start = 0
        for batch in batches:
            size = len(batch["action"])
            batch = batch | {"end": batch["terminated"] | batch["truncated"]}
            for role in (role for role in D4RL_NAMES if role in batch):
                values = storable(batch[role])
                shape = (rows, *values.shape[1:])
                file.require_dataset(D4RL_NAMES[role], shape, values.dtype)[
                    start : start + size
                ] = values
            start += size
