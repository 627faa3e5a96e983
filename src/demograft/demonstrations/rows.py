"""A file's planned rows in the table's columns, with what the file lacks simulated and marked."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from demograft.demonstrations.endings import endings
from demograft.demonstrations.examine import Examined
from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.plans import Plan
from demograft.demonstrations.provenance import (
    as_texts,
    replay_drifts,
    source_episodes,
    text_columns,
)
from demograft.formats.source import BLOCK_ROWS

MARKS = ("reward_simulated", "final_observation_simulated", "observation_simulated")


def table_rows(examined: Examined, plan: Plan, ids: np.ndarray) -> Iterator[dict[str, Any]]:
    """Batches of rows, whose episodes get these `ids`."""
    file, recording = examined.file, examined.file.recording
    starts, firsts = plan.starts, plan.rows[plan.starts]
    if not len(firsts):  # all of its rows are repeats of another file's
        return
    names = pa.nulls(len(firsts), pa.string())
    if examined.consecutive:
        names = source_episodes(recording, firsts)
    drifts = replay_drifts(examined, firsts)
    for start in range(0, len(plan.rows), BLOCK_ROWS):
        places = np.arange(start, min(start + BLOCK_ROWS, len(plan.rows)))
        rows = plan.rows[places]
        episode = np.searchsorted(starts, places, "right") - 1
        batch: dict[str, Any] = {
            "episode_id": ids[episode],
            "step": places - starts[episode],
            "observation": recording.fetch("observation", rows),
            "action": recording.actions(rows),
            "reward": recording.reward[rows],
            "confidence": plan.confidence[places],
            "count": plan.count[places],
            "source_file": pa.repeat(recording.name, len(rows)),
            "source_row": recording.source_row[rows],
            "source_episode": names.take(episode),
            "replay_drift": drifts[episode],
        }
        if "observation_simulated" in recording.labels:
            batch["observation_simulated"] = recording.labels["observation_simulated"][rows]
        batch |= {name: as_texts(recording.labels[name][rows]) for name in text_columns(recording)}
        if (success := examined.success(rows)) is not None:
            batch["success"] = success
        _add_states(batch, file, rows)
        _add_endings(batch, examined, rows, plan.last[places])
        if (carried := recording.source.carried) is not None and carried.num_columns:
            at = recording.source_row[rows]
            chosen = carried.slice(at.min(), np.ptp(at) + 1).take(at - at.min())
            _add_carried(batch, chosen, file.task.installed)
        yield batch


def _add_states(batch: dict[str, Any], file: Inspection, rows: np.ndarray) -> None:
    recording, widths = file.recording, file.task.state_widths
    batch |= {name: recording.fetch(name, rows) for name in ("qpos", "qvel")}
    joined = recording.wide.get("simulator_state")
    # One that was not understood is kept only where the task has none of its own to mix it with.
    if joined and widths.get("simulator_state", joined.width) == joined.width:
        batch["simulator_state"] = recording.fetch("simulator_state", rows)
    batch["state_exact"] = batch["reward_simulated"] = np.zeros(len(rows), bool)
    if not file.simulates:
        return
    states = recording.states(rows, batch["observation"])
    missing = np.isnan(batch["reward"]) & states.known
    if missing.any():
        batch["reward"][missing] = file.simulate(rows[missing]).reward
    simulated = missing & np.isfinite(batch["reward"])
    exact = states.exact & (simulated | ~missing)
    batch |= {**states.starts, "state_exact": exact, "reward_simulated": simulated}


def _add_endings(
    batch: dict[str, Any], examined: Examined, rows: np.ndarray, last: np.ndarray
) -> None:
    ended = endings(examined.file, rows[last], examined.at_limit(batch["step"][last] + 1))
    batch["final_observation"] = np.full(batch["observation"].shape, np.nan, np.float32)
    batch["final_observation"][last] = ended.final_observation
    flags = {"terminated": ended.terminated, "truncated": ended.truncated}
    for name, values in {**flags, "final_observation_simulated": ended.simulated}.items():
        batch[name] = np.zeros(len(rows), bool)
        batch[name][last] = values


def _add_carried(batch: dict[str, Any], carried: pa.Table, simulated: bool) -> None:
    """One of our own tables keeps its provenance, its marks and the columns that we do not know."""
    if "source_file" in carried.column_names:  # an earlier release did not keep the episodes' names
        batch["source_episode"] = pa.nulls(len(carried), pa.string())
    for name in carried.column_names:
        if name in batch and (name in MARKS or (name == "state_exact" and not simulated)):
            batch[name] = batch[name] | carried[name].to_numpy().astype(bool)
        elif name == "replay_drift":  # which is that of the recording, where this is its replay
            own = carried[name].to_numpy()
            batch[name] = np.where(np.isnan(own), batch[name], own)
        elif name not in batch or (
            name.startswith("source_") and "source_file" in carried.column_names
        ):
            batch[name] = carried[name]
