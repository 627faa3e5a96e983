"""Trying a sample of a file's rows in the simulator, as stored and with their actions changed."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from demograft.base.errors import DemograftError
from demograft.demonstrations.continuity import (
    CLEARLY,
    is_predictable,
    is_smooth,
    median,
    unrelated,
)
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.marks import step_seconds
from demograft.demonstrations.settings import LAGS
from demograft.demonstrations.stepping import Stepper
from demograft.simulation.restoring.outcomes import ROUNDING
from demograft.simulation.tasks import make_task
from demograft.trajectories.schema import take

Transform = Callable[[np.ndarray], np.ndarray]


class Trials(Protocol):
    """Rows whose next observation is known, and a way to simulate them."""

    observation: np.ndarray
    target: np.ndarray  # the next observations
    clean_error: float  # what the same trials give on episodes of this very simulator

    def predict(self, lag: int = 0, transform: Transform | None = None) -> np.ndarray:
        """The next observations, given the actions of `lag` rows on, changed by `transform`."""

    def fewer(self) -> "Trials":
        """Trials that are quick enough to be repeated many times."""


class RowTrials:
    """One step from each of some rows of a batched task."""

    clean_error = 0.0

    def __init__(self, file: Inspection, windows: int, stride: int = 1) -> None:
        rows = file.sample(windows)[::stride]
        rows = rows[file.scan.usable[rows]]
        starts, target = file.starts(rows), file.next_observations(rows)
        known = starts["known"] & np.isfinite(target).all(axis=1)
        if (known & starts["exact"]).sum() >= 4 * FEWEST_ROWS:
            known &= starts["exact"]
        self._file, self.rows, self.starts = file, rows[known], take(starts, known)
        self.observation, self.target = (
            file.recording.fetch("observation", self.rows),
            target[known],
        )

    def predict(self, lag: int = 0, transform: Transform | None = None) -> np.ndarray:
        action = self._file.actions(self.rows, lag)
        action = self._file.recording.clipped(transform(action) if transform else action)
        return self._file.stepper.step(self.starts, action).observation

    def fewer(self) -> "RowTrials":
        return RowTrials(self._file, 8, max(1, min(len(self.rows), 512) // 128))


def error_of(file: Inspection, trials: Trials, lag: int = 0, how: Transform | None = None) -> float:
    """The median replay error, in standard deviations."""
    return median(file.distance(trials.predict(lag, how), trials.target))


def gap_of(file: Inspection, trials: Trials) -> float:
    """The median error of predicting no change."""
    return median(file.distance(trials.observation, trials.target))


def best_action_lag(file: Inspection, trials: Trials) -> int:
    """The n for which row i + n holds the action of row i, where that clearly fits best."""
    as_stored = error_of(file, trials)
    if len(trials.target) < FEWEST_ROWS or as_stored <= ROUNDING + 3 * trials.clean_error:
        return 0
    errors = {lag: error_of(file, trials, lag) if lag else as_stored for lag in LAGS}
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < CLEARLY * as_stored and _explains(file, trials, best) else 0


def _explains(file: Inspection, trials: Trials, lag: int) -> bool:
    predicted = trials.predict(lag)
    baseline = median(file.distance(predicted, unrelated(trials.target)))
    error = median(file.distance(predicted, trials.target))
    return error < min(gap_of(file, trials), CLEARLY * baseline)


def stated_order(file: Inspection) -> bool | None:
    """Whether the rows are consecutive, where the file's marks, next observations or clock say."""
    ends, links = file.recording.ends, file.scan.links
    if ends.all():
        return False
    links = links[~ends & (links >= 0)]
    if len(links):
        return bool(links.mean() > 0.5)
    return True if step_seconds(file.recording) else None


def is_consecutive(file: Inspection, trials: Trials | None) -> bool:
    """Rows that do not replay are consecutive all the same if they are smooth."""
    if (stated := stated_order(file)) is not None:
        return stated
    recording = file.recording
    marked = recording.marks_every_end or bool(recording.ends[:-1].any())
    limit = file.task.spec.max_episode_steps
    marked |= bool(recording.flags and limit and recording.rows % limit == 0)  # all timed out
    if trials is None or len(trials.target) < FEWEST_ROWS:
        return marked or is_smooth(file) or (not file.task.installed and is_predictable(file))
    # Only the built-in robots are known to be neither random nor jumpy, so others' marks count.
    trusted = marked and file.task.observed_state is None
    return trusted or _explains(file, trials, file.action_lag) or is_smooth(file)


def better_version(file: Inspection, trials: RowTrials) -> str | None:
    """Of a robot's v4 and v5, the one whose physics fit better, if they can be told apart."""
    env, recording = file.task.spec.env, file.recording
    try:
        other = make_task(env[:-1] + {"4": "5", "5": "4"}[env[-1]], file.task.spec.env_args)
    except DemograftError:  # an argument that the other version lacks
        return None
    stepper = Stepper(other, file.stepper.threads)
    theirs = stepper.step(trials.starts, recording.actions(trials.rows)).observation
    errors = [file.distance(each, trials.target) for each in (trials.predict(), theirs)]
    # The versions differ on few rows, so those are counted instead of comparing medians.
    wins = [np.count_nonzero(a + ROUNDING < CLEARLY * b) for a, b in (errors, errors[::-1])]
    if max(wins) < 2 * min(wins) + max(3, len(theirs) // 100):
        return None
    return env if wins[0] > wins[1] else other.spec.env
