"""Successes made from failures, in a goal task: an episode did bring its object somewhere.

This is hindsight relabelling (Andrychowicz et al., 2017) of whole episodes, so that the actor can
clone them as it does any other success.
"""

from collections.abc import Iterator

import numpy as np

from demograft.base.errors import DemograftError
from demograft.learning.buffers.replay import OpenEpisodes, Transitions
from demograft.learning.checkpoints import Stateful
from demograft.learning.curriculum.starts import HOLD_STEPS
from demograft.learning.run import Run
from demograft.learning.success.agent import ResolvedSettings
from demograft.rollouts.loop import Step
from demograft.simulation.goal_rules import GoalRules
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task

COPIES = 4
SAMPLED_RESETS, FIRST_SEED, ROUNDING = 64, 2**42, 1e-4
TRUST = 10  # so many successes that the rules foresee outweigh one episode that they misjudge


def relabelled_copies(task: Task, given: int | None, simulator: Simulator) -> int:
    """Return the value of `relabelled`. Left to itself, it is 0 where that cannot work."""
    if given == 0:
        return 0
    try:
        rules = GoalRules(task)
        if rules.find("compute_reward") is None:
            raise DemograftError(f"{task.spec.env}: has no compute_reward method.")
        goal = np.zeros((1, task.spec.observation_size), np.float32)[:, rules.columns.desired]
        rules.reward(goal, goal)
        if given is None and _repeats_goal(simulator, rules.columns.desired):
            return 0
    except DemograftError as error:
        if given:
            raise DemograftError(f"relabelled: cannot be used, so leave it out. {error}") from error
        return 0
    return given or COPIES


def _repeats_goal(simulator: Simulator, desired: slice) -> bool:
    """Whether other columns give the goal away, as an offset to it does. They would then contradict
    a new one."""
    firsts = []
    for first, ids in simulator.turns(SAMPLED_RESETS):
        simulator.reset(ids, FIRST_SEED + first + ids)
        firsts.append(simulator.observation[ids])
    seen = np.vstack(firsts) - firsts[0][0]
    goals, others = seen[:, desired], np.delete(seen, desired, axis=1)
    missed = goals - others @ np.linalg.lstsq(others, goals, rcond=1e-6)[0]
    return bool((abs(missed).max(0) < ROUNDING * abs(goals).max(0)).any())


class Hindsight(Stateful):
    """A goal is met where `compute_reward` pays as much as right on it. That need not be what the
    task or the user calls success, so the episodes themselves have to show that it is."""

    checkpointed = ("_open", "_trust", "_success_ends")

    def __init__(self, run: Run, settings: ResolvedSettings) -> None:
        self._rules, self._rng, self._copies = GoalRules(run.task), run.rng, settings.relabelled
        widths = run.task.spec.observation_size, run.task.spec.action_size
        self._open = OpenEpisodes(settings.simulations, settings.longest_episode(run.task), *widths)
        self._trust, self._success_ends = np.zeros((), np.int64), np.zeros((), bool)

    def episodes(self, step: Step, rows: Transitions) -> Iterator[Transitions]:
        """Take a step of every simulation, and yield copies of the episodes that it ended. In both,
        the reward is 1 where a step succeeds, and otherwise 0."""
        if (ended := self._open.add(step, rows)) is not None:
            rows, ages = ended
            for places in np.split(np.arange(len(ages)), np.flatnonzero(ages == 0)[1:]):
                yield from self._copies_of(rows.take(places))

    def _copies_of(self, episode: Transitions) -> Iterator[Transitions]:
        first, (achieved, desired, _) = episode.observation[0], self._rules.columns
        reached, succeeds = episode.next_observation[:, achieved], episode.reward > 0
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
            steps = np.arange(len(met))[: met.argmax() + 1 + HOLD_STEPS * ~self._success_ends]
            ends = (met & self._success_ends) | ((episode.terminated > 0) & ~succeeds)
            copy = episode._replace(reward=met, terminated=ends).take(steps)
            copy.observation[:, desired] = copy.next_observation[:, desired] = goal
            yield copy

    def _meets(self, achieved: np.ndarray, goal: np.ndarray) -> np.ndarray:
        achieved = np.vstack([achieved, goal])
        paid = self._rules.reward(achieved, np.tile(goal, (len(achieved), 1)))
        return paid[:-1] >= paid[-1]
