"""Reading LeRobot's dataset folders, versions 2 and 3.

`meta/info.json` lists the *features*, which are the columns of the Parquet files below `data/`.
Version 2 has one episode in each file, and version 3 has many.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from demograft.base import spaces
from demograft.base.errors import reading
from demograft.base.paths import natural_order
from demograft.formats import parquet
from demograft.formats.episodes import end_on_last_rows
from demograft.formats.images import NO_COLOUR, NOT_COLOUR
from demograft.formats.lerobot_videos import add_videos
from demograft.formats.names import NAMES, role_of, shown
from demograft.formats.parquet_images import add_images
from demograft.formats.parts import is_camera, is_image, listed_parts, only_images, without_group
from demograft.formats.source import WIDE_ROLES, Request, Source, spool

INFO, TASKS, OLD_TASKS = "meta/info.json", "meta/tasks.parquet", "meta/tasks.jsonl"
READ_FILES = ("*.parquet", "*.json", OLD_TASKS, "*.mp4")
VERSIONS = ("v2.", "v3.")
OBSERVATIONS = ("observation.state", "observation.environment_state")
WHOLE_OBSERVATION = "whole_observation"  # in our own datasets, if those two hold only a part
FEATURES = {  # by role. A feature of the step's outcome starts with "next.".
    "action": "action",
    "episode": "episode_index",
    "step": "frame_index",
    "timestamp": "timestamp",
    "task": "task_index",
    "reward": "next.reward",
    "end": "next.done",
    "terminated": "next.terminated",
    "truncated": "next.truncated",
    "success": "next.success",
}
BOOKKEEPING = ("timestamp", "index")


def is_folder(path: Path) -> bool:
    return (path / INFO).is_file()


def read(request: Request) -> Source:
    with reading(request.path / INFO, "LeRobot's description"):
        info = json.loads((request.path / INFO).read_bytes())
        version, features = str(info["codebase_version"]), info["features"]
    if not version.startswith(VERSIONS):
        raise request.refuse(
            f"is a LeRobot dataset of version {version}, and versions 2 and 3 are read. Convert it "
            "with LeRobot's own scripts, or upgrade demograft."
        )
    parts = sorted(request.path.glob("data/*/[!.]*.parquet"), key=natural_order)
    if not parts:
        raise request.refuse("has no Parquet files below data/. Download or copy it again.")
    images = [name for name, feature in features.items() if _is_image(name, feature)]
    names = _features_by_role(request, features, images)
    read = [name for each in names.values() for name in each]
    sizes = parquet.check_claims(request, parts, read)
    if "observation" not in request.keys and _has_one_state_twice(request, parts, names):
        names["observation"] = names["observation"][:1]
    columns = spool(request, parquet.blocks(request, parts, names))
    end_on_last_rows(columns)
    if "task" in columns:
        columns["task"] = _task_texts(request.path, columns["task"].ravel())

    images = [name for name in images if _is_image(name, features[name], is_camera)]
    source = Source(f"LeRobot {version}", columns, images=images, hashed=READ_FILES)
    for name in images:
        if features[name]["dtype"] != "video":
            add_images(request, source, name, parts, sizes)
        elif NO_COLOUR.search(name) or (features[name].get("info") or {}).get("video.is_depth_map"):
            source.missing[name] = NOT_COLOUR
        else:
            add_videos(request.path, info, name, source)
    source.ignored = [name for name in features if name not in (*read, *images, *BOOKKEEPING)]
    source.origin = {name: info[name] for name in ("fps", "robot_type") if info.get(name)}
    widths = {name: math.prod(features[name]["shape"]) for name in names["observation"]}
    if sum(widths.values()) == columns["observation"].shape[1]:
        source.observation_parts = without_group(widths)
    for role in ("observation", "action"):
        source.value_names[role] = _value_names({name: features[name] for name in names[role]})
    if (rows := columns["action"].shape[0]) != info.get("total_frames", rows):
        source.warnings.append(
            f"Its {INFO} counts {info['total_frames']:,} frames, and its files hold {rows:,}. "
            "Check that it was copied whole."
        )
    return source


def _value_names(features: Mapping[str, Any]) -> list[str]:
    """A name for each value of these features side by side, or none if no feature has names."""
    found = {name: flat_names(each.get("names"), each["shape"]) for name, each in features.items()}
    if not any(found.values()):
        return []
    widths = {name: math.prod(each["shape"]) for name, each in features.items()}
    return [each for name in found for each in found[name] or placeholders(name, widths[name])]


def placeholders(feature: str, width: int) -> list[str]:
    """What stands for the names of a feature that has none, beside one that has."""
    return [f"{feature}[{place}]" for place in range(width)]


def flat_names(names: Any, shape: Sequence[int]) -> list[str]:
    """A feature's `names` as one for each value, or none if they name something else, such as axes.

    They may be a list, lists within a list, `{"motors": [...]}`, or `{name: place}`.
    """
    if isinstance(names, dict):
        are_places = all(isinstance(each, int) for each in names.values())
        names = sorted(names, key=names.__getitem__) if are_places else list(names.values())
    groups = [each if isinstance(each, list) else [each] for each in names or ()]
    flat = [str(name) for group in groups for name in group]
    if len(shape) > 1 and [len(group) for group in groups] == list(shape):  # a list for each axis
        return [".".join(map(str, each)) for each in product(*groups)]
    if len(shape) == 2 and shape[0] > 1 and len(flat) == shape[1] > 2:  # of a matrix's columns
        return [f"{row}.{name}" for row in range(shape[0]) for name in flat]
    return flat if len(flat) == math.prod(shape) else []


def _is_image(name: str, feature: Mapping[str, Any], judge: Callable[..., bool] = is_image) -> bool:
    if feature["dtype"] in ("image", "video", "string") or name in (*OBSERVATIONS, "action"):
        return feature["dtype"] in ("image", "video")
    return judge(name, np.empty((0, *feature["shape"])))


def _has_one_state_twice(request: Request, parts: list[Path], names: dict[str, list[str]]) -> bool:
    """LeRobot's policies need both `OBSERVATIONS`, so a dataset with one state repeats it."""
    if tuple(names["observation"]) != OBSERVATIONS:
        return False
    first, second = (parquet.blocks(request, parts, {"observation": [n]}) for n in OBSERVATIONS)
    pairs = zip(first, second)
    return all(np.array_equal(a["observation"], b["observation"], equal_nan=True) for a, b in pairs)


