"""A pickled list of episodes, each a dict of arrays; or one such dict."""

import io
from typing import Any

from gymnasium import Space

from demograft.base import spaces
from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.base.unpickle import Arrays, unpickle
from demograft.formats.parts import named_columns, nested_space
from demograft.formats.source import Request, Source, from_arrays, join_episodes
from demograft.trajectories.schema import Rows


def read(request: Request, offset: int = 0) -> Source:
    size = request.path.stat().st_size
    require_within(request.path, size, MAX_IN_MEMORY, "bytes")
    file = io.BytesIO(request.path.read_bytes())
    file.seek(offset)
    arrays = Arrays(request.path, size)
    content = arrays.plain(unpickle(file, request.path))
    ignored: dict[str, None] = {}

    def by_role(episode: Any) -> Rows:
        if not isinstance(episode, dict):
            raise request.refuse("should hold a list of episodes, each a dict of arrays.")
        named: dict[str, Any] = {}
        for key in (key for key in episode if isinstance(key, str)):
            named |= _in_parts(key, episode[key], nested_space(request, key), arrays)
        columns, others = named_columns(request, named, lambda name: arrays(named[name]))
        ignored.update(dict.fromkeys(others))
        return {role: each[:] if each.shape else each for role, each in columns.items()}

    if isinstance(content, list | tuple):
        columns = join_episodes(request, map(by_role, content))
    else:
        columns = from_arrays(request, by_role(content))
    return Source("pickle", columns, list(ignored))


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
