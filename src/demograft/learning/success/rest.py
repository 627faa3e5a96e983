"""How to stay finished: the action with which the robot comes to rest and keeps its success.

A demonstration that ends at its success does not show that. An action that is a velocity has to
become 0, and one that is a target or a grip has to stay. Trials tell which is which.
"""

from typing import NamedTuple

import numpy as np

from demograft.base import spaces
from demograft.learning.curriculum.demos import SHOWN_HOLD, SuccessfulDemos
from demograft.learning.guard import Validation
from demograft.learning.run import Run
from demograft.trajectories.schema import take

DEPTHS = 3, 8, 1  # steps of the last demonstrated action before it rests, in the order of trial
TRIAL_STEPS, MOST_ROUNDS = 30, 3
UNNOTICED = 0.02  # of the demonstrator's pace
CALMER = 0.7  # a change is kept if it leaves no more than this share of the motion


class Rest(NamedTuple):
    stops: np.ndarray  # which of the action's columns become 0
    depth: int  # the successful steps before it rests

    def action(self, arriving: np.ndarray) -> np.ndarray:
        """The action at rest, after the one with which it came to succeed."""
        return np.where(self.stops, 0, arriving)


class Trials:
    """Plays on from one `row` of the demonstrations, with up to half of the run's steps."""

    def __init__(
        self,
        run: Run,
        demos: SuccessfulDemos,
        validation: Validation,
        row: int,
        spread: np.ndarray,
        delay: int,
    ) -> None:
        self._run, self._validation, self._signal = run, validation, demos.signal
        self._spread, self._delay, self.action = spread, delay, demos.rows["action"][row]
        self._start = {name: demos.rows[name][[row]] for name in run.task.start_columns}
        pace = abs(np.diff(demos.rows["observation"][demos.paths[0]], axis=0) / spread).sum(1)
        self.unnoticed = UNNOTICED * pace.sum() / max(1, len(pace)) * TRIAL_STEPS / 2
        self._unavoidable = np.full(len(spread), np.inf)

    def unrest(self, choices: np.ndarray, depth: int) -> np.ndarray:
        """The motion that each choice of `stops` leaves, or infinity if it loses the success. What
        a column does under any choice, as a dropped object rolls, is not counted."""
        needed = len(choices) * (TRIAL_STEPS + self._delay)
        if self._run.simulator_steps + needed > self._validation.budget / 2:
            return np.full(len(choices), np.inf)
        turns = self._validation.simulator.turns(len(choices))
        motions = np.vstack([self._motions(choices[first + ids], depth) for first, ids in turns])
        self._unavoidable = np.minimum(self._unavoidable, motions.min(0))
        return self.unnoticed + (motions - np.nan_to_num(self._unavoidable, posinf=0)).sum(1)

    def _motions(self, choices: np.ndarray, depth: int) -> np.ndarray:
        simulator, ids = self._validation.simulator, np.arange(len(choices))
        steps, motions = TRIAL_STEPS + self._delay, np.zeros((len(ids), len(self._spread)))
        simulator.restore(ids, take(self._start, 0 * ids), steps + 1, self._run.rng)
        for age in range(steps):
            if not (going := simulator.running()).size:
                break
            rest = Rest(choices[going] & (age >= depth + self._delay), depth)
            before = simulator.observation[going]
            outcome = simulator.step(going, rest.action(self.action))
            if age >= steps - TRIAL_STEPS / 2:
                moved = abs((outcome.observation - before) / self._spread)
                motions[going] += np.where(self._signal.of_outcome(outcome)[:, None], moved, np.inf)
        motions[simulator.steps_left[ids] == 0] = np.inf
        simulator.steps_left[ids] = 0
        self._run.simulator_steps += int(simulator.age[ids].sum())
        return motions


def find_rest(
    run: Run, demos: SuccessfulDemos, validation: Validation, spread: np.ndarray, delay: int
) -> Rest | None:
    """Try actions from the end of a demonstration. `spread` is that of each column of the
    observation, and actions come `delay` steps late.

    There is no rest where success ends the episode, or has to be kept up, as a balance has. Nor is
    there where all actions are targets, since to repeat one does not bring a hand back that drifts.
    """
    if not len(ends := demos.ends[demos.is_usable[demos.ends - 1]]) or demos.success_ends:
        return None
    row, (low, high) = ends[0] - 1, spaces.bounds(run.task.spec.actions)
    trials = Trials(run, demos, validation, row, spread, delay)
    can_stop = (low <= 0) & (high >= 0) & ~spaces.discrete_columns(run.task.spec.actions)
    flips = np.eye(len(can_stop), dtype=bool)[can_stop]
    # Of equals the first is taken. A strong action that moves nothing is a grip, and should stay.
    is_strong = (abs(trials.action) > (high - low) / 4)[can_stop]
    choices = np.vstack([can_stop ^ flips[is_strong], can_stop, can_stop & False])
    for depth in DEPTHS:
        if np.isfinite(results := trials.unrest(choices, depth)).any():
            break
    else:
        return None
    best, least = can_stop, np.inf
    for _ in range(MOST_ROUNDS):
        calmest = (results * CALMER <= results.min()).argmax()
        if results[calmest] > CALMER * least:
            break
        best, least = choices[calmest], results[calmest]
        if least * CALMER <= trials.unnoticed or not len(choices := best ^ flips):
            break
        results = trials.unrest(choices, depth)
    shown = int(demos.succeeds[max(0, row - SHOWN_HOLD) : row].sum())
    return Rest(best, depth + shown) if best.any() else None
