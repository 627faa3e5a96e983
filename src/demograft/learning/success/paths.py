"""The demonstrations as paths to success, and the time scales that follow from their lengths."""

import numpy as np

from demograft.base.progress import log
from demograft.learning.run import Run
from demograft.learning.success.replay import last_rows
from demograft.learning.success.signal import SuccessSignal, successes_so_far
from demograft.simulation.restoring import stored_starts
from demograft.trajectories.schema import Rows, concatenate, take

COLUMNS = ("episode_id", "step", "observation", "action", "reward", "success", "state_exact")
FAILED_WEIGHT = 0.3  # in the clone, of a failed episode's row, times its score
NONE_SUCCEEDS = (
    "No demonstration succeeds in this simulator, so each is taken to end near a success. If "
    "that is not so, there is nothing to learn from. `demograft audit` lists their replays."
)


class Paths:
    """`rows` holds every episode up to its first success. A *path* is an episode that has one.

    Path i is the `lengths[i]` rows before row `ends[i]`.
    """

    def __init__(self, run: Run, signal: SuccessSignal) -> None:
        demos, confidence = run.inputs.required_demos, run.inputs.confidence
        rows = concatenate(list(stored_starts(run.task, demos, COLUMNS)))
        succeeds = signal.of_rows(rows)
        kept = successes_so_far(succeeds, rows["step"]) - succeeds == 0
        self.rows: Rows = take(rows | {"succeeds": succeeds}, np.flatnonzero(kept))
        step = self.rows["step"]
        self.last_row = last_rows(step)  # of each row's episode
        ends = np.unique(self.last_row) + 1
        lengths, good = step[ends - 1].astype(np.int64) + 1, self.rows["succeeds"][ends - 1]
        if not good.any():
            log.warning(NONE_SUCCEEDS)
            good = ~good
        self.ends, self.lengths, self.on_path = ends[good], lengths[good], np.repeat(good, lengths)
        scores = 1.0 if confidence is None else confidence[self.rows["row"]]
        self.clone_weights = np.where(self.on_path, 1, FAILED_WEIGHT * scores)
        self._limit = run.task.spec.step_limit

    @property
    def duration(self) -> float:
        """How many steps the task takes: as many as a typical path, within the time limit."""
        return float(min(np.median(self.lengths), self._limit))

    @property
    def slow(self) -> bool:
        """Whether a policy at the demonstrator's pace would be in danger of the time limit."""
        return self.duration > self._limit / 2

    @property
    def patience(self) -> int:
        """After how many steps an attempt from a reset has most likely failed."""
        return min(self._limit, 2 * int(self.lengths.max()) + 20)

    def actions_ahead(self, steps: int) -> np.ndarray:
        """For each row, the action that the demonstrator took this many `steps` later."""
        later = np.minimum(np.arange(len(self.last_row)) + steps, self.last_row)
        return self.rows["action"][later]
