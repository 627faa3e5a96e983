"""A file's selected rows in the table's columns.

What the file lacks is simulated and marked. Where learners get another value than the file's, the
file's own is kept beside it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demograft.demonstrations.columns import WideColumn
from demograft.demonstrations.endings import endings
from demograft.demonstrations.examine import AuditResult
from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.provenance import (
    as_texts,
    episode_seeds,
    replay_drifts,
    source_episodes,
    text_columns,
)
from demograft.demonstrations.recording import RECORDED_OBSERVATION, Recording
from demograft.demonstrations.selection import RowSelection
from demograft.formats.source import BLOCK_ROWS, MARKS
from demograft.trajectories.schema import COLUMNS, RECORDED, to_arrow

NAN = np.float32(np.nan)


def further_columns(result: AuditResult) -> list[str]:
    """The columns that this file's rows have, of those that not every table has."""
    file, recording = result.file, result.file.recording
    is_replayed, labels = recording.has(RECORDED_OBSERVATION), recording.labels
    present = {
        "simulator_state": "simulator_state" in file.task.state_widths
        or recording.has("simulator_state"),
        "success": result.knows_success or "success" in labels,
        "observation_simulated": is_replayed or file.states_are_true,
        "recorded_observation": is_replayed or recording.mapped_from,
        "recorded_action": file.scan.counts["out_of_bounds"],
        "recorded_reward": recording.marked("reward_replaced").any()
        or not np.array_equal(_file_rewards(recording), recording.reward, equal_nan=True),
        "recorded_final_observation": recording.marked("next_set_aside").any()
        or recording.mapped_from,
        "recorded_success": (result.knows_success or file.task.defined_success)
        and "success" in labels,
        "timestamp": "timestamp" in labels,
        "seed": episode_seeds(result, recording.firsts).null_count < len(recording.firsts),
    }
    return [name for name, is_present in present.items() if is_present] + text_columns(recording)


def table_rows(
    result: AuditResult, selection: RowSelection, ids: np.ndarray
) -> Iterator[dict[str, Any]]:
    """Batches of rows, whose episodes get these `ids`."""
    file, recording = result.file, result.file.recording
    starts, firsts = selection.starts, selection.rows[selection.starts]
    if not len(firsts):  # all of its rows are repeats of another file's
        return
    names = pa.nulls(len(firsts), pa.string())
    if result.file.consecutive:
        names = source_episodes(recording, firsts)
    drifts, further = replay_drifts(result, firsts), further_columns(result)
    seeds = episode_seeds(result, firsts)
    for start in range(0, len(selection.rows), BLOCK_ROWS):
        places = np.arange(start, min(start + BLOCK_ROWS, len(selection.rows)))
        rows = selection.rows[places]
        episode = np.searchsorted(starts, places, "right") - 1
        batch: dict[str, Any] = {
            "episode_id": ids[episode],
            "step": places - starts[episode],
            "observation": recording.fetch("observation", rows),
            "action": recording.actions(rows),
            "reward": np.where(
                recording.marked("reward_replaced")[rows], NAN, recording.reward[rows]
            ),
            "confidence": selection.confidence[places],
            "count": selection.count[places],
            "source_file": pa.repeat(recording.name, len(rows)),
            "source_row": recording.source_row[rows],
            "source_episode": names.take(episode),
            "replay_drift": drifts[episode],
        }
        batch |= {"seed": seeds.take(episode)} if "seed" in further else {}
        for name in {"observation_simulated", "timestamp"}.intersection(further):
            batch[name] = recording.labels[name][rows]
        batch |= {name: as_texts(recording.labels[name][rows]) for name in text_columns(recording)}
        if (success := result.success(rows)) is not None:
            batch["success"] = success
        _add_states(batch, file, rows)
        _add_endings(batch, result, rows, selection.last[places])
        for name in (name for name, column in RECORDED.items() if column in further):
            batch[RECORDED[name]] = _recorded(name, batch, result, rows, selection.last[places])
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
        batch["reward"][missing] = file.outcomes(rows[missing]).reward
    simulated = missing & np.isfinite(batch["reward"])
    exact = states.exact & (simulated | ~missing)
    batch |= {**states.starts, "state_exact": exact, "reward_simulated": simulated}


def _add_endings(
    batch: dict[str, Any], result: AuditResult, rows: np.ndarray, last: np.ndarray
) -> None:
    ended = endings(result.file, rows[last], result.at_limit(batch["step"][last] + 1))
    batch["final_observation"] = np.full(batch["observation"].shape, np.nan, np.float32)
    batch["final_observation"][last] = ended.final_observation
    flags = {"terminated": ended.terminated, "truncated": ended.truncated}
    for name, values in {**flags, "final_observation_simulated": ended.simulated}.items():
        batch[name] = np.zeros(len(rows), bool)
        batch[name][last] = values


def _recorded(
    name: str, batch: dict[str, Any], result: AuditResult, rows: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """The file's values for a column of the `batch`, and NaN where the batch has them already."""
    recording = result.file.recording
    if name == "reward":
        own = _file_rewards(recording)[rows]
        return np.where(batch["reward_simulated"] | (own != batch[name]), own, NAN)
    if name == "success":
        said = result.recorded_success(rows)
        return np.where(said == batch.get(name, NAN), np.nan, said)  # type: ignore[arg-type]
    if recording.mapped_from and name != "action":
        return _unmapped(name, recording, rows, last)
    if name == "action":
        values = recording.fetch("action", rows).astype(np.float32)
        differs = (values != batch[name]).any(axis=1)
    elif name == "observation":
        values = recording.fetch(RECORDED_OBSERVATION, rows)
        differs = recording.marked("observation_simulated")[rows]
    else:
        values = recording.recorded_next(rows)
        differs = last & recording.marked("next_set_aside")[rows]
    return np.where(differs[:, None], values, NAN)


def _file_rewards(recording: Recording) -> np.ndarray:
    """Each row's reward in the file. Once rows are dropped, a realigned one is the row's own."""
    is_whole = recording.rows == len(recording.file_reward)
    return recording.file_reward if is_whole else recording.reward


def _unmapped(name: str, recording: Recording, rows: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Observations with all the file's values, of which the task observes only some."""
    columns, at = recording.source.columns, recording.source_row[rows]
    column = columns.get("state_action", columns.get("observation"))
    if name == "final_observation":
        column, at = columns.get("next_observation"), np.where(last, at, -1)
    if column is None:
        return np.full((len(rows), recording.mapped_from or 0), NAN)
    return WideColumn(column, slice(recording.mapped_from), at).fetch(np.arange(len(rows)))


def _add_carried(batch: dict[str, Any], carried: pa.Table, simulated: bool) -> None:
    """One of our own tables keeps its provenance, its marks and the columns that we do not know."""
    if "source_file" in carried.column_names:  # an earlier release did not keep the episodes' names
        batch["source_episode"] = pa.nulls(len(carried), pa.string())
    for name, column in RECORDED.items():
        if column in batch:  # what that table had simulated was never recorded
            own = to_arrow({column: batch[column]})[column]
            if (mark := f"{name}_simulated") in carried.column_names:
                own = pc.if_else(
                    carried[mark].fill_null(False), pa.scalar(None, COLUMNS[column]), own
                )
            batch[column] = (
                pc.coalesce(carried[column], own) if column in carried.column_names else own
            )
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
