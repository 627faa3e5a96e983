"""HDF5 files that need little beyond `trees.py`: D4RL's flat ones, ManiSkill's and d3rlpy's."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from demograft.base.errors import reading
from demograft.formats import hdf5, trees
from demograft.formats.episodes import end_on_last_rows, read_groups
from demograft.formats.names import role_of
from demograft.formats.parts import METADATA
from demograft.formats.source import Request, Source, Stored

MANISKILL_STATES = "env_states"
D3RLPY_NAME = re.compile(r"(.+?)_(\d+)(?:_(\d+))?")


def read(request: Request, file: h5py.File) -> Source:
    if hdf5.member(file, "columns") and hdf5.member(file, "num_episodes"):
        return _read_d3rlpy(request, file)
    names: list[str] = []
    file.visit(names.append)
    names = [n for n in trees.numbered_groups(request, names) if isinstance(file[n], h5py.Group)]
    if not names:
        return _read_flat(request, file)
    if all(name.startswith("traj_") for name in names):
        return _read_maniskill(request, file, names)
    groups = ((name, hdf5.stored(request, file[name])) for name in names)
    return trees.read_numbered(request, Source("HDF5"), groups)


def _read_flat(request: Request, file: h5py.File) -> Source:
    arrays = hdf5.stored(request, file).items()
    # A single value, such as the `count` of episodes, describes the file and not its rows.
    kept = {k: v for k, v in arrays if v.shape or role_of(k, request.keys) in trees.ATTRIBUTE_ROLES}
    source = trees.read_flat(request, "flat HDF5", kept)
    source.ignored = [name for name in source.ignored if not name.startswith(METADATA)]
    return hdf5.with_description(request, source, file.attrs)


def _read_maniskill(request: Request, file: h5py.File, names: list[str]) -> Source:
    """Each episode has a group `traj_N`, and an entry in the JSON file beside this one."""
    source, listed = Source("ManiSkill"), maniskill_episodes(request.path)
    tops = {each.partition("/")[0] for each in hdf5.datasets(file[names[0]])}
    if MANISKILL_STATES in tops and "obs" not in tops and "observation" not in request.keys:
        request = replace(request, keys={**request.keys, "observation": MANISKILL_STATES})
        source.notes.append(f"The file has no obs, so its {MANISKILL_STATES} are the observations.")
    groups = (
        (name, trees.attributes(request, listed.get(name, {})) | hdf5.stored(request, file[name]))
        for name in names
    )
    return trees.read_numbered(request, source, groups)


def maniskill_episodes(path: Path) -> dict[str, dict[str, Any]]:
    """Each episode's seed and success. Version 2 has the latter in the last step's `info`."""
    if not (beside := path.with_suffix(".json")).is_file():
        return {}
    with reading(beside, "ManiSkill's JSON"):
        about = json.loads(beside.read_bytes())
        listed = about["episodes"] if isinstance(about, dict) and "env_info" in about else []
        return {f"traj_{each['episode_id']}": (each.get("info") or {}) | each for each in listed}


def _read_d3rlpy(request: Request, file: h5py.File) -> Source:
    """In version 2's dumps, episode 7 has `observations_7`, `actions_7`, `rewards_7` and one flag,
    `terminated_7`. Tuple observations are `observations_7_0`, `observations_7_1` and so on."""
    groups: dict[int, dict[str, Stored]] = defaultdict(dict)
    for name, array in hdf5.stored(request, file).items():
        if match := D3RLPY_NAME.fullmatch(name):
            column, episode, part = match.groups()
            groups[int(episode)][column if part is None else f"{column}/{part}"] = array
    if len(groups) != (total := int(hdf5.checked(request, file["num_episodes"])[()])):
        raise request.refuse(f"has {len(groups):,} of its {total:,} episodes. Copy it again.")
    source = read_groups(request, Source("d3rlpy"), ((str(n), groups[n]) for n in sorted(groups)))
    if "terminated" in source.columns and "truncated" not in request.keys:
        source.columns["truncated"] = source.columns["terminated"] == 0
        end_on_last_rows(source.columns)
    return source
