"""Standardising columns, of which some may be constant."""

import numpy as np

SMALLEST_STD = 1e-6


def divisor(std: np.ndarray) -> np.ndarray:
    """`std`, but 1 for a constant column, which is so not rescaled."""
    return np.where(std > SMALLEST_STD, std, 1)


class RunningMeanStd:
    """The mean and standard deviation of each column, over all the rows that have been added."""

    def __init__(self, width: int) -> None:
        self.sums = np.zeros((3, width))  # of 1, of the values, and of their squares

    def add(self, rows: np.ndarray) -> None:
        rows = rows.astype(np.float64)
        self.sums += np.sum([np.ones_like(rows), rows, rows * rows], axis=1)

    def __call__(self) -> tuple[np.ndarray, np.ndarray]:
        mean, square = self.sums[1:] / self.sums[0].clip(1)
        return mean, np.sqrt((square - mean**2).clip(0))


def length(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    return np.sqrt(np.square(vectors).sum(-1))
