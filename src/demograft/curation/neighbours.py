"""The nearest demonstration rows to a point, and filling in values from them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from demograft.base.progress import progress
from demograft.base.scaling import divisor
from demograft.trajectories.reader import Table

NEIGHBOURS = 4
MOST_REFERENCES = 20_000  # keeps the time in proportion to the rows


class Neighbours:
    """Searches the `rows` of `demos` by their `columns`, each in its standard deviations."""

    def __init__(self, demos: Table, columns: Sequence[str], rows: np.ndarray) -> None:
        self._rows = rows[:: math.ceil(len(rows) / MOST_REFERENCES)]
        references = np.concatenate([x[np.isin(r, self._rows)] for r, x in points(demos, columns)])
        self._scale = divisor(references.std(axis=0))
        self._tree = KDTree(references / self._scale)

    def near(self, queries: np.ndarray, own_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows (n, k) near each query other than its own, and weights that favour the nearest."""
        count = min(NEIGHBOURS + 1, len(self._rows))
        distances, places = self._tree.query(queries / self._scale, list(range(1, count + 1)))
        rows, weights = self._rows[places], np.float_power(distances + 1e-6, -4)
        if count > 1:
            own = rows == own_rows[:, None]
            own[:, -1] |= (count > NEIGHBOURS) & ~own.any(axis=1)
            weights[own] = 0
        return rows, weights / weights.sum(axis=1, keepdims=True)


def points(demos: Table, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for batch in demos.batches(columns, numbered=True):
        yield batch["row"], np.hstack([batch[name] for name in columns], dtype=np.float64)


def fill_in(demos: Table, values: np.ndarray) -> np.ndarray:
    """Replace each row's NaN by the values of the rows with the nearest observation and action."""
    missing, columns = np.isnan(values), ("observation", "action")
    if not missing.any():
        return values
    neighbours, filled = Neighbours(demos, columns, np.flatnonzero(~missing)), values.copy()
    with progress("Scoring (rows)", demos.rows) as advance:
        for rows, queries in points(demos, columns):
            near, weights = neighbours.near(queries[missing[rows]], rows[missing[rows]])
            filled[rows[missing[rows]]] = (weights * values[near]).sum(axis=1)
            advance(len(rows))
    return filled
