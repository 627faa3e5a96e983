"""Comparing a file's rewards with the task's, and mending those that are not the same."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demograft.demonstrations.continuity import CLEARLY
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.repairs import Repair, rows_out
from demograft.demonstrations.settings import LAGS

JUDGED_WINDOWS = 128
FEW_VALUES = 3  # that a sparse reward takes


class RewardFit(NamedTuple):
    lag: int  # row i + lag holds the reward of row i
    error: float  # the median of |recorded − simulated|
    scale: float  # the mean of |simulated|
    same_function: bool


def fit_rewards(file: Inspection) -> RewardFit | None:
    """None if there are no rewards on both sides to compare."""
    recording, rows = file.recording, file.sample(JUDGED_WINDOWS)
    if not file.simulates or np.isnan(recording.reward).all():
        return None
    exact, simulated = file.starts(rows)["exact"], file.simulate(rows).reward
    are_exact = exact.sum() >= 4 * FEWEST_ROWS or exact.all()
    judged = np.isfinite(simulated) & (exact | (not are_exact))
    rows, simulated = rows[judged], simulated[judged]
    differences = {}
    for lag in LAGS if file.consecutive else [0]:
        difference = np.abs(_recorded(file, rows, lag) - simulated)
        found = difference[np.isfinite(difference) & (recording.in_episode(lag)[rows] >= 0)]
        if found.size > (len(rows) // 2 if lag else 0):
            differences[lag] = found
    if 0 not in differences:
        return None
    scale, spread = float(np.abs(simulated).mean()), float(simulated.std())

    def is_same(difference: np.ndarray) -> bool:
        # Another version of a task differs by a small cost. A sparse reward differs on few rows,
        # and so does the same reward in states that are not the true ones.
        most = min(0.1 * scale, 0.02 * scale + CLEARLY * spread) + 1e-6
        differs_on_few = are_exact and difference.mean() > 0.25 * scale + 1e-6
        return bool(np.median(difference) <= most and not differs_on_few)

    lag = min(differences, key=lambda lag: differences[lag].mean())
    lost = recording.reward[recording.in_episode(-lag) < 0]
    loses_prize = spread < 1e-6 and holds_a_prize(lost, simulated)
    is_better = differences[lag].mean() < CLEARLY * differences[0].mean()
    if loses_prize or not (is_better and is_same(differences[lag])):
        lag = 0
    same = is_same(differences[lag]) or len(differences[lag]) < FEWEST_ROWS
    if file.replayed and not are_exact:  # wrong states explain all but sparse against dense
        same = is_sparse(simulated) == is_sparse(recording.reward[rows])
    return RewardFit(lag, float(np.median(differences[lag])), scale, same)


def is_sparse(rewards: np.ndarray) -> bool:
    return len(np.unique(rewards[np.isfinite(rewards)])) <= FEW_VALUES


def holds_a_prize(lost: np.ndarray, simulated: np.ndarray) -> bool:
    """Whether the rewards that a lag would push out of their episodes are more than filler. Such a
    lag seems to fit, since it removes the one reward that the simulator does not pay."""
    is_usual = np.isclose(lost, np.nanmedian(simulated)) | (np.nan_to_num(lost) == 0)
    return not is_usual.all()


def _recorded(file: Inspection, rows: np.ndarray, lag: int) -> np.ndarray:
    """The rewards `lag` rows further on in the file, where rows that were dropped still count."""
    rewards, places = file.recording.file_reward, file.recording.position[rows] + lag
    inside = (places >= 0) & (places < len(rewards))
    return np.where(inside, rewards[places.clip(0, len(rewards) - 1)], np.float32(np.nan))


def realign_rewards(file: Inspection, fit: RewardFit) -> Inspection:
    """At an episode's edge, a reward is kept only if it is the simulated one."""
    if not fit.lag:
        return file
    recording = file.recording
    rewards = _recorded(file, np.arange(recording.rows), fit.lag)
    edge = np.flatnonzero(recording.in_episode(fit.lag) < 0)
    close = np.abs(rewards[edge] - file.simulate(edge).reward) <= 10 * fit.error + 1e-4 * fit.scale
    rewards[edge[~close]] = np.nan
    count = int(np.isfinite(rewards).sum())
    text = f"The rewards are {rows_out(fit.lag)}, and are realigned for {count:,} rows."
    return file.repaired(replace(recording, reward=rewards), Repair("realign_rewards", count, text))


def replace_rewards(file: Inspection, fit: RewardFit | None) -> Inspection:
    """Mark the rows in which learners get the simulator's reward in the place of the file's.

    Rewards that are not the task's would be mixed with the task's in every later stage, and the
    reward of a replayed step belongs to its replay.
    """
    recording = file.recording
    recorded = np.isfinite(recording.reward)
    if fit is None or fit.same_function:
        replayed = recorded & recording.marked("observation_simulated")
        return file.repaired(recording.with_mark("reward_replaced", replayed))
    count = int(recorded.sum())
    text = (
        f"The recorded rewards are not those of {file.task.spec.env} with these arguments: they "
        f"differ by a median of {fit.error:.2g}, on rewards of about {fit.scale:.2g}. Learners get "
        f"simulated ones in {count:,} rows, and recorded_reward keeps the file's. With "
        "--accept-mismatch, they get the file's."
    )
    replaced = recording.with_mark("reward_replaced", recorded)
    return file.repaired(replaced, Repair("replace_rewards", count, text))
