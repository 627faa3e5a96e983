"""A pickled list or dict of episodes, each a dict of arrays; or one dict of arrays."""

import io
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space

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
        if not isinstance(episode, dict):
            raise request.refuse("should hold a list of episodes, each a dict of arrays.")
        values = _by_name(request, episode, arrays)
        return {name: Stored.made(partial(arrays, each)) for name, each in values.items()}

    if not (episodes := _episodes(request, content, arrays)):
        return trees.read_tree(request, format, group(content))
    groups = ((name, group({} if _length(each) == 0 else each)) for name, each in episodes)
    return read_groups(request, Source(format), groups)


def _episodes(request: Request, content: Any, arrays: Arrays) -> list[tuple[str, Any]]:
    """The name, if any, and the dict of each episode, unless the arrays run through all of them."""

    def has_actions(value: Any) -> bool:
        keys = [key for key in value if isinstance(key, str)] if isinstance(value, dict) else []
        arrays.spend(len(keys))
        return any(action_group(key, request.keys) == "" for key in keys)

    if has_actions(content):
        return [("", each) for each in _split_ragged(request, content, arrays)]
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


def _split_ragged(request: Request, content: dict[Any, Any], arrays: Arrays) -> list[Any]:
    """The episodes of a dict with a list of episodes under each name, if their lengths differ."""
    lists = {name: arrays.plain(value) for name, value in content.items() if isinstance(name, str)}
    actions = next((v for k, v in lists.items() if role_of(k, request.keys) == "action"), None)
    if not isinstance(actions, list | tuple):
        return []
    lengths = {_length(arrays.plain(each)) for each in actions}
    if len(lengths) < 2 or None in lengths:
        return []
    for name, value in lists.items():
        if role_of(name, request.keys) not in (None, *ANY_OF_SEVERAL) and _length(value) != len(
            actions
        ):
            raise request.refuse(
                f"has {len(actions):,} episodes of actions, and {name!r} has another number. "
                "Give one entry for each episode."
            )
    kept = {name: value for name, value in lists.items() if _length(value) == len(actions)}
    return [{name: value[i] for name, value in kept.items()} for i in range(len(actions))]


def _length(value: Any) -> int | None:
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    return len(value) if is_sequence else None


def _by_name(request: Request, episode: dict[Any, Any], arrays: Arrays) -> dict[str, Any]:
    """An episode's values under flat names, such as `actions/aim` and `infos/qpos`."""
    named: dict[str, Any] = {}
    texts = {key: value for key, value in episode.items() if isinstance(key, str)}
    action = next((v for k, v in texts.items() if role_of(k, request.keys) == "action"), None)
    for key, value in texts.items():
        if (space := nested_space(request, key)) is not None:
            named |= _in_parts(key, value, space, arrays)
        elif INITIAL_STATE.fullmatch(key) and isinstance(value, dict):
            steps = _length(arrays.plain(action)) or 0
            for name, part in value.items():
                with suppress(ValueError):  # it is not numbers
                    named[f"{key}/{name}"] = at_first_row(arrays(part), steps)
        else:
            named |= _taken_apart(key, value, arrays)
    return named


def _taken_apart(name: str, value: Any, arrays: Arrays) -> dict[str, Any]:
    """The arrays in dicts within dicts, or in a list with a dict for each step."""
    value = arrays.plain(value)
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        keys = list(value[0])[:MAX_INFOS]
        arrays.spend(len(keys) * len(value))
        value = {key: [each.get(key) for each in value] for key in keys}
    if not isinstance(value, dict) or not value or name.count("/") >= MAX_DEPTH:
        return {name: value}
    arrays.spend(64 * len(value))
    # A user's own labels are not looked for here, as a task's infos may use the same words.
    parts = [
        _taken_apart(f"{name}/{k}", v, arrays) for k, v in value.items() if k not in LABEL_ROLES
    ]
    return {name: each for part in parts for name, each in part.items()}


def _in_parts(name: str, value: Any, space: Space | None, arrays: Arrays) -> dict[str, Any]:
    """Take apart a dict or tuple of arrays, or a list with a dict or tuple for each step."""
    if space is None or isinstance(space, spaces.Leaf):
        return {name: value}
    inner, value = spaces.parts(space), arrays.plain(value)

    def keyed(each: Any) -> dict[Any, Any] | None:
        if isinstance(each, list | tuple) and isinstance(inner[0][0], int):
            return dict(enumerate(each)) if len(each) == len(inner) else None
        return each if isinstance(each, dict) else None

    whole = None if isinstance(value, list) else keyed(value)
    if isinstance(value, list) and value and keyed(value[0]):
        steps = [keyed(step) or {} for step in value]
        whole = {key: [each.get(key) for each in steps] for key, _ in inner if key in steps[0]}
    if whole is None:  # flat rows
        return {name: value}
    found: dict[str, Any] = {}
    for key, part in inner:
        found |= _in_parts(f"{name}/{key}", whole[key], part, arrays) if key in whole else {}
    return found
