"""The reward of a step towards a goal, in its three forms."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from demograft.learning.hindsight.schedule import value_at
from demograft.learning.hindsight.settings import NORMS, HERSettings
from demograft.simulation.goals.rules import GoalRules, for_each_row
from demograft.simulation.user_code import import_function

EXACTLY = 1e-6

Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]


def find_distance(name: str) -> Distance:
    if name in NORMS:
        return lambda achieved, desired: np.linalg.norm(desired - achieved, NORMS[name], axis=1)
    return partial(for_each_row, import_function(name, Path()), name)


class GoalReward:
    def __init__(self, rules: GoalRules, settings: HERSettings) -> None:
        self._rules, self._settings = rules, settings
        self._distance = find_distance(settings.distance)

    def __call__(
        self, after: np.ndarray, relabelled: np.ndarray, step: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the observation `after` each step: its reward, and whether the goal ends it."""
        rules, settings = self._rules, self._settings
        goals = after[:, rules.columns.achieved], after[:, rules.columns.desired]
        if settings.goal_reward == "environment":
            return settings.goal_weight * rules.reward(*goals), rules.terminated(*goals)
        distance = self._distance(*goals)
        possible = rules.feasible(goals[1]) if settings.feasible_only else True
        if settings.goal_reward == "threshold":
            reached = possible & (distance <= value_at(settings.threshold, step))
            return settings.goal_weight * (reached - 1.0), rules.terminated(*goals)
        exact = relabelled & (not settings.with_termination)
        reached = possible & (distance < np.where(exact, EXACTLY, settings.terminal_eps))
        return settings.goal_weight * reached - settings.distance_weight * distance, reached
