"""Where each episode of a table lies, and summaries of row values by episode."""

import numpy as np

from demograft.base.errors import DemograftError
from demograft.trajectories.reader import Table

SHORTEST = 4  # rows; a shorter episode, such as an unordered row, has no course to judge


class Spans:
    """`ids`, `first`, `last`, `length` and `terminated` by episode. By row, `step`, and `episode`,
    which is a place in those."""

    def __init__(self, table: Table) -> None:
        if not table.rows:
            raise DemograftError(f"{table.path}: holds no rows. Check that it is the right table.")
        self.table, rows = table, table.read(["episode_id", "step", "terminated"])
        starts = np.diff(rows["episode_id"], prepend=-1) != 0
        self.first = np.flatnonzero(starts)
        self.length = np.diff(self.first, append=table.rows)
        self.last = self.first + self.length - 1
        self.ids, self.terminated = rows["episode_id"][self.first], rows["terminated"][self.last]
        self.episode, self.step = (np.cumsum(starts) - 1).astype(np.int32), rows["step"]
        in_order = np.array_equal(self.step, np.arange(table.rows) - self.first[self.episode])
        if not in_order or (np.diff(self.ids) <= 0).any():
            raise DemograftError(
                f"{table.path}: has episodes that are out of order or lack some of their steps. "
                "Pass it through `demograft load` first."
            )

    def __len__(self) -> int:
        return len(self.first)

    def stage(self, rows: np.ndarray) -> np.ndarray:
        """How far into its episode each of these rows is, from 0 to 1."""
        return self.step[rows] / np.maximum(self.length[self.episode[rows]] - 1, 1)

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.first, dtype=np.float64)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each episode's mean, without its NaN. It is NaN where nothing is left."""
        known = ~np.isnan(values)
        return _ratio(self.total(np.where(known, values, 0)), self.total(known))

    def highest(self, values: np.ndarray) -> np.ndarray:
        return np.fmax.reduceat(values, self.first)

    def first_step(self, chosen: np.ndarray) -> np.ndarray:
        """The step of each episode's first chosen row, or -1."""
        found = np.minimum.reduceat(np.where(chosen, self.step, np.iinfo(np.int32).max), self.first)
        return np.where(found < self.length, found, -1)

    def last_step(self, chosen: np.ndarray) -> np.ndarray:
        """The step of each episode's last chosen row, or -1."""
        return np.maximum.reduceat(np.where(chosen, self.step, -1), self.first)

    def smoothed(self, values: np.ndarray, radius: int) -> np.ndarray:
        """The mean, without NaN, of the rows of the same episode within `radius` of each row."""
        rows, known = np.arange(len(values)), ~np.isnan(values)
        start = np.maximum(rows - radius, self.first[self.episode])
        stop = np.minimum(rows + radius, self.last[self.episode]) + 1
        parts = (np.where(known, values, 0), known)
        sums, counts = (np.append(0, np.cumsum(each, dtype=np.float64)) for each in parts)
        return _ratio(sums[stop] - sums[start], counts[stop] - counts[start]).astype(np.float32)


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0)
