"""A pickled list of episodes, each a dict of arrays; or one such dict."""

import io
from typing import Any

from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.base.unpickle import Arrays, unpickle
from demograft.formats.names import match_keys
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
        found, others = match_keys(request, (key for key in episode if isinstance(key, str)))
        ignored.update(dict.fromkeys(others))
        return {role: arrays(episode[key]) for role, key in found.items()}

    if isinstance(content, list | tuple):
        columns = join_episodes(request, map(by_role, content))
    else:
        columns = from_arrays(request, by_role(content))
    return Source("pickle", columns, list(ignored))
