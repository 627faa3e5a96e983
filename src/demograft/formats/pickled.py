"""A pickled list or dict of episodes, each a dict of arrays; or one dict of arrays."""

import io
import math
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from demograft.base import spaces
from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.base.paths import natural_order
from demograft.base.unpickle import Arrays, unpickle
from demograft.formats import trees
from demograft.formats.episodes import at_first_row, read_groups
from demograft.formats.names import (
    ANY_OF_SEVERAL,
    INITIAL_STATE,
    LABEL_ROLES,
    action_group,
    role_of,
)
from demograft.formats.parts import nested_space
from demograft.formats.source import Group, Request, Source, Stored

MAX_INFOS = 100  # keys that are read from a list of infos
STEP_ROLES = ("observation", "action", "reward")
MAX_DEPTH = 4  # of dicts within dicts
WRAPPERS = {"data", "episodes", "trajectories", "demos", "demonstrations"}  # of all the episodes


def read(request: Request, offset: int = 0) -> Source:
    size = request.path.stat().st_size
    require_within(request.path, size, MAX_IN_MEMORY, "bytes")
    file = io.BytesIO(request.path.read_bytes())
    file.seek(offset)
    arrays = Arrays(request.path, size)
    return from_content(request, arrays.plain(unpickle(file, request.path)), arrays, "pickle")


def from_content(request: Request, content: Any, arrays: Arrays, format: str) -> Source:
    """The source that an unpickled list or dict holds."""

    def group(episode: Any) -> Group:
        if not isinstance(episode := _by_key(arrays.plain(episode), arrays), dict):
            raise request.refuse("should hold a list of episodes, each a dict of arrays.")
        values = _by_name(request, episode, arrays)
        return {name: Stored.made(partial(arrays, each)) for name, each in values.items()}

    if _is_list_of_steps(request, content, arrays):
        content = _by_key(content, arrays)
    if not (episodes := _episodes(request, content, arrays)):
        return trees.read_tree(request, format, group(content))
    groups = ((name, group({} if _length(each) == 0 else each)) for name, each in episodes)
    return read_groups(request, Source(format), groups)


def _are_dicts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _by_key(value: Any, arrays: Arrays, most: int = MAX_INFOS) -> Any:
    """A list with a dict for each step as one dict of lists. Anything else stays as it is."""
    if not _are_dicts(value):
        return value
    keys = list(value[0])[:most]
    arrays.spend(len(keys) * len(value))
    return {key: [each.get(key) for each in value] for key in keys}


def _is_list_of_steps(request: Request, content: Any, arrays: Arrays) -> bool:
    """Whether a list's first and last dicts have one observation each, with one action and reward.

    A vector could also be an episode of single numbers, which a task's width tells, and without a
    task their being whole numbers, as a grid's cells are.
    """
    if not (_are_dicts(content) and len(content) > 1):
        return False
    widths = set()
    for item in (content[0], content[-1]):
        parts = defaultdict[str | None, list[Stored]](list)
        for name, value in _by_name(request, item, arrays).items():
            if (role := role_of(name.partition("/")[0], request.keys)) in STEP_ROLES:
                parts[role].append(Stored.made(partial(arrays, value)))
        seen, action, reward = (parts[role] for role in STEP_ROLES)
        vectors = [each for each in seen if len(each.shape) == 1 and each.dtype.kind == "f"]
        if not (vectors and action) or any(len(each.shape) > 1 for each in action):
            return False
        if any(math.prod(each.shape) > 1 for each in reward):
            return False
        widths.add(sum(math.prod(each.shape) for each in seen))
    due = request.task.observation_size if request.task else max(widths)
    return widths == {due} and due > 1


def _episodes(request: Request, content: Any, arrays: Arrays) -> list[tuple[str, Any]]:
    """The name, if any, and the dict of each episode, unless the arrays run through all of them."""

    def has_actions(value: Any) -> bool:
        keys = [key for key in value if isinstance(key, str)] if isinstance(value, dict) else []
        arrays.spend(len(keys))
        return any(action_group(key, request.keys) == "" for key in keys)

    if has_actions(content):
        return _split_columns(request, content, arrays)
    if isinstance(content, dict) and len(wrappers := content.keys() & WRAPPERS) == 1:
        content = arrays.plain(content[wrappers.pop()])
    if isinstance(content, list | tuple):
        return [("", each) for each in content]
    items = content.items() if isinstance(content, dict) else ()
    dicts = {str(arrays.plain(key)): value for key, value in items if isinstance(value, dict)}
    if has_actions(content) or not any(map(has_actions, dicts.values())):
        return []
    # A numbered dict is an episode even if it lacks actions, and so is never passed over.
    kept = [name for name, each in dicts.items() if name[-1:].isdigit() or has_actions(each)]
    return [(name, dicts[name]) for name in sorted(kept, key=natural_order)]


