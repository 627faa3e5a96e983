"""Repairs of where the rows are: several environments side by side, and padding."""

from collections.abc import Iterator

import numpy as np

from demograft.base import spaces
from demograft.demonstrations.continuity import CLEARLY, linear_predictor, median, unrelated
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.repairs import Repair
from demograft.simulation.restoring import distance

MOST_INTERLEAVED = 64  # environments that are looked for in a flat file


def sort_own_rows(file: Inspection) -> Iterator[Repair]:
    """A user may have sorted or shuffled one of our tables. Its ids and steps give the order."""
    recording, labels = file.recording, file.recording.labels
    if not (recording.source.is_own and {"episode", "step"} <= labels.keys()):
        return
    if labels["episode"].dtype.kind not in "iuf":
        return
    order = np.lexsort((labels["step"], labels["episode"]))
    repeats = (np.diff(labels["episode"][order]) == 0) & (np.diff(labels["step"][order]) == 0)
    if (np.diff(order) != 1).any() and not repeats.any():  # joined tables are left as they are
        recording.reorder(order)
        recording.boundary = np.arange(recording.rows) == recording.rows - 1
        file.forget_simulations()
        text = "The rows are sorted by episode_id and step."
        yield Repair("sort_own_rows", recording.rows, text, "note")


def separate_environments(file: Inspection) -> Iterator[Repair]:
    """A vector environment logs one step of every environment in turn. Put each one's rows
    together, if row i + n then follows from row i better than row i + 1 does."""
    recording, inner = file.recording, file.recording.source.inner_axis
    count = _interleaved_environments(file)
    if count > 1:
        lanes = np.arange(recording.rows) % count
        recording.reorder(np.argsort(lanes, kind="stable"))
        recording.boundary = np.diff(np.sort(lanes), append=-1) != 0
        file.forget_simulations()
        text = f"The rows of {count} environments take turns. Each environment's are put together."
        yield Repair("separate_environments", recording.rows, text, "note" if inner else "warning")
    elif inner:
        recording.boundary[inner - 1 :: inner] = True


def _interleaved_environments(file: Inspection) -> int:
    recording, inner = file.recording, file.recording.source.inner_axis
    episode = recording.labels.get("episode")
    by_episode = episode is not None and 2 * (episode[1:] == episode[:-1]).sum() >= len(episode)
    if not inner and (recording.ends.all() or by_episode or recording.source.is_own):
        return 1
    rows = file.sample(8)
    observation = recording.fetch("observation", rows)
    varied = np.ptp(observation, axis=1) > 0 if observation.shape[1] > 1 else observation[:, 0] != 0
    if recording.rows < 4 or varied.sum() < 2:
        return 1
    rows, observation = rows[varied], observation[varied]  # padding follows from anything
    std = np.nan_to_num(observation.std(axis=0))
    predictions = [recording.stored_next(rows), file.simulate(rows).observation, observation]
    sure = np.isfinite(predictions[0]).any() or file.simulates

    def pairs(lag: int) -> tuple[np.ndarray, np.ndarray]:
        """Which rows have another row `lag` further on that is not the same, and that row."""
        target = recording.fetch("observation", (rows + lag).clip(max=recording.rows - 1))
        valid = (rows + lag < recording.rows) & (target != observation).any(axis=1)
        valid &= np.isfinite(target).all(axis=1) & target.any(axis=1)
        if inner and lag == 1:
            valid &= (rows + 1) % inner != 0
        return valid, target

    def error(lag: int, fit: bool = True) -> float:
        valid, target = pairs(lag)
        found = [median(distance(each, target, std)[valid]) for each in predictions]
        if fit and not sure and valid.sum() >= 2 * FEWEST_ROWS:
            chosen, due = rows[valid], target[valid]
            predict = linear_predictor(recording, chosen[::2], due[::2])
            found.append(median(distance(predict(chosen[1::2]), due[1::2], std)))
        return min(found)

    if inner:
        return inner if error(inner) < CLEARLY * error(1) else 1
    if pairs(1)[0].mean() < 0.5 or (plain := error(1)) < 0.05 or len(rows) < 4 * FEWEST_ROWS:
        return 1
    lags = range(2, min(MOST_INTERLEAVED, recording.rows // FEWEST_ROWS) + 1)
    best = min(lags, key=lambda lag: error(lag, fit=False), default=1)
    baseline = median(distance(observation, unrelated(observation), std))
    return best if error(best) < 0.2 * min(plain, baseline) else 1


def drop_padding(file: Inspection) -> Iterator[Repair]:
    """Drop the rows that only fill an array: blank ones, those that a mask rules out, and copies
    of an episode's last row."""
    recording = file.recording
    if recording.source.is_own or recording.ends.all():
        return
    blank, copied, whole_numbers = _filler(recording)
    padding = _blank_runs(recording, blank, whole_numbers)
    in_lanes = recording.source.inner_axis is not None or "episode" in recording.labels
    if in_lanes and not whole_numbers:
        padding |= _copied_tails(file, copied)
    if in_lanes and "mask" in recording.flags:
        padding |= _masked_tails(file, padding)
    if padding.any() and not padding.all():
        recording.drop(padding)
        text = f"Rows of padding, which are dropped: {padding.sum():,}."
        yield Repair("drop_padding", int(padding.sum()), text)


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


def _blank_runs(recording: Recording, blank: np.ndarray, whole_numbers: bool) -> np.ndarray:
    """A task may truly rest at its origin, so it matters where a run of blank rows is."""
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
    # One empty row at the end of a file may be a line of totals, which is refused later.
    padding &= ~(np.isnan(observation[:, 0]) & (first == recording.rows - 1))
    return _filled(recording.rows, first[padding], last[padding])


def _copied_tails(file: Inspection, copied: np.ndarray) -> np.ndarray:
    first, last = _runs(file.recording, copied)
    observation = file.recording.fetch("observation", first)
    rests = np.isclose(file.simulate(first).observation, observation, atol=1e-6).all(axis=1)
    padding = file.recording.boundary[last] & ~rests
    return _filled(file.recording.rows, first[padding], last[padding])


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
