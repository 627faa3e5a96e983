"""The task's reward for any goal, in its three forms, and the keys that vary relabelled goals."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import field_validator

from demograft.base.settings import Positive, Share
from demograft.learning.hindsight.relabelling import RelabelSettings
from demograft.learning.rewards.compose import FUNCTION
from demograft.learning.rewards.schedule import Schedule, value_at
from demograft.learning.settings import Requirements, Weight
from demograft.simulation.goals.rules import GoalRules
from demograft.simulation.user_code import import_function
from demograft.simulation.user_reward import for_each_row

EXACTLY = 1e-6
NORMS = {"l1": 1, "l2": 2}
GoalRewardForm = Literal["environment", "threshold", "weighted"]


class GoalSettings(RelabelSettings):
    goal_reward: GoalRewardForm = "environment"
    goal_weight: Weight = 1.0  # of the reward, or in the weighted form of a success
    threshold: Schedule = [[0, 0.05]]
    terminal_eps: Positive = 0.05
    distance_weight: Weight = 0.0
    distance: str = "l2"  # or l1, or module:function
    feasible_only: bool = False  # a goal that is not feasible is never reached
    with_termination: bool = True  # if not, a relabelled goal has to be met exactly
    zero_action_probability: Share = 0.0  # of a drawn step's becoming one that rests at its goal
    nearby_probability: Share = 0.0  # of a relabelled goal's being moved a little
    perturb_scale: Positive = 0.05  # σ of that move
    perturb_to_feasible: bool = False  # move it to anywhere in the maze's cell instead

    @field_validator("distance")
    @classmethod
    def _named(cls, name: str) -> str:
        if name.lower() not in NORMS and not FUNCTION.fullmatch(name):
            raise ValueError("should be l1, l2 or module:function")
        return name if ":" in name else name.lower()

    def modules(self) -> dict[str, str]:
        return super().modules() | ({} if self.distance in NORMS else {"distance": self.distance})

    def requirements(self) -> Requirements:
        yield from super().requirements()
        form, relabels = self.goal_reward, self.strategy != "none"
        yield "threshold", form == "threshold", "goal_reward: threshold"
        weighted = "terminal_eps distance_weight with_termination"
        yield weighted, form == "weighted", "goal_reward: weighted"
        yield "distance feasible_only", form != "environment", "goal_reward: threshold or weighted"
        yield "nearby_probability with_termination", relabels, "a strategy other than none"
        yield "perturb_scale perturb_to_feasible", self.nearby_probability > 0, "nearby_probability"
        yield "perturb_scale", not self.perturb_to_feasible, "perturb_to_feasible: false"


class GoalReward:
    def __init__(self, rules: GoalRules, settings: GoalSettings) -> None:
        self._rules, self._settings, name = rules, settings, settings.distance
        self._function = None if name in NORMS else import_function(name, Path())

    def __call__(
        self, after: np.ndarray, relabelled: np.ndarray, step: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each reward, and whether the goal ends the episode, from the next observations."""
        rules, settings = self._rules, self._settings
        goals = after[:, rules.columns.achieved], after[:, rules.columns.desired]
        if settings.goal_reward == "environment":
            return settings.goal_weight * rules.reward(*goals), rules.terminated(*goals)
        if self._function:
            distance = for_each_row(self._function, settings.distance, *goals)
        else:
            distance = np.linalg.norm(goals[1] - goals[0], NORMS[settings.distance], axis=1)
        possible = rules.feasible(goals[1]) if settings.feasible_only else True
        if settings.goal_reward == "threshold":
            reached = possible & (distance <= value_at(settings.threshold, step))
            return settings.goal_weight * (reached - 1.0), rules.terminated(*goals)
        exact = relabelled & (not settings.with_termination)
        reached = possible & (distance < np.where(exact, EXACTLY, settings.terminal_eps))
        return settings.goal_weight * reached - settings.distance_weight * distance, reached
