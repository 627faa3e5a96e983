"""Validation episodes, and the guard that uses them to keep a run from ending below its clone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from demograft.base.progress import log
from demograft.base.settings import Share
from demograft.learning.checkpoints import Stateful
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings, Part
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out

VALIDATION_SEED = 2**41  # far from the seeds of the learning curve and of an evaluation
EPISODES_AT_ONCE = 16
MOST_CHECKS = 8  # between the clone's and the last policy's
FEWEST_EPISODES = 4  # in a check
TOLERANCE = 0.05  # a fall by less than this share of a result is no fall
SMALLEST_STEP_SIZE = 0.25

Weights = dict[str, np.ndarray]
Score = Callable[[Policy, int], np.ndarray]  # the results of that many validation episodes


class GuardSettings(Part):
    validation_share: Share = 0.15  # the most of `steps` that the guard may take; 0 turns it off


class Validation:
    """Plays noiseless episodes from resets, and counts their steps as the run's."""

    def __init__(self, run: Run, settings: LearnerSettings, steps: int, at_once: int) -> None:
        """Each episode is cut after this many `steps`."""
        size = max(min(at_once, EPISODES_AT_ONCE), len(settings.dynamics))
        self._run, self.steps = run, steps
        self.simulator = run.task.simulator(size, run.workers, size * steps)
        self.simulator.vary(settings.dynamics)

    def totals(
        self, policy: Policy, episodes: int, pay: Callable[[Step], np.ndarray], first: int = 0
    ) -> Iterator[np.ndarray]:
        """Yield the episodes' sums of `pay`, in batches. Episode i always has the same reset."""
        simulator = self.simulator
        for start, ids in simulator.turns(episodes):
            simulator.reset(ids, VALIDATION_SEED + first + start + ids)
            simulator.steps_left[ids], totals = self.steps, np.zeros(len(ids))
            for step in roll_out(simulator, policy, None):
                totals[step.ids] += pay(step)
                self._run.simulator_steps += len(step.ids)
            yield totals


@dataclass(frozen=True)
class Schedule:
    """How the guard's episodes are shared among its checks."""

    each: int  # episodes of the clone, and of each check during training
    last: int  # episodes of the last policy
    checks: int  # during training

    @classmethod
    def within(cls, episodes: float, most: int) -> "Schedule | None":
        """Return one for these `episodes` in all, with the `most` in a check during training."""
        if episodes < 2 * FEWEST_EPISODES:
            return None
        each = int(np.clip(episodes / 10, FEWEST_EPISODES, most))
        last = int(min(2 * most, episodes - each, max(each, 2 * episodes / 3)))
        return cls(each, last, min(MOST_CHECKS, int((episodes - last) / each) - 1))

    @property
    def episodes(self) -> int:
        return self.each * (1 + self.checks) + self.last


class Guard(Stateful):
    """Keeps the weights that validated best, and says when a run has to go back to them."""

    checkpointed = ("best", "_checks", "step_size")

    def __init__(self, run: Run, schedule: Schedule, score: Score, weights: Weights) -> None:
        self._run, self.schedule, self._score = run, schedule, score
        self.best = {name: each.copy() for name, each in weights.items()}
        # A row for each check: steps, mean, its standard error, whether it is the best so far, and
        # whether the run went back.
        self._checks = np.full((schedule.checks + 2, 5), np.nan)
        self.step_size = np.ones(())  # the factor on the learner's steps

    @property
    def done(self) -> int:
        """How many checks have been made, the clone's included."""
        return int(np.isfinite(self._checks[:, 0]).sum())

    def is_due(self, progress: float) -> bool:
        """Say whether a run that is this share of the way through should be checked."""
        checks = self.schedule.checks
        return self.done <= checks and progress * (checks + 1) >= self.done

    def goes_back(self, policy: Policy, weights: Weights, last: bool = False) -> bool:
        """Validate `policy`, which has these `weights`. The first one checked is the clone.

        During training a run goes back once it is clearly below its clone. The `last` policy is
        given up if it is below the clone at all, or clearly below the best.
        """
        results = self._score(policy, self.schedule.last if last else self.schedule.each)
        mean, error = results.mean(), results.std(ddof=1) / np.sqrt(len(results))
        earlier, row = self._checks[: self.done], self._checks[self.done]
        row[:] = self._run.simulator_steps, mean, error, True, False
        if not len(earlier):
            return False
        clone, best = earlier[0], earlier[earlier[:, 3] > 0][-1]
        row[3] = mean - error > best[1] - best[2]
        row[4] = mean < clone[1] or _is_below(row, best) if last else _is_below(row, clone)
        if row[4]:
            row[3], self.step_size[...] = False, np.maximum(SMALLEST_STEP_SIZE, self.step_size / 2)
            log.warning(
                "After %s steps the policy validates at %.4g, against %.4g for its clone and %.4g "
                "for the best so far. It goes back to the policy of step %s%s.",
                f"{row[0]:,.0f}", mean, clone[1], best[1], f"{best[0]:,.0f}",
                "" if last else ", and takes smaller steps",
            )  # fmt: skip
        elif row[3]:
            self.step_size[...] = np.minimum(1, self.step_size * 2)
            for name, each in self.best.items():
                each[...] = weights[name]
        return bool(row[4])

    def summary(self) -> list[dict[str, float]]:
        """Return the checks, for training.json."""
        return [
            {"simulator_steps": int(steps), "result": float(mean), "went_back": bool(back)}
            for steps, mean, _, _, back in self._checks[: self.done]
        ]


def _is_below(check: np.ndarray, other: np.ndarray) -> bool:
    """Say whether a check is lower than another by more than chance and the tolerance."""
    margin = max(TOLERANCE * abs(other[1]), 2 * np.hypot(check[2], other[2]))
    return bool(check[1] < other[1] - margin)
