"""A pickled list of episodes, each a dict of arrays; or one dict of arrays or of episodes."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space

from demograft.base import spaces
from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.base.unpickle import Arrays, unpickle
from demograft.formats.layouts import at_first_row, from_arrays, join_episodes
from demograft.formats.names import ANY_OF_SEVERAL, INITIAL_STATE, LABEL_ROLES, role_of
from demograft.formats.parts import named_columns, nested_space
from demograft.formats.source import Request, Source
from demograft.trajectories.schema import Rows

MAX_INFOS = 100  # keys that are read from a list of infos


def read(request: Request, offset: int = 0) -> Source:
    size = request.path.stat().st_size
    require_within(request.path, size, MAX_IN_MEMORY, "bytes")
    file = io.BytesIO(request.path.read_bytes())
    file.seek(offset)
    arrays = Arrays(request.path, size)
    return from_content(request, arrays.plain(unpickle(file, request.path)), arrays, "pickle")


def from_content(request: Request, content: Any, arrays: Arrays, format: str) -> Source:
    """The source that an unpickled list or dict holds."""
    source = Source(format, {})

    def by_role(episode: Any) -> Rows:
        if not isinstance(episode, dict):
            raise request.refuse("should hold a list of episodes, each a dict of arrays.")
        values = _by_name(request, episode, arrays)
        named = named_columns(request, values, lambda name: arrays(values[name]))
        source.ignored += [name for name in named.ignored if name not in source.ignored]
        source.names, source.observation_parts = named.names, named.observation_parts
        return {role: each[:] if each.shape else each for role, each in named.columns.items()}

    if isinstance(content, dict):
        content = _split_ragged(request, content, arrays) or content
    if isinstance(content, list | tuple):
        source.columns = join_episodes(request, map(by_role, content))
    else:
        source.columns, source.inner_axis = from_arrays(request, by_role(content))
    return source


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
        role, space = role_of(key, request.keys), nested_space(request, key)
        if space is None and role in ("observation", "next_observation"):
            named |= _infos(key, arrays.plain(value))  # which takes a dict apart, and no array
        elif role is not None:
            named |= _in_parts(key, value, space, arrays)
        elif INITIAL_STATE.fullmatch(key) and isinstance(value, dict):
            steps = _length(arrays.plain(action)) or 0
            for name, part in value.items():
                with suppress(ValueError):  # it is not numbers
                    named[f"{key}/{name}"] = at_first_row(arrays(part), steps)
        else:
            named |= _infos(key, arrays.plain(value))
    return named


def _infos(name: str, value: Any) -> dict[str, Any]:
    """Take apart a dict of arrays, or a list with a dict for each step."""
    if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        keys = list(value[0])[:MAX_INFOS]
        value = {key: [each.get(key) for each in value] for key in keys}
    if not isinstance(value, dict) or not value:
        return {name: value}
    # A user's own labels are not looked for here, as a task's infos may use the same words.
    return {f"{name}/{key}": part for key, part in value.items() if key not in LABEL_ROLES}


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
