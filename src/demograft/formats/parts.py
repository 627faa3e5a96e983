"""Observations and actions that a file holds in parts, such as `actions/move` and `actions/aim`.

They are joined by name in the order of the task's space, whatever the file's own order. A key such
as `--key simulator_state=a,b,c` joins the arrays that it lists, in its own order.
"""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium import Space

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.formats.layouts import is_optional
from demograft.formats.names import match_keys, role_of, shown, tidy
from demograft.formats.source import SCENE, WIDE_ROLES, Column, Request

MAX_SCENE_WIDTH = 16
NOT_SCENE = re.compile(r"^metadata/")  # where D4RL keeps the weights of its policies


@dataclass(frozen=True)
class Joined:
    parts: list[Column]
    shape: tuple[int, int]
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        blocks = [np.asarray(part[rows]) for part in self.parts]
        return np.hstack([each.reshape(len(each), math.prod(each.shape[1:])) for each in blocks])


def nested_space(request: Request, name: str) -> Space | None:
    """The Tuple or Dict space whose values the array `name` holds, if any."""
    task, role = request.task, role_of(name, request.keys)
    if task is None or role not in ("observation", "next_observation", "action"):
        return None
    space = task.actions if role == "action" else task.observations
    return None if isinstance(space, spaces.Leaf) else space


class Named(NamedTuple):
    columns: dict[str, Column]  # by role
    names: dict[str, str]  # the file's name for each role
    ignored: list[str]  # the names that have no role


def named_columns(request: Request, names: Iterable[str], get: Callable[[str], Column]) -> Named:
    """The columns of a file of named arrays. `get` need not read an array to return it."""
    listed, joined = list(names), {}
    for stem in dict.fromkeys(name.partition("/")[0] for name in listed if "/" in name):
        if stem not in listed and (space := nested_space(request, stem)) is not None:
            parts = [f"{stem}/{leaf}" for leaf in spaces.leaf_names(space, "/")]
            if missing := [part for part in parts if part not in listed]:
                raise request.refuse(f"has no {missing[0]!r}, which the task's space has. Add it.")
            joined[stem] = _join(request, {part: get(part) for part in parts}, space)
            listed = [name for name in listed if name not in parts]
    used = set()
    for role, key in request.keys.items():
        if "," in key and role in WIDE_ROLES and key not in listed:
            parts = _listed_parts(request, role, listed)
            joined[key] = _join(request, {part: get(part) for part in parts})
            used.update(parts)
    found, ignored = match_keys(request, [*(n for n in listed if n not in used), *joined])
    columns = {k: joined.get(name) or get(name) for k, name in found.items() if not is_optional(k)}
    for role in filter(is_optional, found):
        with suppress(DemograftError, ValueError):  # it is not numbers
            columns[role] = get(found[role])
    for name in ignored if request.scenes else ():
        if not NOT_SCENE.search(name):
            with suppress(DemograftError, ValueError):  # it is not numbers, so it is no scene
                if is_scene(column := get(name)):
                    columns[SCENE + name] = column
    return Named(columns, found, ignored)


def is_scene(column: Column) -> bool:
    """Whether an array could hold a few numbers of the scene for each row."""
    shape = column.shape
    return column.dtype.kind == "f" and len(shape) == 2 and 0 < shape[1] <= MAX_SCENE_WIDTH


def _listed_parts(request: Request, role: str, names: list[str]) -> list[str]:
    """The arrays that a key such as `a,b,c` lists. Each may be given without its groups."""
    parts = []
    for wanted in filter(None, (tidy(each) for each in request.keys[role].split(","))):
        fitting = [name for name in names if tidy(name) == wanted] or [
            name for name in names if tidy(name).endswith(f"/{wanted}")
        ]
        if len(fitting) != 1:
            raise request.refuse(
                f"has {'several arrays' if fitting else 'no array'} named {wanted!r} among "
                f"[{shown(fitting or names)}]. Mend --key {role}=."
            )
        parts += fitting
    return parts


def _join(request: Request, parts: dict[str, Column], space: Space | None = None) -> Joined:
    rows = next(iter(parts.values())).shape[:1] or (0,)
    leaves = spaces.leaves(space) if space else [None] * len(parts)
    widths = [math.prod(part.shape[1:]) for part in parts.values()]
    for (name, part), leaf, width in zip(parts.items(), leaves, widths):
        if part.shape[:1] != rows or (leaf is not None and width != spaces.width(leaf)):
            raise request.refuse(
                f"{name} has shape {part.shape}. Give it {rows[0]:,} rows of {leaf or 'numbers'}."
            )
    dtype = np.result_type(np.float32, *(part.dtype for part in parts.values()))
    return Joined(list(parts.values()), (rows[0], sum(widths)), dtype)
