"""Arrow's nested lists as arrays, for Parquet files and Arrow streams alike."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.formats.source import Group, Request, Stored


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
