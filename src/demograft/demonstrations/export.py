"""`export`: a trajectory table in another tool's format, with what only its simulator knows."""

import dataclasses
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.settings import Settings
from demograft.demonstrations.exportable import (
    FOR_IMITATION,
    cameras_to_export,
    check_descriptions,
    episodes_to_export,
)
from demograft.demonstrations.robosuite_export import name_values, playback
from demograft.formats.writers import filter_key, flat, lerobot, minari, per_state, robomimic
from demograft.formats.writers.rows import Exported
from demograft.simulation.gym.making import make_env
from demograft.simulation.robosuite import arguments as robosuite
from demograft.simulation.tasks import task_of
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_scores

FORMATS = ("minari", "d4rl", "csv", "npz-per-state", "robomimic", "lerobot")
DEFAULT_MASK, DEFAULT_FPS, ROBOSUITE_FPS = "demograft", 30, 20
CLOCK_NAMES = ("control_hz", "control_freq", "dt")  # as PushT, robosuite and MuJoCo have them
OPTION_FORMATS = {
    "source": ["robomimic"],
    "mask": ["robomimic"],
    "fps": ["lerobot"],
    "state": FOR_IMITATION,
}


class _Options(Settings):
    values: Literal["recorded", "simulated"]
    source: Path | None
    mask: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None
    fps: Annotated[int, Field(ge=1, le=1_000_000)] | None
    state: Annotated[list[NonNegativeInt], Field(min_length=1)] | None
    keep_failed: bool
    allow_missing: bool


def export(
    table: Path | str,
    *,
    format: str,
    out: Path | str,
    values: str = "recorded",
    scores: Path | str | None = None,
    source: Path | str | None = None,
    mask: str | None = None,
    fps: int | None = None,
    state: Sequence[int] | None = None,
    keep_failed: bool = False,
    allow_missing: bool = False,
) -> None:
    """Write `table` as "minari", "d4rl", "csv", "npz-per-state", "robomimic" or "lerobot".

    `values` are those that the files "recorded", or the "simulated" ones that learners get.
    `scores` become each row's confidence. Given the robomimic file that was loaded as `source`,
    the output is a copy of it whose filter key `mask` names the table's episodes. `fps` is the
    frame rate of a LeRobot dataset, and `state` lists the observation's columns that a robot would
    know. Simulated episodes that failed are left out, unless `keep_failed`. Frames or models that
    the table lacks stop the export, unless `allow_missing`.
    """
    if format not in FORMATS:
        raise DemograftError(f"format: {format!r} is unknown. Choose from {', '.join(FORMATS)}.")
    given = {"values": values, "source": source and Path(source), "mask": mask, "fps": fps}
    given |= {"keep_failed": keep_failed, "allow_missing": allow_missing}
    options, out = _Options.parse(given | {"state": state and list(state)}), Path(out)
    for name, due in OPTION_FORMATS.items():
        if getattr(options, name) is not None and format not in due:
            raise DemograftError(f"{name}: goes with --format {' or '.join(due)}. Leave it out.")
    if options.source and options.values == "simulated":
        raise DemograftError("values: a copy of --source has its recorded values. Leave one out.")
    if options.source and options.state:
        raise DemograftError("state: a copy of --source has all its observations. Leave one out.")
    stored = Table(table, None if scores is None else "demonstrations")
    confidence = None if scores is None else read_scores(Path(scores), stored)
    kept = None if options.keep_failed else episodes_to_export(stored, format)
    rows = Exported(
        stored, options.values, confidence, kept, options.state, format in FOR_IMITATION
    )
    if options.state and max(options.state) >= (size := rows.task.observation_size):
        raise DemograftError(
            f"state: there is no column {max(options.state)}. Choose from 0 to {size - 1}."
        )
    if not options.source:  # whose copy has all that the file has
        rows.cameras = cameras_to_export(rows, format, options.allow_missing)
        check_descriptions(stored, format, options.allow_missing)
    is_robosuites = robosuite.is_named(rows.task.env)
    match format:
        case "minari":
            minari.write(rows, out, _env_spec(stored))
        case "d4rl":
            flat.write_d4rl(rows, out)
        case "csv":
            flat.write_csv(rows, out)
        case "npz-per-state":
            per_state.write(rows, out)
        case "robomimic" if options.source:
            filter_key.write(rows, out, options.source, options.mask or DEFAULT_MASK)
        case "robomimic":
            robomimic.write(rows, out, options.mask, playback(rows) if is_robosuites else None)
        case "lerobot":
            if is_robosuites:
                name_values(rows)
            lerobot.write(rows, out, options.fps or max(1, round(_frame_rate(stored))))


def _frame_rate(table: Table) -> float:
    """Steps a second, as the table's files or else its environment say."""
    if "fps" in table.metadata.origin:
        return float(table.metadata.origin["fps"])
    if robosuite.is_named(table.task.env):
        return float(table.task.env_args.get("control_freq", ROBOSUITE_FPS))
    clock, shown = dict[str, Any](), None
    with suppress(DemograftError):  # it is not installed
        if spec := task_of(table.task, table.path).source:
            with closing(make_env(spec, table.task.env_args)) as env:
                clock = {name: getattr(env.unwrapped, name, None) for name in CLOCK_NAMES}
                shown = env.metadata.get("render_fps")
    if stated := clock.get("control_hz") or clock.get("control_freq"):
        return float(stated)
    # `dt` may be one of several substeps, and then the environment shows a whole fraction of them.
    rate = round(1 / clock["dt"]) if clock.get("dt") else 0
    if rate and not (shown and rate > shown and rate % shown == 0):
        return rate
    guess = float(shown or DEFAULT_FPS)
    log.warning("The frame rate is not known for sure, and is written as %g. Give --fps.", guess)
    return guess


def _env_spec(table: Table) -> str | None:
    """The JSON from which Minari's `recover_environment` makes the table's task."""
    task = table.task
    with suppress(DemograftError, ValueError, TypeError):  # it is not installed, or has no JSON
        if spec := task_of(task, table.path).source:
            entry = spec.entry_point
            if (name := getattr(entry, "__qualname__", "")).isidentifier():  # a class or function
                entry = f"{entry.__module__}:{name}"
            kwargs = {k: v for k, v in task.env_args.items() if k != "max_episode_steps"}
            return dataclasses.replace(
                spec,
                entry_point=entry,
                kwargs=spec.kwargs | kwargs,
                max_episode_steps=task.max_episode_steps,
            ).to_json()
    log.warning("Minari cannot recover %s, which has no Gymnasium spec here.", task.name)
    return None
