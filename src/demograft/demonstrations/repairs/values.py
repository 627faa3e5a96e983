"""Repairs of what the columns hold: actions, states, next observations, rewards and counts."""

from dataclasses import replace

import numpy as np

from demograft.base import spaces
from demograft.demonstrations.columns import wrong_state_width
from demograft.demonstrations.continuity import Continuity, median
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.recording import agree
from demograft.demonstrations.repairs import Repair, rows_out
from demograft.demonstrations.settings import LAGS
from demograft.simulation.restoring.outcomes import POOR_REPLAY, distance
from demograft.trajectories.schema import STATE_COLUMNS


def undo_rescaled_actions(file: Inspection) -> Inspection:
    """Minari records a RescaleAction wrapper. Map its range back to the task's own."""
    recording, own = file.recording, file.recording.source.task
    arguments = recording.source.wrappers.get("RescaleAction")
    if arguments is None or own is None or not file.task.installed:
        return file
    low, high = spaces.bounds(own.actions, np.float64)
    if not np.isfinite([low, high]).all():  # a ClipAction wrapper around it has no bounds
        low, high = (np.ravel(arguments.get(name, np.nan)) for name in ("min_action", "max_action"))
    task_low, task_high = spaces.bounds(file.task.spec.actions, np.float64)
    scale = (task_high - task_low) / (high - low)
    if not np.isfinite(scale).all() or np.allclose([low - task_low, high - task_high], 0):
        return file
    text = (
        f"The actions were recorded outside a RescaleAction wrapper, from {low.min():g} to "
        f"{high.max():g}. They are mapped back to the task's own range."
    )
    mapped = replace(recording, action_map=(scale, task_low - scale * low))
    return file.repaired(mapped, Repair("undo_rescaled_actions", recording.rows, text))


def split_joined_states(file: Inspection) -> Inspection:
    """A simulator_state of a batched task may hold qpos and qvel, one after the other."""
    recording, task, widths = file.recording, file.task, file.task.state_widths
    joined = recording.wide.get("simulator_state")
    if joined is None or not task.state_is_whole or joined.width == widths.get("simulator_state"):
        return file
    if recording.source.is_own:  # an earlier release held less, which the recovery makes up for
        return file
    order = [name for name in STATE_COLUMNS if name in widths]
    sizes = np.cumsum([0, *(widths[name] for name in order)])
    if joined.width not in sizes[2:]:
        if due := widths.get("simulator_state"):
            raise wrong_state_width(recording.request, task, "simulator_state", joined.width, due)
        return file
    wide = {role: each for role, each in recording.wide.items() if each is not joined}
    for name, start, stop in zip(order, sizes, sizes[1:][sizes[1:] <= joined.width]):
        wide[name] = replace(joined, kept=slice(start, stop))
    text = "The simulator_state holds qpos and then qvel, and is read as those."
    repair = Repair("split_joined_states", recording.rows, text, "note")
    return file.repaired(replace(recording, wide=wide), repair)


def realign_states(file: Inspection) -> Inspection:
    """Many loggers store the state that the action led to. Find the row whose observation each
    state gives."""
    recording, task = file.recording, file.task
    if not (file.steps_rows and recording.has("qpos") and recording.has("qvel")):
        return file
    rows = file.sample(4)
    stored = {name: recording.fetch(name, rows) for name in task.state_widths}
    known = np.isfinite(np.hstack([stored["qpos"], stored["qvel"]])).all(axis=1)
    if known.sum() < 2:
        return file
    rows, stored = rows[known], {name: values[known] for name, values in stored.items()}
    if robot := task.observed_state:
        seen = robot.observe_state(stored["qpos"], stored["qvel"])
    else:
        simulator = task.simulator(len(rows))
        simulator.restore(np.arange(len(rows)), stored, 1, np.random.default_rng(0))
        seen = simulator.observation
    shown = {
        lag: recording.fetch("observation", (rows - lag).clip(0, recording.rows - 1))
        for lag in LAGS
    }
    std = np.nan_to_num(shown[0].std(axis=0))[: seen.shape[1]]
    # A column that the states do not fix, such as a goal, is equally wrong at every lag.
    std[
        np.min([np.median(np.abs(v[:, : len(std)] - seen), 0) for v in shown.values()], 0) > std
    ] = 0
    errors = {lag: median(distance(seen, values, std)) for lag, values in shown.items()}
    lag = min(errors, key=errors.__getitem__)
    if not errors[lag] < 0.2 * errors[0]:
        return file
    at = recording.in_episode(lag)
    moved = {k: each.taking(at) for k, each in recording.wide.items() if k in STATE_COLUMNS}
    count = int((at >= 0).sum())
    text = f"The stored states are {rows_out(lag)}, and are realigned for {count:,} rows."
    realigned = replace(recording, wide={**recording.wide, **moved})
    return file.repaired(realigned, Repair("realign_states", count, text))


