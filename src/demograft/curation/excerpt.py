"""Copying a stretch of each of some episodes, with every column and frame that the table has."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from demograft.base.errors import reading
from demograft.base.paths import for_arrow
from demograft.curation.spans import Spans
from demograft.trajectories.filming import copy_frames
from demograft.trajectories.frames import open_frames
from demograft.trajectories.models import MODEL_FILE, stored_models, write_models
from demograft.trajectories.naming import first_rows
from demograft.trajectories.reader import BATCH_ROWS, Table
from demograft.trajectories.schema import RECORDED, Metadata, Rows, concatenate, take, to_numpy
from demograft.trajectories.sidecars import ORIGINAL_STEP
from demograft.trajectories.writer import write_table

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

    def write(self, folder: Path, about: Metadata) -> None:
        table = self.spans.table
        write_table(folder, self.batches(), about)
        if frames := open_frames(table.path):
            copy_frames(frames, np.flatnonzero(self.kept()), folder)
        if MODEL_FILE in table.columns:
            names = first_rows(table, [MODEL_FILE])[MODEL_FILE][self.start < self.stop]
            write_models(folder, stored_models(table.path), names)

    def batches(self) -> Iterator[dict[str, Any]]:
        """The excerpt's rows. A thread reads the next batch while the caller writes this one."""
        batches = self._batches()
        with ThreadPoolExecutor(1) as reader:
            ahead: Future[dict[str, Any]] = reader.submit(next, batches, {})
            while batch := ahead.result():
                ahead = reader.submit(next, batches, {})
                yield batch

    def _batches(self) -> Iterator[dict[str, Any]]:
        """An episode whose end is cut off is truncated there, before its next observation."""
        spans = self.spans
        is_cut = (self.start < self.stop) & (self.stop < spans.length)
        after_cut = (spans.first + self.stop)[is_cut]
        following = _following(spans.table, after_cut)
        for rows, batch in _stored(spans.table, self.kept()):
            start = self.start[spans.episode[rows]]
            if self.start.any():
                batch.setdefault(ORIGINAL_STEP, batch["step"])
                if "seed" in batch:  # which no longer leads to the first row if that is cut off
                    batch["seed"] = pc.if_else(start > 0, None, batch["seed"])
            batch["step"] = spans.step[rows] - start
            if len(after_cut):
                ends = np.isin(rows + 1, after_cut)
                _truncate(batch, ends, take(following, after_cut.searchsorted(rows[ends] + 1)))
            yield batch


def _stored(table: Table, kept: np.ndarray) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """The numbers of the `kept` rows in batches, with their columns as Arrow holds them."""
    place = 0
    for part in table.parts:
        with reading(part, "a table"), pq.ParquetFile(for_arrow(part), pre_buffer=False) as file:
            for stored in file.iter_batches(BATCH_ROWS, use_threads=False):
                if len(chosen := np.flatnonzero(kept[place : place + len(stored)])):
                    columns = stored.take(chosen).columns
                    yield place + chosen, dict(zip(stored.column_names, columns))
                place += len(stored)


def _truncate(batch: dict[str, Any], ends: np.ndarray, following: Rows) -> None:
    """At the `ends`, what the `following` rows say of their observations becomes the final one."""
    batch["truncated"] = to_numpy(batch["truncated"]) | ends
    if batch.keys() >= {"observation_simulated", mark := "final_observation_simulated"}:
        batch[mark] = pc.if_else(ends, batch["observation_simulated"], batch[mark])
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
