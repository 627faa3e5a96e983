"""`score`: a confidence from 0 to 1 for each demonstration row."""

from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_path
from demograft.base.outputs import output_file
from demograft.base.progress import log
from demograft.base.rounding import one_blas_thread
from demograft.curation.methods import METHODS, NothingKnown
from demograft.curation.settings import ScoreSettings
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_sidecar, write_sidecar


@one_blas_thread()
def score(
    demos: Path | str, *, out: Path | str, augmentations: Path | str | None = None, **settings: Any
) -> dict[str, int]:
    """Write `episode_id`, `step` and `confidence` to the Parquet file `out`.

    `settings` are those of `ScoreSettings`. Returns the counts of `rows` and of `confident_rows`,
    whose confidence is above 0.5.
    """
    options, out = ScoreSettings.parse(settings), Path(out)
    table, method = Table(demos, "demonstrations"), METHODS[options.method]
    rollouts = None if augmentations is None else Table(augmentations, "rollouts")
    reads_rollouts = "teacher" in method.given
    if reads_rollouts and rollouts is None:
        raise DemograftError(
            f"method: {options.method} needs rollouts. Give --augmentations, or another --method, "
            "such as agreement."
        )
    if rollouts is not None and not reads_rollouts:
        log.warning("The method %s does not read the augmentations.", options.method)
    used = rollouts if reads_rollouts else None
    given = list(method.given)
    if used and used.metadata.settings.get("reward"):
        given[given.index("task reward")] = "own reward"
    with output_file(out, lambda path: read_sidecar(path, "scores")) as temporary:
        try:
            confidence, about = method.score(table, used, options).astype(np.float32), {}
        except NothingKnown as reason:
            confidence, about = np.ones(table.rows, np.float32), {"knows_nothing": str(reason)}
            log.warning(
                "The scores know nothing: %s. Every row gets a confidence of 1. Add better "
                "demonstrations, or choose another method.", reason,
            )  # fmt: skip
        # Unread augmentations are hashed too: the pipeline knows of their changes by this file.
        read = {"demos": table, "augmentations": rollouts}
        write_sidecar(
            temporary,
            "scores",
            table.read(["episode_id", "step"]) | {"confidence": confidence},
            inputs={name: hash_path(each.path) for name, each in read.items() if each},
            settings=options.model_dump(),
            given=given,
            augmentation_steps=used.rows if used else 0,
            **about,
        )
    return {"rows": table.rows, "confident_rows": int((confidence > 0.5).sum())}
