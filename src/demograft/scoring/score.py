"""`score`: a confidence from 0 to 1 for each demonstration row."""

from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_path, hash_rows
from demograft.base.outputs import check_file
from demograft.scoring.neighbours import fill_in
from demograft.scoring.returns import confidence_from_returns
from demograft.scoring.settings import ScoreSettings
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import STARTS, read_sidecar, write_sidecar


def score(
    demos: Path | str, *, augmentations: Path | str, out: Path | str, **settings: Any
) -> dict[str, int]:
    """Write `episode_id`, `step` and `confidence` to the Parquet file `out`.

    `settings` are those of `ScoreSettings`. Returns the counts of `rows` and of `confident_rows`,
    whose confidence is above 0.5.
    """
    options, out = ScoreSettings.parse(settings), Path(out)
    table, rollouts = Table(demos, "demonstrations"), Table(augmentations, "rollouts")
    check_file(out, lambda path: read_sidecar(path, "scores"))
    confidence = METHODS[options.method](table, rollouts, options).astype(np.float32)
    rows = table.read(["episode_id", "step"]) | {"confidence": confidence}
    inputs = {"demos": hash_path(table.path), "augmentations": hash_path(rollouts.path)}
    write_sidecar(out, "scores", rows, inputs=inputs, settings=options.model_dump())
    return {"rows": table.rows, "confident_rows": int((confidence > 0.5).sum())}


def _from_rollouts(demos: Table, rollouts: Table, options: ScoreSettings) -> np.ndarray:
    starts = read_sidecar(rollouts.path / STARTS, "starts")
    found = []
    for batch in demos.batches(["observation", "action"], numbered=True):
        chosen = np.isin(batch["row"], starts["row"])
        found.append(hash_rows(batch["observation"][chosen], batch["action"][chosen]))
    if not np.array_equal(np.concatenate(found), starts["row_hash"]):
        raise DemograftError(
            f"{rollouts.path}: branches from other demonstrations than {demos.path}. Augment those."
        )
    returns = np.full(demos.rows, np.nan)
    returns[starts["row"]] = starts["mean_return"]
    return confidence_from_returns(demos, fill_in(demos, returns), options.gamma)


def _from_labels(demos: Table, rollouts: Table, options: ScoreSettings) -> np.ndarray:
    labels = demos.read(["confidence"])["confidence"].astype(np.float64)
    if np.isnan(labels).all():
        raise DemograftError(
            f"{demos.path}: has no labels. Load it with --confidence, or use the method rollouts."
        )
    return fill_in(demos, labels)


METHODS = {"rollouts": _from_rollouts, "labels": _from_labels}
