"""Reading a table in batches."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from demograft.base.errors import DemograftError, reading
from demograft.base.paths import for_arrow, natural_order
from demograft.trajectories.schema import (
    RECORDED,
    RECORDED_SIZE,
    Metadata,
    Rows,
    concatenate,
    decode_metadata,
    has_own_columns,
    to_numpy,
)

BATCH_ROWS = 32_768
MADE_BY = {"demonstrations": "load` or `demograft record", "rollouts": "augment"}


def list_parts(path: Path) -> list[Path]:
    """The Parquet files of a folder, in order. Refuses a table that lacks some of its parts."""
    if path.is_file():
        return [path]
    parts = sorted(
        (each for each in path.glob("*.parquet") if each.name[0] not in "._"),
        key=natural_order,
    )
    for total in {int(m[1]) for each in parts if (m := re.search(r"-of-(\d{6})\.", each.name))}:
        if total != len(parts):
            raise DemograftError(
                f"{path}: has {len(parts)} of its {total} parts. Copy or make it again."
            )
    return parts


class Table:
    """A trajectory table on disk. Only the Parquet footers are read on opening."""

    def __init__(self, path: Path | str, kind: str | None = None) -> None:
        self.path = Path(path)
        with reading(self.path, "a trajectory table"):
            self.parts = list_parts(self.path)
            schema = pq.read_schema(for_arrow(self.parts[0])) if self.parts else None
            values = decode_metadata(schema, path) if schema else None
            if schema and values is None and has_own_columns(schema):
                raise DemograftError(
                    f"{path}: is a table that another program has saved. Check its rows with "
                    f"`demograft load {path} --out DIR`, and use that folder."
                )
            if schema is None or values is None or "task" not in values:
                raise DemograftError(
                    f"{path}: is not a trajectory table. Make one with `demograft "
                    f"{MADE_BY[kind or 'demonstrations']}`."
                )
            self.metadata = Metadata.model_validate(values)
            self.task = self.metadata.task
            self.columns: list[str] = schema.names
            self.rows: int = sum(pq.read_metadata(for_arrow(part)).num_rows for part in self.parts)
        if kind not in (None, self.metadata.kind):
            raise DemograftError(
                f"{path}: holds {self.metadata.kind}, not {kind}. Use the output of "
                f"`demograft {MADE_BY[kind or '']}`."
            )

    def batches(self, columns: Sequence[str], numbered: bool = False) -> Iterator[Rows]:
        """With `numbered`, each batch also has "row": the places of its rows in the table."""
        start = 0
        widths = dict.fromkeys(("observation", "final_observation"), self.task.observation_size)
        recorded = self.metadata.origin.get(RECORDED_SIZE, self.task.observation_size)
        widths |= {RECORDED[name]: recorded for name in widths}
        widths |= dict.fromkeys(("action", RECORDED["action"]), self.task.action_size)
        with reading(self.path, "a trajectory table"):
            for part in self.parts:
                with pq.ParquetFile(for_arrow(part), pre_buffer=False) as file:
                    for batch in file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
                        rows = {name: to_numpy(batch[name], widths.get(name)) for name in columns}
                        if "diverged" in rows:  # It is null in a merged table's rows from a file.
                            rows["diverged"] = rows["diverged"].astype(bool)
                        yield rows | ({"row": start + np.arange(len(batch))} if numbered else {})
                        start += len(batch)

    def read(self, columns: Sequence[str]) -> Rows:
        return concatenate(list(self.batches(columns)))
