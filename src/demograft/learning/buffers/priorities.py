"""Priorities, which decide how often each stored step is drawn."""

import numpy as np

from demograft.learning.buffers.replay import ReplayBuffer
from demograft.learning.checkpoints import Stateful
from demograft.learning.inputs import WeightedRows

EXPONENT, LEAST_ERROR, FIRST_BETA = 0.6, 1e-6, 0.4  # α, ε and the first β of prioritised replay


class Priority(Stateful):
    """This base class draws every stored step alike."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self.buffer = buffer

    def add(self, slots: np.ndarray) -> None:
        """Take in the steps that have just been stored in these slots."""

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.draw_unbiased(rng, size)

    def draw_unbiased(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return rng.integers(len(self.buffer), size=size)


class FixedWeights(Priority):
    """Draws the rows of a buffer that never changes, such as the demonstrations', by weight."""

    def __init__(self, buffer: ReplayBuffer, weights: np.ndarray) -> None:
        self.buffer, self._rows = buffer, WeightedRows(weights)

    def draw_unbiased(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self._rows.draw(rng, size)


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

    def __init__(self, buffer: ReplayBuffer) -> None:
        super().__init__(buffer)
        self._highest = np.ones(())

    def add(self, slots: np.ndarray) -> None:
        self.set(slots, self._highest)

    def importance_weights(self, slots: np.ndarray, progress: float) -> np.ndarray:
        """Return (NP)^−β over the batch's highest. β reaches 1 as the run's `progress` does."""
        priority = self.values[slots]
        return (priority.min() / priority) ** (FIRST_BETA + (1 - FIRST_BETA) * progress)

    def update(self, slots: np.ndarray, td_errors: np.ndarray) -> None:
        self.set(slots, priority := (td_errors.astype(np.float64) + LEAST_ERROR) ** EXPONENT)
        np.maximum(self._highest, priority.max(), out=self._highest)
