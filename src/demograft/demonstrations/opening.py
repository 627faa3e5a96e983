"""Opening files for a task: each becomes a `Recording`, with its narrow columns checked."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from demograft.base.errors import DemograftError, reading
from demograft.base.paths import short_names
from demograft.base.spec import TaskSpec
from demograft.demonstrations.columns import WideColumn, count_rows, wide_columns
from demograft.demonstrations.merging import aligned
from demograft.demonstrations.recording import Recording, place_in
from demograft.demonstrations.robosuite_task import named_task, stated_task
from demograft.demonstrations.unnamed import observation_parts, task_of_files
from demograft.formats.names import FLAG_ROLES, NAME_ROLES
from demograft.formats.registry import read_source
from demograft.formats.robomimic import BARE_NOTE
from demograft.formats.source import FLAT_STATES, Request, Source, flat_states
from demograft.simulation.robosuite import arguments as robosuite
from demograft.simulation.success import remembered_success
from demograft.simulation.task import Task
from demograft.simulation.tasks import define_success, is_registered, make_task
from demograft.trajectories.schema import RECORDED_PARTS

PUSHT = "gym_pusht/PushT-v0"
LABEL_ROLES = ("step", "timestamp", "success", *NAME_ROLES)


def open_recordings(
    paths: Sequence[Path],
    env: str | None,
    env_args: Mapping[str, Any] | None,
    keys: Mapping[str, str],
    resources: ExitStack,
    success: str | None = None,
) -> list[Recording]:
    """Without `env`, only a task of robosuite's is simulated, if the files name one."""
    if env is None and env_args:
        raise DemograftError("env_args: these go with --env. Give it too.")
    # An environment that is not installed, or is robosuite's, waits for a file that describes it.
    is_known = env is not None and is_registered(env) and not robosuite.is_named(env)
    task = make_task(env, env_args) if env is not None and is_known else None
    spec, scenes = (task.spec, task.takes_snapshots) if task else (None, False)
    requests = [Request(path, keys, resources, spec, scenes) for path in paths]
    sources = aligned([read_source(request) for request in requests])
    files = list(zip(requests, sources))
    if env and task and (shown := _pusht_observation(task, sources[0])):
        given = {**(env_args or {}), "obs_type": shown}
        return open_recordings(paths, env, given, keys, resources, success)
    if env is None:
        task = stated_task(files)
    elif robosuite.is_named(env):
        task = named_task(files, env, env_args)
    elif task is None:
        task = make_task(env, env_args, next((each.task for each in sources if each.task), None))
    if task is not None:
        made_for = {path: each.task for path, each in zip(paths, sources)}
        task = define_success(task, success or remembered_success(task.spec.env, made_for))
    elif success:
        raise DemograftError("success: is judged in the simulator. Give --env too.")
    else:
        task = Task(task_of_files(files))
    for path, source in zip(paths, sources):
        own = source.task
        if env and own and is_registered(own.env) and not _is_same_environment(own, task):
            raise DemograftError(f"{path}: was made for {own.env}, not {env}. Check --env.")
        if own:
            own.require_order(task.spec, path)
    return [_recording(*each, task) for each in zip(requests, short_names(paths), sources)]


def _pusht_observation(task: Task, source: Source) -> str | None:
    """The `obs_type` of a copy of PushT that holds the block's corners, as LeRobot's does."""
    is_open = task.spec.env.endswith(PUSHT) and "obs_type" not in task.spec.env_args
    observation = source.columns.get("observation")
    has_corners = observation is not None and observation.shape[1:] == (18,)
    return "environment_state_agent_pos" if is_open and has_corners else None


def _is_same_environment(own: TaskSpec, task: Task) -> bool:
    """Two ids may name one environment with other arguments, such as another reward."""
    made_on = gymnasium.registry.get(own.env)
    same_code = made_on and task.source and made_on.entry_point == task.source.entry_point
    return own.family == task.spec.family or bool(same_code)


def _recording(request: Request, name: str, source: Source, task: Task) -> Recording:
    with reading(request.path, source.format):
        rows = count_rows(request, source)
        if robosuite.is_named(task.spec.env) and task.installed and flat_states(source):
            wide, mapped_from = _state_columns(source)
        else:
            wide, mapped_from = wide_columns(request, source, task)
        reward, confidence = (_numbers(source, role, rows) for role in ("reward", "confidence"))
        count = _numbers(source, "count", rows, 1)
        flags = {k: _numbers(source, k, rows) for k in FLAG_ROLES if k in source.columns}
        labels = {k: _labels(source, k, rows) for k in LABEL_ROLES if k in source.columns}
    for role, values in flags.items():
        if (bad := np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))).size:
            raise request.refuse(
                f"the {role} flag of {place_in(source, bad[0])} is {values[bad[0]]:g}. Flags are 0 "
                "or 1."
            )
    if (bad := np.flatnonzero(~((count >= 1) & (count <= 2**24) & (count % 1 == 0)))).size:
        raise request.refuse(
            f"the count of {place_in(source, bad[0])} is {count[bad[0]]:g}, which is no number of "
            "repeats. Leave the column out with --key count=."
        )
    numbers = np.arange(rows, dtype=np.int32)
    recording = Recording(
        request,
        name,
        source,
        task,
        wide,
        flags={role: values == (0 if role == "mask" else 1) for role, values in flags.items()},
        labels=labels,
        source_row=numbers,
        position=numbers,
        reward=reward,
        confidence=confidence,
        count=count.astype(np.int32),
        boundary=numbers == rows - 1,
        inexact=np.zeros(rows, bool),
        file_reward=reward,
        file_rows=int(count.sum(dtype=np.float64)),
        mapped_from=mapped_from,
    )
    return recording.with_confidence(confidence, request.path)


def _state_columns(source: Source) -> tuple[dict[str, WideColumn], int | None]:
    """The wide columns of a file whose states will be played, and the width of its observations.

    Those are only kept, since each version of robosuite has other parts or signs.
    """
    role, columns = source.origin[FLAT_STATES], source.columns
    roles = {FLAT_STATES: role, "observation": "observation", "action": "action"}
    wide = {name: WideColumn(columns[each], slice(None)) for name, each in roles.items()}
    columns.pop("terminated", None)  # robomimic's `dones` marks success, which ends no episode
    if role == "observation":
        source.notes = [each for each in source.notes if each != BARE_NOTE]
        return wide, None
    source.origin[RECORDED_PARTS] = [*map(list, observation_parts(source).items())]
    return wide, wide["observation"].width


def _numbers(source: Source, role: str, rows: int, absent: float = np.nan) -> np.ndarray:
    if role not in source.columns:
        return np.broadcast_to(np.float32(absent), rows)
    with np.errstate(over="ignore"):
        return np.asarray(source.columns[role][:], np.float32).reshape(rows)


def _labels(source: Source, role: str, rows: int) -> np.ndarray:
    values = np.reshape(source.columns[role][:], rows)
    return values if role in NAME_ROLES else values.astype(np.float64)
