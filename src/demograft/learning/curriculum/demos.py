"""The demonstrations as paths to success, and the time scales that follow from their lengths."""

from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.learning.curriculum.pauses import in_pause
from demograft.learning.run import Run
from demograft.rollouts.judging import judged_rows
from demograft.rollouts.signal import SuccessSignal
from demograft.rollouts.stages import successes_so_far
from demograft.simulation.restoring.starts import stored_starts
from demograft.trajectories.schema import Rows, concatenate, take

COLUMNS = ("episode_id", "step", "observation", "action", "reward", "state_exact")
LEAST_WEIGHT = 0.002  # added to each score, since every state on the way to success is needed


class SuccessfulDemos:
    """`rows` holds every episode up to its first success, without long pauses. A *path* is an
    episode that has a success.

    Path i is the `lengths[i]` rows before row `ends[i]`.
    """

    def __init__(self, run: Run, signal: SuccessSignal, otherwise: str) -> None:
        """`otherwise` is the setting to suggest if no demonstration succeeds."""
        demos, self.signal, self._limit = (
            run.inputs.required_demos,
            signal,
            run.task.spec.step_limit,
        )
        rows = concatenate(list(stored_starts(run.task, demos, COLUMNS)))
        if not (succeeds := signal.of_step(rows["reward"], judged_rows(run.task, demos))).any():
            env = run.task.spec.env
            why = "`demograft episodes` lists them. Add one that does"
            if not signal.is_reported:
                why = "It reports none, and their rewards mark none. Define it with --success"
            raise DemograftError(
                f"{demos.path}: no demonstration succeeds in {env}, so there is no way to success "
                f"to learn along. {why}, or set {otherwise}."
            )
        kept = np.flatnonzero(successes_so_far(succeeds, rows["step"]) - succeeds == 0)
        kept = kept[~in_pause(*(rows[k][kept] for k in ("observation", "action", "step")))]
        self.rows: Rows = take(rows, kept)
        ends = np.append(np.flatnonzero(self.rows["step"] == 0)[1:], len(kept))
        lengths, good = np.diff(ends, prepend=0), succeeds[kept][ends - 1]
        self.ages = np.arange(len(kept)) - np.repeat(ends - lengths, lengths)  # without pauses
        self.last_row = np.repeat(ends - 1, lengths)  # of each row's episode
        self.ends, self.lengths, self.on_path = ends[good], lengths[good], np.repeat(good, lengths)
        self.weights = None  # of the rows, where there are scores
        if (confidence := run.inputs.confidence) is not None:
            # Half of it is the episode's mean score, since a path is only of use as a whole.
            scores = confidence[self.rows["row"]].astype(np.float64) + LEAST_WEIGHT
            self.weights = scores + np.repeat(
                np.add.reduceat(scores, ends - lengths) / lengths, lengths
            )

    def name(self, path: int) -> str:
        return f"demonstration {self.rows['episode_id'][self.ends[path] - 1]}"

    def draw(self, rng: np.random.Generator, rows: np.ndarray, size: Any) -> np.ndarray:
        """Draw places among these `rows`, by their weights."""
        shares = None if self.weights is None else self.weights[rows] / self.weights[rows].sum()
        return rng.choice(len(rows), size, p=shares)

    @property
    def duration(self) -> float:
        """How many steps the task takes: as many as a typical path, within the time limit."""
        return float(min(np.median(self.lengths), self._limit))

    @property
    def slow(self) -> bool:
        """Whether a policy at the demonstrator's pace would be in danger of the time limit. Where
        success is only judged at that limit, no pace is faster."""
        return self.duration > self._limit / 2 and bool((self.lengths != self._limit).any())

    @property
    def patience(self) -> int:
        """After how many steps an attempt from a reset has most likely failed."""
        return min(self._limit, 2 * int(self.lengths.max()) + 20)
