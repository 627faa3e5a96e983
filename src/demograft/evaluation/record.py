"""`record`: demonstrations made by running policies."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.machine import worker_count
from demograft.base.outputs import output_folder
from demograft.base.paths import as_paths, short_names
from demograft.base.progress import progress
from demograft.evaluation.episode_settings import RecordSettings
from demograft.evaluation.episodes import run_episodes
from demograft.policies.file import policy_path
from demograft.policies.scripted import actor_hash, open_actor
from demograft.rollouts.loop import episode_totals, one_blas_thread
from demograft.simulation.tasks import make_task
from demograft.simulation.verification import restore_fault
from demograft.trajectories.schema import Metadata, Rows
from demograft.trajectories.writer import write_table


def record(
    policies: Sequence[Path | str] | Path | str,
    *,
    env: str,
    out: Path | str,
    env_args: Mapping[str, Any] | None = None,
    workers: int | None = None,
    **settings: Any,
) -> dict[str, list[float]]:
    """Write `episodes` episodes of each policy to the folder `out`, as demonstrations.

    A policy is a file or, on Fetch and PointMaze, "scripted:NOISE".

    `settings` are `episodes`, `seed` and `stochastic`; each policy takes up the seeds where the one
    before left off. The default seed lies beyond every reset that `evaluate` takes by default.
    Returns each policy's returns, by its name in the `source_file` column.
    """
    options, threads = RecordSettings.parse(settings), worker_count(workers)
    task = make_task(env, env_args)
    given = [policy_path(path) for path in as_paths(policies, "policies")]
    paths = dict(zip(short_names(given), given))
    actors = {name: open_actor(path, task) for name, path in paths.items()}
    task.announce()
    # A user's own states are kept as they are, and checked when something starts from them.
    exact = task.restores and not (task.takes_snapshots and restore_fault(task))
    returns: dict[str, list[float]] = {name: [] for name in actors}

    def demonstrations() -> Iterator[Rows]:
        with (
            one_blas_thread(),
            progress("Recording (episodes)", len(actors) * options.episodes) as advance,
        ):
            for place, (name, actor) in enumerate(actors.items()):
                first, row = place * options.episodes, 0
                own = options.model_copy(update={"seed": options.seed + first})
                for rows in run_episodes(task, actor, own, threads, every_state=True):
                    yield _as_demonstrations(rows, name, first, row, exact)
                    row += len(rows["step"])
                    returns[name] += episode_totals(rows)["return"].tolist()
                    advance(int((rows["step"] == 0).sum()))

    inputs = {name: actor_hash(path) for name, path in paths.items()}
    about = Metadata(
        kind="demonstrations",
        task=task.spec,
        inputs=inputs,
        settings=options.model_dump(),
        state_layout=task.state_layout,
    )
    with output_folder(Path(out), "demonstrations") as draft:
        write_table(draft.folder, demonstrations(), about)
    return returns


def _as_demonstrations(
    rows: Rows, name: str, first_episode: int, first_row: int, exact: bool
) -> Rows:
    """Less what only some policies give, since one table holds them all."""
    size = len(rows["step"])
    return {k: each for k, each in rows.items() if k not in ("context", "policy_output")} | {
        "episode_id": rows["episode_id"] + first_episode,
        "confidence": np.full(size, np.nan),
        "count": np.ones(size, np.int32),
        "source_file": np.full(size, name, object),
        "source_row": first_row + np.arange(size),
        "reward_simulated": np.zeros(size, bool),
        "final_observation_simulated": np.zeros(size, bool),
        "state_exact": np.full(size, exact),
    }
