"""Reading a table's rows together with the observation that follows each."""

from collections.abc import Iterator

import numpy as np

from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take

COLUMNS = ("observation", "action", "reward", "terminated", "truncated", "final_observation")


def read_transitions(table: Table, wanted: np.ndarray | None = None) -> Rows:
    """Return `COLUMNS`, with "next_observation" in the place of the last, NaN where it is unknown.

    `wanted` holds sorted row numbers, which may repeat. Only those rows are held in memory.
    """
    return concatenate(list(_batches(table, np.arange(table.rows) if wanted is None else wanted)))


def _batches(table: Table, wanted: np.ndarray) -> Iterator[Rows]:
    waiting: list[Rows] = []  # a batch's last row needs the next batch's first observation
    for batch in table.batches(COLUMNS, numbered=True):
        rows = concatenate([*waiting, batch])
        waiting, first = [take(rows, slice(-1, None))], rows["row"][0]
        stop = rows["row"][-1] + (rows["row"][-1] + 1 == table.rows)
        chosen = wanted[slice(*np.searchsorted(wanted, [first, stop]))] - first
        following = np.vstack([rows["observation"][1:], rows["final_observation"][-1:]])[chosen]
        rows = take({name: rows[name] for name in COLUMNS}, chosen)
        ended, final = rows["terminated"] | rows["truncated"], rows.pop("final_observation")
        yield rows | {"next_observation": np.where(ended[:, None], final, following)}
