"""Short replays that test a file before all of it is replayed, and the control that they are held
to: the same fit and replay on episodes of this very simulator."""

from functools import cached_property

import numpy as np

from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.recovery.environment import Environment, running
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.demonstrations.recovery.starts import NONE, Start, find_start
from demograft.demonstrations.trials import Transform

FAILED = 1e3  # standard deviations, which stand for the error where no state was found
# Observations are whole states if a step from a fitted one misses by under this share of a step.
SHOWN = 0.05


class Control:
    def __init__(self, file: Inspection, env: Environment, fitter: Fitter) -> None:
        self._file, self._env, self._fitter = file, env, fitter

    def error(self, first: int, steps: int) -> float:
        """The upper quartile of the errors of `steps` steps from a fit to row `first`."""
        errors, nothing = [], np.full(self._env.size, np.nan)
        for episode in self._env.control_episodes:
            row = min(first, len(episode.actions) - 1)
            observation = episode.observations[row]
            start = find_start(self._env, self._fitter, observation, nothing, None, not first)
            self._env.begin(start.state, quickly=True)
            seen = [self._env.step(each).observation for each in episode.actions[row : row + steps]]
            error = self._file.distance(np.array(seen), episode.observations[row + 1 :][:steps])
            errors.append(error + FAILED * (start.origin == NONE))
        return float(np.quantile(np.nan_to_num(np.concatenate(errors), nan=FAILED), 0.75))

    @cached_property
    def row_error(self) -> float:
        """The error of one step from a state that was fitted in mid-episode."""
        return max(self.error(row, 1) for row in (5, 17))

    @cached_property
    def shows_states(self) -> bool:
        """Whether an observation says all that the next one depends on."""
        seen = [each.observations for each in self._env.control_episodes]
        step = np.mean([self._file.distance(each[1:], each[:-1]).mean() for each in seen])
        return bool(self.row_error < SHOWN * step)


class ReplayTrials:
    """Short open-loop replays from some rows' states."""

    def __init__(
        self, file: Inspection, env: Environment, runs: list[tuple[Start, np.ndarray]], clean: float
    ) -> None:
        self._file, self._env, self.runs, self.clean_error = file, env, runs, clean
        self._rows = np.concatenate([np.zeros(0, int), *(rows for _, rows in runs)])
        target = file.next_observations(self._rows)
        self._known = np.isfinite(target).all(axis=1)
        # Predicting no change over several steps means predicting the first observation.
        firsts = np.concatenate([np.zeros(0, int), *(0 * rows + rows[0] for _, rows in runs)])
        self.observation = file.recording.fetch("observation", firsts)[self._known]
        self.target = target[self._known]

    def predict(self, lag: int = 0, transform: Transform | None = None) -> np.ndarray:
        action = np.nan_to_num(self._file.actions(self._rows, lag))
        actions = iter(self._file.recording.clipped(transform(action) if transform else action))
        seen = np.zeros((len(self._rows), self.target.shape[1]))
        with running(self._file.task):
            steps = ((start, row == rows[0]) for start, rows in self.runs for row in rows)
            for place, (start, is_first) in enumerate(steps):
                if is_first and len(self._rows) == len(self.runs):
                    self._env.begin(start.state, quickly=True)
                elif is_first:
                    start.enter(self._env)
                seen[place] = self._env.step(next(actions)).observation
        return np.asarray(seen[self._known])

    def fewer(self) -> "ReplayTrials":
        return self
