"""Telling a sparse reward from a dense one, and which steps succeed."""

from dataclasses import dataclass

import numpy as np

from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows

# A reward is sparse if its deviations before an episode's first success add up to less than this
# share of what that success pays.
MOST_SHAPING = 0.25
LEAST_PAID_TO_THE_END = 0.8  # of the rows that follow a first success, where only the reward says


@dataclass(frozen=True)
class SuccessSignal:
    """A step succeeds if the task says so or, with a `threshold`, if its reward is above that."""

    threshold: float | None = None

    @property
    def column(self) -> str:
        return "success" if self.threshold is None else "reward"

    def of_rows(self, rows: Rows) -> np.ndarray:
        unknown = np.zeros(len(rows["reward"]))
        return rows.get(self.column, unknown) > (self.threshold or 0)

    def of_step(self, reward: np.ndarray, success: np.ndarray | None) -> np.ndarray:
        return self.of_rows({"reward": reward} | ({} if success is None else {"success": success}))


def successes_so_far(succeeds: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Count each episode's successful steps up to and including each row."""
    total = np.cumsum(succeeds)
    return total - (total - succeeds)[np.arange(len(step)) - step]


def sparse_signal(task: Task, demos: Table) -> SuccessSignal | None:
    """Return what marks success if the demonstrations' rewards tell little else, or else None."""
    rows = demos.read([name for name in ("step", "reward", "success") if name in demos.columns])
    reward, step = rows["reward"].astype(np.float64), rows["step"]
    if not step.any() or np.isnan(reward).all():  # unordered rows do not lead to anything
        return None
    usual = np.nanmedian(reward[step == 0]) if np.isfinite(reward[step == 0]).any() else 0.0
    flagged = task.reports_success
    signal = SuccessSignal(None if flagged else float(usual + np.nanmax(reward)) / 2)
    succeeds = signal.of_rows(rows)
    count = successes_so_far(succeeds, step)
    before = reward[count == 0]
    if not np.isfinite(before).any():
        return None
    usual = np.nanmedian(before)
    shaping = np.nansum(abs(before - usual)) / (step == 0).sum()
    if not succeeds.any():
        return signal if flagged and shaping == 0 else None
    # A reward that is paid again and again, as for coins, marks no single goal.
    if not flagged and succeeds[count > 0].mean() < LEAST_PAID_TO_THE_END:
        return None
    prize = np.mean(np.nan_to_num(reward[succeeds] - usual))
    return signal if shaping <= MOST_SHAPING * max(prize, 0) else None
