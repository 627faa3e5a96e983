"""ManiSkill's trajectories: HDF5 with a group `traj_N` for each episode, and JSON beside it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from demograft.base.errors import reading
from demograft.formats import hdf5, trees
from demograft.formats.source import Group, Request, Source

STATES = "env_states"


def read(request: Request, file: h5py.File, names: list[str]) -> Source:
    source, listed = Source("ManiSkill"), listed_episodes(request.path)
    tops = {each.partition("/")[0] for each in hdf5.datasets(file[names[0]])}
    if STATES in tops and "obs" not in tops and "observation" not in request.keys:
        request = replace(request, keys={**request.keys, "observation": STATES})
        source.notes.append(f"The file has no obs, so its {STATES} are the observations.")

    def groups() -> Iterator[tuple[str, Group]]:
        for name in names:
            about = trees.attributes(request, listed.get(name, {}))
            yield name, about | hdf5.stored(request, file[name])

    return trees.read_numbered(request, source, groups())


def listed_episodes(path: Path) -> dict[str, dict[str, Any]]:
    """Each episode's seed and success. Version 2 has the latter in the last step's `info`."""
    if not (beside := path.with_suffix(".json")).is_file():
        return {}
    with reading(beside, "ManiSkill's JSON"):
        about = json.loads(beside.read_bytes())
        listed = about["episodes"] if isinstance(about, dict) and "env_info" in about else []
        return {f"traj_{each['episode_id']}": (each.get("info") or {}) | each for each in listed}
