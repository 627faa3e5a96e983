"""The demonstrations as paths to success, and the time scales that follow from their lengths."""

from collections.abc import Callable
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.learning.curriculum.pauses import in_pause
from demograft.learning.run import Run
from demograft.learning.settings import SimulationSettings
from demograft.learning.starts import is_usable
from demograft.rollouts.judging import judged_rows
from demograft.rollouts.signal import SuccessSignal
from demograft.simulation.restoring.starts import stored_starts
from demograft.trajectories.schema import Rows, concatenate, take

COLUMNS = ("episode_id", "step", "observation", "action", "reward", "terminated", "state_exact")
SHORTEST_HOLD, HOLD_SHARE = 20, 0.25  # steps, and a share of the task's duration
LONGEST_HOLD = 1000  # steps, after which an episode that could go on is taken to have ended
SHOWN_HOLD = 10  # steps of a success that are kept after its first, which is at its very edge
LEAST_WEIGHT = 0.002  # added to each score, since every state on the way to success is needed


class SuccessfulDemos:
    """`rows` holds every episode up to where it is finished, without long pauses. A *path* is an
    episode that has a success.

    Path i is the `lengths[i]` rows before row `ends[i]`.
    """

    def __init__(
        self,
        run: Run,
        signal: SuccessSignal,
        settings: SimulationSettings,
        otherwise: str,
        finish: Callable[[Rows], Rows] | None = None,
    ) -> None:
        """If no demonstration succeeds, `finish` makes an episode of their rows that does at its
        last step. Without it, the error suggests the setting `otherwise`."""
        demos, self.signal = run.inputs.required_demos, signal
        self._limit = run.task.spec.step_limit
        rows = concatenate(list(stored_starts(run.task, demos, COLUMNS)))
        succeeds = signal.of_step(rows["reward"], judged_rows(run.task, demos))
        if finish and signal.exists and not succeeds.any():
            rows = finish(rows)
            succeeds = rows["step"] == rows["step"][-1]
        if not succeeds.any():
            env = run.task.spec.env
            why = "`demograft episodes` lists them. Add one that does"
            if not signal.is_reported:
                why = "It reports none, and their rewards mark none. Define it with --success"
            raise DemograftError(
                f"{demos.path}: no demonstration succeeds in {env}, so there is no way to success "
                f"to learn along. {why}, or set {otherwise}."
            )
        kept = np.flatnonzero(_until_finished(succeeds, rows["step"]))
        kept = kept[~in_pause(*(rows[k][kept] for k in ("observation", "action", "step")))]
        self.rows: Rows = take(rows, kept)
        ends = np.append(np.flatnonzero(self.rows["step"] == 0)[1:], len(kept))
        lengths, good = np.diff(ends, prepend=0), succeeds[kept][ends - 1]
        self.ages = np.arange(len(kept)) - np.repeat(ends - lengths, lengths)  # without pauses
        self.last_row = np.repeat(ends - 1, lengths)  # of each row's episode
        self.ends, self.lengths, self.on_path = ends[good], lengths[good], np.repeat(good, lengths)
        self.succeeds = succeeds[kept]  # for each row
        self.is_path = good  # for each episode
        self.paths = [slice(end - length, end) for end, length in zip(self.ends, self.lengths)]
        self.is_usable = self.on_path & is_usable(run.task, self.rows, settings)  # to start from
        self.success_ends = bool(self.rows["terminated"][self.ends - 1].all())  # the episode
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
    def hold(self) -> int:
        """How long an episode of training goes on after its first success, to learn to stay."""
        return max(SHORTEST_HOLD, round(self.duration * HOLD_SHARE))

    @property
    def horizon(self) -> int:
        """The length of a whole episode."""
        return min(self._limit, self.patience + LONGEST_HOLD)

    @property
    def patience(self) -> int:
        """After how many steps an attempt from a reset has most likely failed."""
        return min(self._limit, 2 * int(self.lengths.max()) + 20)


def _until_finished(succeeds: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Mark each episode's rows until a little way into its longest success, or else all of them."""
    kept = np.ones(len(step), bool)
    for rows in np.split(np.arange(len(step)), np.flatnonzero(step == 0)[1:]):
        edges = np.flatnonzero(np.diff(succeeds[rows], prepend=False, append=False))
        if len(spells := edges.reshape(-1, 2)):
            first, end = spells[np.diff(spells).argmax()]
            kept[rows[min(end, first + 1 + SHOWN_HOLD) :]] = False
    return kept
