"""Parquet: our own tables, and other people's with list columns or numbered ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, MAX_WIDTH, require_within
from demograft.base.paths import for_arrow
from demograft.formats.layouts import join_episodes
from demograft.formats.names import NAME_ROLES, listed_names, match_columns
from demograft.formats.source import BLOCK_ROWS, WIDE_ROLES, Request, Source, spool
from demograft.trajectories.reader import list_parts
from demograft.trajectories.schema import (
    COLUMNS,
    STATE_COLUMNS,
    Metadata,
    Rows,
    decode_edited_metadata,
    decode_metadata,
    has_own_columns,
    to_numpy,
)

# A run of equal values takes almost no room, so a small file can unpack to any size. Recorded
# numbers come nowhere near this many values for each byte of the file.
FREE_VALUES, VALUES_PER_BYTE = 4 * 2**20, 100
TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
# The roles of our own tables' columns. Whatever other columns they have are carried along.
OWN_ROLES = {"episode_id": "episode", "final_observation": "next_observation"} | {
    name: name
    for name in (
        "step", "observation", "action", "reward", "terminated", "truncated", *STATE_COLUMNS,
        "confidence", "count", "seed", "timestamp",
    )
}  # fmt: skip


def read(request: Request) -> Source:
    parts = list_parts(request.path)
    if not parts:
        raise request.refuse(
            "is a folder with no Parquet files, and is no dataset of Minari, LeRobot or imitation. "
            "Name a dataset's own folder, or the files."
        )
    with _opened(parts[0]) as file:
        schema = file.schema_arrow
    about = decode_metadata(schema, request.path) or {}
    stored = [name for name in schema.names if not name.startswith("__index_level_")]  # of pandas
    own = "task" in about or has_own_columns(schema)
    if not own and {"episode_id", "step", "observation", "action"} <= set(stored):
        own = decode_edited_metadata(schema, request.path) is not None
    if own:
        about = about or decode_edited_metadata(schema, request.path) or {}
        names = {role: [name] for name, role in OWN_ROLES.items() if name in stored}
        names = {
            k: v for k, v in names.items() if k not in STATE_COLUMNS or request.keys.get(k) != ""
        }
        ignored = [name for name in stored if name not in OWN_ROLES]
    else:
        places, ignored = match_columns(request, stored)
        names = {role: [stored[place] for place in each] for role, each in places.items()}

    kind = schema.field(names["observation"][0]).type
    by_episode = pa.types.is_nested(kind) and pa.types.is_nested(kind.value_type)
    read = stored if own else [name for each in names.values() for name in each]
    check_claims(request, parts, read, by_episode)
    first_names = {role: each[0] for role, each in names.items()}
    if by_episode:
        columns = join_episodes(request, _episodes(parts, names))
        return Source("Parquet", columns, ignored, names=first_names)
    columns = spool(request, blocks(parts, names))
    if not own:
        ignored = [name for name in ignored if not name.startswith("__")]
        listed = listed_names(request, names).items()
        scalars = {role: each for role, each in listed if len(each) == columns[role].shape[1]}
        return Source("Parquet", columns, ignored, names=first_names, value_names=scalars)
    carried = pa.concat_tables(_whole(part, ignored) for part in parts)
    known = pa.schema((each.name, COLUMNS.get(each.name, each.type)) for each in carried.schema)
    source = Source("demograft table", columns, carried=carried.cast(known))
    if "task" in about:
        metadata = Metadata.model_validate(about)
        source.task, source.state_layout = metadata.task, metadata.state_layout
        source.origin = metadata.origin
        source.value_names = dict(metadata.origin.get("value_names", {}))
    return source


def _opened(part: Path, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(for_arrow(part), pre_buffer=False, **options)


def _whole(part: Path, columns: list[str]) -> pa.Table:
    with _opened(part) as file:
        return file.read(columns)


def check_claims(
    request: Request, parts: list[Path], read: list[str], by_episode: bool = False
) -> None:
    """Refuse a file by what its footers say of the columns to `read`."""
    footers = []
    for part in parts:
        with _opened(part) as file:
            footers.append(file.metadata)
    require_within(request.path, sum(each.num_rows for each in footers), MAX_ROWS, "rows")
    values = unpacked = 0
    for group in (each.row_group(i) for each in footers for i in range(each.num_row_groups)):
        before = unpacked
        for chunk in map(group.column, range(group.num_columns)):
            if (name := chunk.path_in_schema.partition(".list.")[0]) in read:
                values += chunk.num_values
                unpacked += chunk.total_uncompressed_size
                width = 0 if by_episode else chunk.num_values // max(1, group.num_rows)
                require_within(request.path, width, MAX_WIDTH, f"values in each {name}")
        require_within(request.path, unpacked - before, MAX_IN_MEMORY, "bytes in a row group")
    most = FREE_VALUES + VALUES_PER_BYTE * sum(part.stat().st_size for part in parts)
    require_within(request.path, values, most, "values")
    require_within(request.path, unpacked, 8 * most, "unpacked bytes")


def _batches(parts: list[Path], columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
    for part in parts:
        # Text stays a dictionary, so that one long value is not copied for every row.
        with _opened(part) as file:
            kinds = {name: file.schema_arrow.field(name).type for name in columns}
        texts = [name for name, kind in kinds.items() if kind in TEXT_TYPES]
        with _opened(part, read_dictionary=texts) as file:
            yield from file.iter_batches(size, columns=columns)


def blocks(parts: list[Path], names: dict[str, list[str]]) -> Iterator[Rows]:
    """Blocks of rows, in which each role has the columns of these `names` side by side."""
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
    may_be_text = role in (*NAME_ROLES, "timestamp")
    return values if may_be_text or values.dtype != object else values.astype(np.float64)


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