def forget_false_next_column(file: Inspection) -> Inspection:
    """Leave out a column of next observations that is rows out, or a copy of the observations."""
    recording = file.recording
    rows = file.sample(8)
    rows = rows[~recording.ends[rows]]
    stored, following = recording.stored_next(rows), recording.following(rows)
    if len(rows) < FEWEST_ROWS or np.isnan(stored).all() or agree(stored, following).mean() > 0.5:
        return file
    simulated = file.simulate(rows).observation
    errors = [median(file.distance(simulated, each)) for each in (following, stored)]
    copied = (stored == recording.fetch("observation", rows)).all(axis=1).mean() > 0.9
    if errors[0] < 0.2 * errors[1] or (copied and not file.scan.whole_numbers) or not stored.any():
        wide = {role: each for role, each in recording.wide.items() if role != "next_observation"}
        text = "The stored next observations are not what the actions led to, and are left out."
        repair = Repair("forget_false_next_column", recording.rows, text)
        return file.repaired(replace(recording, wide=wide), repair)
    return file


def forget_false_final_observations(file: Inspection) -> Inspection:
    """At an episode's end, loggers often store the next episode's first observation, a copy of the
    last one, or zeros."""
    recording = file.recording
    rows = np.flatnonzero(recording.ends)
    stored = recording.stored_next(rows)
    rows, stored = rows[np.isfinite(stored[:, 0])], stored[np.isfinite(stored[:, 0])]
    if not len(rows):
        return file
    ends = np.append(-1, np.flatnonzero(recording.ends))
    firsts = ends[np.searchsorted(ends, rows) - 1] + 1
    continuity = Continuity(file)
    surprise = continuity.surprise(rows, stored)

    def is_copy_of(at: np.ndarray) -> np.ndarray:
        return np.asarray((stored == recording.fetch("observation", at)).all(axis=1))

    # A task may be at rest, and may truly arrive at its start, at its origin or at the next row.
    repeated = is_copy_of(rows) & ~is_copy_of((rows - 1).clip(0))
    elsewhere = [is_copy_of(at) for at in ((rows + 1) % recording.rows, firsts, 0 * rows)]
    copied = repeated | (np.any([*elsewhere, ~stored.any(axis=1)], axis=0) & ~(surprise < 1))
    if file.scan.whole_numbers and copied.mean() < 0.9:  # such a task may well return to a state
        copied[:] = False
    false = copied & ~agree(file.simulate(rows).observation, stored)
    false |= continuity.breaks(rows, stored)
    # The reset after an environment's last episode is in no other row.
    if (false.mean() >= 0.5 or continuity.simulated) and not file.scan.whole_numbers:
        false |= (surprise > 3) & file.could_be_reset(stored)
    return _set_aside(file, rows[false])


def forget_false_outcomes(file: Inspection, error: float) -> Inspection:
    """The same for unordered rows, whose flags show which of them ended an episode. `error` is
    the file's median replay error."""
    recording = file.recording
    rows = np.flatnonzero(recording.ends)
    if len(rows) > recording.rows / 2:
        rows = np.flatnonzero(recording.flag("terminated"))
    stored, simulated = recording.stored_next(rows), file.simulate(rows).observation
    copied = (stored == recording.fetch("observation", rows)).all(axis=1) | ~stored.any(axis=1)
    missed = file.distance(simulated, stored) > np.where(copied, 0.01, POOR_REPLAY) + 10 * error
    return _set_aside(file, rows[missed & (copied | file.could_be_reset(stored))])


def _set_aside(file: Inspection, rows: np.ndarray) -> Inspection:
    if not len(rows):
        return file
    text = (
        f"Stored final observations that are not their episode's: {len(rows):,}. They are kept in "
        "recorded_final_observation, and are not learned from."
    )
    recording = file.recording.with_mark("next_set_aside", file.recording.mask(rows))
    return file.repaired(recording, Repair("forget_false_final_observations", len(rows), text))


def forget_counts(file: Inspection) -> Inspection:
    """Only unordered rows are repeats of each other. In an episode, a count is something else."""
    recording, rows = file.recording, file.recording.rows
    in_episodes = ~(recording.ends & np.roll(recording.ends, 1))
    if (recording.count[in_episodes] == 1).all() or "count" in recording.request.keys:
        return file
    file_rows = recording.file_rows - int(recording.count.sum()) + rows
    uncounted = replace(recording, count=np.ones(rows, np.int32), file_rows=file_rows)
    text = "The column `count` is not read, since consecutive rows are not repeats."
    return file.repaired(uncounted, Repair("forget_counts", rows, text))


def shift_actions(file: Inspection, lag: int) -> Inspection:
    """Give each row the action of row i + lag. A row left without one is dropped."""
    if not lag:
        return replace(file, action_lag=0)
    recording, at = file.recording, file.recording.in_episode(lag)
    if (lost := at < 0).all():
        raise recording.refuse(f"no row is left after --shift-actions {lag}.")
    shifted = replace(
        recording, wide={**recording.wide, "action": recording.wide["action"].taking(at)}
    )
    shifted = shifted.without_final_rows(lost) if lag > 0 else shifted.without(lost)
    count = int(lost.sum())
    text = f"Realigned with --shift-actions {lag}. Rows that this leaves no action: {count:,}."
    return file.repaired(shifted, Repair("shift_actions", count, text), action_lag=0)
