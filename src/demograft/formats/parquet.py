"""Parquet: our own tables, and other people's with list columns or numbered ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, require_within
from demograft.base.paths import for_arrow
from demograft.formats.names import match_columns
from demograft.formats.source import BLOCK_ROWS, WIDE_ROLES, Request, Source, join_episodes, spool
from demograft.trajectories.reader import list_parts
from demograft.trajectories.schema import Metadata, Rows, decode_metadata, to_numpy


def read(request: Request) -> Source:
    parts = list_parts(request.path)
    if not parts:
        raise request.refuse("is a folder with no Parquet files or Minari dataset. Name the files.")
    _check_claims(request, parts)
    schema = pq.read_schema(for_arrow(parts[0]))
    about = decode_metadata(schema, request.path) or {}
    own = Metadata.model_validate(about) if "task" in about else None
    if own:
        request = replace(request, keys={})
    places, ignored = match_columns(request, schema.names)
    names = {role: [schema.names[place] for place in each] for role, each in places.items()}

    kind = schema.field(names["observation"][0]).type
    if pa.types.is_nested(kind) and pa.types.is_nested(kind.value_type):
        return Source("Parquet", join_episodes(request, _episodes(parts, names)), ignored)
    columns = spool(request, _blocks(parts, names))
    if own is None:
        return Source("Parquet", columns, [name for name in ignored if not name.startswith("__")])
    carried = pa.concat_tables(pq.read_table(for_arrow(part), columns=ignored) for part in parts)
    return Source("demograft table", columns, [], own.task, carried.replace_schema_metadata())


def _check_claims(request: Request, parts: list[Path]) -> None:
    footers = [pq.read_metadata(for_arrow(part)) for part in parts]
    require_within(request.path, sum(each.num_rows for each in footers), MAX_ROWS, "rows")
    for group in (each.row_group(i) for each in footers for i in range(each.num_row_groups)):
        require_within(request.path, group.total_byte_size, MAX_IN_MEMORY, "bytes in a row group")


def _batches(parts: list[Path], columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
    for part in parts:
        with pq.ParquetFile(for_arrow(part), pre_buffer=False) as file:
            yield from file.iter_batches(size, columns=columns)


def _blocks(parts: list[Path], names: dict[str, list[str]]) -> Iterator[Rows]:
    # A block may hold only nulls of a list column, so each one's width is found first.
    widths = {name: _width(parts, name) for role in WIDE_ROLES for name in names.get(role, ())}
    names = {role: each for role, each in names.items() if widths.get(each[0]) != 0}
    for batch in _batches(parts, [name for each in names.values() for name in each], BLOCK_ROWS):
        block = {
            role: np.column_stack([to_numpy(batch[name], widths.get(name)) for name in each])
            for role, each in names.items()
        }
        yield {role: _numeric(role, values) for role, values in block.items()}


def _numeric(role: str, values: np.ndarray) -> np.ndarray:
    return values if role == "episode" or values.dtype != object else values.astype(np.float64)


def _width(parts: list[Path], name: str) -> int:
    for batch in _batches(parts, [name], 1024):
        if batch[name].null_count < len(batch):
            nested = pa.types.is_nested(batch[name].type)
            return pc.max(pc.list_value_length(batch[name])).as_py() if nested else 1
    return 0


def _episodes(parts: list[Path], names: dict[str, list[str]]) -> Iterator[Rows]:
    """Files with an episode in each row."""
    columns = {role: each[0] for role, each in names.items() if role != "episode"}
    for batch in _batches(parts, list(columns.values()), 1):
        cells = {role: batch[name][0] for role, name in columns.items()}
        yield {
            role: to_numpy(cell.values) if pa.types.is_nested(cell.type) else np.array(cell.as_py())
            for role, cell in cells.items()
        }
