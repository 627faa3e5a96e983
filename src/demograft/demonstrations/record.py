"""`record`: demonstrations made by running policies."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.machine import worker_count
from demograft.base.outputs import output_folder
from demograft.base.paths import as_paths, short_names
from demograft.base.progress import log, progress
from demograft.base.rounding import one_blas_thread
from demograft.base.wording import counted
from demograft.demonstrations.growing import GrowingTable, as_demonstrations
from demograft.policies.controller import Controller
from demograft.policies.file import policy_path
from demograft.policies.scripted import actor_hash, open_actor
from demograft.rendering.sight import sensor_for
from demograft.rollouts.episodes import run_episodes
from demograft.rollouts.judging import task_of_policies
from demograft.rollouts.settings import RecordSettings
from demograft.rollouts.success import episode_results
from demograft.simulation.success import code_origin
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table, list_parts
from demograft.trajectories.schema import Metadata, Rows, take
from demograft.trajectories.writer import write_table

KIND, INTERRUPTED = "demonstrations", "_interrupted"


def record(
    policies: Sequence[Path | str] | Path | str,
    *,
    env: str,
    out: Path | str,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    workers: int | None = None,
    **settings: Any,
) -> dict[str, list[float]]:
    """Write `episodes` episodes of each policy to the folder `out`, as demonstrations.

    A policy is a file, "module:function" for a function from an observation to an action or, on
    Fetch and PointMaze, "scripted:NOISE". If the run is interrupted, `out` holds the episodes that
    were finished. An earlier table there stays, and has them in its folder `_interrupted`.

    `settings` are `episodes`, `successes`, `seed` and `stochastic`. With `successes`, each policy
    plays new scenes until that many episodes have succeeded, and only those are kept. `episodes`
    is then the limit on its attempts, by default 20 for each success. Each policy has seeds of its
    own. The default seed lies beyond every reset that `evaluate` takes by default.
    Returns each policy's returns, by its name in the `source_file` column.
    """
    options, threads, out = RecordSettings.parse(settings), worker_count(workers), Path(out)
    given = [policy_path(path) for path in as_paths(policies, "policies")]
    task = task_of_policies(env, env_args, success, *given)
    paths = dict(zip(short_names(given), given))
    actors = {name: open_actor(path, task) for name, path in paths.items()}
    if options.successes and not task.reports_success:
        raise DemograftError(
            f"successes: {task.spec.env} does not say when an episode succeeds. Define that with "
            "--success, or use episodes."
        )
    task.announce()
    about = Metadata(
        kind="demonstrations",
        task=task.spec,
        inputs={name: actor_hash(path) for name, path in paths.items()},
        settings=options.model_dump(exclude_none=True) | {"episodes": options.attempts},
        state_layout=task.state_layout,
        origin=code_origin(task.spec),
    )
    returns: dict[str, list[float]] = {name: [] for name in actors}
    with output_folder(out, KIND) as draft:
        growing = GrowingTable(task, about, out, KIND, INTERRUPTED * bool(list_parts(out)))
        try:
            for name, rows in _played(task, actors, options, threads):
                if not any(returns.values()):
                    shutil.rmtree(out / INTERRUPTED, ignore_errors=True)
                growing.add(rows)
                returns[name] += episode_results(rows)["return"].tolist()
        except BaseException:
            if finished := sum(map(len, returns.values())):
                log.warning("%s: keeps %s.", growing.folder, counted(finished, "finished episode"))
            raise
        table = Table(growing.folder)
        write_table(draft.folder, table.batches(table.columns), table.metadata)
    return returns


def _played(
    task: Task, actors: dict[str, Controller], options: RecordSettings, threads: int
) -> Iterator[tuple[str, Rows]]:
    """Batches of whole episodes, each with the name of its actor."""
    wanted, kept = options.successes or options.episodes, 0
    with one_blas_thread(), progress("Recording (episodes)", len(actors) * wanted) as advance:
        for place, (name, actor) in enumerate(actors.items()):
            row, seed = 0, options.seed + place * options.attempts
            own = options.model_copy(update={"seed": seed, "episodes": options.attempts})
            with sensor_for(task, actor) as sensor:
                played = run_episodes(task, actor, own, threads, True, sensor=sensor)
                for rows in _successful(played, name, own) if own.successes else played:
                    shown = as_demonstrations(rows, task, seed + rows["episode_id"], name, row)
                    numbers = np.cumsum(rows["step"] == 0)
                    yield name, shown | {"episode_id": kept + numbers - 1}
                    row, kept = row + len(numbers), kept + int(numbers[-1])
                    advance(int(numbers[-1]))


def _successful(batches: Iterator[Rows], name: str, options: RecordSettings) -> Iterator[Rows]:
    """Yield the first `options.successes` episodes that succeed at any step."""
    wanted, found, tried = options.successes or 0, 0, 0
    for rows in batches:
        kept = np.flatnonzero(episode_results(rows)["success_any_step"] > 0)[: wanted - found]
        episode = rows["episode_id"] - tried
        if len(kept):
            yield take(rows, np.isin(episode, kept))
        if (found := found + len(kept)) == wanted:
            log.info("%s: %d of %d attempts succeeded.", name, found, tried + kept[-1] + 1)
            return
        tried += episode[-1] + 1
    if not found:
        raise DemograftError(
            f"{name}: none of its {tried:,} attempts succeeded. Improve it, or raise the limit "
            "with episodes."
        )
    log.warning(
        "%s: only %d of the %d successes were found within the limit of %d attempts, and the table "
        "holds those. Raise the limit with episodes.", name, found, wanted, tried,
    )  # fmt: skip
