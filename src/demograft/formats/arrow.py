"""Arrow's nested lists as arrays, and the folders of Arrow streams that imitation saves.

Those have an episode in each row. Its `infos` are pickled text, and are never decoded.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from demograft.base.errors import reading
from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.formats.episodes import read_groups
from demograft.formats.source import Group, Request, Source, Stored

STATE = "state.json"  # lists the folder's Arrow files
STREAM_START = b"\xff\xff\xff\xff"
STREAM_END = STREAM_START + bytes(4)


def is_folder(path: Path) -> bool:
    return (path / STATE).is_file() and any(path.glob("*.arrow"))


def read(request: Request) -> Source:
    paths = [request.path]
    if request.path.is_dir():
        listed = json.loads((request.path / STATE).read_bytes())["_data_files"]
        paths = [request.path / Path(each["filename"]).name for each in listed]
    if missing := [each.name for each in paths if not each.is_file()]:
        raise request.refuse(f"lacks {missing[0]}, which its {STATE} lists. Copy it again.")
    episodes = (each for path in paths for each in _streamed_episodes(request, path))
    return read_groups(request, Source("imitation Arrow"), episodes)


def _streamed_episodes(request: Request, path: Path) -> Iterator[tuple[str, Group]]:
    with reading(path, "an Arrow stream"), pa.memory_map(os.fsencode(path)) as file:
        if file.read_at(len(STREAM_END), max(0, file.size() - 8)) != STREAM_END:
            raise ValueError("it lacks the mark that ends one")
        file.seek(0)
        for batch in pa.ipc.open_stream(file):
            yield from episodes_by_row(request, batch)


def depth(kind: pa.DataType) -> int:
    """How many lists deep a column's values are."""
    kind = getattr(kind, "storage_type", kind)
    return 1 + depth(kind.value_type) if hasattr(kind, "value_field") else 0


def to_array(request: Request, column: pa.Array) -> np.ndarray:
    """A column with an axis for its rows, and one for each level of its lists."""
    shape, column = [len(column)], getattr(column, "storage", column)
    while depth(column.type):
        lists, column = column, column.flatten()
        require_within(request.name, 8 * len(column), MAX_IN_MEMORY, "bytes in one episode")
        lengths = lists.value_lengths().unique().to_pylist() or [0]
        if len(lengths) > 1 or lengths[0] is None:
            raise ValueError("its lists differ in length")
        shape.append(lengths[0])
    return np.array(column.to_numpy(zero_copy_only=False)).reshape(shape)


def episodes_by_row(request: Request, batch: pa.RecordBatch) -> Iterator[tuple[str, Group]]:
    """For tables with an episode in each row."""
    batch.validate(full=True)  # a damaged offset would lead outside the file

    def cell(name: str, row: int) -> Stored:
        return Stored.made(lambda: to_array(request, batch[name].slice(row, 1))[0, ...])

    for row in range(len(batch)):
        yield "", {name: cell(name, row) for name in batch.schema.names}
