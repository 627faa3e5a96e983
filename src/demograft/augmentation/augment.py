"""`augment`: roll a teacher out from the demonstrations' states, and from new scenes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demograft.augmentation.branches import distinct_starts, summarise_branches
from demograft.augmentation.diagnosis import judge_teacher, refuse_hopeless
from demograft.augmentation.scenes import scene_seeds, summarise_scenes
from demograft.augmentation.settings import AugmentSettings
from demograft.augmentation.shards import Shard, Teacher, shard_size
from demograft.augmentation.trials import bearable_noise
from demograft.augmentation.workers import open_runner
from demograft.base.cluster import scheduler_address
from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_json, hash_path, software
from demograft.base.machine import worker_count
from demograft.base.outputs import check_folder, output_folder, write_bytes
from demograft.base.progress import log, progress
from demograft.policies.file import load_policy, load_policy_for, policy_path
from demograft.policies.policy import Policy
from demograft.rollouts.judging import with_stages
from demograft.rollouts.signal import SuccessSignal, find_signal
from demograft.rollouts.success import task_has_success
from demograft.simulation.success import remembered_success
from demograft.simulation.task import Task
from demograft.simulation.tasks import require_same_rewards, task_for
from demograft.simulation.user_code import code_hash
from demograft.simulation.user_files import packages_of
from demograft.simulation.user_reward import UserReward, load_reward
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Metadata, take
from demograft.trajectories.sidecars import SCENES, STARTS, write_sidecar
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
    success: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> dict[str, int]:
    """Write rollouts of `policy`, from the states of `demos` and from new scenes, to `out`.

    `settings` are those of `AugmentSettings`. `workers` and `scheduler` (a Dask address) change
    where the work runs and never its bytes. An interrupted job continues from its finished shards.
    `env`, `env_args` and `success` default to those of the demonstrations.
    Returns the counts of `states`, of the `approximate_states` among them, of the `rollouts` from
    those, of `scenes` and the `failed_scenes` among them, of `steps`, and of `diverged` episodes.
    """
    options, out = AugmentSettings.parse(settings), Path(out)
    table = Table(demos, "demonstrations")
    if not (success or table.task.success):
        success = remembered_success(table.task.env, {Path(policy): load_policy(policy).task})
    task = with_stages(task_for(table, env, env_args, success), table)
    task.require_variants(options.dynamics)
    reward = None if options.reward is None else load_reward(options.reward)
    actor = load_policy_for(policy, task.spec)
    if (senses := actor.architecture.student) and senses.cameras:
        raise DemograftError(
            f"{policy}: sees cameras, and a teacher acts on the observation alone. Give the policy "
            "that it learned from, or make its episodes with `demograft record`."
        )
    check_folder(out, "rollouts")
    require_same_rewards(table, task)
    threads = worker_count(workers)
    horizon = task.spec.step_limit if options.horizon == "episode" else options.horizon
    processes = _processes(
        task, table, options, horizon, 1 if scheduler_address(scheduler) else threads
    )
    if task.pool and processes > 1:
        task.pool.start(processes)  # They get ready while the states are verified.
    starts = distinct_starts(task, table, options)
    task.announce()
    if options.rollouts % max(1, len(options.dynamics)):
        log.warning("rollouts is no multiple of the variants, so states get different ones.")
    if reward:  # a faulty function is refused before any work
        _try_reward(reward, table)

    teacher = Teacher(actor, _signal(task, table, actor) if options.scenes else None)
    if options.noise == "auto":
        noise = bearable_noise(task, teacher, options.seed, options.dynamics)
        options = options.model_copy(update={"noise": noise or 0.0})
        if noise is None:
            refuse_hopeless(policy, task, table, teacher, options)
    branches = len(starts["row"]) * options.rollouts
    seeds = scene_seeds(options.seed, options.scenes)
    size, scenes_size = shard_size(task, horizon), shard_size(task, task.spec.step_limit)
    branch_shards = math.ceil(branches / size)
    names = _part_names(out, branch_shards + math.ceil(options.scenes / scenes_size))
    metadata = Metadata(
        kind="rollouts",
        task=task.spec,
        inputs={"demos": hash_path(table.path), "policy": hash_path(policy_path(policy))},
        settings=options.model_dump(exclude={"min_success"} | (set() if reward else {"reward"})),
        state_layout=task.state_layout,
        origin=_origin(table, teacher),
    )

    def shard(index: int) -> Shard:
        if index < branch_shards:
            first, steps = index * size, horizon
            rows = take(starts, np.arange(first, min(first + size, branches)) // options.rollouts)
        else:
            scene, steps = (index - branch_shards) * scenes_size, task.spec.step_limit
            first, rows = branches + scene, {"seed": seeds[scene : scene + scenes_size]}
        return Shard(index, first, rows, teacher, steps, options, metadata)

    functions = list(options.modules().values())
    modules = [*task.spec.modules, *functions]
    code = [code_hash(name, Path()) for name in modules]
    key = hash_json([metadata.model_dump(), software(*packages_of(modules, Path())), *code])
    row_bytes = 4 * (task.spec.observation_size + task.spec.action_size + 1)
    largest = (branches * (horizon + 3) + options.scenes * task.spec.step_limit) * row_bytes
    with output_folder(out, "rollouts", key, largest) as draft:
        missing = [index for index, name in enumerate(names) if not (draft.folder / name).exists()]
        if done := len(names) - len(missing):
            log.info("Resuming: %d of %d shards are finished.", done, len(names))
        with (
            open_runner(task, threads, scheduler, processes, functions) as run,
            progress("Augmenting (shards)", len(names), done) as advance,
        ):
            for index, part in run(map(shard, missing)):
                write_bytes(draft.folder / names[index], part)
                advance(1)
        made, failed = Table(draft.folder), 0
        summary = summarise_branches(made, starts, options.rollouts)
        write_sidecar(draft.folder / STARTS, "starts", summary)
        if options.scenes:
            scenes = summarise_scenes(made, options.scenes)
            write_sidecar(draft.folder / SCENES, "scenes", scenes)
            failed = int((~scenes["success"]).sum())
            judge_teacher(policy, task, table, teacher, options, options.scenes - failed)
        diverged = sum(int(each["diverged"].sum()) for each in made.batches(["diverged"]))

    if diverged:
        log.warning("%d rollouts diverged, and end where they did.", diverged)
    return {
        "states": len(starts["row"]),
        "approximate_states": int((~starts["state_exact"]).sum()),
        "rollouts": branches,
        "scenes": options.scenes,
        "failed_scenes": failed,
        "steps": made.rows,
        "diverged": diverged,
    }


def _signal(task: Task, demos: Table, policy: Policy) -> SuccessSignal | None:
    """How to tell that a step succeeds, as `graft` does, if the task has a way."""
    signal = find_signal(task, demos)
    signal = signal._replace(is_reported=signal.is_reported or policy.task_has_success)
    return signal if signal.exists else None


def _origin(demos: Table, teacher: Teacher) -> dict[str, Any]:
    """What an export needs to know, and cannot tell from the rows."""
    has_success = teacher.signal or teacher.policy.task_has_success or task_has_success(demos)
    return {"task_has_success": True} if has_success else {}


def _processes(task: Task, table: Table, options: AugmentSettings, horizon: int, most: int) -> int:
    """How many processes to give whole shards to. With 1, the shards are run by this process."""
    branches = math.ceil(table.rows / options.stride) * options.rollouts
    work = (branches, horizon), (options.scenes, task.spec.step_limit)
    if task.pool is None or not task.pool.is_worth_a_job(sum(n * steps for n, steps in work)):
        return 1
    if (options.reward or "").startswith("__main__:"):  # A worker does not import the script.
        return 1
    return min(most, sum(math.ceil(n / shard_size(task, steps)) for n, steps in work))


def _try_reward(reward: UserReward, table: Table) -> None:
    rows = take(next(table.batches(["observation", "action"])), slice(TRIED_ROWS))
    reward(rows["observation"], rows["action"], np.roll(rows["observation"], -1, axis=0))


def _part_names(out: Path, shards: int) -> list[str]:
    if shards > MAX_SHARDS:
        raise DemograftError(
            f"{out}: this job cannot fit: it has {shards:,} shards, and the limit is "
            f"{MAX_SHARDS:,}. Lower rollouts, scenes or horizon, or raise stride."
        )
    return [part_name(index, shards) for index in range(shards)]
