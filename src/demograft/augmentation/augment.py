"""`augment`: roll a policy out from every demonstration state."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demograft.augmentation.settings import AugmentSettings
from demograft.augmentation.shards import Shard, shard_size
from demograft.augmentation.workers import open_runner
from demograft.base.cluster import scheduler_address
from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_json, hash_path, hash_rows, software
from demograft.base.machine import worker_count
from demograft.base.outputs import check_folder, output_folder, write_bytes
from demograft.base.progress import log, progress
from demograft.policies.file import load_policy_for, policy_path
from demograft.simulation.restoring.starts import stored_starts, usable_starts
from demograft.simulation.restoring.verification import require_restoring
from demograft.simulation.task import Task
from demograft.simulation.tasks import require_same_rewards, task_for
from demograft.simulation.user_code import code_hash
from demograft.simulation.user_files import packages_of
from demograft.simulation.user_reward import UserReward, load_reward
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Metadata, Rows, concatenate, take
from demograft.trajectories.sidecars import STARTS, write_sidecar
from demograft.trajectories.writer import part_name

MAX_SHARDS = 999_999
TRIED_ROWS = 7  # of the demonstrations, on which a user's reward is tried first


def augment(
    demos: Path | str,
    *,
    policy: Path | str,
    out: Path | str,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> dict[str, int]:
    """Write rollouts of `policy` from the states of `demos` to the folder `out`.

    `settings` are those of `AugmentSettings`. `workers` and `scheduler` (a Dask address) change
    where the work runs and never its bytes. An interrupted job continues from its finished shards.
    `env` and `env_args` default to those of the demonstrations.
    Returns the counts of `states`, of the `approximate_states` among them, of `rollouts`, of
    `steps`, and of `diverged` rollouts.
    """
    options, out = AugmentSettings.parse(settings), Path(out)
    table = Table(demos, "demonstrations")
    task = task_for(table, env, env_args)
    task.require_variants(options.dynamics)
    reward = None if options.reward is None else load_reward(options.reward)
    teacher = load_policy_for(policy, task.spec)
    check_folder(out, "rollouts")
    require_same_rewards(table, task)
    threads = worker_count(workers)
    horizon = task.spec.step_limit if options.horizon == "episode" else options.horizon
    size = shard_size(task, horizon)
    processes = _processes(
        task, table, options, horizon, 1 if scheduler_address(scheduler) else threads
    )
    if task.pool and processes > 1:
        task.pool.start(processes)  # They get ready while the states are verified.
    require_restoring(task, table)
    task.announce()

    if options.rollouts % max(1, len(options.dynamics)):
        log.warning("rollouts is no multiple of the variants, so states get different ones.")

    starts = _distinct_starts(task, table, options)
    approximate = int((~starts["state_exact"]).sum())
    if approximate:
        log.warning(
            "%s of the %s start states are approximate (state_exact is false), so their rollouts "
            "begin only near the demonstration.", f"{approximate:,}", f"{len(starts['row']):,}",
        )  # fmt: skip
    if reward:  # a faulty function is refused before any work
        _try_reward(reward, table)
    total = len(starts["row"]) * options.rollouts
    names = _part_names(out, math.ceil(total / size))
    inputs = {"demos": hash_path(table.path), "policy": hash_path(policy_path(policy))}
    stored = options.model_dump(exclude=None if reward else {"reward"})
    metadata = Metadata(
        kind="rollouts",
        task=task.spec,
        inputs=inputs,
        settings=stored,
        state_layout=task.state_layout,
    )

    def shard(index: int) -> Shard:
        rollouts = np.arange(index * size, min((index + 1) * size, total))
        rows = take(starts, rollouts // options.rollouts)
        return Shard(index, index * size, rows, teacher, horizon, options, metadata)

    functions = list(options.modules().values())
    code = [code_hash(name, Path()) for name in (task.spec.env, *functions)]
    key = hash_json(
        [metadata.model_dump(), software(*packages_of([task.spec.env, *functions], Path())), *code]
    )
    row_bytes = 4 * (task.spec.observation_size + task.spec.action_size + 1)
    largest = total * ((horizon + 3) * row_bytes)
    with (
        open_runner(task, threads, scheduler, processes, functions) as run,
        output_folder(out, "rollouts", key, largest) as draft,
    ):
        missing = [index for index, name in enumerate(names) if not (draft.folder / name).exists()]
        if done := len(names) - len(missing):
            log.info("Resuming: %d of %d shards are finished.", done, len(names))
        with progress("Augmenting (shards)", len(names), done) as advance:
            for index, part in run(map(shard, missing)):
                write_bytes(draft.folder / names[index], part)
                advance(1)
        summary = _summarise(Table(draft.folder), starts, options.rollouts)
        write_sidecar(draft.folder / STARTS, "starts", summary)

    counts = {"states": len(starts["row"]), "approximate_states": approximate, "rollouts": total}
    counts |= {name: int(summary[name].sum()) for name in ("steps", "diverged")}
    if counts["diverged"]:
        log.warning("%d rollouts diverged, and end where they did.", counts["diverged"])
    return counts


def _processes(task: Task, table: Table, options: AugmentSettings, horizon: int, most: int) -> int:
    """How many processes to give whole shards to. With 1, the shards are run by this process."""
    rollouts = math.ceil(table.rows / options.stride) * options.rollouts
    if task.pool is None or not task.pool.is_worth_a_job(rollouts * horizon):
        return 1
    if (options.reward or "").startswith("__main__:"):  # A worker does not import the script.
        return 1
    return min(most, math.ceil(rollouts / shard_size(task, horizon)))


def _try_reward(reward: UserReward, table: Table) -> None:
    rows = take(next(table.batches(["observation", "action"])), slice(TRIED_ROWS))
    reward(rows["observation"], rows["action"], np.roll(rows["observation"], -1, axis=0))


def _part_names(out: Path, shards: int) -> list[str]:
    if shards > MAX_SHARDS:
        raise DemograftError(
            f"{out}: this job cannot fit: it has {shards:,} shards, and the limit is "
            f"{MAX_SHARDS:,}. Lower rollouts or horizon, or raise stride."
        )
    return [part_name(index, shards) for index in range(shards)]


def _distinct_starts(task: Task, table: Table, options: AugmentSettings) -> Rows:
    """Every `stride`th row with a state, less those that would repeat an earlier one's rollouts."""
    chosen, before = [], 0
    columns = ["episode_id", "step", "source_row", "observation", "action", "state_exact"]
    for batch in stored_starts(task, table, columns):
        known = np.flatnonzero(usable_starts(task, batch, options.exact_starts))
        rows = take(batch, known[-before % options.stride :: options.stride])
        rows["row_hash"] = hash_rows(rows["observation"], rows["action"])
        if "observation" not in task.start_columns:
            del rows["observation"]
        chosen.append(rows)
        before += len(known)
    starts = concatenate(chosen)
    if not before:
        raise DemograftError(
            f"{table.path}: has no exact state to start from. `demograft audit` says why. To start "
            "from its approximate states, pass --no-exact-starts (in params.yaml: exact_starts)."
        )
    start = [*task.state_widths] + ["action"] * (options.first_action == "demo")
    if any(starts.get("route", ())):  # rows with one snapshot may have different states
        start.append("row")
    _, first = np.unique(
        hash_rows(*(starts[name].reshape(len(starts["row"]), -1) for name in start)),
        return_index=True,
    )
    return take(starts, np.sort(first))


def _summarise(rollouts: Table, starts: Rows, per_state: int) -> Rows:
    """The return and length of each start state's rollouts."""
    states = len(starts["row"])
    returns, lengths, diverged = np.zeros((3, states * per_state))
    for batch in rollouts.batches(["episode_id", "reward", "diverged"]):
        np.add.at(returns, batch["episode_id"], batch["reward"].astype(np.float64))
        np.add.at(lengths, batch["episode_id"], 1.0)
        diverged[batch["episode_id"][batch["diverged"]]] = 1
    returns, lengths, diverged = (each.reshape(states, -1) for each in (returns, lengths, diverged))
    return {
        **{name: starts[name] for name in ("episode_id", "step", "row", "source_row", "row_hash")},
        "state_exact": starts["state_exact"],
        "mean_return": returns.mean(axis=1),
        "std_return": returns.std(axis=1),
        "mean_length": lengths.mean(axis=1),
        "steps": lengths.sum(axis=1).astype(np.int64),
        "diverged": diverged.sum(axis=1).astype(np.int64),
    }
