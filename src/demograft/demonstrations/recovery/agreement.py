"""Whether a replay earns what its recording did."""

from typing import NamedTuple

import numpy as np

from demograft.demonstrations.recovery.replaying import Recorded
from demograft.demonstrations.repairs.rewards import holds_a_prize, is_sparse
from demograft.demonstrations.settings import LAGS
from demograft.simulation.restoring.outcomes import OBSERVATION, REWARD, SUCCESS, spacing

SAME_FUNCTION = 0.1  # the share by which rewards may differ where the two are at their nearest
SAME_REWARD, SAME_RETURN = 0.01, 0.05  # likewise, for one reward and for an episode's sum


class Agreement(NamedTuple):
    has_rewards: bool  # whether the recording has rewards of the task's own function
    is_sparse: bool
    rows: np.ndarray  # which rows have the recorded reward and success, or have none recorded
    in_return: bool
    in_success: bool


def compare(episode: Recorded, outcomes: np.ndarray) -> Agreement:
    """Rewards of another function, such as dense ones on a sparse task, say nothing of a replay."""
    simulated, rows = outcomes[:, REWARD], np.ones(len(outcomes), bool)
    # Loggers mark success on a step, on the last one or on all, so only whole episodes compare.
    own, said = episode.success > 0, outcomes[:, SUCCESS] == 1
    in_success = bool(own.any() == said.any() or np.isnan(episode.success).all())
    in_success |= bool(np.isnan(outcomes[:, SUCCESS]).all())
    rows &= in_success | ~(own | said)
    known = np.isfinite(simulated) & np.isfinite(episode.reward)
    if not known.any():
        return Agreement(False, False, rows, True, in_success)
    sparse = [is_sparse(each[known]) for each in (simulated, episode.reward)]
    lost = {lag: episode.reward[lag:] if lag < 0 else episode.reward[:lag] for lag in LAGS}
    lags = [lag for lag in LAGS if not (any(sparse) and holds_a_prize(lost[lag], simulated))]
    lag = min(lags, key=lambda lag: np.abs(_gaps(episode.reward, simulated, lag)).sum())
    gaps, places = _gaps(episode.reward, simulated, lag), np.arange(len(rows)) + lag
    gaps[(places < 0) | (places >= len(rows))] = 0  # their rewards are in another episode
    error = np.abs(gaps)
    apart = np.abs(outcomes[:, OBSERVATION] - episode.next_observation).sum(axis=1)
    nearest = np.argsort(apart[known], kind="stable")[: max(8, known.sum() // 4)]
    rounding = spacing(episode.reward) + 1e-3
    allowed = SAME_FUNCTION * np.abs(simulated[known][nearest]).mean() + rounding
    if np.median(error[known][nearest]) > allowed or sparse[0] != sparse[1]:
        return Agreement(False, False, rows, True, in_success)
    rows &= ~(error > SAME_REWARD * np.abs(simulated) + rounding)
    gap, size = gaps.sum(), np.abs(episode.reward[known]).sum()
    return Agreement(True, sparse[0], rows, abs(gap) <= SAME_RETURN * size + rounding, in_success)


def _gaps(recorded: np.ndarray, simulated: np.ndarray, lag: int) -> np.ndarray:
    """Recorded less simulated rewards, if row i + lag held the reward of row i. A row that then
    has none keeps its own."""
    rows = np.arange(len(recorded)) + lag
    inside = (rows >= 0) & (rows < len(rows))
    moved = np.where(inside, np.roll(recorded, -lag), recorded)
    return np.asarray(np.nan_to_num(moved - simulated))
