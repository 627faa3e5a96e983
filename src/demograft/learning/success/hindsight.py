"""Successes made from failures, in a goal task: an episode did bring its object somewhere.

This is hindsight relabelling (Andrychowicz et al., 2017) of whole episodes, so that the actor can
clone them as it does any other success.
"""

from collections.abc import Iterator

import numpy as np

from demograft.base.errors import DemograftError
from demograft.learning.checkpoints import Stateful
from demograft.learning.run import Run
from demograft.learning.success.episodes import Episode
from demograft.simulation.goal_rules import GoalRules
from demograft.simulation.task import Task

COPIES = 4
ROUNDING = 1e-4
TRUST = 10  # so many successes that the rules foresee outweigh one episode that they misjudge


def relabelling_rules(task: Task, given: int | None, resets: np.ndarray) -> GoalRules | None:
    """Return the task's rules, unless `relabelled` is `given` as 0, or is left out and cannot work.
    `resets` are first observations."""
    if given == 0:
        return None
    try:
        rules = GoalRules(task)
        if rules.find("compute_reward") is None:
            raise DemograftError(f"{task.spec.env}: has no compute_reward method.")
        goal = np.zeros((1, task.spec.observation_size), np.float32)[:, rules.columns.desired]
        rules.reward(goal, goal)
    except DemograftError as error:
        if given:
            raise DemograftError(f"relabelled: cannot be used, so leave it out. {error}") from error
        return None
    return None if given is None and _repeats_goal(resets, rules.columns.desired) else rules


def _repeats_goal(resets: np.ndarray, desired: slice) -> bool:
    """Whether other columns give the goal away, as an offset to it does. They would then contradict
    a new one."""
    seen = resets - resets[0]
    goals, others = seen[:, desired], np.delete(seen, desired, axis=1)
    missed = goals - others @ np.linalg.lstsq(others, goals, rcond=1e-6)[0]
    return bool((abs(missed).max(0) < ROUNDING * abs(goals).max(0)).any())


class Hindsight(Stateful):
    """A goal is met where `compute_reward` pays as much as right on it. That need not be what the
    task or the user calls success, so the episodes themselves have to show that it is."""

    checkpointed = ("_trust", "_success_ends")

    def __init__(self, run: Run, rules: GoalRules, copies: int, hold: int) -> None:
        self._hold = hold
        self._rules, self._rng, self._copies = rules, run.rng, copies
        self._trust, self._success_ends = np.zeros((), np.int64), np.zeros((), bool)

    def copies_of(self, episode: Episode) -> Iterator[Episode]:
        first, (achieved, desired, _) = episode.observation[0], self._rules.columns
        reached, succeeds = episode.next_observation[:, achieved], episode.succeeds
        if (self._meets(reached, first[desired]) != succeeds).any():
            self._trust -= TRUST
        elif succeeds.any():
            self._trust += 1
            self._success_ends[...] = episode.terminated[succeeds.argmax()]
        # A goal that is met from the start teaches nothing.
        if self._trust <= 0 or not len(goals := reached[~self._meets(reached, first[achieved])]):
            return
        for goal in self._rng.choice(goals, self._copies):
            met = self._meets(reached, goal)
            steps = np.arange(len(met))[: met.argmax() + 1 + self._hold * ~self._success_ends]
            ends = (met & self._success_ends) | (episode.terminated & ~succeeds)
            copy = episode._replace(reward=0 * episode.reward, succeeds=met, terminated=ends)
            copy = copy.take(steps)
            copy.observation[:, desired] = copy.next_observation[:, desired] = goal
            yield copy

    def _meets(self, achieved: np.ndarray, goal: np.ndarray) -> np.ndarray:
        achieved = np.vstack([achieved, goal])
        paid = self._rules.reward(achieved, np.tile(goal, (len(achieved), 1)))
        return paid[:-1] >= paid[-1]
