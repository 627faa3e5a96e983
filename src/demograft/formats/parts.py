"""Observations and actions that a file holds in parts, such as `actions/move` and `actions/aim`.

They are joined by name in the order of the task's space, whatever the file's own order. Where the
task has no such space, all the parts that are not images are joined in the order of their names. A
key such as `--key observation=a,b,c` joins the arrays or groups that it lists, in its own order.
Images are told by their names and shapes, so that none is read here.
"""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import Space

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.paths import natural_order
from demograft.formats.images import IMAGE, NO_CAMERA, NOT_COLOUR, ImageArray, leading_axes
from demograft.formats.names import match_keys, role_of, shown, tidy
from demograft.formats.source import (
    SCENE,
    WIDE_ROLES,
    Column,
    Group,
    Request,
    Source,
    Stored,
    is_optional,
    length,
    width,
)

MAX_SCENE_WIDTH = 16
METADATA = "metadata/"  # where D4RL keeps the weights of its policies
SEPARATORS = "/."  # between a group's name and its part's: HDF5's, and LeRobot's
IMAGE_WORDS = re.compile(  # the last are the matrices of ManiSkill's cameras
    r"image|img|rgb|depth|pixel|segmentation|video|point_?cloud|(sensor|camera)_param", re.I
)
SMALLEST_SIDE = 16  # of an image of floats whose name does not say that it is one
LARGEST_MATRIX = 256  # values in a row that is a matrix of numbers, such as a list of poses


@dataclass(frozen=True)
class Joined:
    parts: list[Column]
    shape: tuple[int, int]
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        blocks = [np.asarray(part[rows]) for part in self.parts]
        return np.hstack([each.reshape(len(each), width(each)) for each in blocks])


def is_image(name: str, array: Column, by_size: bool = True) -> bool:
    """Whether an array with a row for each step holds pictures, depth maps or point clouds."""
    axes, is_bytes = len(array.shape), array.dtype == np.uint8
    if axes == 3:
        is_large = by_size and width(array) > LARGEST_MATRIX
        return is_bytes or is_large or bool(IMAGE_WORDS.search(name))
    is_encoded = array.dtype.kind in "OSV" or (is_bytes and axes == 2)  # such as JPEG
    return axes > 3 or (is_encoded and bool(IMAGE_WORDS.search(name)))


def is_camera(name: str, array: Column) -> bool:
    """`is_image`, without the large arrays of other numbers, such as every body's pose."""
    has_sides = len(array.shape) > 3 and sorted(array.shape[-3:])[1] >= SMALLEST_SIDE
    return is_image(name, array) and bool(
        has_sides or array.dtype == np.uint8 or IMAGE_WORDS.search(name)
    )


def only_images(request: Request, role: str, names: list[str]) -> DemograftError:
    return request.refuse(
        f"has only images or videos for the {role} ({shown(names)}), which needs numbers. "
        f"Name a vector of them with --key {role}=NAME."
    )


def nested_space(request: Request, name: str) -> Space | None:
    """The Tuple or Dict space whose values the array `name` holds, if any."""
    task, role = request.task, role_of(name, request.keys)
    if task is None or role not in ("observation", "next_observation", "action"):
        return None
    space = task.actions if role == "action" else task.observations
    return None if isinstance(space, spaces.Leaf) else space


def named_columns(request: Request, arrays: Group) -> Source:
    """A source with the `arrays` that have a role. An image is opened only if it has one itself."""
    listed, joined = list(arrays), {}
    images = [name for name, each in arrays.items() if is_image(name, each)]

    def get(name: str) -> Column:
        try:
            return arrays[name].open()
        except ValueError as error:
            raise request.refuse(
                f"{name!r} is no array of numbers ({error}). Give every step the same shape, or "
                "choose other arrays with --key."
            ) from error

    for stem in _groups(listed):
        is_picked = "observation" in request.keys and role_of(stem, {}) == "next_observation"
        space = None if is_picked else nested_space(request, stem)
        if stem not in listed and space is not None:
            parts = [f"{stem}/{leaf}" for leaf in spaces.leaf_names(space, "/")]
            if missing := [part for part in parts if part not in listed]:
                raise request.refuse(f"has no {missing[0]!r}, which the task's space has. Add it.")
            joined[stem] = join_parts(request, {part: get(part) for part in parts}, space)
            listed = [name for name in listed if name not in parts]
    chosen = _chosen_parts(request, listed, images, [*listed, *joined])
    keys = {role: request.keys.get(role) or ",".join(parts) for role, parts in chosen.items()}
    for role, parts in chosen.items():
        joined[keys[role]] = join_parts(request, {part: get(part) for part in parts})
    used = {part for parts in chosen.values() for part in parts}
    others = [name for name in listed if name not in used]
    found = match_keys(replace(request, keys={**request.keys, **keys}), [*others, *joined])
    source = Source(names=found)
    for role, name in found.items():
        with suppress(DemograftError) if is_optional(role) else nullcontext():  # it is not numbers
            source.columns[role] = joined.get(name) or get(name)
    for name in (name for name in others if name not in found.values()):
        (source.images if is_camera(name, arrays[name]) else source.ignored).append(name)
        if request.scenes and _is_scene(name, arrays[name]):
            with suppress(DemograftError):  # the file does not hold what it claims
                source.columns[SCENE + name] = get(name)
    widths = {part: width(arrays[part]) for part in chosen.get("observation", ())}
    source.observation_parts = without_group(widths)
    for name in (name for name in source.images if not NO_CAMERA.search(name)):
        _add_camera(request, source, name, arrays[name])
    return source


