"""Minari datasets, versions 0.4 and 0.5, stored as HDF5, Arrow or Parquet."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset

from demograft.base import spaces
from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.base.spec import TaskSpec
from demograft.formats import hdf5
from demograft.formats.images import is_image
from demograft.formats.layouts import at_first_row, join_episodes
from demograft.formats.names import INITIAL_STATE, LABEL_ROLES
from demograft.formats.parts import Named, named_columns
from demograft.formats.source import SCENE, Request, Source
from demograft.trajectories.schema import STATE_COLUMNS, Rows, to_numpy

MAIN_DATA, METADATA = "main_data.hdf5", "metadata.json"
NAMESPACE_METADATA = "namespace_metadata.json"
WRITTEN_VERSION = "0.5.0"
NESTED = {"observations": "observation_space", "actions": "action_space"}


def data_folder(path: Path) -> Path | None:
    """Given a dataset's folder, its `data` folder or a file in that."""
    folders = [path.parent] if path.name in (MAIN_DATA, METADATA) else [path / "data", path]
    for folder in folders:
        if (folder / MAIN_DATA).is_file() or (folder / "0" / METADATA).is_file():
            return folder
    return None


def read(request: Request) -> Source:
    folder = data_folder(request.path)
    main = request.path if folder is None else folder / MAIN_DATA
    beside = main.with_name(METADATA)
    about = json.loads(beside.read_bytes()) if folder and beside.exists() else {}
    if main.exists():
        file = hdf5.open_file(request, main)
        about = {**file.attrs, **about}  # version 0.4 keeps it in the attributes
        names = _hdf5_names(file)
        stored = _hdf5_episodes(request, file, names)
    else:
        names = sorted(
            (each.name for each in main.parent.iterdir() if each.name.isdecimal()), key=int
        )
        stored = _arrow_episodes(main.parent, about.get("data_format", "arrow"), names)
    layouts = {name: json.loads(about[key]) for name, key in NESTED.items() if key in about}
    if request.keys.get("observation", "observations") != "observations" or (
        request.task is None and _has_images(layouts.get("observations", {}))
    ):  # only some of the parts are read, so the dataset's own space no longer describes them
        layouts.pop("observations", None)
    for name, layout in layouts.items():  # the same parts are read in the task's own order
        due = getattr(request.task, NESTED[name], layout)
        if "subspaces" in due and set(_leaf_names(name, due)) == set(_leaf_names(name, layout)):
            layouts[name] = due
    source = Source("Minari", {}, task=_task(about, layouts), wrappers=_wrappers(about))
    source.episode_names = names
    # Minari 0.5.0 itself wrote no `jpeg_encoding`, so only our exports have both of these.
    ours = about.get("minari_version") == WRITTEN_VERSION and about.get("jpeg_encoding") is False
    # A task's own infos may use the words of our labels, with another meaning.
    unnamed = {} if ours else {f"infos/{role}": role for role in LABEL_ROLES}
    unnamed = {name: role for name, role in unnamed.items() if role not in request.keys}
    flat_request = replace(request, task=None)  # the parts of its spaces are joined here

    def episodes() -> Iterator[Rows]:
        count = 0
        for count, arrays in enumerate(stored, 1):  # noqa: B007
            for name, layout in layouts.items():
                parts = [arrays.pop(leaf) for leaf in _leaf_names(name, layout)]
                arrays[name] = np.column_stack(
                    [np.reshape(each, (len(each), -1)) for each in parts]
                )
            read = [name for name in arrays if name not in unnamed]
            named = named_columns(flat_request, read, arrays.__getitem__, hdf5.image_names(arrays))
            source.images, source.observation_parts = named.images, named.observation_parts
            others = [*named.ignored, *(name for name in unnamed if name in arrays)]
            source.ignored += [name for name in others if name not in source.ignored]
            yield _aligned(named, ours)
        if count != about.get("total_episodes", count):
            raise request.refuse(
                f"has {count} of its {about['total_episodes']} episodes. Copy it again."
            )

    source.columns = join_episodes(request, episodes())
    return source


def _aligned(named: Named, ours: bool) -> Rows:
    """One entry for each step, and one more observation.

    Infos have an entry for the reset and one after each step, or only the latter. A state in them
    belongs to the step that follows it, and any other value to the step that led to it.
    """
    episode = {role: each[:] if each.shape else each for role, each in named.columns.items()}
    steps = len(episode["observation"]) - 1
    for role, values in episode.items():
        if role == "observation" or not values.ndim:
            continue
        is_state = role in (*STATE_COLUMNS, "timestamp") or role.startswith(SCENE)
        is_info = "infos/" in named.names.get(role, role)
        if len(values) == steps and is_state and "options/" not in named.names.get(role, role):
            episode[role] = np.concatenate([np.full(values[:1].shape, np.nan), values[:-1]])
        elif len(values) == steps + 1:  # Arrow also pads every column to this length
            episode[role] = values[1:] if is_info and not (is_state or ours) else values[:steps]
    return episode


