"""Comparing what steps gave with what they should have given.

Outcomes are a matrix with a row for each step: the next observation, and then the reward, whether
the step terminated and whether it succeeded. What is unknown is NaN.
"""

import numpy as np

from demograft.simulation.steps import Transition

OBSERVATION, REWARD, TERMINATED, SUCCESS = slice(-3), -3, -2, -1
# These are distances, in standard deviations.
POOR_REPLAY = 0.2  # Replaying in another version of MuJoCo gives about 0.01.
ROUNDING = 1e-4  # Errors below this count as none.


def outcome_of(step: Transition) -> np.ndarray:
    row = np.append(step.observation, (step.reward, step.terminated, step.success == 1))
    return row * np.nan if step.diverged else row


@np.errstate(over="ignore")
def distance(first: np.ndarray, second: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The root mean square difference of each row, in `std`s, over the first `len(std)` columns."""
    varies = np.flatnonzero(std > 1e-9)
    difference = (first[:, varies] - second[:, varies]) / std[varies]
    return np.sqrt(np.square(difference).sum(axis=1) / max(1, len(varies)))


def spacing(values: np.ndarray) -> float:
    """The gap between neighbouring values, if they were saved with few decimals, or else 0."""
    values = values[np.isfinite(values)]
    for decimals in range(1, 5):
        if (np.abs(values - values.round(decimals)) <= 2e-7 * np.abs(values)).all():
            return 10.0**-decimals if len(np.unique(values)) > 8 else 0.0
    return 0.0


def _typical_change(due: np.ndarray) -> np.ndarray:
    change = np.abs(np.diff(due, axis=0))
    return np.asarray(np.nansum(change, axis=0) / np.isfinite(change).sum(axis=0).clip(1))


def strictly(due: np.ndarray) -> np.ndarray:
    """How far two runs of one simulator may be apart: little more than rounding to float32."""
    return np.asarray(1e-6 + 1e-5 * np.abs(due) + 1e-3 * _typical_change(due))


def loosely(due: np.ndarray) -> np.ndarray:
    """How far a simulator may be from a recording, whose state may have been fitted to it."""
    allowed = 2e-3 * (1 + np.abs(due)) + 0.05 * _typical_change(due)
    allowed[:, OBSERVATION] += 5 * spacing(due[:, OBSERVATION])
    allowed[:, REWARD] += 0.02 * np.abs(due[:, REWARD]) + spacing(due[:, REWARD])
    return np.asarray(allowed)


def differs(found: np.ndarray, due: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Which values are wrong. Where one is due, NaN is wrong too."""
    return np.asarray(~np.isnan(due) & ~(np.abs(found - due) <= allowed))


def difference(found: np.ndarray, due: np.ndarray, allowed: np.ndarray) -> str | None:
    """What differs most often and by how much, in words, if anything does."""
    wrong = differs(found, due, allowed)
    if not wrong.any():
        return None
    column = int(wrong.sum(axis=0).argmax())
    names = [f"observation {each}" for each in range(due.shape[1] - 3)]
    name = [*names, "the reward", "terminated", "success"][column]
    errors = np.abs(found - due)[wrong[:, column], column]
    count = f"{len(errors):,} of {len(due):,} steps"
    if np.isnan(errors).all():
        return f"the environment fails, diverges or has ended in {count}"
    return f"{name} differs by up to {np.nanmax(errors):.3g} in {count}"
