"""goalGAIL (Ding et al., 2019): `her`, with a discriminator of relabelled steps as a reward."""

from functools import partial
from typing import Any, Literal

import numpy as np

from demograft.base.schedule import Schedule
from demograft.base.settings import Positive, Weight, Widths
from demograft.learning.algorithms import her
from demograft.learning.buffers.replay import Transitions
from demograft.learning.hindsight.settings import GoalRewardForm
from demograft.learning.networks.functions import softplus, to_numpy
from demograft.learning.rewards.compose import GAIL
from demograft.learning.rewards.gail import GAILReward
from demograft.learning.run import Run
from demograft.learning.settings import Requirements
from demograft.policies.policy import Policy


class GoalGAILSettings(her.HERSettings):
    """`her`, with a discriminator's reward."""

    goal_reward: GoalRewardForm = "weighted"
    gail_weight: Schedule = [[0, 0.1]]  # the imitation reward's weight, or [step, weight] pairs
    gail_bound: Positive = 5.0  # the imitation reward is never below minus this
    two_rewards: bool = False  # each reward has critics, and the actor gives gail_weight to GAIL's
    # What the discriminator sees beside the observation and the goal.
    discriminator_input: Literal["next_observation", "action"] = "next_observation"
    discriminator_hidden: Widths = [256, 256]
    gradient_penalty: Weight = 10.0

    @property
    def terms(self) -> dict[str, Any]:
        return super().terms | {GAIL: self.gail_weight}

    @property
    def separate_rewards(self) -> int:
        return 1 + self.two_rewards

    def requirements(self) -> Requirements:
        yield from super().requirements()
        is_share = max(value for _, value in self.gail_weight) <= 1
        yield "two_rewards", is_share, "a gail_weight of at most 1"
        yield "fill_steps", self.fill_steps > 0, "to be above 0, for the discriminator"
        yield "reward", GAIL not in self.reward, "to leave out gail, whose weight is gail_weight"


class GoalGAILReward(GAILReward):
    """Pays log(1 − D), for (s, g, s′) or (s, g, a) as the policy normalises them."""

    _policy: Policy

    def __init__(self, run: Run, settings: GoalGAILSettings, policy: Policy) -> None:
        self._by_action, self._bound = settings.discriminator_input == "action", settings.gail_bound
        seen = policy.input_size * policy.architecture.encoder.seq_len
        self.input_size = seen + (policy.task.action_size if self._by_action else seen)
        super().__init__(run, settings, policy)

    def inputs(self, rows: Transitions) -> np.ndarray:
        unit, normalise = self._policy.unit, self._policy.normalise
        then = unit(rows.action) if self._by_action else normalise(rows.next_observation)
        return np.hstack([normalise(rows.observation), then])

    def __call__(self, rows: Transitions) -> np.ndarray:
        return -to_numpy(softplus(self.logits(rows))).clip(None, self._bound)


def learn(run: Run, settings: GoalGAILSettings) -> Policy:
    return her.learn(run, settings, partial(GoalGAILReward, run, settings))
