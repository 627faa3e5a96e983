"""Writing a Minari dataset of version 0.5, as HDF5."""

import json
import os
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.outputs import output_folder
from demograft.base.progress import log
from demograft.formats import hdf5
from demograft.formats.minari import MAIN_DATA, METADATA, REPEATED, WRITTEN_VERSION
from demograft.formats.writers.rows import FURTHER, Exported, by_episode

NAMESPACE_METADATA = "namespace_metadata.json"


def write(rows: Exported, out: Path, env_spec: str | None) -> None:
    task, path = rows.task, rows.table.path
    if "reward" not in rows.columns:
        raise DemograftError(f"{path}: has no rewards, which Minari needs. Export it as csv.")
    if not rows.survey.is_complete:
        log.warning(
            "Minari needs each episode's final observation. Where that is unknown, the last one is "
            "repeated, and the episode has the attribute %s.", REPEATED,
        )  # fmt: skip
    with output_folder(out, "minari") as draft:
        (folder := draft.folder / "data").mkdir()
        count, steps, numbers = 0, 0, spaces.without_images(task.observations)
        with hdf5.new_file(folder / MAIN_DATA, rows.about, track_order=True) as file:
            for episode in by_episode(rows.batches([*rows.columns, "final_observation"])):
                group, size = file.create_group(f"episode_{count}"), len(episode["action"])
                group.attrs.update(id=count, total_steps=size)
                seen = np.vstack([episode["observation"], episode["final_observation"][-1:]])
                if np.isnan(seen[-1]).any():
                    seen[-1], group.attrs[REPEATED] = seen[-2], True
                if seed := episode.get("seed", [""])[0]:
                    group.attrs["seed"] = int(seed) if int(seed) < 2**64 else seed
                _put(group, "observations", spaces.unflatten(numbers, seen))
                _put(group, "actions", spaces.unflatten(task.actions, episode["action"]))
                group["rewards"] = episode["reward"].astype(np.float64)
                group["terminations"] = episode["terminated"]
                group["truncations"] = episode["truncated"]
                infos = group.create_group("infos")
                infos.update({k: _with_last_entry(episode[k]) for k in FURTHER if k in episode})
                for camera in rows.cameras:
                    camera.store(infos, f"{camera.plain}_image", rows.episodes[count], repeats=1)
                count, steps = count + 1, steps + size
        about = {
            "dataset_id": dataset_id(out),
            "data_format": "hdf5",
            "minari_version": WRITTEN_VERSION,
            "total_episodes": count,
            "total_steps": steps,
            "jpeg_encoding": False,
            "observation_space": json.dumps(spaces.to_json(numbers)),
            "action_space": json.dumps(task.action_space),
            **({"env_spec": env_spec} if env_spec else {}),
        }
        (folder / METADATA).write_text(json.dumps(about))


def _with_last_entry(values: np.ndarray) -> np.ndarray:
    """Infos have an entry for the final observation too: NaN, or else the last step's again."""
    last = np.full_like(values[-1:], np.nan) if values.dtype.kind == "f" else values[-1:]
    return hdf5.storable(np.concatenate([values, last]))


def _put(group: h5py.Group, name: str, value: Any) -> None:
    if isinstance(value, tuple):
        value = {f"_index_{place}": part for place, part in enumerate(value)}
    if not isinstance(value, dict):
        group[name] = value
        return
    for key, part in value.items():
        _put(group.require_group(name), key, part)


def dataset_id(folder: Path) -> str:
    """The id of a dataset in `folder`. Folders between it and Minari's root are its namespace."""
    folder = folder.resolve()
    setting = os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets"
    root = Path(setting).expanduser().resolve()
    if root not in folder.parents:  # another root shows by its name, or by its namespaces' files
        usual = (each for each in folder.parents if each.parts[-2:] == (".minari", "datasets"))
        plain = (each for each in folder.parents if not (each / NAMESPACE_METADATA).exists())
        root = next(usual, None) or next(plain)
    name = "/".join(re.sub(r"[^\w-]", "-", part) for part in folder.relative_to(root).parts)
    return name if re.search(r"-v\d+$", name) else f"{name}-v0"
