"""Dropping the rows that only fill an array.

A robot at rest also gives rows that repeat, or that are all zero. So a row is only dropped where
the file or the simulator shows that it cannot be a step.
"""

import numpy as np

from demograft.base import spaces
from demograft.demonstrations.continuity import CLEARLY, JUMP, USUAL, median
from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.marks import clock_advances
from demograft.demonstrations.recording import Recording, agree
from demograft.demonstrations.repairs import Repair
from demograft.simulation.restoring.outcomes import distance

AT_REST = 0.01  # standard deviations, by which a simulated step at rest may move


def drop_padding(file: Inspection) -> Inspection:
    """Drop blank rows, those that a mask rules out, and copies of an episode's last row."""
    recording = file.recording
    if recording.source.is_own or recording.ends.all():
        return file
    blank, copied, whole_numbers = _filler(recording)
    padding = _blank_runs(file, blank, whole_numbers)
    if _is_in_lanes(recording) and not whole_numbers:
        padding |= _copied_tails(file, copied, file)
    if _is_in_lanes(recording) and "mask" in recording.flags:
        padding |= _masked_tails(file, padding)
    return _without(file, padding)


def drop_replayed_copies(file: Inspection, replayed: Inspection) -> Inspection:
    """Drop those copies of last rows that only the `replayed` episodes show to be no steps."""
    recording = file.recording
    if recording.source.is_own or file.scan.whole_numbers or not _is_in_lanes(recording):
        return file
    return _without(file, _copied_tails(file, _filler(recording)[1], replayed))


def _without(file: Inspection, padding: np.ndarray) -> Inspection:
    if padding.all() or not (count := int(padding.sum())):
        return file
    repair = Repair("drop_padding", count, f"Rows of padding, which are dropped: {count:,}.")
    return file.repaired(file.recording.without(padding), repair)


def _is_in_lanes(recording: Recording) -> bool:
    return recording.source.inner_axis is not None or "episode" in recording.labels


def _filler(recording: Recording) -> tuple[np.ndarray, np.ndarray, bool]:
    """Which rows are blank, which copy the row before, and whether all are of whole numbers."""
    blank, copied = np.zeros((2, recording.rows), bool)
    whole_numbers, (low, high) = True, spaces.bounds(recording.task.spec.actions)
    for rows in recording.blocks():
        wider = np.arange(max(0, rows[0] - 1), rows[-1] + 1)
        observation, action = (recording.fetch(role, wider) for role in ("observation", "action"))
        same = (observation[1:] == observation[:-1]).all(1) & (action[1:] == action[:-1]).all(1)
        copied[wider[1:]] = same
        value = observation[:, :1]
        unused = (action == value).all(axis=1) | ((action < low) | (action > high)).all(axis=1)
        blank[wider] = ((observation == value).all(1) & unused) | np.isnan(observation).all(1)
        whole_numbers = whole_numbers and not (np.nan_to_num(observation[~blank[wider]]) % 1).any()
    return blank, copied & ~np.roll(recording.boundary, 1), whole_numbers


