"""Which steps succeed, and whether the reward tells anything else."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from demograft.rollouts.judging import judged_rows
from demograft.rollouts.loop import Step
from demograft.rollouts.stages import count_stages, successes_so_far
from demograft.rollouts.success import task_has_success
from demograft.simulation.simulator import Outcome, Simulator
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows

# A reward is sparse if its deviations before an episode's first success add up to less than this
# share of what that success pays.
MOST_SHAPING = 0.25
MOST_PAID_AT_ONCE = 0.1  # of the episodes, which may begin at their goal


class SuccessSignal(NamedTuple):
    """A step succeeds if the task says so. Many tasks say it only when it is true, or only as an
    episode ends. A step of which they say nothing succeeds if its reward is above `threshold`."""

    is_sparse: bool  # the reward tells little else
    reason: str  # why it is or is not, as a clause
    threshold: float = np.inf
    is_reported: bool = True  # if not, any `success` of a table is its file's own opinion
    stages: int = 0  # the rewards above 0 on the way to success, where each is for a subtask

    @property
    def exists(self) -> bool:
        """Whether the task tells success from failure, in either way."""
        return self.is_reported or (self.is_sparse and self.threshold < np.inf)

    def of_step(self, reward: np.ndarray, success: np.ndarray | None) -> np.ndarray:
        paid = reward > self.threshold
        if success is None or not self.is_reported:
            return paid
        said = success.astype(np.float64)  # a table's nulls become NaN
        return np.where(np.isnan(said), paid, said > 0)

    def of_outcome(self, outcome: Outcome) -> np.ndarray:
        return self.of_step(outcome.reward, outcome.success) & ~outcome.diverged

    def of_episodes(self, steps: Iterable[Step], simulator: Simulator) -> np.ndarray:
        """Which of the simulator's episodes succeed at any step. Each ends as soon as it does."""
        succeeded = np.zeros(simulator.size, bool)
        for step in steps:
            done = step.ids[self.of_outcome(step.outcome)]
            succeeded[done], simulator.steps_left[done] = True, 0
        return succeeded


def find_signal(task: Task, demos: Table) -> SuccessSignal:
    rows = demos.read(["step", "reward", "terminated"]) | {"success": judged_rows(task, demos)}
    # Random play cannot find a success that is only reported when it is true.
    is_reported = task_has_success(demos) or task.reports_success
    step, succeeds = rows["step"], rows["success"] > 0
    if stages := is_reported and count_stages(rows["reward"], step, succeeds):
        return SuccessSignal(True, f"the reward marks {stages} stages", stages=stages)
    if not task.spec.success:
        return signal_of(rows, is_reported)
    if not step.any() or succeeds[step == 0].mean() > 0.5:
        return SuccessSignal(False, "the demonstrations show no way that leads to success")
    return SuccessSignal(True, f"success is defined as {task.spec.success!r}")


def signal_of(rows: Rows, is_reported: bool) -> SuccessSignal:
    """`rows` are whole episodes, with NaN for a reward or a success that is unknown."""
    reward, step = rows["reward"].astype(np.float64), rows["step"]
    said = rows["success"] if is_reported else np.full(len(step), np.nan)
    values, threshold = np.unique(reward[np.isfinite(reward)]), _threshold(reward, step, said)
    is_goal = _marks_a_goal(reward > threshold, step)
    signal = SuccessSignal(
        False, "the reward is dense", threshold if is_goal else np.inf, is_reported
    )
    succeeds = signal.of_step(reward, said)
    if not step.any():
        return signal._replace(reason="unordered rows lead to no success")
    if not len(values):
        reason = "successes and no rewards" if succeeds.any() else "neither successes nor rewards"
        return signal._replace(
            is_sparse=bool(succeeds.any()), reason=f"the demonstrations have {reason}"
        )
    if len(values) == 1:
        # A wage for staying alive, or a cost until the episode ends, is a return to raise.
        is_sparse = (
            is_reported or values[0] == 0 or (values[0] < 0 and not rows["terminated"].any())
        )
    elif len(values) == 2:
        if not (is_sparse := is_reported or succeeds.any()):
            # A user who insists on success means the higher one all the same.
            return SuccessSignal(False, "the higher of two rewards marks no goal", threshold, False)
    else:
        is_sparse = succeeds.any() and _shaping(reward, step, succeeds) <= MOST_SHAPING
    if is_sparse:
        return signal._replace(is_sparse=True, reason="the reward is sparse")
    return signal._replace(threshold=np.inf)


def _threshold(reward: np.ndarray, step: np.ndarray, said: np.ndarray) -> float:
    """Return the reward halfway to the highest, or infinity if that contradicts what is `said`."""
    if not np.isfinite(first := reward[step == 0]).any():
        return np.inf
    threshold = float(np.nanmedian(first) + np.nanmax(reward)) / 2
    paid, known = reward > threshold, np.isfinite(said + reward)
    return np.inf if (paid != (said > 0))[known].any() else threshold


def _marks_a_goal(paid: np.ndarray, step: np.ndarray) -> bool:
    """A goal takes a while to reach, and is then paid once or for as long as it is held. Coins and
    right answers are paid one by one, as often at the beginning as later."""
    if not paid.any() or paid[step == 0].mean() > MOST_PAID_AT_ONCE:
        return False
    follows_pay, so_far = np.roll(paid, 1) & (step > 0), successes_so_far(paid, step)
    arrivals, spells = (paid & (so_far == 1)).sum(), (paid & ~follows_pay).sum()
    if spells > arrivals and not paid[follows_pay].any():  # as for subtasks, each paid once
        return False
    chance = arrivals / (so_far == paid).sum()  # of pay at a step, until the first one
    return bool(
        spells < 1.5 * arrivals or paid[follows_pay].mean() >= np.clip(3 * chance, 0.5, 0.8)
    )


def _shaping(reward: np.ndarray, step: np.ndarray, succeeds: np.ndarray) -> float:
    """Return how far the rewards stray before a success, as a share of what the success pays."""
    before = reward[(successes_so_far(succeeds, step) == 0) & np.isfinite(reward)]
    if not len(before):
        return np.inf
    strayed = abs(before - (usual := np.median(before))).sum() / (step == 0).sum()
    prize = np.nan_to_num(reward[succeeds] - usual).mean()
    return float(strayed / prize if prize > 0 else np.inf if strayed else 0)
