"""`evaluate`: a policy's return over fresh episodes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.hashing import hash_path
from demograft.base.machine import worker_count
from demograft.base.outputs import output_folder, write_json
from demograft.base.progress import progress
from demograft.evaluation.episodes import run_episodes
from demograft.evaluation.settings import EvaluateSettings
from demograft.policies.file import load_policy_for, policy_path
from demograft.rollouts.loop import episode_totals, one_blas_thread
from demograft.simulation.tasks import make_task
from demograft.trajectories.schema import Metadata, Rows, concatenate
from demograft.trajectories.writer import write_table

METRICS_FILE = "_metrics.json"
FORMAT_VERSION = 1


def evaluate(
    policy: Path | str,
    *,
    env: str,
    env_args: Mapping[str, Any] | None = None,
    out: Path | str | None = None,
    workers: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Run `policy` and return its metrics. `settings` are those of `EvaluateSettings`.

    With `out`, the episodes go to that folder as a table, with the metrics in `_metrics.json`.
    """
    options, threads = EvaluateSettings.parse(settings), worker_count(workers)
    task = make_task(env, env_args)
    actor = load_policy_for(policy, task.spec)
    task.announce()
    totals: list[Rows] = []

    def episodes() -> Iterator[Rows]:
        with one_blas_thread(), progress("Evaluating (episodes)", options.episodes) as advance:
            for rows in run_episodes(task, actor, options, threads):
                totals.append(episode_totals(rows))
                advance(len(totals[-1]["return"]))
                yield rows

    if out is None:
        for _ in episodes():
            pass
        return _metrics(concatenate(totals), task.path)
    inputs = {"policy": hash_path(policy_path(policy))}
    about = Metadata(kind="episodes", task=task.spec, inputs=inputs, settings=options.model_dump())
    with output_folder(Path(out), "episodes") as draft:
        write_table(draft.folder, episodes(), about)
        metrics = _metrics(concatenate(totals), task.path)
        write_json(draft.folder / METRICS_FILE, metrics)
    return metrics


def _metrics(totals: Rows, path: str) -> dict[str, Any]:
    success = totals["success"]
    return {
        "format_version": FORMAT_VERSION,
        "path": path,
        **({} if np.isnan(success).all() else {"success_rate": float((success > 0).mean())}),
        "mean_return": float(totals["return"].mean()),
        "std_return": float(totals["return"].std()),
        "mean_length": float(totals["length"].mean()),
        "episodes": len(totals["return"]),
        "terminated": int(totals["terminated"].sum()),
        "diverged": int(totals["diverged"].sum()),
        "returns": totals["return"].tolist(),
    }