def _features_by_role(
    request: Request, features: Mapping[str, Any], images: list[str]
) -> dict[str, list[str]]:
    """The user's keys come first, then LeRobot's names, and then those of any other format."""
    names = list(features)
    keys = {role: name for name in names if (role := role_of(name, {})) and name not in images}
    vectors = [n for n, each in features.items() if n not in images and each["dtype"] != "string"]
    for role in ("observation", "action"):
        if parts := [name for name in vectors if name.startswith(f"{role}.")]:
            keys.setdefault(role, ",".join(parts))
    if usual := _usual_observations(request, features):
        keys["observation"] = ",".join(usual)
    keys |= {role: name for role, name in FEATURES.items() if name in names} | dict(request.keys)
    if images and not keys.get("observation"):
        raise only_images(request, "observation", images)
    for role in (role for role in ("observation", "action") if not keys.get(role)):
        raise request.refuse(
            f"has no feature for the {role} among [{shown(names)}]. Say which it is with "
            f"--key {role}=NAME."
        )
    found = {k: listed_parts(request, k, keys[k], names, images) for k in NAMES if keys.get(k)}
    return {role: each if role in WIDE_ROLES else each[:1] for role, each in found.items()}


def _usual_observations(request: Request, features: Mapping[str, Any]) -> list[str]:
    """The parts of the task's own space, if the dataset has them, and else the two state vectors
    that LeRobot's policies read. One of those may be the task's whole observation by itself."""
    if WHOLE_OBSERVATION in features:
        return [WHOLE_OBSERVATION]
    own = spaces.leaf_names(request.task.observations) if request.task else [""]
    if set(named := [f"observation.{part}" for part in own]) <= set(features):
        return named
    usual = [name for name in OBSERVATIONS if name in features]
    due = request.task and request.task.observation_size
    return [name for name in usual if math.prod(features[name]["shape"]) == due][-1:] or usual


def _task_texts(folder: Path, indices: np.ndarray) -> np.ndarray:
    """The sentence that describes each row's task, or None."""
    texts = {}
    if (folder / TASKS).is_file():
        with reading(folder / TASKS, "Parquet"), (folder / TASKS).open("rb") as file:
            frame = pd.read_parquet(file)
        texts = dict(zip(frame["task_index"], frame.get("task", frame.index)))
    elif (folder / OLD_TASKS).is_file():
        lines = filter(bytes.strip, (folder / OLD_TASKS).read_bytes().splitlines())
        texts = {each["task_index"]: each["task"] for each in map(json.loads, lines)}
    used, places = np.unique(indices, return_inverse=True)
    return np.array([texts.get(each) for each in used.tolist()], object)[places]
