"""Named arrays within named groups, as HDF5, zarr, `.npz` and a pickled dict all hold them.

Either each episode has a numbered group, such as `traj_3`, or each array runs through all of them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from posixpath import basename
from typing import Any

import numpy as np

from demograft.base.paths import natural_order
from demograft.formats import episodes
from demograft.formats.layouts import by_step, episode_ends, flatten_axes, is_stacked
from demograft.formats.names import action_group, role_of, tidy
from demograft.formats.parts import named_columns
from demograft.formats.source import (
    Column,
    Group,
    NoRows,
    Request,
    Source,
    Stored,
    is_optional,
    is_wide,
    length,
    spool,
)

EPISODE_WORDS = re.compile(r"traj|demo|ep", re.I)  # a group of another name may hold several
LENGTHS = re.compile(r"(episode|ep|traj|trajectory)_len(gth)?s?")
SPLITS = "indices"  # imitation's: the first row of each episode but the first
ATTRIBUTE_ROLES = ("success", "seed")
WORDS = {"true": True, "false": False}


def attributes(request: Request, values: Mapping[str, Any]) -> dict[str, Stored]:
    """What a group's attributes say of its episode, as arrays of one value."""
    found = {}
    for name in values:
        if (role := role_of(name, request.keys)) in ATTRIBUTE_ROLES and np.size(values[name]) == 1:
            value = np.ravel(np.array(values[name], object))[0]
            value = value.decode(errors="replace") if isinstance(value, bytes) else value
            value = WORDS.get(value.lower(), value) if isinstance(value, str) else value
            if isinstance(value, int | float | np.number | np.bool_) or str(value).isdecimal():
                # A float would round a seed.
                found[name] = Stored.of(np.array(value, object if role == "seed" else float))
    return found


def numbered_groups(request: Request, names: Iterable[str]) -> list[str]:
    """The groups that hold an episode each, in order. One that lacks actions, but is named like the
    others, is among them."""
    names = list(names)
    owners = {group for name in names if (group := action_group(name, request.keys)) is not None}
    numbered = [owner for owner in owners if re.search(r"\d", basename(owner))]
    if not numbered or owners & {"", "data"}:
        return []
    depth = min(owner.count("/") for owner in numbered) + 1
    kinds = {re.sub(r"\d+", "0", owner) for owner in numbered}
    groups = {"/".join(name.split("/")[:depth]) for name in names}
    return sorted(
        (each for each in groups if re.sub(r"\d+", "0", each) in kinds), key=natural_order
    )


def read_numbered(request: Request, source: Source, groups: Iterable[tuple[str, Group]]) -> Source:
    episodes.read_groups(request, source, groups)
    if all(EPISODE_WORDS.match(basename(name)) for name in source.episode_names):
        episodes.end_on_last_rows(source.columns)
    return source


def read_tree(request: Request, format: str, arrays: Group) -> Source:
    if not (numbered := numbered_groups(request, arrays)):
        return read_flat(request, format, arrays)
    groups, depth = defaultdict[str, dict[str, Stored]](dict), numbered[0].count("/") + 1
    for name, array in arrays.items():
        steps = name.split("/")
        groups["/".join(steps[:depth])]["/".join(steps[depth:])] = array
    return read_numbered(request, Source(format), ((name, groups[name]) for name in numbered))


def read_flat(request: Request, format: str, arrays: Group) -> Source:
    """Arrays that run through all episodes, whose ends are given by flags or by offsets."""
    if "data" in (owners := {action_group(n, request.keys) for n in arrays}) and "" not in owners:
        # diffusion_policy's layout, in which the groups say nothing of what an array is
        wrapper = re.compile(r"(^|(?<=,))\s*(data|meta)/")
        arrays = {wrapper.sub("", name): each for name, each in arrays.items()}
        request = replace(request, keys={k: wrapper.sub("", v) for k, v in request.keys.items()})
    actions = [each for name, each in arrays.items() if action_group(name, request.keys) == ""]
    if actions and episodes.is_empty(request, arrays):
        raise NoRows.of(request)
    edges, arrays = _edges(request, arrays, length(actions[0]) if actions else 0)
    source = replace(named_columns(request, arrays), format=format)
    columns, rows = source.columns, length(source.columns["action"])
    if edges:
        return episodes.join_episodes(request, source, _cut(request, columns, edges))
    if is_stacked(request, columns):
        return flatten_axes(request, source)
    if length(columns["observation"]) == rows + 1:  # the last observation is the final one
        source.columns = spool(request, [by_step(request, episodes.in_memory(request, columns))])
    elif "success" in columns and np.prod(columns["success"].shape) < rows:
        by_episode = np.ravel(episodes.in_memory(request, {"": columns.pop("success")})[""])
        is_one = request.one_episode and len(by_episode) == 1
        ends = episode_ends({} if is_one else columns, rows)
        if ends.sum() == len(by_episode) and by_episode.dtype.kind in "biuf":
            columns["success"] = np.zeros(rows)
            columns["success"][ends] = by_episode
        else:
            source.ignored.append(source.names.pop("success"))
    return source


def _edges(request: Request, arrays: Group, rows: int) -> tuple[list[int], Group]:
    """The row at which each episode starts and then `rows`, if arrays give them as offsets or
    lengths; and the other arrays."""
    edges, others = list[int](), dict(arrays)
    for name, array in arrays.items() if rows else ():
        role, count = role_of(name, request.keys), int(np.prod(array.shape))
        is_listed = role in ("end", "start") or LENGTHS.fullmatch(tidy(name)) or name == SPLITS
        if not is_listed or array.dtype.kind not in "iuf" or not array.shape or count >= rows:
            continue
        values = np.ravel(array.open()[:]).astype(np.int64).tolist()
        if role is not None and max(values, default=0) <= 1 and values != [0]:
            continue  # flags of the wrong length, which are refused as such
        if role == "end":  # each is the row after an episode, or else its last row
            found = [0, *(each + (values[-1] == rows - 1) for each in values)]
        elif role == "start" or name == SPLITS:
            found = [*[0] * (name == SPLITS), *values, rows]
        else:
            found = [0, *np.cumsum(values).tolist()]
        if found == sorted(found) and (found[0], found[-1]) == (0, rows):
            edges = edges or found
            del others[name]
        elif role is not None:
            raise request.refuse(
                f"{name!r} should ascend through its {rows:,} rows, but runs from {values[0]:,} to "
                f"{values[-1]:,}. If the recording was interrupted, cut the arrays to match."
            )
    return edges, others


def _cut(
    request: Request, columns: dict[str, Column], edges: list[int]
) -> Iterator[episodes.Episode]:
    """A column may have an entry for each step, for each episode, or both."""
    rows, count = edges[-1], len(edges) - 1
    narrow = episodes.in_memory(request, {k: v for k, v in columns.items() if not is_wide(k)})
    for number, (start, stop) in enumerate(pairwise(edges)):
        places = {
            count: slice(number, number + 1),
            rows + count: slice(start + number, stop + number + 1),
            rows: slice(start, stop),
        }
        arrays = {}
        for role, column in (columns | narrow).items():
            if (place := places.get(length(column))) is not None:
                arrays[role] = np.asarray(column[place])
            elif not is_optional(role):
                raise request.misshapen(f"{rows:,} actions in {count:,} episodes", role, column)
        yield replace(request, episode=str(number)), str(number), arrays
