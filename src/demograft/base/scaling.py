"""Standardising columns, of which some may be constant."""

import numpy as np

SMALLEST_STD = 1e-6


def divisor(std: np.ndarray) -> np.ndarray:
    """`std`, but 1 for a constant column, which is so not rescaled."""
    return np.where(std > SMALLEST_STD, std, 1)
