"""Validation episodes, and the guard that uses them to keep a run from ending below its clone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from demograft.base.progress import log
from demograft.base.settings import Share
from demograft.learning.checkpoints import Stateful
from demograft.learning.run import Run
from demograft.learning.settings import SimulationSettings
from demograft.policies.controller import Controller
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out

VALIDATION_SEED = 2**41  # far from the seeds of the learning curve and of an evaluation
# The final pairs have resets of their own, since the best policy was chosen for doing well on the
# checks' resets.
FIRST_PAIR = 2**39
EPISODES_AT_ONCE = 16
MOST_CHECKS = 10  # with the clone's and the last policy's
FEWEST_EPISODES = 4  # of a policy, in a check and in the final pairs
TOLERANCE = 0.05  # the relative drop that is tolerated before rolling back
CONFIDENCE, CONFIDENCE_TO_STOP_EARLY = 0.95, 0.999
TIED_PAIRS = 60  # so many equal results rule out a drop in more than `TOLERANCE` of all episodes
SMALLEST_STEP_SIZE = 0.25


class GuardSettings(SimulationSettings):
    """The guard, which keeps a run from ending below its clone."""

    # The share of `steps` that validation may take, which a short run raises up to a half. With 0
    # the last policy is saved untested.
    validation_share: Share = 0.15


@dataclass(frozen=True)
class Schedule:
    """How the guard's steps are shared between its checks during training and its final pairs."""

    each: int  # episodes in a check
    checks: int  # with the clone's and the last policy's
    pairs: int  # the most that are played at the end
    final_steps: int  # for the last check and the pairs
    steps: int  # in all

    @classmethod
    def within(cls, steps: float, length: int, most: int, checks: int = MOST_CHECKS) -> "Schedule":
        """Share `steps` among episodes of this `length`, with the `most` of them in a check."""
        episodes = steps / length
        each = int(np.clip(episodes / 10, FEWEST_EPISODES, most))
        for_pairs = 2 * min(2 * most, max(2 * FEWEST_EPISODES, episodes / 4))
        checks = min(checks, int((episodes - for_pairs) / each))
        checks = checks if checks > 2 else 0  # or none would lie between the first and the last
        paired = min(int(steps) - checks * each * length, 4 * most * length)
        final = paired + bool(checks) * each * length
        return cls(each, checks, 2 * most, final, paired + checks * each * length)


class Validation:
    """Plays noiseless episodes from resets, and counts their steps as the run's."""

    def __init__(
        self, run: Run, settings: GuardSettings, length: int, most: int, checks: int = MOST_CHECKS
    ) -> None:
        """Each episode is cut after `length` steps. `most` and `checks` limit the schedule."""
        self._run, self.length, self.budget = run, length, settings.steps
        least = min(settings.steps / 2, 2 * FEWEST_EPISODES * length)
        steps = min(max(settings.validation_share * settings.steps, least), self.steps_left)
        self.schedule = Schedule.within(steps, length, most, checks)
        size = max(EPISODES_AT_ONCE, len(settings.dynamics))
        self.simulator = run.task.simulator(size, run.workers, size * length)
        self.simulator.vary(settings.dynamics)

    @property
    def steps_left(self) -> int:
        return self.budget - self._run.simulator_steps

    def roll_out(self, policy: Controller, rng: np.random.Generator | None) -> Iterator[Step]:
        return roll_out(self.simulator, policy, rng)

    def score(self, steps: Iterator[Step], episodes: int) -> np.ndarray:
        """Take the steps of this many episodes, and return the result of each."""
        raise NotImplementedError

    def results(self, policy: Policy, episodes: int, first: int = 0) -> np.ndarray:
        """Play the episodes from number `first` on. Episode i always has the same reset."""
        simulator, results = self.simulator, []
        for start, ids in simulator.turns(episodes):
            simulator.reset(ids, VALIDATION_SEED + first + start + ids)
            simulator.steps_left[ids] = self.length
            results.append(self.score(self.roll_out(policy, None), len(ids)))
            self._run.simulator_steps += int(simulator.age[ids].sum())
        return np.concatenate(results)


class Guarded(Protocol):
    """What is being trained. `sync` brings its `policy` up to date with its `arrays`."""

    policy: Policy

    def sync(self) -> None: ...
    def arrays(self) -> dict[str, np.ndarray]: ...
    def load(self, arrays: Mapping[str, np.ndarray]) -> None: ...


def least_gain(gains: np.ndarray, confidence: float) -> float:
    """Return the lower confidence bound of the mean of paired differences, by Student's t."""
    from scipy.special import stdtrit  # slow to import, and most learners have no guard

    if len(gains) < FEWEST_EPISODES:
        return -np.inf
    return float(gains.mean() - stdtrit(len(gains) - 1, confidence) * _standard_error(gains))


def is_no_worse(results: np.ndarray, clone: np.ndarray) -> bool:
    """Say whether paired results put a policy ahead of the clone, and rule out a real drop."""
    gains = results - clone
    ahead = gains.sum() >= 0 if len(gains) >= TIED_PAIRS else gains.sum() > 0
    return bool(ahead and least_gain(gains, CONFIDENCE) >= -TOLERANCE * abs(clone.mean()))


