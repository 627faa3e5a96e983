"""`export`: a trajectory table in another tool's format."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from demograft.base.errors import DemograftError
from demograft.base.outputs import output_file, output_folder
from demograft.base.progress import log
from demograft.base.settings import Settings
from demograft.demonstrations.exported import VARIANT, Exported, by_episode
from demograft.demonstrations.filter_key import copy_with_filter_key
from demograft.formats import hdf5, lerobot_writer, minari, robomimic, text
from demograft.simulation.tasks import task_of
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, take
from demograft.trajectories.sidecars import STARTS, read_scores, read_sidecar

DEFAULT_MASK, DEFAULT_FPS = "demograft", 30
SOURCES = ("source_file", "source_episode")
OPTION_FORMATS = {"source": "robomimic", "mask": "robomimic", "fps": "lerobot"}


class _Options(Settings):
    source: Path | None
    mask: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None
    fps: Annotated[int, Field(ge=1)] | None


def export(
    table: Path | str,
    *,
    format: str,
    out: Path | str,
    scores: Path | str | None = None,
    source: Path | str | None = None,
    mask: str | None = None,
    fps: int | None = None,
) -> None:
    """Write `table` as "minari", "d4rl", "csv", "npz-per-state", "robomimic" or "lerobot".

    `scores` become each row's confidence. Given the robomimic file that was loaded as `source`,
    the output is a copy of it whose filter key `mask` names the table's episodes. `fps` is the
    frame rate of a LeRobot dataset.
    """
    if format not in WRITERS:
        raise DemograftError(f"format: {format!r} is unknown. Choose from {', '.join(WRITERS)}.")
    options = _Options.parse({"source": source and Path(source), "mask": mask, "fps": fps})
    for name, due in OPTION_FORMATS.items():
        if getattr(options, name) is not None and format != due:
            raise DemograftError(f"{name}: goes with --format {due}. Leave it out.")
    stored = Table(table, None if scores is None else "demonstrations")
    confidence = None if scores is None else read_scores(Path(scores), stored)
    WRITERS[format](Exported(stored, confidence), Path(out), options)


def _csv(rows: Exported, out: Path, options: _Options) -> None:
    with output_file(out) as path:
        text.write(path, rows.flat_values(rows.columns))


def _d4rl(rows: Exported, out: Path, options: _Options) -> None:
    with output_file(out) as path:
        hdf5.write(path, rows.transitions(rows.columns, "next_observations"), rows.table.rows)


def _robomimic(rows: Exported, out: Path, options: _Options) -> None:
    table = rows.table
    if options.source is None:
        with output_file(out) as path:
            episodes = by_episode(rows.transitions([*rows.columns, *SOURCES], "next_obs"))
            robomimic.write(path, episodes, table.task, table.metadata.origin, options.mask)
        return
    if "source_episode" not in table.columns:
        raise DemograftError(
            f"{table.path}: does not name its episodes' sources. Load {options.source} again, or "
            "leave out --source."
        )
    columns = ["step", "action", *SOURCES, *["confidence"] * (rows.scores is not None)]
    episodes = by_episode(rows.batches(columns))
    copy_with_filter_key(table, episodes, options.source, options.mask or DEFAULT_MASK, out)


def _lerobot(rows: Exported, out: Path, options: _Options) -> None:
    table = rows.table
    with output_folder(out, "lerobot") as draft:
        origin = table.metadata.origin | {"fps": options.fps or _frame_rate(table)}
        batches = rows.flat_values([*rows.columns, "task"])
        lerobot_writer.write(draft.folder, batches, table.rows, table.task, origin)


def _frame_rate(table: Table) -> int:
    """Steps a second, as the table's files or else its simulator say."""
    if "fps" in table.metadata.origin:
        return table.metadata.origin["fps"]
    with suppress(DemograftError, AttributeError):  # it is not installed, or does not say
        task = task_of(table.task, table.path)
        task.require_installed()
        if task.batched:
            return max(1, round(1 / (task.batched.model.opt.timestep * task.batched.frame_skip)))
        return max(1, round(1 / task.instance().env.unwrapped.dt))  # type: ignore[attr-defined]
    log.warning("The frame rate is unknown, and is written as %d. Give --fps.", DEFAULT_FPS)
    return DEFAULT_FPS


def _minari(rows: Exported, out: Path, options: _Options) -> None:
    table, columns = rows.table, rows.columns
    if "reward" not in columns:
        raise DemograftError(f"{table.path}: has no rewards, which Minari needs. Export it as csv.")
    if not rows.is_complete:
        log.warning("Episodes whose final observation is unknown lose their last step.")

    def episodes() -> Iterator[Rows]:
        for episode in by_episode(rows.batches([*dict.fromkeys([*columns, "final_observation"])])):
            observation = np.vstack([episode["observation"], episode["final_observation"][-1:]])
            if np.isnan(observation[-1]).any():
                episode, observation = take(episode, slice(-1)), observation[:-1]
                episode["truncated"] = np.arange(len(observation) - 1) == len(observation) - 2
            if len(observation) > 1:
                yield episode | {"observation": observation}

    env_spec = _env_spec(table)
    with output_folder(out, "minari") as draft:
        minari.write(draft.folder, episodes(), table.task, minari.dataset_id(out), env_spec)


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


def _npz_per_state(rows: Exported, out: Path, options: _Options) -> None:
    table = Table(rows.table.path, "rollouts")
    starts, settings = read_sidecar(table.path / STARTS, "starts"), table.metadata.settings
    numbers = starts["source_row"]
    if len(np.unique(numbers)) < len(numbers):
        log.warning("Source rows repeat across files, so files are numbered by demonstration row.")
        numbers = starts["row"]
    horizon = settings["horizon"]
    if horizon == "episode":
        horizon = table.task.max_episode_steps or 1 + int(table.read(["step"])["step"].max())
    episodes = by_episode(rows.batches(["step", "observation", "action", *VARIANT]))
    row_bytes = 4 * (table.task.observation_size + table.task.action_size)
    size = len(numbers) * settings["rollouts"] * horizon * row_bytes
    with output_folder(out, "npz-per-state", size=size) as draft:
        for number in numbers:
            rollouts = [next(episodes) for _ in range(settings["rollouts"])]
            for column, name in (("observation", "states"), ("action", "actions")):
                padded = np.ones((len(rollouts), horizon, rollouts[0][column].shape[1]), np.float32)
                for place, rollout in enumerate(rollouts):
                    padded[place, : len(rollout[column])] = rollout[column]
                np.savez(draft.folder / f"all_{name}_{number}.npz", padded)
            if "variant" in table.columns:
                names = [[rollout[name][0] for name in VARIANT] for rollout in rollouts]
                np.savez(draft.folder / f"all_variants_{number}.npz", np.array(names, str))
        next(episodes, None)


WRITERS = {
    "minari": _minari,
    "d4rl": _d4rl,
    "csv": _csv,
    "npz-per-state": _npz_per_state,
    "robomimic": _robomimic,
    "lerobot": _lerobot,
}