def _split_columns(
    request: Request, content: dict[Any, Any], arrays: Arrays
) -> list[tuple[str, Any]]:
    """The episodes of a dict that has, under each name, episodes that are numbered or that differ
    in length."""
    columns = {k: _plain(arrays, value) for k, value in content.items() if isinstance(k, str)}
    name = next((name for name in columns if role_of(name, request.keys) == "action"), None)
    if name is None or (nested_space(request, name) and isinstance(columns[name], dict)):
        return []
    for key, value in columns.items():
        if isinstance(value, dict):
            columns[key] = {str(arrays.plain(number)): each for number, each in value.items()}
    actions = columns[name]
    if isinstance(actions, dict) and all(map(str.isdecimal, actions)):
        places: dict[str, Any] = {number: number for number in sorted(actions, key=int)}
    elif isinstance(actions, list | tuple):
        lengths = {_length(arrays.plain(each)) for each in actions}
        are_episodes = len(lengths) > 1 and None not in lengths
        places = {str(number): number for number in range(len(actions)) if are_episodes}
    else:
        return []
    kept = {}
    for key, value in columns.items() if places else ():
        own = value.keys() if isinstance(value, dict) else range(_length(value) or 0)
        if len(own) == len(places) and all(place in own for place in places.values()):
            kept[key] = value
        elif role_of(key, request.keys) not in (None, *ANY_OF_SEVERAL):
            raise request.refuse(
                f"has {len(actions):,} episodes of actions, and {key!r} has others. "
                "Give one entry for each episode."
            )
    return [(n, {key: value[place] for key, value in kept.items()}) for n, place in places.items()]


def _plain(arrays: Arrays, value: Any) -> Any:
    """An array of text stays a stub, so that it is refused only if it has a role."""
    with suppress(ValueError):
        return arrays.plain(value)
    return value


def _length(value: Any) -> int | None:
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    return len(value) if is_sequence else None


def _by_name(request: Request, episode: dict[Any, Any], arrays: Arrays) -> dict[str, Any]:
    """An episode's values under flat names, such as `actions/aim` and `infos/qpos`."""
    named: dict[str, Any] = {}
    texts = {key: value for key, value in episode.items() if isinstance(key, str)}
    action = next((v for k, v in texts.items() if role_of(k, request.keys) == "action"), None)
    for key, value in texts.items():
        if INITIAL_STATE.fullmatch(key) and isinstance(value, dict):
            steps = _length(arrays.plain(action)) or 0
            for name, part in value.items():
                with suppress(ValueError):  # it is not numbers
                    named[f"{key}/{name}"] = at_first_row(arrays(part), steps)
        else:
            named |= _taken_apart(key, value, arrays, nested_space(request, key))
    return named


def _taken_apart(name: str, value: Any, arrays: Arrays, space: Space | None) -> dict[str, Any]:
    """The arrays in dicts within dicts, or in a list with a dict for each step. Only a task's
    `space` tells that a tuple holds parts too, and not numbers."""
    inner = dict(spaces.all_parts(space)) if isinstance(space, Dict | Tuple) else {}
    value = _plain(arrays, value)
    if isinstance(space, Tuple):
        is_listed = isinstance(value, list)
        value = [_by_place(each, space) for each in value] if is_listed else _by_place(value, space)
    value = _by_key(value, arrays, MAX_INFOS + len(inner))
    if not isinstance(value, dict) or not value or (name.count("/") >= MAX_DEPTH and not inner):
        return {name: value}
    arrays.spend(64 * len(value))
    found: dict[str, Any] = {}
    for key, part in value.items():
        # A user's own labels are not looked for here, as a task's infos may use the same words.
        if key in inner or not (inner or key in LABEL_ROLES):
            found |= _taken_apart(f"{name}/{key}", part, arrays, inner.get(key))
    return found


def _by_place(value: Any, space: Tuple) -> Any:
    fits = isinstance(value, list | tuple) and len(value) == len(space)
    return dict(enumerate(value)) if fits else value
