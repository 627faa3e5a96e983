"""Observations and actions that a file holds in parts, such as `actions/move` and `actions/aim`.

They are joined by name in the order of the task's space, whatever the file's own order.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from gymnasium import Space

from demograft.base import spaces
from demograft.formats.names import match_keys, role_of
from demograft.formats.source import Column, Request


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


def named_columns(
    request: Request, names: Iterable[str], get: Callable[[str], Column]
) -> tuple[dict[str, Column], list[str]]:
    """For files of named arrays: the columns by role, and the names that have none."""
    listed, joined = list(names), {}
    for stem in dict.fromkeys(name.partition("/")[0] for name in listed if "/" in name):
        if stem not in listed and (space := nested_space(request, stem)) is not None:
            parts = [f"{stem}/{leaf}" for leaf in spaces.leaf_names(space, "/")]
            if missing := [part for part in parts if part not in listed]:
                raise request.refuse(f"has no {missing[0]!r}, which the task's space has. Add it.")
            joined[stem] = _join(request, space, {part: get(part) for part in parts})
            listed = [name for name in listed if name not in parts]
    found, ignored = match_keys(request, [*listed, *joined])
    return {role: joined.get(name) or get(name) for role, name in found.items()}, ignored


def _join(request: Request, space: Space, parts: dict[str, Column]) -> Joined:
    rows = next(iter(parts.values())).shape[:1] or (0,)
    for (name, part), leaf in zip(parts.items(), spaces.leaves(space)):
        if part.shape[:1] != rows or math.prod(part.shape[1:]) != spaces.width(leaf):
            raise request.refuse(
                f"{name} has shape {part.shape}. Give it {rows[0]:,} rows of {leaf}."
            )
    dtype = np.result_type(np.float32, *(part.dtype for part in parts.values()))
    return Joined(list(parts.values()), (rows[0], spaces.width(space)), dtype)
