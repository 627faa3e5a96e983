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
from demograft.base.rounding import one_blas_thread
from demograft.policies.file import policy_path
from demograft.policies.scripted import actor_hash, open_actor
from demograft.rendering.sight import sensor_for
from demograft.rollouts.episodes import run_episodes
from demograft.rollouts.judging import task_of_policies
from demograft.rollouts.settings import RecordSettings
from demograft.rollouts.success import episode_results
from demograft.simulation.restoring.exactness import verify
from demograft.simulation.restoring.replays import Episode
from demograft.simulation.success import code_origin
from demograft.simulation.task import Task
from demograft.trajectories.schema import Metadata, Rows, concatenate, take
from demograft.trajectories.writer import write_table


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

    A policy is a file or, on Fetch and PointMaze, "scripted:NOISE".

    `settings` are `episodes`, `successes`, `seed` and `stochastic`. With `successes`, each policy
    plays new scenes until that many episodes have succeeded, and only those are kept. `episodes`
    is then the limit on its attempts, by default 20 for each success. Each policy has seeds of its
    own. The default seed lies beyond every reset that `evaluate` takes by default.
    Returns each policy's returns, by its name in the `source_file` column.
    """
    options, threads = RecordSettings.parse(settings), worker_count(workers)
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
    wanted = options.successes or options.episodes
    returns: dict[str, list[float]] = {name: [] for name in actors}

    def demonstrations() -> Iterator[Rows]:
        with (
            one_blas_thread(),
            progress("Recording (episodes)", len(actors) * wanted) as advance,
        ):
            for place, (name, actor) in enumerate(actors.items()):
                first, row, seed = place * wanted, 0, options.seed + place * options.attempts
                own = options.model_copy(update={"seed": seed, "episodes": options.attempts})
                with sensor_for(task, actor) as sensor:
                    played = run_episodes(task, actor, own, threads, True, sensor=sensor)
                    batches = (
                        each | {"seed": _seeds(task, seed + each["episode_id"])} for each in played
                    )
                    for rows in _successful(batches, name, own) if own.successes else batches:
                        yield _as_demonstrations(rows, name, first, row)
                        row += len(rows["step"])
                        returns[name] += episode_results(rows)["return"].tolist()
                        advance(int((rows["step"] == 0).sum()))

    inputs = {name: actor_hash(path) for name, path in paths.items()}
    with output_folder(Path(out), "demonstrations") as draft:
        verified, batches = (
            (task, demonstrations()) if task.state_is_whole else _verified(task, demonstrations())
        )
        about = Metadata(
            kind="demonstrations",
            task=task.spec,
            inputs=inputs,
            settings=options.model_dump(exclude_none=True) | {"episodes": options.attempts},
            state_layout=verified.state_layout,
            origin=code_origin(task.spec),
        )
        write_table(draft.folder, batches, about)
    return returns


def _seeds(task: Task, seeds: np.ndarray) -> np.ndarray:
    return np.array([str(task.gymnasium_seed(each)) for each in seeds.tolist()], object)


def _verified(task: Task, batches: Iterator[Rows]) -> tuple[Task, Iterator[Rows]]:
    """The episodes with the states that restore them, and the task whose layout those are in."""
    episodes = [
        take(rows, slice(span[0], span[-1] + 1))
        for rows in batches
        for span in np.split(np.arange(len(rows["step"])), np.flatnonzero(rows["step"] == 0)[1:])
    ]
    found = verify(task, [_episode(task, each) for each in episodes])
    if found.fault:
        log.warning("%s: nothing can branch from some episodes. %s", task.spec.env, found.fault)
    for rows, states in zip(episodes, found.states):
        size = len(rows["step"])
        widths = found.task.state_widths.items()
        rows |= states or {name: np.full((size, width), np.nan) for name, width in widths}
        rows["state_exact"] = np.full(size, states is not None)
    return found.task, iter([concatenate(episodes)])


def _episode(task: Task, rows: Rows) -> Episode:
    following = np.vstack([rows["observation"][1:], rows["final_observation"][-1:]])
    ended = rows["reward"], rows["terminated"], rows["success"] == 1
    outcomes = np.where(rows["diverged"][:, None], np.nan, np.column_stack([following, *ended]))
    states = {name: rows[name] for name in task.state_widths}
    return Episode(int(rows["seed"][0]), rows["action"], states, outcomes)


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


def _as_demonstrations(rows: Rows, name: str, first_episode: int, first_row: int) -> Rows:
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
        "state_exact": np.ones(size, bool),
    }
