"""robomimic's HDF5 files, which MimicGen and LIBERO write too, and robosuite without `obs/`.

Each episode is a group such as `data/demo_7`, whose `obs/` has the parts of the observation. A
*filter key* is a dataset `mask/NAME` with the names of some of those groups.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.formats import hdf5
from demograft.formats.episodes import end_on_last_rows, read_groups
from demograft.formats.names import shown
from demograft.formats.source import FILTER_KEYS, FLAT_STATES, Column, Request, Source
from demograft.trajectories.models import MODEL_FILE, pack

ROBOSUITE = 1  # robomimic's number for that kind of environment
STATES = "states"  # the simulator's, which is not the observation, as it is in other formats
PART_ORDER = "demograft_obs_order"  # the attribute in which our own files list the parts of `obs/`
UNSCALED = "actions_unscaled"  # in our own files, where `actions` had to be scaled to ±1
OWN_ARGUMENTS = "demograft_env_args"  # in our own files' `env_args`: the table's, as it spells them
RECORDED_MODEL = "recorded_model_file"  # in our own files, where `model_file` is today's
BARE_NOTE = f"The file has no obs/, so its {STATES} are the observations."
LIBERO_NOTE = (
    "LIBERO records each observation after its row's action. The rows are kept as they are stored, "
    "which is how LIBERO trains on them."
)


def is_dataset(file: h5py.File) -> bool:
    data = hdf5.member(file, "data", h5py.Group)
    return bool(data) and any(name.startswith("demo") for name in hdf5.subgroups(data))


def read(request: Request, file: h5py.File) -> Source:
    source, data = Source("robomimic"), file["data"]
    masks = filter_keys(request, file)
    names = _chosen_demos(request, hdf5.subgroups(data), masks, source)
    source.origin, is_robosuite = _origin(data.attrs)
    if "bddl_file_name" in data.attrs:
        source.notes.append(LIBERO_NOTE)
    keys = {role: key for role, key in request.keys.items() if role != "mask"}
    if "observation" not in keys and not any(hdf5.member(data[n], "obs") for n in names):
        keys["observation"] = STATES
        source.notes.append(BARE_NOTE)
    elif "observation" not in keys and PART_ORDER in data.attrs:
        keys["observation"] = ",".join(f"obs/{part}" for part in json.loads(data.attrs[PART_ORDER]))
    if "action_scale" in data.attrs and hdf5.member(data[names[0]], UNSCALED):
        keys.setdefault("action", UNSCALED)
    is_asked_for = any(STATES in map(str.strip, key.split(",")) for key in keys.values())
    keys.setdefault("observation", "obs")
    is_derived = PART_ORDER in data.attrs and hdf5.member(data[names[0]], "qpos")  # by our export
    if request.task is None and not is_derived and _have_states(data, names):
        if not is_asked_for:
            keys.setdefault("simulator_state", STATES)
        if role := next((role for role, key in keys.items() if key == STATES), None):
            source.origin[FLAT_STATES] = role

    keyed = replace(request, keys=keys)
    groups = ((name, hdf5.stored(keyed, data[name])) for name in names)
    columns = read_groups(keyed, source, groups).columns
    if "success" not in {*columns, *keys} and _pays_for_success(columns, is_robosuite):
        columns["success"] = columns["reward"]
    end_on_last_rows(columns)
    _add_descriptions(source, data, masks)
    return hdf5.with_description(request, source, file.attrs)


def _add_descriptions(source: Source, data: h5py.Group, masks: dict[str, set[str]]) -> None:
    """Give each row its demo's filter keys and the name of its model, if the file has any."""
    keys, models = [], list[str | None]()
    for name in source.episode_names:
        keys.append(json.dumps([key for key in masks if name in masks[key]]) if masks else None)
        xml = data[name].attrs.get(RECORDED_MODEL, data[name].attrs.get(MODEL_FILE))
        models.append(None)
        if isinstance(xml, str | bytes) and xml:
            packed = pack(xml if isinstance(xml, bytes) else xml.encode(errors="surrogateescape"))
            models[-1], source.models[packed[0]] = packed
    for role, texts in ((FILTER_KEYS, keys), (MODEL_FILE, models)):
        if any(texts):
            source.columns[role] = np.array(texts, object)[source.columns["episode"]]


