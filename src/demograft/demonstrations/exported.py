"""A table's rows as the writers of other formats take them: whole episodes, with no nulls in
their flags and text, and with any scores as their confidence."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from demograft.base import spaces
from demograft.base.progress import log, progress
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import STATE_COLUMNS, Rows, concatenate, take

ALWAYS = ["episode_id", "step", "observation", "action", "terminated", "truncated"]
WHERE_KNOWN = ["reward", "final_observation", *STATE_COLUMNS, "confidence", "count", "success"]
VARIANT = ["variant_set", "variant"]


class Exported:
    def __init__(self, table: Table, scores: np.ndarray | None = None) -> None:
        self.table, self.task, self.scores = table, table.task, scores

    @cached_property
    def _survey(self) -> tuple[set[str], bool]:
        table = self.table
        optional = [name for name in WHERE_KNOWN if name in table.columns]
        used, complete, all_judged = set(), True, True
        for batch in table.batches([*optional, "terminated", "truncated"]):
            for name in optional:
                values = np.asarray(batch[name], np.float64)
                if (values != 1).any() if name == "count" else not np.isnan(values).all():
                    used.add(name)
            all_judged &= batch.get("success", np.zeros(0)).dtype == bool
            ends = batch["terminated"] | batch["truncated"]
            complete &= not np.isnan(batch["final_observation"][ends]).any()
        if table.metadata.kind == "rollouts":  # whose states are kept on row 0 only
            used -= set(STATE_COLUMNS)
        if not all_judged:  # other formats' flags cannot say that they do not know
            used.discard("success")
        if self.scores is not None:
            used.add("confidence")
        if "count" in used:
            log.info("Repeated rows are written once, with their count.")
        return used, complete

    @property
    def columns(self) -> list[str]:
        """Those that say something."""
        return ALWAYS + [n for n in WHERE_KNOWN if n in self._survey[0]] + self.among(VARIANT)

    @property
    def is_complete(self) -> bool:
        """Whether every episode has its final observation."""
        return self._survey[1]

    def among(self, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if name in self.table.columns]

    def batches(self, columns: Sequence[str]) -> Iterator[Rows]:
        """Batches that end where an episode does. `columns` has to include "step"."""
        pending: list[Rows] = []
        with progress("Exporting (rows)", self.table.rows) as advance:
            for batch in self.table.batches(self.among(columns), numbered=True):
                rows = batch.pop("row")
                if self.scores is not None and "confidence" in columns:
                    batch["confidence"] = self.scores[rows]
                for name in batch.keys() & VARIANT:
                    batch[name] = np.where(batch[name].astype(bool), batch[name], "")
                starts = np.flatnonzero(batch["step"] == 0)
                if len(starts) and (pending or starts[-1]):
                    yield concatenate([*pending, take(batch, slice(starts[-1]))])
                    pending = []
                pending.append(take(batch, slice(starts[-1] if len(starts) else 0, None)))
                advance(len(rows))
        yield concatenate(pending)

    def flat_values(self, columns: Sequence[str]) -> Iterator[Rows]:
        """`batches` for formats that hold a discrete choice as its value, and not as its index."""
        observation, action = map(spaces.first_choices, (self.task.observations, self.task.actions))
        starts = {"observation": observation, "final_observation": observation, "action": action}
        for batch in self.batches(columns):
            yield batch | {k: batch[k] + np.float32(v) for k, v in starts.items() if k in batch}

    def transitions(self, columns: Sequence[str], name: str) -> Iterator[Rows]:
        """`flat_values` with each row's "next_observation", if all are known. `name` is the
        format's word for those."""
        if not self.is_complete:
            log.warning("%s is left out: some episodes' final observation is unknown.", name)
        for batch in self.flat_values(columns):
            if self.is_complete:
                ends = (batch["terminated"] | batch["truncated"])[:, None]
                following = np.roll(batch["observation"], -1, axis=0)
                batch["next_observation"] = np.where(ends, batch["final_observation"], following)
            yield batch


def by_episode(batches: Iterator[Rows]) -> Iterator[Rows]:
    for batch in batches:
        edges = [*np.flatnonzero(batch["step"] == 0), len(batch["step"])]
        yield from (take(batch, slice(start, stop)) for start, stop in pairwise(edges))
