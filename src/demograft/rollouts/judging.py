"""Which definition of success a command goes by, and a table's rows as that one judges them."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.spec import STAGES
from demograft.policies.file import load_policy
from demograft.policies.scripted import is_scripted
from demograft.rollouts.success import row_success, staged_success
from demograft.simulation.restoring.starts import step_once, stored_starts, usable_starts
from demograft.simulation.robosuite import arguments as robosuite
from demograft.simulation.success import CODE, code_origin, remembered_success
from demograft.simulation.task import Task
from demograft.simulation.tasks import define_success, make_task, require_name
from demograft.simulation.user_code import blaming
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, take


def task_of_policies(
    env: str, env_args: Mapping[str, Any] | None, success: str | None, *paths: Path | str
) -> Task:
    """The task that the user names, with what they leave unsaid as these policies were trained."""
    require_name(env)
    made_for = {Path(each): load_policy(each).task for each in paths if not is_scripted(each)}
    described = next(iter(made_for.values()), None) if robosuite.is_named(env) else None
    return make_task(env, env_args, described, success=success or remembered_success(env, made_for))


def with_stages(task: Task, demos: Table) -> Task:
    """The task, whose success is its last stage if it has no other and `demos` show stages."""
    is_open = task.installed and not task.spec.success
    if not is_open or staged_success(demos) is None or task.reports_success:
        return task
    log.info("%s pays for subtasks, so success is finishing the last of them.", task.spec.env)
    return define_success(task, STAGES)


def judged_rows(task: Task, demos: Table) -> np.ndarray:
    """Each row's success as 1, 0 or NaN. Where the table was made with another definition than the
    task's, or the user's function has been edited since, its rows are simulated again."""
    defined, code = task.spec.success, code_origin(task.spec).get(CODE)
    if defined == STAGES:
        rows = demos.read(["reward", "terminated"])
        return (rows["terminated"] & (rows["reward"] > 0)).astype(np.float64)
    if (defined, code) == (demos.task.success, demos.metadata.origin.get(CODE)):
        return row_success(demos)
    if (key := (demos.path, "success")) not in task.verdicts:
        task.verdicts[key] = _simulated(task, demos)
    return task.verdicts[key]


def _simulated(task: Task, demos: Table) -> np.ndarray:
    found = np.full(demos.rows, np.nan)
    # States from the batched path may lack what the info tells, such as a robot's position.
    if task.restores and bool(demos.metadata.state_layout) >= task.takes_snapshots:
        log.info("%s: judging its rows by %r.", demos.path, task.spec.success)
        for batch in stored_starts(task, demos, ["action", "state_exact"]):
            is_usable = usable_starts(task, batch, True)
            by_replay = is_usable & batch.get("route", ~is_usable).astype(bool)
            if by_replay.any():
                found[batch["row"][by_replay]] = _replayed(task, take(batch, by_replay))
            if len((rows := take(batch, is_usable & ~by_replay))["row"]):
                found[rows["row"]] = step_once(task, rows, rows["action"], 1).success
    if np.isnan(found).all():
        raise not_judged(task, demos, f"load {demos.path} --env {task.spec.env}")
    return found


def _replayed(task: Task, rows: Rows) -> list[float]:
    """Each episode is played once, since restoring every row would repeat its beginning."""
    found, follows = [], np.diff(rows["row"], prepend=-2) == 1
    with task.instances(1) as (instance,), blaming(task.spec.env):
        for route, action, goes_on in zip(rows["route"], rows["action"], follows):
            if not (goes_on and route.steps):
                instance.follow(route)
            found.append(instance.step(action).success)
    return found


def not_judged(task: Task, table: Table, command: str) -> DemograftError:
    success = shlex.quote(task.spec.success or "")
    return DemograftError(
        f"{table.path}: was made with another definition of success. Make it again, with "
        f"`demograft {command} --success {success} --out DIR`."
    )
