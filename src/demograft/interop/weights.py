"""How much each row of a table counts."""

from pathlib import Path

import numpy as np

from demograft.base.errors import DemograftError
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import locate, read_score_rows, read_scores


def row_weights(table: Table, scores: Path | str | None) -> np.ndarray:
    """Return each row's `count`, times its confidence if there are `scores`.

    Scores are given to demonstrations, so a branch takes that of the row it branches from, and a
    scene their mean.
    """
    counted = "count" in table.columns
    weights = table.read(["count"])["count"] if counted else np.ones(table.rows)
    if scores is not None:
        read = _branch_scores if table.metadata.kind == "rollouts" else read_scores
        weights = weights * read(Path(scores), table)
    return weights.astype(np.float32)


def _branch_scores(path: Path, rollouts: Table) -> np.ndarray:
    scores, scored_demos = read_score_rows(path)
    sources = rollouts.read(["source_episode_id", "source_step"])
    branches = ~np.isnan(sources["source_step"])
    wanted = {k.removeprefix("source_"): v[branches].astype(np.int64) for k, v in sources.items()}
    rows = locate(scores, wanted)
    if (rows < 0).any() or scored_demos not in (None, rollouts.metadata.inputs["demos"]):
        raise DemograftError(
            f"{path}: does not score the demonstrations that {rollouts.path} branches from. Score "
            "those."
        )
    confidence = np.full(rollouts.rows, scores["confidence"].mean())
    confidence[branches] = scores["confidence"][rows]
    return confidence
