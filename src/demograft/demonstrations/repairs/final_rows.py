"""Dropping the rows at the end of an episode that are no steps of it."""

import numpy as np

from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.recording import Recording, agree
from demograft.demonstrations.repairs import Repair

MOSTLY = 0.75  # the share of episodes that makes something a habit of the logger


def episode_lengths(recording: Recording, rows: np.ndarray) -> np.ndarray:
    """The number of rows from the start of its episode up to each of these."""
    before = np.append(-1, np.flatnonzero(recording.ends))
    return np.asarray(rows - before[np.searchsorted(before, rows) - 1])


def drop_rows_after_the_end(file: Inspection) -> Inspection:
    """A logger that never resets goes on after a termination, with the flag still set."""
    recording = file.recording
    flagged = np.flatnonzero(recording.marked("false_flag"))
    if file.replayed and not file.is_random:  # or it keeps one more row, for the final observation
        before_last = np.roll(recording.ends, -1) & ~recording.ends & ~recording.inexact
        flagged = np.union1d(flagged, np.flatnonzero(before_last))
    terminates = np.zeros(recording.rows, bool)
    terminates[flagged[file.simulate(flagged).terminated == 1]] = True
    ends, so_far = recording.ends, np.cumsum(terminates) - terminates
    at_start = np.maximum.accumulate(np.where(np.roll(ends, 1), so_far, 0))
    dropped = so_far > at_start
    if not (count := int(dropped.sum())):
        return file
    text = f"Rows after their episode had terminated, which are dropped: {count:,}."
    repair = Repair("drop_rows_after_the_end", count, text)
    return file.repaired(recording.without_final_rows(dropped), repair)


def drop_final_rows(file: Inspection) -> Inspection:
    """Some formats, such as RLDS, end an episode with a row that holds only its final
    observation. Its action and reward mean nothing.

    An action of zeros does not show this by itself, as a demonstrator may stop at the goal.
    """
    recording, ends = file.recording, file.recording.ends
    rows = np.flatnonzero(ends & ~np.roll(ends, 1))
    if recording.source.is_own or not len(rows):
        return file
    lengths, limit = episode_lengths(recording, rows), file.task.spec.max_episode_steps or -1
    action = recording.fetch("action", rows)
    blank, paid = ~np.nan_to_num(action).any(axis=1), np.nan_to_num(recording.reward[rows]) != 0
    flagged = np.logical_or.reduce([rows < 0, *(each[rows] for each in recording.flags.values())])
    idle = blank | (action == recording.fetch("action", rows - 1)).all(axis=1)
    mostly_idle = idle[flagged | ~flagged.any()].mean() >= MOSTLY
    is_step = _are_steps(file, rows) | ((lengths == limit) & ~blank)
    # A reward may be one that was stored late, but only a simulator can tell.
    judged = np.isfinite(file.simulate(rows).reward) & np.isfinite(recording.reward[rows])
    is_step |= ~judged & (paid.any() and not (mostly_idle and file.task.installed))
    fallen = file.scan.terminal[rows] & ~file.scan.terminal[rows - 1]
    lacking = _lack_a_step(file, rows)
    dropped = fallen | (lacking & blank[lacking].all() & ~is_step)
    if is_step.mean() < 0.5:
        is_rule = recording.source.names.get("end", "").lower() == "is_last" or fallen.any()
        dropped |= ~is_step & flagged & is_rule
    # Where every episode that reaches the time limit has one row more, that row is no step.
    full = lengths - dropped * (lengths == limit) >= limit
    if limit > 0 and full.any() and (lengths[full] == limit + 1).all():
        unpaid = (recording.reward[rows] == 0) & (recording.reward[(rows - 2).clip(0)] != 0)
        signs = (unpaid, idle, judged, np.full(len(rows), recording.has("next_observation")))
        dropped |= full & ~is_step & any(each[full].all() for each in signs)
    if not (count := int(dropped.sum())):
        return file
    text = f"Last rows that hold only a final observation, and are kept as that: {count:,}."
    repair = Repair("drop_final_rows", count, text)
    return file.repaired(recording.without_final_rows(recording.mask(rows[dropped])), repair)


def _lack_a_step(file: Inspection, rows: np.ndarray) -> np.ndarray:
    """Which of these last rows lack what the other rows have, if most of them do: an action, a next
    observation, or the reward that the task pays."""
    recording, others = file.recording, np.setdiff1d(file.sample(), rows)

    def lack(rows: np.ndarray) -> np.ndarray:
        action, stored = recording.fetch("action", rows), recording.stored_next(rows)
        blanks = np.isnan(action).all(axis=1), ~np.nan_to_num(stored).any(axis=1)
        return np.array([*blanks, recording.reward[rows] == 0])

    if not len(others):
        return np.zeros(len(rows), bool)
    signs = lack(rows) & (lack(others).mean(axis=1, keepdims=True) < 0.01)
    # A task may pay nothing for the step that terminates it, which is left to the replay to judge.
    simulated = file.simulate(rows).reward
    unjudged = np.isnan(simulated) & recording.flag("terminated")[rows]
    signs[2] &= file.task.installed & (simulated != 0) & ~unjudged
    return np.asarray(signs.any(axis=0) & (signs[0].any() or lack(rows)[1:].any(0).mean() > 0.5))


def have_own_next(recording: Recording, rows: np.ndarray) -> np.ndarray:
    """Which rows store a next observation that is not blank, their own or the next row's."""
    observation, stored = recording.fetch("observation", rows), recording.stored_next(rows)
    is_new = np.isfinite(stored[:, 0]) & stored.any(axis=1) & (stored != observation).any(axis=1)
    is_new &= ~agree(stored, recording.following(rows)) & (rows < recording.rows - 1)
    return np.asarray(is_new)


def _are_steps(file: Inspection, rows: np.ndarray) -> np.ndarray:
    """Which of these last rows show that they are transitions."""
    recording, robot = file.recording, file.task.observed_state
    leads_on = have_own_next(recording, rows)
    reward = recording.reward[rows]
    paid = np.isclose(reward, file.simulate(rows).reward, rtol=1e-3) & (reward != 0)
    about_to_fall = recording.flag("terminated")[rows] & (file.simulate(rows).terminated == 1)
    about_to_fall &= robot is not None and recording.actions(rows).any(axis=1)
    return np.asarray(leads_on | paid | (about_to_fall & ~file.scan.terminal[rows]))