def _add_camera(request: Request, source: Source, name: str, array: Stored) -> None:
    """Number the frames of `array`, unless it claims far more than there are steps."""
    if (axes := leading_axes(name, array.shape, array.dtype)) is None:
        source.missing[name] = NOT_COLOUR
    elif 0 < math.prod(axes) <= 2 * math.prod(source.columns["action"].shape[:2]):
        source.columns[IMAGE + name] = request.frames.number(name, ImageArray(array.open, axes))


def _is_scene(name: str, array: Stored) -> bool:
    """Whether an array could hold a few numbers of the scene for each row."""
    is_small = len(array.shape) == 2 and 0 < width(array) <= MAX_SCENE_WIDTH
    return is_small and array.dtype.kind == "f" and not name.startswith(METADATA)


def _split(name: str) -> tuple[str, str]:
    """The outermost group that a name is in, if any, and the rest of the name."""
    *group, rest = re.split(f"[{SEPARATORS}]", name, maxsplit=1)
    return "".join(group), rest


def _groups(names: Sequence[str], role: str | None = None) -> list[str]:
    """The outermost groups, or those of them that are named for `role`."""
    groups = dict.fromkeys(name.partition("/")[0] for name in names if "/" in name)
    return [group for group in groups if role in (None, role_of(group, {}))]


def without_group(widths: dict[str, int]) -> dict[str, int]:
    """The parts under their own names, if they are all in one group."""
    groups = {_split(name)[0] for name in widths}
    return {_split(k)[1]: v for k, v in widths.items()} if len(groups) == 1 else widths


def _chosen_parts(
    request: Request, names: list[str], images: Collection[str], whole: list[str]
) -> dict[str, list[str]]:
    """The arrays to join for each role that none of the `whole` arrays has by itself."""
    chosen, taken = {}, {role_of(name, request.keys) for name in whole}
    for role in (role for role in WIDE_ROLES if role not in taken):
        if (key := request.keys.get(role)) is None and role in ("observation", "action"):
            key = "".join(_groups(names, role)[:1])
        if key and ("," in key or _fitting(tidy(key), role, names)):
            chosen[role] = listed_parts(request, role, key, names, images)
    picked = [n for n in names if "/" in n and role_of(n, request.keys) == "observation"]
    seen = chosen.get("observation", picked)
    if seen and "next_observation" not in {*taken, *request.keys}:
        for group in _groups(names, "next_observation"):  # it has the same parts, if it has all
            parts = [f"{group}/{_split(part)[1]}" for part in seen]
            if set(parts) <= set(names):
                chosen["next_observation"] = parts
    return chosen


def _fitting(wanted: str, role: str, names: Sequence[str]) -> list[list[str]]:
    """The ways to read a name that the user gave, each as the arrays that it stands for."""
    if exact := [[name] for name in names if tidy(name) == wanted]:
        return exact
    starts = tuple(wanted.rstrip("/") + each for each in SEPARATORS)
    if members := [name for name in names if tidy(name).startswith(starts)]:
        return [sorted(members, key=natural_order)]
    own = [name for name in names if role_of(_split(name)[0], {}) == role]
    if members := [name for name in own if tidy(_split(name)[1]).startswith(starts)]:
        return [sorted(members, key=natural_order)]
    inner = [n for n in names if tidy(n).endswith(tuple(each + wanted for each in SEPARATORS))]
    return [[name] for name in [n for n in inner if n in own] or inner]


def listed_parts(
    request: Request, role: str, key: str, names: Sequence[str], images: Collection[str] = ()
) -> list[str]:
    """The arrays that a key such as `a,b,c` lists. Each is a group, or an array, whose own groups
    may be left out."""
    parts = []
    for wanted in filter(None, map(tidy, key.split(","))):
        if len(fitting := _fitting(wanted, role, names)) != 1:
            raise request.refuse(
                f"has {'several arrays' if fitting else 'no array'} named {wanted!r} among "
                f"[{shown([each[0] for each in fitting] or names)}]. Mend --key {role}=."
            )
        if not (numbers := [name for name in fitting[0] if name not in images]):
            raise only_images(request, role, fitting[0])
        parts += numbers
    return list(dict.fromkeys(parts))


def join_parts(request: Request, parts: dict[str, Column], space: Space | None = None) -> Joined:
    rows = length(next(iter(parts.values())))
    leaves = spaces.leaves(space) if space else [None] * len(parts)
    for (name, part), leaf in zip(parts.items(), leaves):
        if part.shape[:1] != (rows,) or (leaf is not None and width(part) != spaces.width(leaf)):
            raise request.refuse(
                f"{name} has shape {part.shape}. Give it {rows:,} rows of {leaf or 'numbers'}."
            )
        if part.dtype.kind not in "biuf":
            raise request.refuse(f"{name} is of type {part.dtype}. Choose other parts with --key.")
    dtype = np.result_type(np.float32, *(part.dtype for part in parts.values()))
    return Joined(list(parts.values()), (rows, sum(map(width, parts.values()))), dtype)
