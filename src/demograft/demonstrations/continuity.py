"""Whether one row follows from another.

The next observation is predicted by the simulator or, where that cannot step the rows or does it
worse, by a linear model of the file's own steps. A row is judged against that predictor's usual
error in the same file.
"""

from collections.abc import Callable

import numpy as np

from demograft.demonstrations.inspection import FEWEST_ROWS, WINDOW_ROWS, Inspection
from demograft.demonstrations.recording import Recording
from demograft.formats.source import BLOCK_ROWS
from demograft.simulation.restoring.outcomes import distance

CLEARLY = 0.5  # one error is clearly below another when under this share of it
USUAL = 0.9  # the quantile of a predictor's errors that counts as its usual error
JUMP = 3.0  # usual errors, beyond which a row is a jump
ROWS_PER_FEATURE = 4  # that the linear model needs; with fewer, it predicts no change

Predictor = Callable[[np.ndarray], np.ndarray]


def linear_predictor(recording: Recording, rows: np.ndarray, target: np.ndarray) -> Predictor:
    """A least-squares model of the change from the observations of `rows` to `target`."""

    def features(rows: np.ndarray) -> np.ndarray:
        parts = (recording.fetch("observation", rows), recording.actions(rows))
        return np.nan_to_num(np.column_stack([*parts, np.ones(len(rows))]))

    width, inputs = target.shape[1], features(rows)
    weights = np.zeros((inputs.shape[1], width))
    if len(rows) >= ROWS_PER_FEATURE * inputs.shape[1]:
        change, scale = target - inputs[:, :width], inputs.std(axis=0)
        scale[scale < 1e-9] = 1
        kept = np.ones(len(rows), bool)
        for _ in range(3):  # each fit leaves out the worst rows of the last, such as resets
            weights = np.linalg.lstsq(inputs[kept] / scale, change[kept], 1e-4)[0] / scale[:, None]
            errors = distance(inputs @ weights, change, change.std(axis=0))
            kept = errors <= np.quantile(errors, USUAL)

    def predict(rows: np.ndarray) -> np.ndarray:
        inputs = features(rows)
        return np.asarray(inputs[:, :width] + inputs @ weights)

    return predict


def median(values: np.ndarray) -> float:
    """Of the finite values, and infinity if there are none."""
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else np.inf


