"""Repairs of where episodes end."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from demograft.base import spaces
from demograft.demonstrations.continuity import CLEARLY, Continuity, median
from demograft.demonstrations.inspection import RESETS, Inspection
from demograft.demonstrations.recording import Recording, agree
from demograft.demonstrations.repairs import Repair, rows_out
from demograft.demonstrations.settings import MAX_SHIFT

JUDGED_FLAGS = 256  # enough to show where a file's flags are
SEARCHED_WHOLE = 100_000  # rows; in a longer file, ends are looked for only before a reset state


def episode_lengths(recording: Recording, rows: np.ndarray) -> np.ndarray:
    """The number of rows from the start of its episode up to each of these."""
    before = np.append(-1, np.flatnonzero(recording.ends))
    return np.asarray(rows - before[np.searchsorted(before, rows) - 1])


def realign_flags(file: Inspection) -> Iterator[Repair]:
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
    for role, lag in lags.items():
        if lag and not (lag == 1 and spends_a_step):
            flagged = np.flatnonzero(recording.flags[role])
            # A logger may set the flag on the last row that it writes, whatever happened there.
            moved = np.where(flagged == recording.rows - 1, flagged, flagged + lag)
            recording.flags[role][:] = False
            recording.flags[role][moved[(moved >= 0) & (moved < recording.rows)]] = True
            text = f"Flags ({role}) that are {rows_out(-lag)}, and are moved: {len(flagged):,}."
            yield Repair("realign_flags", len(flagged), text)
    if spends_a_step:
        yield _drop_reset_rows(recording, continuity, early)


def _drop_reset_rows(recording: Recording, continuity: Continuity, early: np.ndarray) -> Repair:
    """A logger that keeps the reset's step keeps it after every flag, also after rare ones."""
    flagged = np.logical_or.reduce(list(recording.flags.values()))
    rows = np.flatnonzero(flagged[:-1] & ~flagged[1:])
    # A row after a boundary starts another environment's rows, unless it continues the last.
    rows = rows[(early[rows] & ~recording.boundary[rows]) | continuity.follows(rows)]
    recording.boundary[rows] = False
    recording.drop_as_final(np.isin(np.arange(recording.rows), rows + 1))
    text = f"Rows in which the environment only reset, which are dropped: {len(rows):,}."
    return Repair("drop_reset_rows", len(rows), text)


