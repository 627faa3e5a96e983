"""`transitions`: a table as the arrays that offline learners expect."""

from pathlib import Path

import numpy as np

from demograft.base.progress import log
from demograft.interop.weights import row_weights
from demograft.trajectories.following import read_transitions
from demograft.trajectories.reader import Table

D4RL_NAMES = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
}


def transitions(table: Path | str, scores: Path | str | None = None) -> dict[str, np.ndarray]:
    """Read demonstrations, rollouts or episodes into NumPy arrays under D4RL's names.

    Each array has one entry for each row of the table, in its order:

    - `observations`, `actions` and `next_observations` are float32 with shape (rows, width).
    - `rewards` is float32, and `terminals` and `timeouts` are boolean.
    - `weights` is how often the row occurred in its file, times its confidence in `scores`.

    A reward or a final observation that the table does not know is NaN, and a warning counts them.
    """
    stored = Table(table)
    weights = row_weights(stored, scores)
    rows = read_transitions(stored)
    following = rows["next_observation"]
    unknown = {"next_observations": following[:, 0], "rewards": rows["reward"]}
    for name, values in unknown.items():
        if count := int(np.isnan(values).sum()):
            log.warning("%s: %s of its %s are unknown, and are NaN.", table, f"{count:,}", name)
    arrays = {name: rows[column] for column, name in D4RL_NAMES.items()}
    return arrays | {"next_observations": following, "weights": weights}