def _wrappers(about: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    spec = json.loads(about.get("env_spec") or "{}")
    return {each["name"]: each["kwargs"] or {} for each in spec.get("additional_wrappers") or ()}


def _has_images(layout: Mapping[str, Any]) -> bool:
    """Whether some parts of a Dict or Tuple space are images."""
    parts = layout.get("subspaces", ())
    return any(
        _has_images(part) or is_image("", (0, *part.get("shape", ())), np.dtype(part.get("dtype")))
        for part in (parts.values() if isinstance(parts, dict) else parts)
    )


def _leaf_names(name: str, layout: Mapping[str, Any]) -> list[str]:
    parts = layout.get("subspaces")
    if parts is None:
        return [name]
    keyed = parts.items() if isinstance(parts, dict) else enumerate(parts)
    return [leaf for key, part in keyed for leaf in _leaf_names(f"{name}/{key}", part)]


def _hdf5_names(file: h5py.File) -> list[str]:
    return sorted(hdf5.members(file), key=lambda name: int(name.removeprefix("episode_")))


def _hdf5_episodes(request: Request, file: h5py.File, names: list[str]) -> Iterator[dict[str, Any]]:
    for name in names:
        arrays = {k: v for k, v in hdf5.datasets(file[name]).items() if v.shape}
        size = sum(each.nbytes for each in arrays.values())
        require_within(request.path, size, MAX_IN_MEMORY, "bytes in one episode")
        checked = {k.replace("/_index_", "/"): hdf5.checked(request, v) for k, v in arrays.items()}
        steps = len(arrays["rewards"]) if "rewards" in arrays else 0
        yield checked | _reset_arguments(file[name].attrs, steps)


def _reset_arguments(attributes: Mapping[str, Any], steps: int) -> Rows:
    """The seed and the initial state that an episode's reset was given, as arrays."""
    found = {}
    for name in attributes:
        if name == "seed" and isinstance(attributes[name], int | np.integer):
            found[name] = np.array(int(attributes[name]), object)  # a float would round it
        elif INITIAL_STATE.fullmatch(name.rpartition("/")[0]):
            with suppress(ValueError):  # it is not numbers
                found[name] = at_first_row(np.asarray(attributes[name], np.float64), steps)
    return found


def _arrow_episodes(folder: Path, kind: str, names: list[str]) -> Iterator[dict[str, Any]]:
    for episode in names:
        skipped = ["_", ".", METADATA]
        table = pyarrow.dataset.dataset(
            folder / episode, format=kind, ignore_prefixes=skipped
        ).to_table()
        while any(pa.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()
        arrays = {name.replace(".", "/"): to_numpy(table[name]) for name in table.column_names}
        beside = folder / episode / METADATA
        attributes = json.loads(beside.read_bytes()) if beside.exists() else {}
        yield arrays | _reset_arguments(attributes, len(table) - 1)


def _task(about: Mapping[str, Any], layouts: Mapping[str, Any]) -> TaskSpec | None:
    if not about.get("env_spec") or len(layouts) < len(NESTED):
        return None
    spec = json.loads(about["env_spec"])
    return TaskSpec(
        env=spec["id"],
        env_args=spec.get("kwargs") or {},
        max_episode_steps=spec.get("max_episode_steps"),
        **{NESTED[name]: spaces.to_json(spaces.from_json(each)) for name, each in layouts.items()},
    )


def dataset_id(folder: Path) -> str:
    """The id of a dataset in `folder`. Folders between it and Minari's root are its namespace."""
    folder = folder.resolve()
    root = (
        Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser().resolve()
    )
    if root not in folder.parents:  # another root shows by its name, or by its namespaces' files
        usual = (each for each in folder.parents if each.parts[-2:] == (".minari", "datasets"))
        plain = (each for each in folder.parents if not (each / NAMESPACE_METADATA).exists())
        root = next(usual, None) or next(plain)
    name = "/".join(re.sub(r"[^\w-]", "-", part) for part in folder.relative_to(root).parts)
    return name if re.search(r"-v\d+$", name) else f"{name}-v0"


def write(
    folder: Path, episodes: Iterable[Rows], task: TaskSpec, name: str, env_spec: str | None
) -> None:
    """Each episode has one more `observation` than steps."""
    (folder / "data").mkdir()
    count = steps = 0
    with (
        (folder / "data" / MAIN_DATA).open("w+b") as raw,
        h5py.File(raw, "w", track_order=True) as file,
    ):
        for episode in episodes:
            group, size = file.create_group(f"episode_{count}"), len(episode["action"])
            group.attrs.update(id=count, total_steps=size)
            _put(group, "observations", spaces.unflatten(task.observations, episode["observation"]))
            _put(group, "actions", spaces.unflatten(task.actions, episode["action"]))
            group["rewards"] = episode["reward"].astype(np.float64)
            group["terminations"], group["truncations"] = (
                episode["terminated"],
                episode["truncated"],
            )
            infos = group.create_group("infos")
            for role in sorted(episode.keys() & (*STATE_COLUMNS, "confidence", "count")):
                # The last entry belongs to the final observation, for which we keep none.
                infos[role] = np.concatenate(
                    [
                        episode[role],
                        np.full_like(episode[role][:1], 0 if role == "count" else np.nan),
                    ]
                )
            for role in sorted(episode.keys() & ("success", "variant_set", "variant")):
                infos[role] = hdf5.storable(np.append(episode[role], episode[role][-1:]))
            count, steps = count + 1, steps + size
    about = {
        "dataset_id": name,
        "data_format": "hdf5",
        "minari_version": WRITTEN_VERSION,
        "total_episodes": count,
        "total_steps": steps,
        "jpeg_encoding": False,
        "observation_space": json.dumps(task.observation_space),
        "action_space": json.dumps(task.action_space),
        **({"env_spec": env_spec} if env_spec else {}),
    }
    (folder / "data" / METADATA).write_text(json.dumps(about))


def _put(group: h5py.Group, name: str, value: Any) -> None:
    if isinstance(value, tuple):
        value = {f"_index_{place}": part for place, part in enumerate(value)}
    if not isinstance(value, dict):
        group[name] = value
        return
    for key, part in value.items():
        _put(group.require_group(name), key, part)
