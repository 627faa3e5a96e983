"""Minari datasets, versions 0.4 and 0.5, stored as HDF5, Arrow or Parquet."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from posixpath import dirname
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset

from demograft.base import spaces
from demograft.base.errors import reading
from demograft.base.spec import TaskSpec
from demograft.formats import hdf5, trees
from demograft.formats.episodes import at_first_row, read_groups
from demograft.formats.images import IMAGE
from demograft.formats.names import INITIAL_STATE, LABEL_ROLES
from demograft.formats.parts import is_image, join_parts
from demograft.formats.source import SCENE, Group, Request, Source, Stored
from demograft.trajectories.schema import STATE_COLUMNS, Rows, to_numpy

MAIN_DATA, METADATA = "main_data.hdf5", "metadata.json"
WRITTEN_VERSION = "0.5.0"
REPEATED = "final_observation_repeated"  # our mark on an episode whose true one is unknown
NESTED = {"observations": "observation_space", "actions": "action_space"}


def data_folder(path: Path) -> Path | None:
    """Given a dataset's folder, its `data` folder or a file in that."""
    folders = [path.parent] if path.name in (MAIN_DATA, METADATA) else [path / "data", path]
    for folder in folders:
        if (folder / MAIN_DATA).is_file() or (folder / "0" / METADATA).is_file():
            return folder
    return None


def is_main_data(file: h5py.File) -> bool:
    """Other tools also call their groups `episode_N`, but have no id beside Minari's arrays."""
    first = hdf5.member(file, "episode_0", h5py.Group)
    return bool(first) and "id" in first.attrs and "terminations" in set(first)


def read(request: Request) -> Source:
    folder = data_folder(request.path)
    main = request.path if folder is None else folder / MAIN_DATA
    beside = main.with_name(METADATA)
    about = json.loads(beside.read_bytes()) if folder and beside.exists() else {}
    if main.exists():
        file = hdf5.open_file(request, main)
        about = {**file.attrs, **about}  # version 0.4 keeps it in the attributes
        names = hdf5.subgroups(file)
        stored = (_hdf5_episode(request, file[name]) for name in names)
        repeated = {name for name in names if REPEATED in file[name].attrs}
    else:
        names = sorted((e.name for e in main.parent.iterdir() if e.name.isdecimal()), key=int)
        kind, repeated = about.get("data_format", "arrow"), set()
        stored = (_arrow_episode(request, main.parent / name, kind) for name in names)
    if len(names) != (total := about.get("total_episodes", len(names))):
        raise request.refuse(f"has {len(names)} of its {total} episodes. Copy it again.")
    layouts = _layouts(request, about)
    source = Source("Minari", task=_task(about, layouts), wrappers=_wrappers(about))
    # Minari 0.5.0 itself wrote no `jpeg_encoding`, so only our exports have both of these.
    ours = about.get("minari_version") == WRITTEN_VERSION and about.get("jpeg_encoding") is False
    # A task's own infos may use the words of our labels, with another meaning.
    unnamed = {f"infos/{role}" for role in LABEL_ROLES if not (ours or role in request.keys)}

    has_cameras = request.task is not None and spaces.images(request.task.observations)
    cameras = _image_shapes(about) if has_cameras or "observations" not in layouts else {}

    def groups() -> Iterator[tuple[str, Group]]:
        for name, arrays in zip(names, stored):
            for leaf in cameras.keys() & arrays.keys():
                images = _as_images(arrays.pop(leaf), cameras[leaf])
                arrays[leaf if is_image(leaf, images) else f"{leaf}_image"] = images
            for whole, layout in layouts.items():
                numbers = [leaf for leaf in _leaves(whole, layout) if leaf not in cameras]
                leaves = {leaf: arrays.pop(leaf).open() for leaf in numbers}
                arrays[whole] = Stored.of(join_parts(request, leaves))
            source.ignored += sorted((unnamed & arrays.keys()) - {*source.ignored})
            yield name, {key: each for key, each in arrays.items() if key not in unnamed}

    def align(name: str, episode: Rows) -> Rows:
        if name in repeated:
            episode["next_observation"] = episode["observation"][1:].astype(np.float64)
            episode["next_observation"][-1] = np.nan
        return _aligned(episode, source, ours)

    read_groups(replace(request, task=None), source, groups(), align)  # the parts are joined here
    return hdf5.with_description(request, source, about)


