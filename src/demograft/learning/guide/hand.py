"""Finding the hand among an observation's unnamed columns, by seeing what the actions move.

A *point* is neighbouring columns, one for each axis, and is named by the first.
"""

from typing import NamedTuple

import numpy as np

from demograft.learning.run import Run
from demograft.learning.starts import reset
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.simulation.simulator import Simulator

PUSH_STEPS, PUSHES = 5, 4  # the steps of a push, and the pushes that follow a reset
STRENGTH = 1.5  # of a push, in spreads of the demonstrated actions
# Of a column's motion, which the actions have to explain beyond its own past.
DRIVEN, WEAKLY_DRIVEN = 0.5, 0.25
FLATTEST = 0.05  # a hand moves in its hardest direction by this share of its easiest
INTEGRATES = 0.7  # a hand that keeps this much of its place is taken to keep all of it
STILL = 1e-3  # of a column's largest move
FREE = 0.85  # of the pushes; the rest may have met something, and are left out of a fit


class Pushes(NamedTuple):
    """Stretches of a few steps in free space, each with another action. A row for each."""

    before: np.ndarray  # the observation a step before it began
    first: np.ndarray
    action: np.ndarray  # as features
    last: np.ndarray

    def mostly_still(self) -> np.ndarray:
        """Mark the columns that most pushes leave as they were."""
        moves = abs(self.last - self.first)
        return (moves <= STILL * moves.max(0, initial=0)).sum(0) > len(moves) / 2


class Hand(NamedTuple):
    """A point that the actions drive. Over one push it goes from x, with the velocity v, to
    `keeps` · x + `coasts` · v + action @ `gain`, and a constant."""

    columns: slice
    gain: np.ndarray
    keeps: np.ndarray  # near 1 where an action is a velocity, and near 0 where it is a target
    coasts: np.ndarray


def push_steps(normalizer: ActionNormalizer) -> int:
    """The most that `push` takes."""
    return max(16, 2 * normalizer.size + 6) * PUSHES * PUSH_STEPS


def push(run: Run, simulator: Simulator, normalizer: ActionNormalizer) -> Pushes:
    """Hold random actions after resets, with at least eight pushes for each feature."""
    rows = []
    for _, ids in simulator.turns(push_steps(normalizer) // (PUSHES * PUSH_STEPS)):
        reset(simulator, ids, run.rng)
        before = simulator.observation.copy()
        for _ in range(PUSHES):
            drawn = STRENGTH * run.rng.standard_normal((simulator.size, normalizer.size))
            action, begun = normalizer.decode(drawn), (before, simulator.observation.copy())
            for _ in range(PUSH_STEPS):
                before = simulator.observation.copy()
                if (going := simulator.running()).size:
                    simulator.step(going, action[going])
            whole = (*begun, normalizer.encode(action), simulator.observation)
            rows.append([each[simulator.running()] for each in whole])
        simulator.steps_left[ids] = 0
        run.simulator_steps += int(simulator.age[ids].sum())
    return Pushes(*map(np.concatenate, zip(*rows)))


def find_hands(pushes: Pushes, axes: int, least: float = DRIVEN) -> tuple[list[Hand], np.ndarray]:
    """Return the points that may be the hand, and the driven columns."""
    count, width = pushes.first.shape
    fits, explained = np.zeros((width, 3 + pushes.action.shape[1])), np.zeros(width)
    for column in range(width if count > 2 * fits.shape[1] else 0):
        before, first, last = (each[:, column] for each in pushes[:2] + pushes[3:])
        own = np.c_[first, first - before, np.ones(count)]
        _, alone = robust_fit(own, last)
        fits[column], left = robust_fit(np.c_[own, pushes.action], last)
        explained[column] = 1 - left / alone if alone > 1e-12 else 0
    hands = []
    for point in range(width - axes + 1):
        fit = fits[columns := slice(point, point + axes)]
        sizes = np.linalg.svd(fit[:, 3:], compute_uv=False)
        keeps = np.where(fit[:, 0] > INTEGRATES, 1, fit[:, 0])
        is_alike = sizes[-1] > FLATTEST * sizes[0] and np.ptp(keeps) < INTEGRATES
        if explained[columns].min() > least and is_alike:
            hands.append(Hand(columns, fit[:, 3:].T, keeps, fit[:, 1]))

    def is_earlier_copy(hand: Hand, other: Hand) -> bool:
        return np.allclose(pushes.first[:, hand.columns], pushes.before[:, other.columns])

    hands = [each for each in hands if not any(is_earlier_copy(each, one) for one in hands)]
    return hands, explained > least


def robust_fit(inputs: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the least squares coefficients, and the variance that they leave."""
    fit = np.linalg.lstsq(inputs, values, rcond=1e-9)[0]
    kept = np.argsort(abs(values - inputs @ fit), kind="stable")[: int(FREE * len(values))]
    inputs, values = inputs[kept], values[kept]
    fit = np.linalg.lstsq(inputs, values, rcond=1e-9)[0]
    return fit, np.square(values - inputs @ fit).sum() / max(1, len(values) - inputs.shape[1])
