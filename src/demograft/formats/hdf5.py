"""Flat HDF5, as D4RL, d3rlpy 1 and VILD write it, and what every reader of HDF5 shares."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np

from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, require_within
from demograft.formats.images import is_image, only_images
from demograft.formats.layouts import from_arrays
from demograft.formats.names import role_of
from demograft.formats.parts import Named, named_columns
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
    return [name for name in group if has_member(group, name)]


def has_member(group: h5py.Group, name: str) -> bool:
    return isinstance(group.get(name, getlink=True), h5py.HardLink)


def image_names(arrays: Mapping[str, h5py.Dataset]) -> list[str]:
    return [name for name, each in arrays.items() if is_image(name, each.shape or (), each.dtype)]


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


def _named(request: Request, arrays: Mapping[str, h5py.Dataset]) -> Named:
    return named_columns(
        request, arrays, lambda name: checked(request, arrays[name]), image_names(arrays)
    )


def read_episode(request: Request, source: Source, arrays: Mapping[str, h5py.Dataset]) -> Rows:
    """One episode's arrays by role. What else it has is noted in `source`."""
    seen = [name for name in image_names(arrays) if role_of(name, request.keys) == "observation"]
    if seen and request.task is None:
        raise only_images(request, "observation", seen)
    named = _named(request, arrays)
    if source.names and named.observation_parts != source.observation_parts:
        odd = sorted(named.observation_parts.items() ^ source.observation_parts.items())
        raise request.refuse(
            f"its episodes differ in the observation's part {odd[0][0]!r}. Name the parts that "
            "all of them have with --key observation=NAME,NAME."
        )
    source.names, source.observation_parts = named.names, named.observation_parts
    source.ignored += [name for name in named.ignored if name not in source.ignored]
    source.images += [name for name in named.images if name not in source.images]
    size = 8 * sum(math.prod(each.shape) for each in named.columns.values())
    require_within(request.path, size, MAX_IN_MEMORY, "bytes in one episode")
    return {k: each[:] if each.shape else np.array(each[()]) for k, each in named.columns.items()}


def read(request: Request, file: h5py.File) -> Source:
    named = _named(request, {name: each for name, each in datasets(file).items() if each.shape})
    ignored = [name for name in named.ignored if not name.startswith("metadata/")]
    columns, inner = from_arrays(request, named.columns)
    source = Source("flat HDF5", columns, ignored, inner_axis=inner, names=named.names)
    source.images, source.observation_parts = named.images, named.observation_parts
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