def _chosen_demos(
    request: Request, names: list[str], masks: dict[str, set[str]], source: Source
) -> list[str]:
    """Every demo, or those of the filter key that `--key mask=NAME` names."""
    if wanted := request.keys.get("mask", "").removeprefix("mask/"):
        if wanted not in masks:
            raise request.refuse(
                f"has no filter key {wanted!r} among [{shown(list(masks))}]. Mend --key mask=."
            )
        if not (names := [name for name in names if name in masks[wanted]]):
            raise request.refuse(f"has none of the demos that mask/{wanted} names. Choose another.")
        text = f"Of the {len(masks[wanted]):,} demos that mask/{wanted} names, the file has"
        source.notes.append(f"{text} {len(names):,}. Only those are read.")
    elif masks:
        text = f"Filter keys: {shown(list(masks))}. Read only one with --key mask=NAME."
        source.notes.append(text)
    return names


def filter_keys(request: Request, file: h5py.File) -> dict[str, set[str]]:
    masks, group = {}, hdf5.member(file, "mask", h5py.Group)
    for name, dataset in (hdf5.datasets(group) if group else {}).items():
        require_within(request.path, dataset.nbytes, MAX_IN_MEMORY // 64, f"bytes in mask/{name}")
        listed = np.ravel(hdf5.checked(request, dataset)[()])
        masks[name] = {each.decode() for each in listed if isinstance(each, bytes)}
    return masks


def _origin(attributes: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """What an export needs of the file's attributes, and whether its task is robosuite's."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # they are missing or empty
        if "env_args" in attributes:
            about = json.loads(attributes["env_args"])
        else:  # robosuite's own file, which is given what robomimic's converter would give it
            about = {"type": ROBOSUITE, "env_kwargs": json.loads(attributes.get("env_info", "{}"))}
            about["env_kwargs"].pop("env_name", None)
            for key, name in (("env_name", "env"), ("env_version", "repository_version")):
                about[key] = np.asarray(attributes[name], str).item()
        origin = {"env_args": about}
        if isinstance(rate := about["env_kwargs"].get("control_freq"), int) and rate > 0:
            origin["fps"] = rate
        return origin, about.get("type") == ROBOSUITE
    return {}, False


def made_on(origin: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The name and the arguments of the robosuite task that a file or a table came from, if any."""
    about = origin.get("env_args", {})
    if about.get("type") != ROBOSUITE or not isinstance(about.get("env_name"), str):
        return None, {}
    own = about.get(OWN_ARGUMENTS)
    return about["env_name"], own if isinstance(own, dict) else about["env_kwargs"]


def _have_states(data: h5py.Group, names: list[str]) -> bool:
    """Whether every demo has a state for each action, and all of one width."""
    widths = set()
    for demo in (data[name] for name in names):
        states, actions = (hdf5.member(demo, name) for name in (STATES, "actions"))
        if actions and len(actions):  # an empty demo is left out
            fits = isinstance(states, h5py.Dataset) and states.shape[:-1] == (len(actions),)
            widths.add(states.shape[1] if fits else 0)
    return len(widths) == 1 and 0 not in widths


def _pays_for_success(columns: dict[str, Column], is_robosuite: bool) -> bool:
    """robosuite's sparse reward is 1 where the task is solved, and there `dones` is set too."""
    reward = columns.get("reward", np.zeros(0))
    if not (reward.any() and np.isin(reward, (0, 1)).all()) or "terminated" in columns:
        return False
    return is_robosuite or ("end" in columns and bool(columns["end"][reward == 1].all()))
