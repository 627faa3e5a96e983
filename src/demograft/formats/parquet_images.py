"""Columns of images in Parquet files, as Hugging Face's `datasets` and LeRobot write them."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.base.paths import for_arrow
from demograft.formats.arrow import depth, to_array
from demograft.formats.images import IMAGE, NO_COLOUR, NOT_COLOUR, ImageArray
from demograft.formats.parts import IMAGE_WORDS
from demograft.formats.source import Request, Source

BATCH_ROWS = 16


def holds_images(field: pa.Field) -> bool:
    if pa.types.is_struct(field.type):
        return {each.name for each in field.type} == {"bytes", "path"}
    is_encoded = "binary" in str(field.type)
    return (is_encoded or depth(field.type) > 1) and bool(IMAGE_WORDS.search(field.name))


def add_images(
    request: Request, source: Source, name: str, parts: list[Path], sizes: list[int]
) -> None:
    """Give `source` the column `name` of these `parts`, which have `sizes` rows, as a camera."""
    if NO_COLOUR.search(name):
        source.missing[name] = NOT_COLOUR
        return
    numbers = []
    for part, size in zip(parts, sizes):
        cells = Cells(request, part, name, size)
        numbers.append(request.frames.number(name, ImageArray(cells.opened, (size,))))
    source.columns[IMAGE + name] = np.concatenate(numbers)


class Cells:
    """A column as an array of objects. It is streamed, so it is quickest to read in order."""

    dtype = np.dtype(object)

    def __init__(self, request: Request, part: Path, name: str, rows: int) -> None:
        self._request, self._part, self._name, self.shape = request, part, name, (rows,)

    def opened(self) -> "Cells":
        self._cells, self._next = self._stream(), 0
        return self

    def __getitem__(self, index: tuple[slice]) -> np.ndarray:
        start, stop, step = index[0].indices(self.shape[0])
        if start < self._next:
            self.opened()
        cells = islice(self._cells, start - self._next, stop - self._next, step)
        self._next = stop
        return np.fromiter(cells, object)

    def _stream(self) -> Iterator[Any]:
        with pq.ParquetFile(for_arrow(self._part), pre_buffer=False, buffer_size=2**20) as file:
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                require_within(self._part, group.total_byte_size, MAX_IN_MEMORY, "bytes in a group")
            for batch in file.iter_batches(BATCH_ROWS, columns=[self._name], use_threads=False):
                column = batch[self._name]
                if depth(column.type):
                    if (values := to_array(self._request, column)).dtype.kind == "f":
                        raise ValueError(NOT_COLOUR)
                    yield from values
                else:
                    is_struct = pa.types.is_struct(column.type)
                    yield from (column.field("bytes") if is_struct else column).to_pylist()
