"""Writing a robomimic file, with the filter keys and the range of actions that it trains on."""

import json
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from demograft.base import spaces
from demograft.base.outputs import output_file
from demograft.base.paths import natural_order
from demograft.base.progress import log
from demograft.formats import hdf5
from demograft.formats.robomimic import PART_ORDER, RECORDED_MODEL, STATES, UNSCALED
from demograft.formats.source import FILTER_KEYS
from demograft.formats.writers.cameras import Camera
from demograft.formats.writers.rows import FURTHER, Exported, by_episode
from demograft.trajectories.frames import NEXT
from demograft.trajectories.models import MODEL_FILE, read_model, stored_models
from demograft.trajectories.schema import STATE_COLUMNS, Rows

GYM = 2  # robomimic's number for that kind of environment
FLAT = "flat"  # its name for an observation that has no parts
PROPRIO = "proprio"  # ours for the columns that a robot would know
VALID_SHARE = 0.1  # as in its own script that splits a dataset
ATTRIBUTES = ("episode_id", "source_file", "source_episode", "seed")
NAMES = {  # of a demo's datasets
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
    **{name: name for name in (*FURTHER, "final_observation", UNSCALED)},
}


class Playback(NamedTuple):
    """What robomimic needs to make a robosuite task, and to play its episodes."""

    env_args: dict[str, Any]
    episodes: Iterator[tuple[Rows, str]]  # the states and the model, if not the table's own


def write(rows: Exported, out: Path, mask: str | None, playback: Playback | None = None) -> None:
    """Demos are numbered from 0, and any filter key `mask` names them all."""
    task, scaling = rows.task, _action_scaling(rows)
    names = NAMES if task.is_named else NAMES | {"simulator_state": STATES}
    ends = np.cumsum([spaces.width(leaf) for leaf in spaces.leaves(task.observations)])
    parts = [name.replace("/", ".") or FLAT for name in spaces.leaf_names(task.observations)]
    known, models = _unused(PROPRIO, parts), stored_models(rows.table.path)
    if rows.state and playback:
        log.warning("robomimic's rollouts lack obs/%s. Train on the robot's own keys.", known)
    elif rows.state:
        log.info("The columns of --state are obs/%s. Name it among the low_dim keys.", known)
    images = _image_keys(rows, {f"obs/{part}" for part in (*parts, known)})
    with output_file(out) as path, hdf5.new_file(path, rows.about) as file:
        data, listed = file.create_group("data"), dict[str, str | None]()
        batches = rows.transitions("next_obs", *ATTRIBUTES, MODEL_FILE, FILTER_KEYS)
        for number, episode in enumerate(by_episode(batches)):
            demo, size = data.create_group(f"demo_{number}"), len(episode["action"])
            said = {name: episode[name][0] for name in ATTRIBUTES if name in episode}
            demo.attrs.update({k: v for k, v in said.items() if v not in (None, "")})
            demo.attrs["num_samples"] = size
            states, xml = next(playback.episodes) if playback else ({}, "")
            episode |= states
            demo.attrs.update({MODEL_FILE: xml} if xml else {})
            if model := models.get(episode.get(MODEL_FILE, [""])[0]):
                demo.attrs[RECORDED_MODEL if xml else MODEL_FILE] = read_model(model)
            listed[f"demo_{number}"] = episode.get(FILTER_KEYS, [None])[0]
            for role, group in (("observation", "obs"), ("next_observation", "next_obs")):
                values = np.split(episode[role], ends[:-1], axis=1) if role in episode else []
                demo.update({f"{group}/{part}": each for part, each in zip(parts, values)})
                if rows.state and role in episode:
                    demo[f"{group}/{known}"] = episode[role][:, rows.state]
            for key, camera in images.items():
                camera.store(demo, key, rows.episodes[number])
            if task.is_named and episode.keys() >= {"qpos", "qvel"}:
                # As MuJoCo's states are flattened there: the time, which few tables have, is first.
                time = episode["simulator_state"][:, :1] if playback else np.zeros((size, 1))
                demo[STATES] = np.hstack([time, episode["qpos"], episode["qvel"]])
            elif task.is_named and "simulator_state" in episode:
                demo[STATES] = episode["simulator_state"]
            if playback and rows.has_other_parts:  # so that `load` makes the task's observations
                episode = {k: v for k, v in episode.items() if k not in STATE_COLUMNS}
            if scaling:
                scaled = (episode["action"] - scaling["action_offset"]) / scaling["action_scale"]
                episode |= {UNSCALED: episode["action"], "action": scaled.astype(np.float32)}
            demo.update({names[k]: hdf5.storable(episode[k]) for k in names if k in episode})
            demo["dones"] = (np.arange(size) == size - 1).astype(np.int64)
        as_gym = {"env_name": task.env, "type": GYM, "env_kwargs": task.env_args}
        env_args = playback.env_args if playback else rows.origin.get("env_args", as_gym)
        data.attrs.update(scaling, total=rows.count, env_args=json.dumps(env_args))
        data.attrs[PART_ORDER] = json.dumps(parts)
        _write_filter_keys(file, mask, listed)


