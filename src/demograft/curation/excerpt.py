"""Copying a stretch of each of some episodes, with every column that the table has."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from demograft.base.errors import reading
from demograft.base.paths import for_arrow
from demograft.curation.spans import Spans
from demograft.trajectories.reader import BATCH_ROWS, Table
from demograft.trajectories.schema import RECORDED, Rows, concatenate, take, to_numpy
from demograft.trajectories.sidecars import ORIGINAL_STEP

# The columns about a row's observation, and those that say the same of an episode's final one.
FINAL = {"observation": "final_observation", RECORDED["observation"]: RECORDED["final_observation"]}


class Excerpt(NamedTuple):
    """Each episode's steps from `start` to before `stop`. It is left out if those are equal."""

    spans: Spans
    start: np.ndarray
    stop: np.ndarray

    def kept(self) -> np.ndarray:
        """Whether each row of the table is in the excerpt."""
        episode, step = self.spans.episode, self.spans.step
        return (self.start[episode] <= step) & (step < self.stop[episode])

    def keys(self) -> Rows:
        """The `episode_id` and the new `step` of each row of the excerpt."""
        episode, step = (each[self.kept()] for each in (self.spans.episode, self.spans.step))
        return {"episode_id": self.spans.ids[episode], "step": step - self.start[episode]}

    def batches(self, table: Table) -> Iterator[dict[str, Any]]:
        """The excerpt's rows. A thread reads the next batch while the caller writes this one."""
        batches = self._batches(table)
        with ThreadPoolExecutor(1) as reader:
            ahead: Future[dict[str, Any]] = reader.submit(next, batches, {})
            while batch := ahead.result():
                ahead = reader.submit(next, batches, {})
                yield batch

    def _batches(self, table: Table) -> Iterator[dict[str, Any]]:
        """An episode whose end is cut off is truncated there, before its next observation."""
        spans, kept, place = self.spans, self.kept(), 0
        is_cut = (self.start < self.stop) & (self.stop < spans.length)
        after_cut = (spans.first + self.stop)[is_cut]
        following = _following(table, after_cut)
        for part in table.parts:
            with (
                reading(table.path, "a trajectory table"),
                pq.ParquetFile(for_arrow(part), pre_buffer=False) as file,
            ):
                for stored in file.iter_batches(BATCH_ROWS, use_threads=False):
                    chosen = np.flatnonzero(kept[place : place + len(stored)])
                    rows, place = place + chosen, place + len(stored)
                    if not len(rows):
                        continue
                    batch = dict(zip(stored.column_names, stored.take(chosen).columns))
                    if self.start.any():
                        _renumber(batch, self.start[spans.episode[rows]])
                    batch["step"] = to_numpy(batch["step"])
                    if len(after_cut):
                        ends = np.isin(rows + 1, after_cut)
                        _truncate(
                            batch, ends, take(following, after_cut.searchsorted(rows[ends] + 1))
                        )
                    yield batch


def _renumber(batch: dict[str, Any], start: np.ndarray) -> None:
    """The seed of an episode whose start is cut off no longer leads to its first row."""
    batch.setdefault(ORIGINAL_STEP, batch["step"])
    batch["step"] = pc.subtract(batch["step"], start.astype(np.int32))
    if "seed" in batch:
        batch["seed"] = pc.if_else(start > 0, None, batch["seed"])


def _truncate(batch: dict[str, Any], ends: np.ndarray, following: Rows) -> None:
    """At the `ends`, what the `following` rows say of their observations becomes the final one."""
    batch["truncated"] = to_numpy(batch["truncated"]) | ends
    for name, values in following.items():
        final = np.full((len(ends), values.shape[1]), np.nan, np.float32)
        if FINAL[name] in batch:
            final[:] = to_numpy(batch[FINAL[name]], values.shape[1])
        final[ends] = values
        batch[FINAL[name]] = final


def _following(table: Table, rows: np.ndarray) -> Rows:
    columns = [name for name in FINAL if name in table.columns]
    batches = table.batches(columns, numbered=True) if len(rows) else ()
    found = [take({k: each[k] for k in columns}, np.isin(each["row"], rows)) for each in batches]
    return concatenate(found) if found else {}
