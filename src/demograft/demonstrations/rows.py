"""A file's planned rows in the table's columns, with what the file lacks simulated and marked."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from demograft.demonstrations.episodes import Plan, endings
from demograft.demonstrations.recording import Recording
from demograft.formats.source import BLOCK_ROWS
from demograft.simulation.restoring import step_once
from demograft.trajectories.schema import take

MARKS = ("reward_simulated", "final_observation_simulated")


def table_rows(recording: Recording, plan: Plan, threads: int) -> Iterator[dict[str, Any]]:
    """Batches of rows, with episodes numbered from 0."""
    starts = np.append(0, np.flatnonzero(plan.last) + 1)
    for start in range(0, len(plan.rows), BLOCK_ROWS):
        places = np.arange(start, min(start + BLOCK_ROWS, len(plan.rows)))
        rows = plan.rows[places]
        episode = np.searchsorted(starts, places, "right") - 1
        batch: dict[str, Any] = {
            "episode_id": episode,
            "step": places - starts[episode],
            "observation": recording.fetch("observation", rows),
            "action": recording.actions(rows + plan.shift),
            "reward": recording.reward[rows + plan.reward_shift],
            "confidence": plan.confidence[places],
            "count": plan.count[places],
            "source_file": pa.repeat(recording.name, len(rows)),
            "source_row": rows,
        }
        _add_states(batch, recording, rows, threads)
        _add_endings(batch, recording, plan, rows, plan.last[places], threads)
        if (carried := recording.source.carried) is not None:
            _add_carried(batch, carried.slice(rows[0], rows[-1] - rows[0] + 1).take(rows - rows[0]))
        yield batch


def _add_states(
    batch: dict[str, Any], recording: Recording, rows: np.ndarray, threads: int
) -> None:
    batch |= {name: recording.stored(name, rows) for name in ("qpos", "qvel")}
    if recording.has("simulator_state"):
        batch["simulator_state"] = recording.fetch("simulator_state", rows)
    batch["state_exact"] = batch["reward_simulated"] = np.zeros(len(rows), bool)
    if not recording.replays:
        return
    states = recording.states(rows, batch["observation"])
    missing = np.isnan(batch["reward"]) & states.known
    if missing.any():
        batch["reward"][missing] = step_once(
            recording.task, take(states.starts, missing), batch["action"][missing], threads
        ).reward
    batch |= {**states.starts, "state_exact": states.exact, "reward_simulated": missing}


def _add_endings(
    batch: dict[str, Any],
    recording: Recording,
    plan: Plan,
    rows: np.ndarray,
    last: np.ndarray,
    threads: int,
) -> None:
    ended = endings(recording, plan.shift, rows[last], batch["step"][last] + 1, threads)
    batch["final_observation"] = np.full(batch["observation"].shape, np.nan, np.float32)
    batch["final_observation"][last] = ended.final_observation
    flags = {"terminated": ended.terminated, "truncated": ended.truncated}
    for name, values in {**flags, "final_observation_simulated": ended.simulated}.items():
        batch[name] = np.zeros(len(rows), bool)
        batch[name][last] = values


def _add_carried(batch: dict[str, Any], carried: pa.Table) -> None:
    """One of our own tables keeps its provenance, its marks and the columns that we do not know."""
    for name in carried.column_names:
        if name in MARKS:
            batch[name] = batch[name] | carried[name].to_numpy().astype(bool)
        elif name not in batch or (
            name.startswith("source_") and "source_file" in carried.column_names
        ):
            batch[name] = carried[name]
