"""`record`: demonstrations made by running policies."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.machine import worker_count
from demograft.base.outputs import output_folder
from demograft.base.paths import as_paths, short_names
from demograft.base.progress import log, progress
from demograft.policies.file import policy_path
from demograft.policies.scripted import actor_hash, open_actor
from demograft.rollouts.episodes import run_episodes
from demograft.rollouts.loop import episode_totals, one_blas_thread
from demograft.rollouts.settings import RecordSettings
from demograft.rollouts.success import episode_results
from demograft.simulation.tasks import make_task
from demograft.simulation.verification import restore_fault
from demograft.trajectories.schema import Metadata, Rows, take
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

    `settings` are `episodes`, `successes`, `seed` and `stochastic`. With `successes`, each policy
    plays new scenes until that many episodes have succeeded, and only those are kept. `episodes`
    is then the limit on its attempts, by default 20 for each success. Each policy has seeds of its
    own. The default seed lies beyond every reset that `evaluate` takes by default.
    Returns each policy's returns, by its name in the `source_file` column.
    """
    options, threads = RecordSettings.parse(settings), worker_count(workers)
    task = make_task(env, env_args)
    given = [policy_path(path) for path in as_paths(policies, "policies")]
    paths = dict(zip(short_names(given), given))
    actors = {name: open_actor(path, task) for name, path in paths.items()}
    if options.successes and not task.reports_success:
        raise DemograftError(
            f"successes: {task.spec.env} does not say when an episode succeeds. Put `success` in "
            "the info of its steps, or use episodes."
        )
    task.announce()
    wanted = options.successes or options.episodes
    # A user's own states are kept as they are, and checked when something starts from them.
    exact = task.restores and not (task.takes_snapshots and restore_fault(task))
    returns: dict[str, list[float]] = {name: [] for name in actors}

    def demonstrations() -> Iterator[Rows]:
        with (
            one_blas_thread(),
            progress("Recording (episodes)", len(actors) * wanted) as advance,
        ):
            for place, (name, actor) in enumerate(actors.items()):
                first, row, seed = place * wanted, 0, options.seed + place * options.attempts
                own = options.model_copy(update={"seed": seed, "episodes": options.attempts})
                batches = run_episodes(task, actor, own, threads, every_state=True)
                for rows in _successful(batches, name, own) if own.successes else batches:
                    yield _as_demonstrations(rows, name, first, row, exact)
                    row += len(rows["step"])
                    returns[name] += episode_totals(rows)["return"].tolist()
                    advance(int((rows["step"] == 0).sum()))

    inputs = {name: actor_hash(path) for name, path in paths.items()}
    about = Metadata(
        kind="demonstrations",
        task=task.spec,
        inputs=inputs,
        settings=options.model_dump(exclude_none=True) | {"episodes": options.attempts},
        state_layout=task.state_layout,
    )
    with output_folder(Path(out), "demonstrations") as draft:
        write_table(draft.folder, demonstrations(), about)
    return returns


def _successful(batches: Iterator[Rows], name: str, options: RecordSettings) -> Iterator[Rows]:
    """Yield the first `options.successes` episodes that succeed at any step, numbered from 0."""
    wanted, found, tried = options.successes or 0, 0, 0
    for rows in batches:
        kept = np.flatnonzero(episode_results(rows)["success_any_step"] > 0)[: wanted - found]
        episode = rows["episode_id"] - tried
        if len(kept):
            chosen = np.isin(episode, kept)
            numbers = found + np.searchsorted(kept, episode[chosen])
            yield take(rows, chosen) | {"episode_id": numbers}
        if (found := found + len(kept)) == wanted:
            log.info("%s: %d of %d attempts succeeded.", name, found, tried + kept[-1] + 1)
            return
        tried += episode[-1] + 1
    if not found:
        raise DemograftError(
            f"{name}: none of its {tried:,} attempts succeeded, so nothing is written. Train it "
            "further, or raise the limit with episodes."
        )
    log.warning(
        "%s: only %d of the %d successes were found within the limit of %d attempts, and the table "
        "holds those. Raise the limit with episodes.", name, found, wanted, tried,
    )  # fmt: skip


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
