"""Repairs of the flags that end episodes."""

from dataclasses import replace

import numpy as np

from demograft.demonstrations.continuity import JUMP, Continuity
from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.recording import agree
from demograft.demonstrations.repairs import Repair, rows_out
from demograft.demonstrations.repairs.final_rows import episode_lengths, have_own_next
from demograft.demonstrations.settings import MAX_SHIFT

JUDGED_FLAGS = 256  # enough to show where a file's flags are


def realign_flags(file: Inspection) -> Inspection:
    """Move flags that are a fixed number of rows away from where the observations jump.

    If the jump is one row after the flag, that row is either the true last one, or the step that
    a vector environment spends on its reset.
    """
    recording, continuity = file.recording, Continuity(file)
    lags = {role: _flag_lag(file, continuity, flags) for role, flags in recording.flags.items()}
    early = np.zeros(recording.rows, bool)
    for role, lag in lags.items():
        early |= recording.flags[role] & (lag == 1)
    after = np.flatnonzero(early[:-1] & ~early[1:]) + 1
    spends_a_step = len(after) > 0 and _are_reset_rows(file, after)
    flags, repairs = dict(recording.flags), []
    for role, lag in lags.items():
        if lag and not (lag == 1 and spends_a_step):
            flagged = np.flatnonzero(flags[role])
            # A logger may set the flag on the last row that it writes, whatever happened there.
            moved = np.where(flagged == recording.rows - 1, flagged, flagged + lag)
            flags[role] = recording.mask(moved[(moved >= 0) & (moved < recording.rows)])
            text = f"Flags ({role}) that are {rows_out(-lag)}, and are moved: {len(flagged):,}."
            repairs.append(Repair("realign_flags", len(flagged), text))
    file = file.repaired(replace(recording, flags=flags), *repairs)
    return _drop_reset_rows(file, continuity, early) if spends_a_step else file


def _drop_reset_rows(file: Inspection, continuity: Continuity, early: np.ndarray) -> Inspection:
    """A logger that keeps the reset's step keeps it after every flag, also after rare ones."""
    recording = file.recording
    flagged = np.logical_or.reduce(list(recording.flags.values()))
    rows = np.flatnonzero(flagged[:-1] & ~flagged[1:])
    # A row after a boundary starts another environment's rows, unless it continues the last.
    rows = rows[(early[rows] & ~recording.boundary[rows]) | continuity.follows(rows)]
    joined = replace(recording, boundary=recording.boundary & ~recording.mask(rows))
    text = f"Rows in which the environment only reset, which are dropped: {len(rows):,}."
    repair = Repair("drop_reset_rows", len(rows), text)
    return file.repaired(joined.without_final_rows(recording.mask(rows + 1)), repair)