def unrelated(target: np.ndarray) -> np.ndarray:
    """The same rows in another order, each from the same stretch of the file."""
    return np.roll(target, min(WINDOW_ROWS // 3, len(target) // 2), axis=0)


class Continuity:
    """Judges whether the row after each given one continues from it."""

    def __init__(self, file: Inspection) -> None:
        self._file, self._recording = file, file.recording
        rows = file.sample()
        rows = rows[~file.recording.ends[rows] & file.scan.usable[rows]]
        rows = rows[file.scan.usable[rows + 1]]
        self.informative = self.simulated = False
        self.varies = np.flatnonzero(file.std > 1e-9)  # the columns that are judged
        if len(rows) < FEWEST_ROWS:
            return
        target, std = file.recording.following(rows), file.std
        # The linear model is fitted on every other row, so that the rest show its true errors.
        self._predict = linear_predictor(file.recording, rows[::2], target[::2])
        judged = slice(1, None, 2)
        if file.simulates:
            errors = file.distance(file.simulate(rows).observation, target)
            linear = median(file.distance(self._predict(rows[judged]), target[judged]))
            if np.isfinite(errors).mean() > 0.5 and median(errors) <= linear:
                self._predict = lambda rows: file.simulate(rows).observation
                self.simulated, judged = True, np.isfinite(errors)
        rows, target = rows[judged], target[judged]
        predicted = self._predict(rows)
        if not len(self.varies):
            return
        observation = file.recording.fetch("observation", rows)
        self._step = np.median(np.abs(target - observation), axis=0)[self.varies]
        self._usual = np.quantile(np.abs(target - predicted), USUAL, axis=0)[self.varies]
        self._floor = 0.01 * self._step + 1e-4 * std[self.varies]
        self._limit = JUMP * max(1.0, float(np.quantile(self._size(target - predicted), USUAL)))
        # Where rows are no more alike than any two, as in a task without dynamics, nothing shows.
        self.informative = median(self._size(unrelated(target) - predicted)) > self._limit

    def _scaled(self, error: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(error[:, self.varies]) / np.maximum(self._usual, self._floor))

    def _size(self, error: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(self._scaled(error)).mean(axis=1))

    def column_errors(self, rows: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The error against `target` in each column that `varies`, where 1 is the usual one."""
        if not self.informative:
            return np.full((len(rows), len(self.varies)), np.nan)
        return self._scaled(target - self._predict(rows))

    def surprise(self, rows: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
        """The error against the next row, or `target`, where 1 is the least that counts as a jump.

        It is NaN where nothing can be told.
        """
        found = np.full(len(rows), np.nan)
        for start in range(0, len(rows) * self.informative, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            due = self._recording.following(rows[block]) if target is None else target[block]
            found[block] = self._size(due - self._predict(rows[block])) / self._limit
        return (
            found
            if target is not None
            else np.where(rows + 1 < self._recording.rows, found, np.nan)
        )

    def follows(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.surprise(rows) < 1)

    def breaks(self, rows: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
        """Where the simulator misses most positions by half a step or more.

        A contact can throw a velocity off at once, but takes time to move anything.
        """
        found, robot = np.zeros(len(rows), bool), self._file.task.observed_state
        if not (self.simulated and self.informative):
            return found
        judged = (self.varies < (robot.position_size if robot else np.inf)) & (self._step > 0)
        for start in range(0, len(rows), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            due = self._recording.following(rows[block]) if target is None else target[block]
            predicted, before = (
                self._predict(rows[block]),
                self._recording.fetch("observation", rows[block]),
            )
            error, step = (np.abs(each - predicted)[:, self.varies] for each in (due, before))
            allowed = (
                np.maximum(10 * self._usual, 0.5 * np.maximum(self._step, step)) + 10 * self._floor
            )
            if robot:  # a velocity that was clipped moves the positions too little
                allowed *= np.where(self._file.starts(rows[block])["exact"], 1, 10)[:, None]
            found[block] = (error > allowed)[:, judged].sum(axis=1) > judged.sum() / 2
        return found


def is_predictable(file: Inspection) -> bool:
    """Whether a linear model predicts each next row clearly better than it does an unrelated one.

    This shows order where the rows move too fast to look smooth, and there is no simulator.
    """
    rows = file.sample()
    rows = rows[~file.recording.ends[rows] & file.scan.usable[rows]]
    rows = rows[file.scan.usable[rows + 1]]
    if len(rows) < 2 * FEWEST_ROWS:
        return False
    target = file.recording.following(rows)
    if not median(file.distance(file.recording.fetch("observation", rows), target)):
        return False  # most rows are repeats of the one before
    predicted = linear_predictor(file.recording, rows[::2], target[::2])(rows[1::2])
    error, baseline = (
        median(file.distance(predicted, each)) for each in (target[1::2], unrelated(target[1::2]))
    )
    return error < CLEARLY * baseline


def is_smooth(file: Inspection) -> bool:
    """Whether many observation columns change much less from row to row than they vary."""
    rows = file.sample()
    rows = rows[~file.recording.ends[rows] & file.scan.usable[rows]]
    observation, target = file.recording.fetch("observation", rows), file.recording.following(rows)
    moves = (observation != target).any(axis=1)
    # A robot rests for long stretches. Rows that were drawn several times repeat between all moves.
    keeps_moving = 2 * (moves[1:] & moves[:-1]).sum() > moves.sum()
    if moves.sum() < FEWEST_ROWS or (moves.mean() < 0.5 and not keeps_moving):
        return False
    observation, target = observation[moves], target[moves]
    columns = np.flatnonzero(file.std > 1e-9)
    near, far = (
        np.nanmedian(np.abs(each - observation), axis=0)[columns]
        for each in (target, unrelated(target))
    )
    # Sorting the rows by one column makes that one smooth, and its like, but not a third of them.
    smooth = np.count_nonzero(near < 0.35 * far)
    if smooth >= max(2, np.count_nonzero(far) / 3):
        return True
    gap, baseline = (
        median(file.distance(observation, each)) for each in (target, unrelated(target))
    )
    return gap < CLEARLY * baseline