def _aligned(episode: Rows, source: Source, ours: bool) -> Rows:
    """One entry for each step, and one more observation.

    Infos have an entry for the reset and one after each step, or only the latter. A state in them
    belongs to the step that follows it, and any other value to the step that led to it.
    """
    steps = len(episode["observation"]) - 1
    for role, values in episode.items():
        if role == "observation" or not values.ndim:
            continue
        name = source.names.get(role, role)
        is_state = role in (*STATE_COLUMNS, "timestamp") or role.startswith((SCENE, IMAGE))
        if len(values) == steps and is_state and "options/" not in name:
            episode[role] = np.concatenate([np.full(values[:1].shape, np.nan), values[:-1]])
        elif len(values) == steps + 1:  # Arrow also pads every column to this length
            has_reset = "infos/" in name and not (is_state or ours)
            episode[role] = values[1:] if has_reset else values[:-1]
    return episode


def _wrappers(about: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    spec = json.loads(about.get("env_spec") or "{}")
    return {each["name"]: each["kwargs"] or {} for each in spec.get("additional_wrappers") or ()}


def _image_shapes(about: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Of the parts of the observation that are images."""
    seen = json.loads(about.get(NESTED["observations"], "{}"))
    parts = _leaves("observations", seen) if "subspaces" in seen else {}
    arrays = {k: np.empty((0, *v.get("shape", ())), v.get("dtype")) for k, v in parts.items()}
    return {name: each.shape[1:] for name, each in arrays.items() if is_image("", each)}


def _as_images(array: Stored, shape: tuple[int, ...]) -> Stored:
    """Arrow storage flattens the images that it does not keep as JPEG files."""
    if array.shape[1:] != (math.prod(shape),):
        return array
    return Stored(
        (array.shape[0], *shape), array.dtype, lambda: array.open()[:].reshape(-1, *shape)
    )


def _layouts(request: Request, about: Mapping[str, Any]) -> dict[str, Any]:
    """The dataset's spaces as JSON, where they describe what is read."""
    layouts = {name: json.loads(about[key]) for name, key in NESTED.items() if key in about}
    has_images = request.task is None and _image_shapes(about)
    if has_images or request.keys.get("observation", "observations") != "observations":
        layouts.pop("observations", None)  # only some of its parts are read
    for name, layout in layouts.items():  # the same parts are read in the task's own order
        due = getattr(request.task, NESTED[name], layout)
        if "subspaces" in due and _leaves(name, due).keys() == _leaves(name, layout).keys():
            layouts[name] = due
    return layouts


def _leaves(name: str, layout: Mapping[str, Any]) -> dict[str, Any]:
    """The simple spaces within one, by the names of their arrays."""
    if (parts := layout.get("subspaces")) is None:
        return {name: layout}
    keyed = parts.items() if isinstance(parts, dict) else enumerate(parts)
    return {k: v for key, part in keyed for k, v in _leaves(f"{name}/{key}", part).items()}


def _hdf5_episode(request: Request, group: h5py.Group) -> dict[str, Stored]:
    arrays = {k.replace("/_index_", "/"): v for k, v in hdf5.stored(request, group).items()}
    steps = arrays["rewards"].shape[0] if "rewards" in arrays else 0
    for name in (name for name in group.attrs if INITIAL_STATE.fullmatch(dirname(name))):
        with suppress(ValueError):  # it is not numbers
            arrays[name] = Stored.of(at_first_row(np.asarray(group.attrs[name], float), steps))
    return arrays


def _arrow_episode(request: Request, folder: Path, kind: str) -> dict[str, Stored]:
    with reading(folder, "an episode of Minari"):
        skipped, beside = ["_", ".", METADATA], folder / METADATA
        table = pyarrow.dataset.dataset(folder, format=kind, ignore_prefixes=skipped).to_table()
        while any(pa.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
        said = trees.attributes(request, json.loads(beside.read_bytes()) if beside.exists() else {})
        names = table.column_names
        return said | {n.replace(".", "/"): Stored.made(partial(to_numpy, table[n])) for n in names}


def _task(about: Mapping[str, Any], layouts: Mapping[str, Any]) -> TaskSpec | None:
    if not about.get("env_spec") or len(layouts) < len(NESTED):
        return None
    spec = json.loads(about["env_spec"])
    return TaskSpec(
        env=spec["id"],
        env_args=spec.get("kwargs") or {},
        max_episode_steps=spec.get("max_episode_steps"),
        success=None,
        **{NESTED[name]: spaces.to_json(spaces.from_json(each)) for name, each in layouts.items()},
    )
