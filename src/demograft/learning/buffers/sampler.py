"""Drawing from a buffer: a `Priority` chooses steps, and a `Sampler` gives their transitions."""

from collections.abc import Callable

import numpy as np

from demograft.learning.buffers.replay import NONE, ReplayBuffer, Transitions
from demograft.learning.checkpoints import Stateful
from demograft.learning.inputs import WeightedRows
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run

EXPONENT, LEAST_ERROR, FIRST_BETA = 0.6, 1e-6, 0.4  # α, ε and the first β of prioritised replay


class Priority(Stateful):
    """This base class draws every step alike, or by `weights` if the buffer never changes."""

    follows_errors = False  # whether `update` wants the TD errors of what was drawn

    def __init__(self, buffer: ReplayBuffer, weights: np.ndarray | None = None) -> None:
        self.buffer, self._rows = buffer, None if weights is None else WeightedRows(weights)

    def add(self, slots: np.ndarray) -> None:
        """Take in the steps that have just been stored in these slots."""

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        if self._rows:
            return self._rows.draw(rng, size)
        return rng.integers(len(self.buffer), size=size)

    def importance_weights(self, slots: np.ndarray, progress: float) -> np.ndarray | float:
        """Return the weights that correct the loss for how these slots were drawn."""
        return 1.0

    def update(self, slots: np.ndarray, td_errors: np.ndarray) -> None:
        """Take in the errors that these slots had."""


class SumTree(Priority):
    """Draws slots in proportion to their `values`. Each node is the sum of the two below it."""

    checkpointed: tuple[str, ...] = ("_nodes",)

    def __init__(self, buffer: ReplayBuffer) -> None:
        super().__init__(buffer)
        self._depth = max(1, (buffer.capacity - 1).bit_length())
        self._nodes = np.zeros(2 << self._depth)
        self.values = self._nodes[1 << self._depth :]

    def set(self, slots: np.ndarray, values: np.ndarray) -> None:
        self.values[slots], nodes = values, slots + (1 << self._depth)
        for _ in range(self._depth):
            nodes = nodes >> 1
            self._nodes[nodes] = self._nodes[2 * nodes] + self._nodes[2 * nodes + 1]

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        mass, nodes = rng.random(size) * self._nodes[1], np.ones(size, np.int64)
        for _ in range(self._depth):
            left = self._nodes[2 * nodes]
            # Rounding must never lead into an empty branch.
            right = (mass >= left) & (self._nodes[2 * nodes + 1] > 0)
            mass, nodes = mass - left * right, 2 * nodes + right
        return nodes - (1 << self._depth)


class TDErrorPriority(SumTree):
    """Prioritised experience replay (Schaul et al., 2016). New steps get the highest priority."""

    checkpointed = (*SumTree.checkpointed, "_highest")
    follows_errors = True

    def __init__(self, buffer: ReplayBuffer) -> None:
        super().__init__(buffer)
        self._highest = np.ones(())

    def add(self, slots: np.ndarray) -> None:
        self.set(slots, self._highest)

    def importance_weights(self, slots: np.ndarray, progress: float) -> np.ndarray:
        """Return (NP)^−β over the batch's highest. β reaches 1 as the run's `progress` does."""
        priority = self.values[slots]
        return np.float_power(priority.min() / priority, FIRST_BETA + (1 - FIRST_BETA) * progress)

    def update(self, slots: np.ndarray, td_errors: np.ndarray) -> None:
        self.set(slots, priority := np.float_power(td_errors + LEAST_ERROR, EXPONENT))
        np.maximum(self._highest, priority.max(), out=self._highest)


class Sampler(Stateful):
    """Gives the steps of its `priority`'s buffer as transitions, with their training `reward`."""

    checkpointed = ("buffer", "priority")
    dtype: type = np.float32  # in which stored rewards are discounted and summed

    def __init__(
        self, run: Run, settings: OffPolicySettings, reward: RewardSum, priority: Priority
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
        return self.single_steps(Priority.draw(self.priority, self.run.rng, size))

    def transitions(self, slots: np.ndarray) -> tuple[Transitions, np.ndarray]:
        """Return transitions of up to `n_step` steps, and γ to the power of their lengths."""
        if all(term.stationary for term in self.reward.terms):
            return self.buffer.n_step(slots, self.settings.n_step, self.settings.gamma, self.dtype)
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