class Guard(Stateful):
    """Rolls a `learner` that falls below its clone back to its best weights, and decides which
    policy the run ends with. The clone is the learner's policy at the time the guard is made."""

    checkpointed = ("_best", "_checks", "step_size")

    def __init__(self, run: Run, validation: Validation, learner: Guarded) -> None:
        self._run, self._validation, self._learner = run, validation, learner
        self.schedule = validation.schedule
        self._clone, self._best = learner.policy.copy(), learner.arrays()
        # A row for each check: steps, mean, its standard error, whether it is the best so far, and
        # whether the run rolled back.
        self._checks = np.full((self.schedule.checks, 5), np.nan)
        self.step_size = np.ones(())  # the factor on the learner's steps

    @property
    def _done(self) -> np.ndarray:
        return self._checks[np.isfinite(self._checks[:, 0])]

    @property
    def checks_done(self) -> int:
        return len(self._done)

    def check(self) -> None:
        """Check the learner now, and before that its clone if that has not been."""
        for _ in range(1 if self.checks_done else 2):
            self._check(last=False)

    def watch(self, progress: float) -> None:
        """Check the learner if that is due, this share of the way through the run."""
        schedule, done = self.schedule, len(self._done)
        needed = schedule.final_steps + schedule.each * self._validation.length
        is_due = done < schedule.checks - 1 and progress * (schedule.checks - 1) >= done
        if is_due and needed <= self._validation.steps_left:
            self._check(last=False)

    def _check(self, last: bool) -> None:
        """During training a run rolls back once it is clearly below its clone. The `last` policy
        gives way to an earlier one that is clearly better."""
        learner, earlier = self._learner, self._done
        learner.sync()
        policy = learner.policy if len(earlier) else self._clone
        results = self._validation.results(policy, self.schedule.each)
        row = self._checks[len(earlier)]
        row[:] = self._run.simulator_steps, results.mean(), _standard_error(results), True, False
        if not len(earlier):
            return
        clone, bests = earlier[0], earlier[earlier[:, 3] > 0]
        best = bests[-1]
        should_roll_back = (
            len(bests) > 1 and _is_below(row, best) if last else _is_below(row, clone)
        )
        row[3:] = not should_roll_back and row[1] - row[2] > best[1] - best[2], should_roll_back
        if should_roll_back:
            self.step_size[...] = np.maximum(SMALLEST_STEP_SIZE, self.step_size / 2)
            learner.load(self._best)
            learner.sync()
            log.warning(
                "After %s steps the policy validates at %.4g, against %.4g for its clone and %.4g "
                "for the best so far. It goes back to the policy of step %s%s.",
                f"{row[0]:,.0f}", row[1], clone[1], best[1], f"{best[0]:,.0f}",
                "" if last else ", and takes smaller steps",
            )  # fmt: skip
        elif row[3]:
            self.step_size[...] = np.minimum(1, self.step_size * 2)
            for name, each in learner.arrays().items():
                self._best[name][...] = each

    def final_policy(self, is_solved: bool = False) -> Policy:
        """Return the learner's policy if paired episodes show it to be no worse than the clone,
        and otherwise the clone. One that `is_solved` needs no further test."""
        if not is_solved and len(self._done) > 1:
            self._check(last=True)
        self._learner.sync()
        policy, clone = self._learner.policy, self._clone
        checks: list[dict[str, Any]] = [
            {"simulator_steps": int(steps), "result": float(mean), "went_back": bool(back)}
            for steps, mean, _, _, back in self._done
        ]
        self._run.summary |= {"validation": checks, "saved": "trained" if is_solved else "clone"}
        if is_solved:
            return policy
        if all(np.array_equal(each, policy.weights[k]) for k, each in clone.weights.items()):
            return clone
        results, cloned = self._play_pairs(policy)
        if len(results):
            means = {"result": float(results.mean()), "clone_result": float(cloned.mean())}
            self._run.summary["paired_validation"] = {"episodes": len(results), **means}
        if is_no_worse(results, cloned):
            self._run.summary["saved"] = "trained"
            return policy
        found = f" ({results.mean():.4g} against {cloned.mean():.4g})" if len(results) else ""
        log.warning(
            "The clone is saved, since %d paired episodes do not show the trained policy to be no "
            "worse%s. Raise steps, or set validation_share=0 to save it untested.",
            len(results), found,
        )  # fmt: skip
        return clone

    def _play_pairs(self, policy: Policy) -> np.ndarray:
        """Return the results of `policy` and the clone on the same resets, as (2, pairs). Episodes
        that end early leave steps for further pairs."""
        validation, results = self._validation, np.zeros((2, 0))
        while least_gain(results[0] - results[1], CONFIDENCE_TO_STOP_EARLY) <= 0:
            done, affordable = results.shape[1], validation.steps_left // (2 * validation.length)
            if (
                count := min(validation.simulator.size, self.schedule.pairs - done, affordable)
            ) < 1:
                break
            more = [validation.results(p, count, FIRST_PAIR + done) for p in (policy, self._clone)]
            results = np.hstack([results, more])
        return results


def _standard_error(results: np.ndarray) -> float:
    return float(results.std(ddof=1) / np.sqrt(len(results)))


def _is_below(check: np.ndarray, other: np.ndarray) -> bool:
    """Say whether a check is lower than another by more than chance and the tolerance."""
    margin = max(TOLERANCE * abs(other[1]), 2 * np.hypot(check[2], other[2]))
    return bool(check[1] < other[1] - margin)
