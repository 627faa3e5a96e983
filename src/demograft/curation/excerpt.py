"""Copying a stretch of each of some episodes, with every column that the table has."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from demograft.base.errors import reading
from demograft.base.paths import for_arrow
from demograft.curation.spans import Spans
from demograft.trajectories.reader import BATCH_ROWS, Table
from demograft.trajectories.schema import Rows, to_numpy
from demograft.trajectories.sidecars import ORIGINAL_STEP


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
        following = _observations(table, after_cut)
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
                        batch.setdefault(ORIGINAL_STEP, batch["step"])
                    batch["step"] = spans.step[rows] - self.start[spans.episode[rows]]
                    if (ends := np.isin(rows + 1, after_cut)).any():
                        _truncate(
                            batch, ends, following[np.searchsorted(after_cut, rows[ends] + 1)]
                        )
                    yield batch


def _truncate(batch: dict[str, Any], ends: np.ndarray, observations: np.ndarray) -> None:
    batch["truncated"] = to_numpy(batch["truncated"]) | ends
    final = to_numpy(batch["final_observation"], observations.shape[1]).copy()
    final[ends] = observations
    batch["final_observation"] = final


def _observations(table: Table, rows: np.ndarray) -> np.ndarray:
    batches = table.batches(["observation"], numbered=True) if len(rows) else ()
    found = [each["observation"][np.isin(each["row"], rows)] for each in batches]
    return np.concatenate([np.empty((0, table.task.observation_size), np.float32), *found])
