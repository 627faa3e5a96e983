"""Drawing rows in proportion to their weights."""

import numpy as np


class WeightedRows:
    def __init__(self, weights: np.ndarray) -> None:
        self._cumulative = np.cumsum(weights, dtype=np.float64)

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Unlike `rng.choice`, this does not pass over every row on each call."""
        return np.searchsorted(self._cumulative, rng.random(size) * self._cumulative[-1], "right")
