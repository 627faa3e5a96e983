"""Writing a table, a part at a time."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from demograft.base.paths import for_arrow
from demograft.trajectories.schema import Metadata, to_arrow

PART_BYTES = 128 * 2**20


def part_name(index: int, total: int) -> str:
    """The name holds the number of parts, so that a reader notices a missing one."""
    return f"part-{index:06d}-of-{total:06d}.parquet"


def encode(rows: Mapping[str, Any], metadata: dict[bytes, bytes]) -> bytes:
    """One Parquet file, in memory."""
    table = to_arrow(rows).replace_schema_metadata(metadata)
    sink = pa.BufferOutputStream()
    with _open(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def write_table(folder: Path, batches: Iterable[Mapping[str, Any]], metadata: Metadata) -> None:
    """Stream `batches` into parts in `folder`. A new part starts only between episodes."""
    folder.mkdir(exist_ok=True)
    parts: list[Path] = []
    writer, written = None, 0
    try:
        for batch in batches:
            table = to_arrow(batch).replace_schema_metadata(metadata.encode())
            if written > PART_BYTES and writer is not None and (batch["step"] == 0).any():
                cut = int((batch["step"] == 0).argmax())
                writer.write_table(table.slice(0, cut))
                writer.close()
                writer, table = None, table.slice(cut)
            if writer is None:
                parts.append(folder / f"{len(parts)}.unfinished")
                writer, written = _open(for_arrow(parts[-1], "wb"), table.schema), 0
            writer.write_table(table)
            written += table.nbytes
    finally:
        if writer is not None:
            writer.close()
    for index, part in enumerate(parts):
        part.rename(folder / part_name(index, len(parts)))


def _open(sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
    # Floats hardly repeat: dictionaries and statistics of them cost time and save nothing.
    plain = [f.name for f in schema if not pa.types.is_nested(f.type) and f.name != "reward"]
    return pq.ParquetWriter(
        sink, schema, compression="zstd", use_dictionary=plain, write_statistics=plain
    )