def _flag_lag(file: Inspection, continuity: Continuity, flags: np.ndarray) -> int:
    """How many rows after its flags a file's observations jump."""
    size = file.recording.rows
    flagged = np.flatnonzero(flags[:-2] & ~flags[1:-1])  # the last of each run
    flagged = flagged[:: max(1, len(flagged) // JUDGED_FLAGS)]
    if not (len(flagged) and continuity.informative):
        return 0
    # Flags stay where the file bears them out, whatever else jumps near them.
    borne_out = (file.scan.links[flagged] == 0) | (continuity.surprise(flagged) > JUMP)
    if "episode" in file.recording.labels and not file.task.installed:
        borne_out |= file.recording.boundary[flagged]
    if borne_out.mean() > 0.5:
        return 0
    surprise = {}
    for lag in range(-MAX_SHIFT, MAX_SHIFT + 1):
        rows = (flagged + lag).clip(0, size - 1)
        surprise[lag] = np.nan_to_num(continuity.surprise(rows))
        if lag:  # a jump that the file explains otherwise says nothing about these flags
            explained = file.recording.ends[rows] & ~file.recording.boundary[rows] & ~flags[rows]
            surprise[lag][explained | (flags[rows] & ~flags[(rows + 1) % size])] = 0
    table = np.array(list(surprise.values()))
    clear = (table == table.max(axis=0)) & (table > 1) & (table > 3 * surprise[0])
    shares = clear.mean(axis=1)
    return int(shares.argmax()) - MAX_SHIFT if shares.max() > 0.5 else 0


def _are_reset_rows(file: Inspection, rows: np.ndarray) -> bool:
    """Whether these rows, each after a flag and before a jump, hold no step of their own."""
    recording, limit = file.recording, file.task.spec.max_episode_steps or -2
    # The task's own rule shows which of the two rows ended the episode.
    at_flag, after = ((file.simulate(each).terminated == 1).sum() for each in (rows - 1, rows))
    if file.scan.terminal[rows].any() or at_flag or after:
        return bool(file.scan.terminal[rows].any() or 2 * at_flag >= after)
    if have_own_next(recording, rows).mean() > 0.5:
        return False
    # So does the time limit. A reset row counts towards the episode after it, if there is one.
    is_first = np.roll(recording.boundary, 1)[rows - episode_lengths(recording, rows - 1)]
    lengths = episode_lengths(recording, rows - 1) - ~is_first
    if (lengths == limit).any():
        return True
    if ((lengths == limit - 1) & ~recording.flag("terminated")[rows - 1]).any():
        return False
    unpaid = np.nan_to_num(recording.reward) == 0
    leads_on = agree(recording.stored_next(rows), recording.following(rows))
    return bool(unpaid[rows].mean() > 0.5 or (leads_on.mean() > 0.5 and unpaid.mean() > 0.5))


def clear_false_flags(file: Inspection) -> Inspection:
    """A flag that the next row continues from ends nothing. Such flags stay set while a goal is
    held, or mark a time limit that the recording went past."""
    recording, continuity = file.recording, Continuity(file)
    cleared, kept = np.zeros(recording.rows, bool), {}
    candidates = np.flatnonzero(recording.ends & ~recording.boundary & (file.scan.links != 0))
    surprise = continuity.surprise(candidates)
    for role, flags in recording.flags.items():
        own, size = candidates[flags[candidates]], surprise[flags[candidates]]
        # An episode that the file names is not split by a flag that stays set to its end.
        held = flags[own + 1] & ((size < 1) | (("episode" in recording.labels) & ~(size > 10)))
        held |= flags[own + 1] & (size < 10) & (held.sum() > flags[own + 1].sum() / 2)
        single = (size < 1) & ~flags[own + 1]
        # A reset may land where the episode ended, but not in many episodes of one file.
        is_rule = held.any() or single.sum() >= 0.3 * (~flags[own + 1]).sum()
        # One endless run that was cut into pieces, as in D4RL's mazes, stays in its pieces.
        in_pieces = role == "truncated" and single.sum() >= 3 and not (surprise > 1).any()
        if "episode" not in recording.labels:
            # A robot may well end an episode at the place where it begins the next.
            was_held = np.isin(own - 1, own[held])
            single &= was_held | _are_under_way(file, own, role)
        false = recording.mask(own[held | (single & is_rule & (not in_pieces))])
        kept[role], cleared = flags & ~false, cleared | false
    if not (count := int(cleared.sum())):
        return file
    text = f"Flags that end nothing, as the next row continues from them: {count:,}."
    recording = replace(recording, flags=kept).with_mark("false_flag", cleared)
    return file.repaired(recording, Repair("clear_false_flags", count, text))


def _are_under_way(file: Inspection, rows: np.ndarray, role: str) -> np.ndarray:
    """Which of these flagged rows are followed by one that cannot begin an episode.

    Without a simulator, only a time-out is doubted, and only in mid-motion far from the start.
    """
    if file.task.installed:
        return ~file.looks_initial(rows + 1)
    seen, after = (file.recording.fetch("observation", rows + k) for k in (0, 1))
    is_far = file.distance(after, file.recording.fetch("observation", np.arange(1))) > 1
    return np.asarray(is_far & (seen != after).any(axis=1) & (role == "truncated"))
