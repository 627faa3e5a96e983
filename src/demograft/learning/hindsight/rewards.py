"""Every reward of a hindsight run. They are computed as a step is drawn, and never stored."""

from typing import Any

import numpy as np
import torch

from demograft.learning.hindsight.discriminator import Discriminator
from demograft.learning.hindsight.goal_reward import GoalReward
from demograft.learning.hindsight.information import Estimator
from demograft.learning.hindsight.schedule import value_at
from demograft.learning.hindsight.settings import GoalGAILSettings
from demograft.learning.off_policy.agent import Agent
from demograft.learning.off_policy.sac import SAC
from demograft.learning.replay import Transitions
from demograft.simulation.goals.rules import GoalRules

ENTROPY_SCALE = 0.02


class Rewards:
    def __init__(self, rules: GoalRules, agent: Agent[Any], estimator: Estimator | None) -> None:
        self._rules, self._agent, self._estimator = rules, agent, estimator
        self._goal = GoalReward(rules, agent.settings)
        imitates = isinstance(agent.settings, GoalGAILSettings)
        self.discriminator = Discriminator(agent) if imitates else None

    def __call__(self, rows: Transitions, relabelled: np.ndarray, step: int) -> Transitions:
        """`rows` with their rewards and ends, as of this simulator `step`.

        Where the goal's and the discriminator's are kept apart, a reward is (n, 2).
        """
        settings, width = self._agent.settings, self._agent.policy.task.observation_size
        reward, ended = self._goal(rows.next_observation[:, -width:], relabelled, step)
        reward = reward + settings.reward_offset
        if self._estimator and "mutual_information" in settings.intrinsic:
            reward += value_at(settings.mi_weight, step) * self._estimator.reward(rows)
        if "entropy" in settings.intrinsic:
            reward += value_at(settings.entropy_weight, step) * self._entropy(rows)
        if settings.nearby_action_penalty:
            reward -= settings.nearby_action_penalty * self._straying(rows, width)
        if self.discriminator and settings.two_rewards:
            reward = np.stack([reward, self.discriminator.reward(rows)], axis=1)
        elif self.discriminator:
            reward += value_at(settings.gail_weight, step) * self.discriminator.reward(rows)
        return rows._replace(reward=reward, terminated=(rows.terminated != 0) | ended)

    @torch.no_grad()
    def _entropy(self, rows: Transitions) -> np.ndarray:
        """clip(−0.02·log π, −1, 0), for an action that the policy draws there now."""
        agent = self._agent
        assert isinstance(agent, SAC)
        _, log_prob = agent.choose(agent.actor.tensor(agent.policy.normalise(rows.observation)))
        return (-ENTROPY_SCALE * log_prob).clamp(-1, 0).cpu().numpy()

    def _straying(self, rows: Transitions, width: int) -> np.ndarray:
        """‖π(s, g) − a‖, where the goal is more than `cells_apart` away."""
        agent, (achieved, desired, _), grid = self._agent, self._rules.columns, self._rules.grid
        assert grid is not None
        seen = rows.observation[:, -width:]
        far = grid.apart(seen[:, achieved], seen[:, desired]) > agent.settings.cells_apart
        chosen = agent.policy.act(rows.observation, None).output
        return far * np.linalg.norm(chosen - rows.action, axis=1)
