"""Restoring rows and stepping once, and what a sample of that says about a file."""

from dataclasses import dataclass

import numpy as np

from demograft.base.errors import DemograftError
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.scan import Scan
from demograft.demonstrations.settings import MAX_SHIFT
from demograft.simulation.restoring import ROUNDING, distance, step_once
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task

WINDOWS, WINDOW_ROWS = 32, 64  # the sample: runs of rows, spread evenly over the file
GYMNASIUM_WINDOWS = 6  # since each restore there takes a reset
FEWEST_ROWS = 8  # to conclude anything from
CLEARLY = 0.5  # one error is clearly below another when under this share of it


@dataclass
class Replay:
    consecutive: bool
    shift: int = 0  # the best fit: row i + shift holds the action of row i
    reward_shift: int = 0  # and likewise its reward
    rows: int = 0  # how many were replayed
    error: float | None = None  # the median, in standard deviations, at the best shift
    error_as_stored: float | None = None
    reward_error: float | None = None  # the median of |recorded − simulated|
    reward_scale: float | None = None  # the mean of |simulated|
    better_env: str | None = None  # of v4 and v5, where their physics tell them apart


def state_std(recording: Recording, scan: Scan) -> np.ndarray:
    """Derived columns, such as contact forces, are too jumpy to compare."""
    robot = recording.task.robot
    return scan.std[: robot.state_size] if robot else scan.std


@dataclass
class Sample:
    """Rows whose next observation is known, because it is stored or in the next row."""

    rows: np.ndarray
    observation: np.ndarray
    target: np.ndarray
    std: np.ndarray

    def errors(self, predicted: np.ndarray) -> np.ndarray:
        return distance(predicted, self.target, self.std)

    def baseline(self, predicted: np.ndarray) -> float:
        """The median error against unrelated rows from the same stretch of the file."""
        unrelated = np.roll(self.target, min(WINDOW_ROWS // 3, len(self.rows) // 2), axis=0)
        return float(np.median(distance(predicted, unrelated, self.std)))

    def gap(self) -> float:
        """The median error of predicting no change."""
        return float(np.median(self.errors(self.observation)))

    def is_smooth(self) -> bool:
        enough = len(self.rows) >= FEWEST_ROWS
        return enough and 0 < self.gap() < CLEARLY * self.baseline(self.observation)


def replay(recording: Recording, scan: Scan, threads: int) -> Replay:
    sample, stated = _sample(recording, scan), _stated_order(recording, scan)
    if recording.replays and len(sample.rows) >= FEWEST_ROWS:
        result = _replay_sample(recording, sample, stated, threads)
    else:
        result = Replay(recording.marks_ends or sample.is_smooth() if stated is None else stated)
    return _with_rewards(result, recording, scan, threads)


def _stated_order(recording: Recording, scan: Scan) -> bool | None:
    """Whether the rows are consecutive, where the file's own next observations settle it."""
    if recording.ends.all():
        return False
    links = scan.links[~recording.ends & (scan.links >= 0)]
    return bool(links.mean() > 0.5) if len(links) else None


def _replay_sample(
    recording: Recording, sample: Sample, stated: bool | None, threads: int
) -> Replay:
    task, states = recording.task, recording.states(sample.rows, sample.observation)
    trusted = states.exact | (states.exact.sum() < 4 * FEWEST_ROWS)
    shifts = [0] if stated is False else sorted(range(-MAX_SHIFT, MAX_SHIFT + 1), key=abs)
    actions = {shift: _actions(recording, sample.rows + shift) for shift in shifts}
    after = {k: step_once(task, states.starts, v, threads).observation for k, v in actions.items()}
    errors = {k: float(np.median(sample.errors(v)[trusted])) for k, v in after.items()}
    best = min(errors, key=errors.__getitem__)
    follows = errors[best] < min(sample.gap(), CLEARLY * sample.baseline(after[best]))
    if not (follows and errors[best] < CLEARLY * errors[0] and errors[0] > ROUNDING):
        best = 0

    # Rows from other physics do not replay, and are consecutive all the same if they are smooth.
    # Only a robot is known to be neither random nor jumpy, so other tasks' marks are trusted.
    marked = recording.marks_ends and task.robot is None
    consecutive = follows or marked or sample.is_smooth() if stated is None else stated
    if not (consecutive or recording.has("next_observation")):
        return Replay(consecutive)
    result = Replay(consecutive, best, 0, len(sample.rows), errors[best], errors[0])
    if task.robot and (other := _other_version(task)):
        theirs = step_once(other, states.starts, actions[best], threads).observation
        versions = {task.spec.env: after[best], other.spec.env: theirs}
        result.better_env = _better({k: sample.errors(v)[trusted] for k, v in versions.items()})
    return result


def _windows(recording: Recording, scan: Scan) -> np.ndarray:
    count = GYMNASIUM_WINDOWS if recording.replays and not recording.task.batched else WINDOWS
    starts = np.linspace(0, max(0, recording.rows - WINDOW_ROWS), count).astype(int)
    rows = np.unique(starts[:, None] + np.arange(min(WINDOW_ROWS, recording.rows)))
    return rows[(scan.restorable if recording.replays else scan.usable)[rows]]


def _sample(recording: Recording, scan: Scan) -> Sample:
    rows = _windows(recording, scan)
    target = recording.fetch("observation", (rows + 1).clip(max=recording.rows - 1))
    target[recording.ends[rows]] = np.nan
    if recording.has("next_observation"):
        stored = recording.fetch("next_observation", rows)
        target = np.where(np.isfinite(stored).all(axis=1, keepdims=True), stored, target)
    known = np.isfinite(target).all(axis=1)
    observation = recording.fetch("observation", rows[known])
    return Sample(rows[known], observation, target[known], state_std(recording, scan))


def _actions(recording: Recording, rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(recording.actions(rows.clip(0, recording.rows - 1)))


def _with_rewards(result: Replay, recording: Recording, scan: Scan, threads: int) -> Replay:
    rows = _windows(recording, scan)
    rows = rows[np.isfinite(recording.reward[rows])]
    if not (recording.replays and len(rows)):
        return result
    states = recording.states(rows, recording.fetch("observation", rows))
    action = _actions(recording, rows + result.shift)
    simulated = step_once(recording.task, states.starts, action, threads).reward
    recorded = {k: recording.reward[(rows + k) % recording.rows] for k in (0, result.shift)}
    errors = {k: float(np.nanmedian(np.abs(v - simulated))) for k, v in recorded.items()}
    result.reward_shift = min(errors, key=errors.__getitem__)
    result.reward_error = errors[result.reward_shift]
    result.reward_scale = float(np.abs(simulated).mean())
    return result


def _other_version(task: Task) -> Task | None:
    env = task.spec.env
    try:
        return make_task(env[:-1] + {"4": "5", "5": "4"}[env[-1]], task.spec.env_args)
    except DemograftError:  # an argument that the other version lacks
        return None


def _better(errors: dict[str, np.ndarray]) -> str | None:
    """The versions differ on few rows, so those are counted instead of comparing medians."""
    (first, ours), (second, theirs) = errors.items()
    wins = [
        np.count_nonzero(a + ROUNDING < CLEARLY * b) for a, b in ((ours, theirs), (theirs, ours))
    ]
    if max(wins) < 2 * min(wins) + max(3, len(ours) // 100):
        return None
    return first if wins[0] > wins[1] else second
