"""The robosuite task that files were made on, with the robot and the controller that they name."""

import re
from collections.abc import Mapping
from typing import Any

from demograft.base.errors import DemograftError
from demograft.demonstrations.unnamed import Files
from demograft.formats.names import quoted
from demograft.formats.robomimic import STATES, made_on
from demograft.formats.source import Request, Source, flat_states, width
from demograft.simulation.robosuite.arguments import PREFIX, plain_arguments
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task

# robosuite's own tasks, which are told from MimicGen's and LIBERO's even where it is missing.
OWN = re.compile(r"Lift|Stack|Door|Wipe|ToolHang|(NutAssembly|PickPlace|TwoArm)[A-Za-z]*")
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
        if name and PREFIX + name != env:
            if OWN.fullmatch(name):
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
    if not (name := made_on(first.origin)[0]) or "observation" in request.keys:
        return None
    for source in sources:
        has_states = flat_states(source) or "qpos" in source.columns
        if source.is_own or not has_states or made_on(source.origin)[0] != name:
            return None
    cause = f"{quoted(name)} is not one of robosuite's own tasks."
    if nearest := NEAREST.get(name.partition("_")[0]):
        cause += f" --env {PREFIX}{nearest} has its objects, but may draw other scenes."
    try:
        if OWN.fullmatch(name):
            return named_task(files, PREFIX + name, None)
    except DemograftError as error:
        cause = str(error).removeprefix(f"{request.path}: ")
        if bare := [each for each, source in files if flat_states(source) == "observation"]:
            raise bare[0].refuse(
                f"has no observations, so they have to be simulated, but {cause} To learn from "
                f"the bare states, pass --key observation={STATES}."
            ) from None
    for source in sources:
        source.warnings.append(f"Its rows can only be cloned, since {cause}")
    return None


def _arguments(request: Request, source: Source) -> dict[str, Any]:
    if source.task and source.task.is_named:  # and then `make_task` takes them from there
        return {}
    try:
        return plain_arguments(made_on(source.origin)[1])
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
