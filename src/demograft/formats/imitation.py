"""The folders that the imitation library saves: Arrow streams with an episode in each row.

An episode of T steps has T + 1 observations. Its `infos` are pickled text, and are never decoded.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from demograft.base.errors import reading
from demograft.formats.arrow import episodes_by_row
from demograft.formats.episodes import read_groups
from demograft.formats.source import Group, Request, Source

STATE = "state.json"  # lists the folder's Arrow files
STREAM_START = b"\xff\xff\xff\xff"
STREAM_END = STREAM_START + bytes(4)


def is_folder(path: Path) -> bool:
    return (path / STATE).is_file() and any(path.glob("*.arrow"))


def read(request: Request) -> Source:
    def groups() -> Iterator[tuple[str, Group]]:
        for path in _files(request):
            with reading(path, "an Arrow stream"), pa.memory_map(os.fsencode(path)) as file:
                if file.read_at(len(STREAM_END), max(0, file.size() - 8)) != STREAM_END:
                    raise ValueError("it lacks the mark that ends one")
                file.seek(0)
                for batch in pa.ipc.open_stream(file):
                    yield from episodes_by_row(request, batch)

    return read_groups(request, Source("imitation Arrow"), groups())


def _files(request: Request) -> list[Path]:
    if request.path.is_file():
        return [request.path]
    listed = json.loads((request.path / STATE).read_bytes())["_data_files"]
    paths = [request.path / Path(each["filename"]).name for each in listed]
    if missing := [each.name for each in paths if not each.is_file()]:
        raise request.refuse(f"lacks {missing[0]}, which its {STATE} lists. Copy it again.")
    return paths


def separate_timeouts(request: Request, source: Source) -> None:
    """imitation's `terminal`, in any container, says only that an episode was recorded to its end.

    No time limit has cut an episode that is shorter than another, so that one terminated. The
    longest are time-outs, unless there is only one and it is short of the task's limit.
    """
    columns, names = source.columns, [source.names.get(role) for role in ("action", "terminated")]
    if names != ["acts", "terminal"] or not source.episode_names or "truncated" in columns:
        return
    counts = np.bincount(columns["episode"])
    limit = request.task and request.task.max_episode_steps
    if not (limit and counts.max() < limit and np.count_nonzero(counts == counts.max()) == 1):
        columns.setdefault("end", columns["terminated"])
        columns["terminated"] = columns["terminated"] * (counts[columns["episode"]] < counts.max())
