"""The sampler, which turns a buffer's stored steps into the transitions that critics learn from."""

from collections.abc import Callable

import numpy as np

from demograft.learning.buffers.priorities import Priority
from demograft.learning.buffers.replay import NONE, Transitions
from demograft.learning.checkpoints import Stateful
from demograft.learning.off_policy.settings import SamplerSettings
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run


class Sampler(Stateful):
    """Its `priority` chooses slots, and `transitions` gives their n-step transitions."""

    checkpointed = ("buffer", "priority")

    def __init__(
        self, run: Run, settings: SamplerSettings, reward: RewardSum, priority: Priority
    ) -> None:
        self.run, self.settings, self.reward = run, settings, reward
        self.priority, self.buffer = priority, priority.buffer

    def add_episodes(self, rows: Transitions, ages: np.ndarray) -> tuple[np.ndarray, Transitions]:
        """Store whole episodes. Return their slots, and their steps as the learner sees them."""
        return self.buffer.add_episodes(rows, ages), rows

    def single_steps(self, slots: np.ndarray) -> Transitions:
        """Return these steps one by one, as a discriminator is shown them."""
        return self.buffer[slots]

    def __call__(self, size: int) -> Transitions:
        """Draw single steps as often as they occur, whatever their priority."""
        return self.single_steps(self.priority.draw_unbiased(self.run.rng, size))

    def transitions(self, slots: np.ndarray) -> tuple[Transitions, np.ndarray]:
        """Return transitions of up to `n_step` steps, and γ to the power of their lengths."""
        if not self.reward.changing_terms:
            return self.buffer.n_step(slots, self.settings.n_step, self.settings.gamma)
        rows = self.reward.add_changing(self.buffer[slots])
        return self.look_ahead(rows, slots, lambda _, at: self.reward.add_changing(self.buffer[at]))

    def look_ahead(
        self,
        rows: Transitions,
        slots: np.ndarray,
        rewarded: Callable[[np.ndarray, np.ndarray], Transitions],
    ) -> tuple[Transitions, np.ndarray]:
        """Extend one-step `rows` to n steps, where the rewards are not the stored ones.

        `rewarded(places, slots)` returns the steps in `slots`, which follow those places of `rows`.
        """
        gamma = self.settings.gamma
        discount = np.full(len(slots), gamma)
        for ahead in range(1, self.settings.n_step):
            slots = np.where(slots == NONE, NONE, self.buffer.next_slot[slots])
            if not (going := np.flatnonzero((slots != NONE) & (rows.terminated == 0))).size:
                break
            later = rewarded(going, slots[going])
            rows.reward[going] += gamma**ahead * later.reward
            rows.next_observation[going] = later.next_observation
            rows.terminated[going] = later.terminated
            discount[going] *= gamma
        return rows, discount
