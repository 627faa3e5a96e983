"""Replaying one episode's actions from a start state, beside its recorded observations."""

from typing import NamedTuple

import numpy as np

from demograft.demonstrations.recovery.environment import Environment
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.simulation.restoring.outcomes import SUCCESS, outcome_of

CLOSE = 50  # tolerances of a fit, within which a simulated observation is still the recorded one
LOST = 10_000  # tolerances, beyond which a state says nothing about its row
PATIENCE, MISSED_SHARE = 5, 0.1  # rows that a strict replay may miss, before it gives up


class Recorded(NamedTuple):
    """One episode as the file has it."""

    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray  # NaN where unknown
    stored: np.ndarray  # state vectors, NaN where unknown
    reward: np.ndarray  # NaN where unknown
    success: np.ndarray  # 1, 0 or NaN
    is_terminated: bool  # whether its last row is marked so


class Replay(NamedTuple):
    states: np.ndarray
    outcomes: np.ndarray  # as `simulation.outcomes` has them, but with NaN for a success not said
    exact: np.ndarray  # the step from this row's state gave the recorded next observation

    @classmethod
    def unknown(cls, episode: Recorded) -> "Replay":
        outcomes = np.full(np.add(episode.observation.shape, (0, 3)), np.nan)
        return cls(
            np.full(episode.stored.shape, np.nan), outcomes, np.zeros(len(episode.action), bool)
        )


def replay(
    env: Environment,
    fitter: Fitter,
    episode: Recorded,
    correct_beyond: float,
    gives_up: bool = False,
) -> Replay:
    """Replay from the environment's present state.

    The replay is put back on the recording, by the stored state or else by a fit, wherever its
    misfit is above `correct_beyond`. With infinity it runs open loop. If it `gives_up`, it stops
    once it has missed too many rows, and the rest are unknown.
    """
    (states, outcomes, exact), misfit, missed = Replay.unknown(episode), 0.0, 0
    # A stored scene that the start did not take was wrong, and is wrong in every row.
    kept = fitter.scene & (env.save() != episode.stored[0])
    for row, action in enumerate(episode.action):
        state, stored, is_lost = env.save(), episode.stored[row], False
        if row and correct_beyond < np.inf:
            has_motion = np.isfinite(stored[fitter.motion] if fitter.motion.any() else stored).any()
            corrected = np.where(np.isnan(stored) | kept, state, stored) if has_motion else state
            if misfit > correct_beyond and not has_motion:
                fitted, left = fitter.fit(state, episode.observation[row], fitter.scene)
                if left > CLOSE and misfit > 100 * CLOSE:  # another episode may have begun
                    other = fitter.from_nothing(episode.observation[row], resets_only=True)
                    fitted, left = other if other[1] <= CLOSE else (fitted, left)
                corrected, is_lost = fitted if left < misfit else state, min(left, misfit) > LOST
                env.restore(corrected)
            elif not np.array_equal(corrected, state, equal_nan=True):
                env.restore(corrected)
            state = corrected
        after = env.step(action)
        if after.diverged or not np.isfinite(after.observation).all():
            break
        if not is_lost:
            states[row], outcomes[row] = state, outcome_of(after)
            outcomes[row, SUCCESS] = after.success
        if np.isfinite(episode.next_observation[row, 0]):
            misfit = fitter.misfit(after.observation, episode.next_observation[row])
        exact[row] = misfit <= CLOSE and not is_lost
        missed += not exact[row]
        is_over = after.terminated and env.only_replays  # No replay goes on from there.
        if is_over or (gives_up and missed > PATIENCE + MISSED_SHARE * row):
            break
    return Replay(states, outcomes, exact)
