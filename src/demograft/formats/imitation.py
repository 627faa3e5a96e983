"""The folders that the imitation library saves: Arrow streams with an episode in each row.

An episode of T steps has T + 1 observations. Its `infos` are pickled text, and are never decoded.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.formats.images import is_image, only_images
from demograft.formats.layouts import join_episodes
from demograft.formats.names import match_keys
from demograft.formats.source import Request, Source
from demograft.trajectories.schema import Rows

STATE = "state.json"  # lists the folder's Arrow files
STREAM_START = b"\xff\xff\xff\xff"
STREAM_END = STREAM_START + bytes(4)


def is_folder(path: Path) -> bool:
    return (path / STATE).is_file() and any(path.glob("*.arrow"))


def read(request: Request) -> Source:
    source = Source("imitation Arrow", {})

    def episodes() -> Iterator[Rows]:
        for path in _files(request):
            with pa.memory_map(os.fsencode(path)) as file:
                if file.read_at(len(STREAM_END), max(0, file.size() - 8)) != STREAM_END:
                    raise ValueError(f"{path.name} lacks the mark that ends an Arrow stream")
                file.seek(0)
                stream = pa.ipc.open_stream(file)
                source.names, source.ignored = match_keys(request, stream.schema.names)
                for batch in stream:
                    yield from _episodes(request, batch, source.names)

    source.columns = join_episodes(request, episodes())
    return source


def _files(request: Request) -> list[Path]:
    if request.path.is_file():
        return [request.path]
    listed = json.loads((request.path / STATE).read_bytes())["_data_files"]
    paths = [request.path / Path(each["filename"]).name for each in listed]
    if missing := [each.name for each in paths if not each.is_file()]:
        raise request.refuse(f"lacks {missing[0]}, which its {STATE} lists. Copy it again.")
    return paths


def _episodes(request: Request, batch: pa.RecordBatch, names: dict[str, str]) -> Iterator[Rows]:
    columns = {role: batch[name] for role, name in names.items() if role != "episode"}
    for column in columns.values():
        column.validate(full=True)  # a damaged offset would lead outside the file
    for row in range(len(batch)):
        yield {
            role: _array(request, role, names[role], column.slice(row, 1))
            for role, column in columns.items()
        }


def _array(request: Request, role: str, name: str, cell: pa.Array) -> np.ndarray:
    """One cell as an array, with an axis for each level of its lists."""
    shape = []
    while pa.types.is_nested(cell.type):
        lists, cell = cell, cell.flatten()
        require_within(request.path, 8 * len(cell), MAX_IN_MEMORY, "bytes in one episode")
        lengths = lists.value_lengths().unique().to_pylist() or [0]
        if len(lengths) > 1 or lengths[0] is None:
            raise request.refuse(f"the rows of {name!r} differ in length. Save it again.")
        shape.append(lengths[0])
    if request.task is None and is_image(name, tuple(shape), np.dtype(float)):
        raise only_images(request, role, [name])
    return np.array(cell.to_numpy(zero_copy_only=False)).reshape(shape)
