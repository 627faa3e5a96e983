"""The robosuite task that files were made on, with the robot and the controller that they name."""

from collections.abc import Mapping
from typing import Any

from demograft.base.errors import DemograftError
from demograft.demonstrations.unnamed import Files
from demograft.formats.names import quoted
from demograft.formats.robomimic import STATES, made_on
from demograft.formats.source import Request, Source, flat_states, width
from demograft.simulation.robosuite.arguments import PREFIX, imported, plain_arguments
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task

# MimicGen's tasks that have the objects of one of robosuite's, by their names before `_D0`.
NEAREST = {
    "Square": "NutAssemblySquare", "Stack": "Stack", "PickPlace": "PickPlace",
    "NutAssembly": "NutAssembly",
}  # fmt: skip


def named_task(files: Files, env: str, env_args: Mapping[str, Any] | None) -> Task:
    """The task that the user names, with the files' arguments wherever the user gives none."""
    described = next((source.task for _, source in files if source.task), None)
    own = next(filter(None, (_arguments(*each) for each in files)), {})
    task = make_task(env, own | dict(env_args or {}), described)
    for request, source in files:
        name = made_on(source.origin)[0]
        if name and PREFIX + name != env and task.installed:
            if _is_robosuites(name):
                raise request.refuse(f"was made for {PREFIX}{name}, not {env}. Check --env.")
            source.warnings.append(
                f"The file was made on {quoted(name)}, which is not one of robosuite's own tasks. "
                f"It is played as {env}, with that task's observations, success and new scenes."
            )
        _require_states(request, source, task)
    return task


def stated_task(files: Files) -> Task | None:
    """The task that all the files name, if it can be simulated. If not, each is told why.

    A user who picks the observation's arrays wants to learn from those.
    """
    (request, first), sources = files[0], [source for _, source in files]
    name, has_states = (
        made_on(first.origin)[0],
        (flat_states(k) or "qpos" in k.columns for k in sources),
    )
    if not (name and all(has_states)) or "observation" in request.keys:
        return None
    if any(each.is_own or made_on(each.origin)[0] != name for each in sources):
        return None
    family, is_mimicgens, _ = name.rpartition("_D")
    try:
        if not is_mimicgens and _is_robosuites(name):
            return named_task(files, PREFIX + name, None)
        cause = f"{quoted(name)} is not one of robosuite's own tasks."
        if family in NEAREST:
            cause += f" --env {PREFIX}{NEAREST[family]} has its objects, and draws other scenes."
    except DemograftError as error:
        cause = str(error).removeprefix(f"{request.path}: ")
        if bare := [each for each, source in files if flat_states(source) == "observation"]:
            raise bare[0].refuse(
                f"has no observations, so robosuite has to make them from its states. {cause} To "
                f"learn from the bare states, pass --key observation={STATES}."
            ) from None
    for source in sources:
        source.warnings.append(f"Its task is not simulated, so it can only be cloned. {cause}")
    return None


def _is_robosuites(name: str) -> bool:
    kind = imported().environments.REGISTERED_ENVS.get(name)
    return kind is not None and kind.__module__.startswith("robosuite.")


def _arguments(request: Request, source: Source) -> dict[str, Any]:
    is_named = source.task and source.task.env.startswith(PREFIX)
    try:
        return plain_arguments(
            source.task.env_args if source.task and is_named else made_on(source.origin)[1]
        )
    except DemograftError as error:
        raise request.refuse(f"its {error}") from None


def _require_states(request: Request, source: Source, task: Task) -> None:
    if not (role := flat_states(source)):
        return
    found = width(source.columns[role]), width(source.columns["action"])
    due = 1 + task.state_widths["qpos"] + task.state_widths["qvel"], task.spec.action_size
    if found != due:
        raise request.refuse(
            f"a row has {found[0]} state and {found[1]} action values, where {task.spec.env} with "
            f"these arguments has {due[0]} and {due[1]}. Check the task, its robots and their "
            "controller_configs, with --env and --env-arg."
        )