def _runs(recording: Recording, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last row of each run of `mask`. No run crosses a boundary."""
    first = mask & ~np.roll(mask & ~recording.boundary, 1)
    return np.flatnonzero(first), np.flatnonzero(mask & (recording.boundary | ~np.roll(mask, -1)))


def _filled(size: int, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    changes = np.zeros(size + 1, np.int8)
    changes[first] += 1
    changes[last + 1] -= 1
    return np.cumsum(changes[:-1], dtype=np.int8) > 0


def _blank_runs(file: Inspection, blank: np.ndarray, whole_numbers: bool) -> np.ndarray:
    """A task may truly rest at its origin, so it matters where a run of blank rows is."""
    recording = file.recording
    first, last = _runs(recording, blank)
    flagged = recording.flag("terminated") | recording.flag("truncated") | recording.flag("end")
    after_end = (first == 0) | recording.ends[first - 1]
    at_end = recording.boundary[last]
    own_ending = flagged[last] & ~flagged[first] | (flagged[last] & (first == last) & ~after_end)
    observation = recording.fetch("observation", first)
    if whole_numbers or observation.shape[1] < 2:  # where a blank row is a state like any other
        unused = flagged[first - 1] & (first > 0) & ~flagged[last] & (last > first)
        padding = at_end & ((unused & ~observation.any(axis=1)) | np.isnan(observation[:, 0]))
    else:
        moves_on = (recording.following(last) != observation).any(axis=1)
        between = moves_on & ((last > first) | ~blank[0])
        between &= after_end | ~np.isnan(observation[:, 0])  # otherwise values are missing
        padding = (at_end | between) & ~own_ending
        if padding.any():
            runs = first[padding], last[padding], after_end[padding]
            padding[padding] = ~_rest_at_the_origin(file, blank, *runs)
    # One empty row at the end of a file may be a line of totals, which is refused later.
    padding &= ~(np.isnan(observation[:, 0]) & (first == recording.rows - 1))
    return _filled(recording.rows, first[padding], last[padding])


def _rest_at_the_origin(
    file: Inspection, blank: np.ndarray, first: np.ndarray, last: np.ndarray, after_end: np.ndarray
) -> np.ndarray:
    """Which of these blank runs are data: their clock runs, or they join their episode smoothly."""
    recording = file.recording

    def change(rows: np.ndarray) -> np.ndarray:
        return np.abs(recording.following(rows) - recording.fetch("observation", rows))

    rows = np.flatnonzero(~(blank | np.roll(blank, -1) | recording.ends))
    rows = rows[:: 1 + len(rows) // 2048]
    steps, reach = change(rows), 0
    if len(moving := steps[steps.any(axis=1) & np.isfinite(steps).all(axis=1)]):
        # Where a usual step crosses the whole range, the origin is within reach from anywhere.
        spread = np.nanstd(recording.fetch("observation", rows), axis=0)
        reach = np.minimum(JUMP * np.quantile(moving, USUAL, axis=0), spread)
    enters, leaves = ((change(each) <= reach).all(axis=1) for each in ((first - 1).clip(0), last))
    smooth = np.where(recording.ends[last], enters & ~after_end, leaves & (enters | after_end))
    # A file that pads does so throughout, even where an episode happens to end near the origin.
    is_data = smooth & (smooth.mean() > 2 / 3)
    if (advances := clock_advances(recording, last)) is not None:
        is_data |= advances & np.isfinite(recording.fetch("observation", first)[:, 0])
    return np.asarray(is_data)


def _copied_tails(file: Inspection, copied: np.ndarray, simulated: Inspection) -> np.ndarray:
    """Copies are padding if the clock stops, or if the copied row is known to lead elsewhere."""
    recording = file.recording
    first, last = _runs(recording, copied)
    first, last = first[recording.boundary[last]], last[recording.boundary[last]]
    if (advances := clock_advances(recording, last)) is not None:
        return _filled(recording.rows, first[~advances], last[~advances])
    if not len(first):
        return np.zeros(recording.rows, bool)
    stored = recording.stored_next(first - 1)
    leads_on = np.isfinite(stored[:, 0]) & ~agree(stored, recording.fetch("observation", first))
    before = simulated.recording.fetch("observation", first - 1)
    moves = file.distance(simulated.simulate(first - 1).observation, before) > AT_REST
    is_true = ~simulated.recording.inexact[(first - 2).clip(0)] & (not simulated.is_random)
    padding = leads_on | (moves & is_true)
    return _filled(recording.rows, first[padding], last[padding])


def _masked_tails(file: Inspection, padding: np.ndarray) -> np.ndarray:
    """A mask is 0 on each episode's last row in some files, and on padding alone in others."""
    recording = file.recording
    first, last = _runs(recording, recording.flags["mask"])
    if not (recording.boundary[last].all() and (last > first).any()):
        return padding
    if recording.source.inner_axis is None and not padding[last[last > first]].all():
        return padding  # it is a flag that stays set
    some_are_full = len(first) < recording.boundary.sum()
    after = file.simulate(first - 1).observation
    seen, before = (recording.fetch("observation", rows) for rows in (first, (first - 1).clip(0)))
    after = np.where(np.isnan(after), before, after)
    std = np.vstack([before, recording.fetch("observation", file.sample(8))]).std(axis=0)
    goes_on = median(distance(after, seen, std)) < CLEARLY and recording.actions(first).any()
    keeps_first = goes_on and padding[last[last > first]].all() and not some_are_full
    return _filled(recording.rows, first + int(keeps_first), last)