def _flag_lag(file: Inspection, continuity: Continuity, flags: np.ndarray) -> int:
    """How many rows after its flags a file's observations jump."""
    size = file.recording.rows
    flagged = np.flatnonzero(flags[:-2] & ~flags[1:-1])  # the last of each run
    flagged = flagged[:: max(1, len(flagged) // JUDGED_FLAGS)]
    if not (len(flagged) and continuity.informative):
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
    if _have_own_next(recording, rows).mean() > 0.5:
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


def clear_false_flags(file: Inspection) -> Iterator[Repair]:
    """A flag that the next row continues from ends nothing. Such flags stay set while a goal is
    held, or mark a time limit that the recording went past."""
    recording, continuity = file.recording, Continuity(file)
    cleared = np.zeros(recording.rows, bool)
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
        false = own[held | (single & is_rule & (not in_pieces))]
        flags[false], cleared[false] = False, True
    if count := int(cleared.sum()):
        recording.labels["false_flag"] = cleared | recording.marked("false_flag")
        text = f"Flags that end nothing, as the next row continues from them: {count:,}."
        yield Repair("clear_false_flags", count, text)


def drop_rows_after_the_end(file: Inspection) -> Iterator[Repair]:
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
    if count := int(dropped.sum()):
        recording.drop_as_final(dropped)
        text = f"Rows after their episode had terminated, which are dropped: {count:,}."
        yield Repair("drop_rows_after_the_end", count, text)


def find_unmarked_ends(file: Inspection) -> Iterator[Repair]:
    """End an episode wherever the next row does not follow."""
    recording, continuity = file.recording, Continuity(file)
    before = recording.ends
    recording.boundary |= file.scan.links == 0
    recording.boundary[_jumps(file, continuity)] = True
    recording.boundary[_time_limits(file, continuity)] = True
    if count := int((recording.ends & ~before).sum()):
        text = (
            f"Episode ends that the file does not mark: {count:,}. They are where the next row "
            "does not follow."
        )
        yield Repair("find_unmarked_ends", count, text)


def _jumps(file: Inspection, continuity: Continuity) -> np.ndarray:
    recording, usable = file.recording, file.scan.usable
    suspect = ~recording.ends & usable & np.roll(usable, -1)
    if not continuity.informative or (file.scan.whole_numbers and not continuity.simulated):
        return np.zeros(0, int)
    whole = recording.rows <= SEARCHED_WHOLE // (5 if recording.marks_every_end else 1)
    if file.task.observed_state and not whole:
        suspect &= np.roll(file.scan.looks_initial, -1) & ~file.scan.looks_initial
    elif file.steps_rows and not whole:
        suspect &= not recording.marks_every_end
    elif not continuity.simulated and "episode" in recording.labels:
        return np.zeros(0, int)
    rows = np.flatnonzero(suspect)
    surprise = continuity.surprise(rows)
    rows, surprise = rows[surprise > 1], surprise[surprise > 1]
    resets, breaks = file.looks_initial(rows + 1), continuity.breaks(rows)
    if file.action_lag:  # near an episode's end, the action is then another episode's
        breaks &= resets
    # Several breaks in a row are rows that the simulator cannot explain, which the check reports.
    alone = ~np.isin(rows + 1, rows[breaks & ~resets]) & ~np.isin(rows - 1, rows[breaks & ~resets])
    seen = [
        recording.fetch("observation", (rows + k).clip(0, recording.rows - 1)) for k in range(-1, 3)
    ]
    before, step, after = (file.distance(*pair) for pair in pairwise(seen))
    sudden = (surprise > 3) & (step > 0.25) & (step > 3 * np.minimum(before, after))
    if file.task.observed_state:  # whose resets are known exactly
        sudden = (surprise > 3) & (~file.scan.looks_initial[rows] | continuity.simulated)
    elif not (file.task.installed or recording.marks_every_end):
        resets = _return_to_a_start(file, seen[2], step)
    return np.asarray(rows[(breaks & alone) | (resets & (breaks | sudden))])


def _return_to_a_start(file: Inspection, landed: np.ndarray, step: np.ndarray) -> np.ndarray:
    """With no simulator to show what a reset looks like, the known first rows have to. A jump of
    size `step` is a reset if it has `landed` much nearer to one of those than to where it began."""
    known = file.recording.fetch("observation", file.recording.firsts[:RESETS])
    nearest = np.fmin.reduce([file.distance(landed, each[None]) for each in known])
    return np.asarray(nearest < CLEARLY * step)


def _time_limits(file: Inspection, continuity: Continuity) -> np.ndarray:
    """The rows at which an episode reaches the time limit and the next row does not follow."""
    recording, limit = file.recording, file.task.spec.max_episode_steps
    last = np.flatnonzero(recording.ends)
    lengths = np.diff(last, prepend=-1)
    if not limit or continuity.simulated or lengths.max() <= limit + 1:
        return np.zeros(0, int)
    # An episode may have one row more than the limit, which holds its final observation.
    for period in (limit, limit + 1):
        pieces = [np.arange(end - size + period, end, period) for end, size in zip(last, lengths)]
        rows = np.concatenate(pieces)
        if not continuity.informative or file.scan.whole_numbers:
            exact = np.repeat(lengths % period == 0, [len(each) for each in pieces])
            return np.asarray(rows[exact & file.looks_initial(rows + 1) & (period == limit)])
        surprise = continuity.surprise(rows)
        is_rule = not recording.marks_every_end and median(surprise) > 1 and len(rows) > 1
        found = rows[(surprise > 1) & file.looks_initial(rows + 1) | is_rule]
        if len(found):
            return np.asarray(found)
    return np.zeros(0, int)


def drop_final_rows(file: Inspection) -> Iterator[Repair]:
    """Some formats, such as RLDS, end an episode with a row that holds only its final
    observation. Its action and reward mean nothing."""
    recording, ends = file.recording, file.recording.ends
    rows = np.flatnonzero(ends & ~np.roll(ends, 1))
    if recording.source.is_own or not len(rows):
        return
    lengths, limit = episode_lengths(recording, rows), file.task.spec.max_episode_steps or -1
    is_step = _are_steps(file, rows) | (lengths == limit) & recording.actions(rows).any(axis=1)
    flagged = np.logical_or.reduce([rows < 0, *(each[rows] for each in recording.flags.values())])
    fallen = file.scan.terminal[rows] & ~file.scan.terminal[rows - 1]
    dropped = fallen | (_blank_on_purpose(file, rows, flagged) & ~is_step)
    if is_step.mean() < 0.5:
        is_rule = recording.source.names.get("end", "").lower() == "is_last" or fallen.any()
        dropped |= ~is_step & flagged & is_rule
    # Where every episode that reaches the time limit has one row more, that row is no step.
    full = lengths - dropped * (lengths == limit) >= limit
    if limit > 0 and full.any() and (lengths[full] == limit + 1).all():
        unpaid = np.nan_to_num(recording.reward[rows]) == 0
        dropped |= full & ~is_step & (unpaid | file.steps_rows | (full.sum() > 1))
    if count := int(dropped.sum()):
        recording.drop_as_final(np.isin(np.arange(recording.rows), rows[dropped]))
        text = f"Last rows that hold only a final observation, and are kept as that: {count:,}."
        yield Repair("drop_final_rows", count, text)


def _blank_on_purpose(file: Inspection, rows: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """Which of these last rows have an action of zeros or NaN, if too many do for chance."""
    recording = file.recording

    def is_blank(rows: np.ndarray) -> np.ndarray:
        return np.asarray(~np.nan_to_num(recording.fetch("action", rows)).any(axis=1))

    blank, others = is_blank(rows), np.setdiff1d(file.sample(), rows)
    chance = is_blank(others).mean() if len(others) else 1.0
    judged = blank[flagged] if flagged.any() else blank
    # The last row of a buffer that stops in mid-episode is a step like any other.
    is_rule = judged.mean() > 0.5 and is_blank(rows[blank] - 1).mean() < 0.75
    if spaces.discrete_columns(file.task.spec.actions).all():  # 0 is a choice like any other
        chance, is_rule = max(chance, 0.5), is_rule and judged.all()
        blank &= flagged | ~flagged.any()
        unpaid = np.nan_to_num(recording.reward) == 0
        # Where steps are paid, a last row that is not paid counts as a second sign.
        chance *= (
            max(unpaid[others].mean(), 0.1) if len(others) and unpaid[rows[blank]].all() else 1
        )
        is_rule &= len(judged) > 2 and (unpaid[rows[blank]].all() or chance ** len(judged) < 1e-6)
    return blank & (is_rule and chance ** judged.sum() < 0.01)


def _have_own_next(recording: Recording, rows: np.ndarray) -> np.ndarray:
    """Which rows store a next observation that is not blank, their own or the next row's."""
    observation, stored = recording.fetch("observation", rows), recording.stored_next(rows)
    is_new = np.isfinite(stored[:, 0]) & stored.any(axis=1) & (stored != observation).any(axis=1)
    is_new &= ~agree(stored, recording.following(rows)) & (rows < recording.rows - 1)
    return np.asarray(is_new)


def _are_steps(file: Inspection, rows: np.ndarray) -> np.ndarray:
    """Which of these last rows show that they are transitions."""
    recording, robot = file.recording, file.task.observed_state
    leads_on = _have_own_next(recording, rows)
    reward = recording.reward[rows]
    paid = np.isclose(reward, file.simulate(rows).reward, rtol=1e-3) & (reward != 0)
    about_to_fall = recording.flag("terminated")[rows] & (file.simulate(rows).terminated == 1)
    about_to_fall &= robot is not None and recording.actions(rows).any(axis=1)
    return np.asarray(leads_on | paid | (about_to_fall & ~file.scan.terminal[rows]))
