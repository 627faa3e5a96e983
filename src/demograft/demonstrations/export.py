"""`export`: a trajectory table in another tool's format."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.outputs import check_file, output_file, output_folder
from demograft.base.progress import log, progress
from demograft.formats import hdf5, minari, text
from demograft.simulation.tasks import task_of
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import STATE_COLUMNS, Rows, concatenate, take
from demograft.trajectories.sidecars import STARTS, read_sidecar

ALWAYS = ["episode_id", "step", "observation", "action", "terminated", "truncated"]
WHERE_KNOWN = ["reward", "final_observation", *STATE_COLUMNS, "confidence", "count"]


def export(table: Path | str, *, format: str, out: Path | str) -> None:
    """Write `table` as "minari", "d4rl", "csv" or "npz-per-state"."""
    if format not in WRITERS:
        raise DemograftError(f"format: {format!r} is unknown. Choose from {', '.join(WRITERS)}.")
    WRITERS[format](stored := Table(table), Path(out))
    if "variant" in stored.columns:
        log.warning(
            "These episodes are of dynamics variants, which %s does not record. Its episodes are "
            "in the order of the table, whose `variant` column names each one's.", out,
        )  # fmt: skip


def _columns(table: Table) -> tuple[list[str], bool]:
    """The columns that say something, and whether every episode has its final observation."""
    optional = [name for name in WHERE_KNOWN if name in table.columns]
    used, complete = set(), True
    for batch in table.batches([*optional, "terminated", "truncated"]):
        for name in optional:
            if (batch[name] != 1).any() if name == "count" else not np.isnan(batch[name]).all():
                used.add(name)
        ends = batch["terminated"] | batch["truncated"]
        complete &= not np.isnan(batch["final_observation"][ends]).any()
    if table.metadata.kind == "rollouts":  # whose states are kept on row 0 only
        used -= set(STATE_COLUMNS)
    if "count" in used:
        log.info("Repeated rows are written once, with their count.")
    return ALWAYS + [name for name in optional if name in used], complete


def _whole_episodes(table: Table, columns: list[str]) -> Iterator[Rows]:
    """Batches that end where an episode does."""
    pending: list[Rows] = []
    with progress("Exporting (rows)", table.rows) as advance:
        for batch in table.batches(columns):
            starts = np.flatnonzero(batch["step"] == 0)
            if len(starts) and (pending or starts[-1]):
                yield concatenate([*pending, take(batch, slice(starts[-1]))])
                pending = []
            pending.append(take(batch, slice(starts[-1] if len(starts) else 0, None)))
            advance(len(batch["step"]))
    yield concatenate(pending)


def _episodes(table: Table, columns: list[str]) -> Iterator[Rows]:
    for batch in _whole_episodes(table, columns):
        edges = [*np.flatnonzero(batch["step"] == 0), len(batch["step"])]
        yield from (take(batch, slice(start, stop)) for start, stop in pairwise(edges))


def _flat_values(table: Table, columns: list[str]) -> Iterator[Rows]:
    """Other formats hold a discrete choice as its value, where ours hold its index."""
    observation, action = map(spaces.first_choices, (table.task.observations, table.task.actions))
    starts = {"observation": observation, "final_observation": observation, "action": action}
    for batch in _whole_episodes(table, columns):
        yield batch | {k: batch[k] + np.float32(v) for k, v in starts.items() if k in batch}


def _csv(table: Table, out: Path) -> None:
    with output_file(out) as path:
        text.write(path, _flat_values(table, _columns(table)[0]))


def _d4rl(table: Table, out: Path) -> None:
    check_file(out)
    columns, complete = _columns(table)
    if not complete:
        log.warning("next_observations is left out: some episodes' final observation is unknown.")

    def batches() -> Iterator[Rows]:
        for batch in _flat_values(table, columns):
            if complete:
                ends = (batch["terminated"] | batch["truncated"])[:, None]
                following = np.roll(batch["observation"], -1, axis=0)
                batch["next_observation"] = np.where(ends, batch["final_observation"], following)
            yield batch

    with output_file(out) as path:
        hdf5.write(path, batches(), table.rows)


def _minari(table: Table, out: Path) -> None:
    columns, complete = _columns(table)
    if "reward" not in columns:
        raise DemograftError(f"{table.path}: has no rewards, which Minari needs. Export it as csv.")
    if not complete:
        log.warning("Episodes whose final observation is unknown lose their last step.")

    def episodes() -> Iterator[Rows]:
        for episode in _episodes(table, list(dict.fromkeys([*columns, "final_observation"]))):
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
    log.warning("%s has no Gymnasium spec here, so Minari cannot recover it.", task.env)
    return None


def _npz_per_state(table: Table, out: Path) -> None:
    table = Table(table.path, "rollouts")
    starts, settings = read_sidecar(table.path / STARTS, "starts"), table.metadata.settings
    numbers = starts["source_row"]
    if len(np.unique(numbers)) < len(numbers):
        log.warning("Source rows repeat across files, so files are numbered by demonstration row.")
        numbers = starts["row"]
    horizon = settings["horizon"]
    if horizon == "episode":
        horizon = table.task.max_episode_steps or 1 + int(table.read(["step"])["step"].max())
    episodes = _episodes(table, ["step", "observation", "action"])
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
        next(episodes, None)


WRITERS = {"minari": _minari, "d4rl": _d4rl, "csv": _csv, "npz-per-state": _npz_per_state}