def _image_keys(rows: Exported, taken: set[str]) -> dict[str, Camera]:
    """Only a file's own `next_obs` has a frame after an episode's last action."""
    cameras, keys = {each.name: each for each in rows.cameras}, dict[str, Camera]()
    for name, camera in ((k, v) for k, v in cameras.items() if not k.startswith(NEXT)):
        key = _unused(camera.key(r"obs/[\w-]+", "obs/{}_image"), {*taken, *keys})
        keys[key] = camera
        if NEXT + name in cameras:
            keys[f"next_{key}"] = cameras[NEXT + name]
        elif rows.survey.is_complete:
            log.info("There is no next_%s, which only offline RL needs.", key)
    return keys


def _unused(name: str, taken: Container[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _write_filter_keys(file: h5py.File, mask: str | None, listed: dict[str, str | None]) -> None:
    """`listed` has the filter keys that each demo came with. A file's own split is kept, and the
    demos of files that had none are trained on."""
    keys = defaultdict[str, list[str]](list)
    for demo, text in listed.items():
        for key in json.loads(text) if text else ():
            keys[key].append(demo)
    if mask or not keys.keys() & filter_key_names(None):
        add_filter_keys(file, mask, listed, set(keys.get("valid", ())))
    if keys.keys() & filter_key_names(None):
        keys["train"] += [demo for demo, text in listed.items() if not text]
    for key, demos in keys.items():
        if f"mask/{key}" not in file:
            file[f"mask/{key}"] = np.array([demo.encode() for demo in demos], bytes)


def _action_scaling(rows: Exported) -> dict[str, np.ndarray]:
    """robomimic's actors end in tanh, so they need actions within ±1.

    The task's action is `action_scale` × the scaled one + `action_offset`. Nothing is scaled for a
    task whose own bounds are within ±1, since its clipping agrees with tanh's.
    """
    low, high = np.array([rows.survey.lowest_action, rows.survey.highest_action], np.float64)
    exceeds = ((low < -1) | (high > 1)) & ~spaces.discrete_columns(rows.task.actions)
    if not exceeds.any():
        return {}
    if np.abs(spaces.bounds(rows.task.actions))[:, exceeds].max() <= 1:
        log.warning(
            "Some recorded actions exceed the task's bounds, and so robomimic's ±1. To train on "
            "them, set its action normalization to min_max. --values simulated writes them clipped."
        )
        return {}
    log.warning(
        "robomimic needs actions within ±1, so `actions` is scaled by the attributes action_scale "
        "and action_offset. For its rollouts, set train.action_keys to %s, which has the task's "
        "own units, with the normalization min_max.", UNSCALED,
    )  # fmt: skip
    scale = np.where(exceeds & (high > low), (high - low) / 2, 1)
    return {"action_scale": scale, "action_offset": np.where(exceeds, (high + low) / 2, 0)}


def filter_key_names(mask: str | None) -> list[str]:
    """Of the training demos, of the validation demos, and of both."""
    return [f"{mask}_train", f"{mask}_valid", mask] if mask else ["train", "valid"]


def add_filter_keys(
    file: h5py.File, mask: str | None, demos: Iterable[str], held_out: Collection[str] = ()
) -> None:
    """robomimic refuses to validate on a demo that it trains on. Those that are `held_out` already
    stay so, unless they are all or none of the `demos`."""
    names = np.array(sorted(demos, key=natural_order), object)
    is_valid = np.array([name in held_out for name in names])
    if is_valid.all() or not is_valid.any():
        count = min(len(names) - 1, max(1, round(VALID_SHARE * len(names))))
        is_valid = np.random.default_rng(0).permutation(len(names)) < count
    for key, chosen in zip(filter_key_names(mask), (names[~is_valid], names[is_valid], names)):
        if len(chosen):
            file[f"mask/{key}"] = np.array([name.encode() for name in chosen])
        else:
            log.warning("One demo leaves none to validate on, so there is no mask/%s.", key)
