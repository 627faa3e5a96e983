"""What a file says of its own episodes: their names, its step numbers and its timestamps."""

from dataclasses import replace

import numpy as np
import pandas as pd

from demograft.demonstrations.recording import Recording

GAP = 2.5  # usual steps between two timestamps, beyond which rows are missing


def read_marks(recording: Recording) -> Recording:
    """Turn first-row flags, episode names, and steps or times that restart into episodes' ends."""
    flags, labels = dict(recording.flags), recording.labels
    ends, restarts = np.zeros((2, recording.rows - 1), bool)
    if "start" in flags:
        flags["next start"] = np.append(flags.pop("start")[1:], False)
    if "episode" in labels:
        ends |= _episode_changes(recording)
    if "step" in labels:
        steps = np.diff(labels["step"])
        restarts |= steps < 0
        if recording.source.is_own:
            ends |= steps != 1
        elif (steps > 0).sum() > len(steps) / 2:  # it counts, so a gap is rows that are lost
            ends |= (steps == 0) | (steps > 1.5 * np.median(steps[steps > 0]))
    if (usual := step_seconds(recording)) and not recording.source.is_own:
        # A clock that is corrected goes back a little, and one that restarts goes all the way.
        times = labels["timestamp"]
        restarts |= (np.diff(times) < -GAP * usual) & (times[1:] < np.nanmin(times) + GAP * usual)
    boundary = recording.boundary | np.append(ends | restarts, True)
    return replace(recording, flags=flags, boundary=boundary, restarts=bool(restarts.any()))


def _episode_changes(recording: Recording) -> np.ndarray:
    numbers, names = pd.factorize(recording.labels["episode"])
    if numbers.min() < 0:
        place = recording.place(int(numbers.argmin()))
        raise recording.refuse(f"{place} has no episode. Fill it in.")
    steps = np.diff(numbers)  # numbered in order of appearance, so a step back is a return
    # Each of several environments may number its episodes from 0.
    back = np.flatnonzero((steps < 0) & ~recording.boundary[:-1]) + 1
    if recording.source.is_own and "step" in recording.labels:  # joined tables repeat their ids
        back = back[recording.labels["step"][back] > 0]
    if back.size:
        raise recording.refuse(
            f"episode {names[numbers[back[0]]]} comes back at {recording.place(back[0])}. Sort the "
            "rows by episode and step, or leave the column out with --key episode=."
        )
    return steps != 0


def step_seconds(recording: Recording) -> float | None:
    """The usual time from one row to the next, if the file has timestamps that advance."""
    if "timestamp" not in recording.labels:
        return None
    steps = np.diff(recording.labels["timestamp"])[~recording.ends[:-1]]
    steps = steps[np.isfinite(steps)]
    return float(np.median(steps)) if len(steps) and (steps > 0).mean() > 0.8 else None


def timestamp_gaps(recording: Recording) -> np.ndarray:
    """The rows after which time is missing from an episode."""
    if not (usual := step_seconds(recording)):
        return np.zeros(0, int)
    steps = np.abs(np.diff(recording.labels["timestamp"]))
    return np.flatnonzero((steps > GAP * usual) & ~recording.ends[:-1])


def clock_advances(recording: Recording, rows: np.ndarray) -> np.ndarray | None:
    """Whether the step number or the time of each row is above that of the row before it.

    None if the file has neither.
    """
    clocks = [recording.labels[k] for k in ("step", "timestamp") if k in recording.labels]
    clocks = [each for each in clocks if (np.diff(each) > 0).any()]
    if not clocks:
        return None
    return np.asarray(np.any([each[rows] > each[(rows - 1).clip(0)] for each in clocks], axis=0))
