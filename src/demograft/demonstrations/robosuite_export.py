"""What an export of a robosuite table needs of its simulator: names, states and models."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, repeat
from typing import Any

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.formats.names import shown
from demograft.formats.robomimic import OWN_ARGUMENTS, ROBOSUITE
from demograft.formats.writers.robomimic import Playback
from demograft.formats.writers.rows import Exported
from demograft.rendering.episodes import Replayer, stored_episodes
from demograft.rendering.lenses import camera_names
from demograft.rendering.view import View
from demograft.simulation.restoring.table_states import is_known
from demograft.simulation.robosuite.arguments import PREFIX, imported, make_arguments
from demograft.simulation.robosuite.recordings import model_file, observation_parts
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task
from demograft.trajectories.frames import NEXT
from demograft.trajectories.schema import RECORDED_PARTS, Rows

# As robomimic's own files have them. It sets these anew for a rollout.
FLAGS = {"has_renderer": False, "ignore_done": True, "use_object_obs": True}


def _task(rows: Exported) -> Task:
    task = make_task(rows.task.env, rows.task.env_args)
    return task.with_state_layout(rows.table.metadata.state_layout)


def name_values(rows: Exported) -> None:
    """Name each value of an observation after its part, where robosuite is there to tell."""
    with suppress(DemograftError):
        parts = rows.origin.get(RECORDED_PARTS, ()) if rows.has_other_parts else _parts(_task(rows))
        names = [f"{name}_{at}" for name, width in parts for at in range(width)]
        rows.origin = {"value_names": {"observation": names}} | rows.origin


def _parts(task: Task) -> list[tuple[str, int]]:
    parts = observation_parts(task).items()
    return [(name, at.stop - at.start) for name, at in parts if not name.endswith("-state")]


def playback(rows: Exported) -> Playback:
    """Observations that a file recorded go with its own arguments and models, since they are
    those of its version of robosuite. All others go with the installed version's."""
    if rows.has_other_parts:
        log.info(
            "The observations are the file's, from the robosuite that recorded it. To roll a "
            "policy out in the one that is installed, export with --values simulated."
        )
        if about := rows.origin.get("env_args"):
            cameras = _cameras(rows, None) if any(k.frames.view for k in rows.cameras) else {}
            return Playback(about | {"env_kwargs": about["env_kwargs"] | cameras}, repeat(({}, "")))
    task, name = _task(rows), rows.task.env.removeprefix(PREFIX)
    if not rows.has_other_parts:  # robomimic joins all that is no robot's
        parts: dict[str, int] = {}
        for part, width in _parts(task):
            key = part if part.startswith(("robot0_", "robot1_")) else "object"
            parts[key] = parts.get(key, 0) + width
        rows.split_observations(parts.items())
    about = {
        "env_name": name,
        "env_version": imported().__version__,
        "type": ROBOSUITE,
        "env_kwargs": make_arguments(name, task.spec.env_args) | FLAGS | _cameras(rows, task),
        OWN_ARGUMENTS: task.spec.env_args,
    }
    return Playback(about, _episodes(rows, task))


def _cameras(rows: Exported, task: Task | None) -> dict[str, Any]:
    """The arguments with which robosuite gives the exported frames."""
    cameras = [each for each in rows.cameras if not each.name.startswith(NEXT)]
    if cameras and (stored := cameras[0].frames.view):
        view = View.of(stored)
        own = {*view.cameras} & {*(camera_names(task.model) if task else view.names)}
        if others := [name for name in view.names if name not in own]:
            log.warning("robomimic's rollouts lack the cameras %s.", shown(others))
        if view.quality != "full":
            log.warning("robomimic's rollouts will look different. Render with --quality full.")
        cameras = [each for each in cameras if each.name not in others]
    flags = dict.fromkeys(("has_offscreen_renderer", "use_camera_obs"), bool(cameras))
    if not cameras:
        return flags
    heights, widths = zip(*(each.size for each in cameras))
    return flags | {
        "camera_names": [each.name for each in cameras],
        "camera_heights": heights if len({*heights}) > 1 else heights[0],
        "camera_widths": widths if len({*widths}) > 1 else widths[0],
    }


def _episodes(rows: Exported, task: Task) -> Iterator[tuple[Rows, str]]:
    """Each one's states and its model. A branch stores only its first state, and is replayed."""
    table = rows.table
    replayer = Replayer(task, table.metadata, str(table.path))
    kept = repeat(True) if rows.kept is None else rows.kept
    for episode in compress(stored_episodes(task, table), kept):
        if not is_known(task, episode)[0]:  # a log of observations, for which no state was found
            yield {}, ""
            continue
        states = {k: v for k, v in replayer.complete(episode).items() if k in task.state_widths}
        yield states, model_file(task, {name: each[0] for name, each in states.items()})
