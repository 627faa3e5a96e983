"""Start states between a demonstration's first state and an ordinary reset.

A person's scene and first pose often lie outside all that resets draw. A policy that has mastered
the whole demonstration may then never succeed from a reset, and so has nothing to learn from there.
"""

import numpy as np

from demograft.learning.starts import reset
from demograft.simulation.simulator import Simulator
from demograft.trajectories.schema import Rows, concatenate

SAMPLED_RESETS = 16


class Bridge:
    """Interpolates the joints, and any other number that resets draw from a continuous range. The
    rest, such as a counter or an index, is taken whole from the nearer side."""

    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        self._simulator, self._rng = simulator, rng
        drawn = concatenate([self._resets(ids) for _, ids in simulator.turns(SAMPLED_RESETS)])
        self._continuous = {
            name: _never_repeats(values) | (name != "simulator_state")
            for name, values in drawn.items()
        }
        self.is_possible = any(v.any() for k, v in self._continuous.items() if k != "observation")

    def _resets(self, ids: np.ndarray) -> Rows:
        reset(self._simulator, ids, self._rng)
        return self._simulator.states(ids) | {"observation": self._simulator.observation[ids]}

    def between(self, ids: np.ndarray, starts: Rows, shares: np.ndarray) -> Rows:
        """Reset the simulations `ids`, and move `starts` these `shares` of the way there."""
        resets, shares, moved = self._resets(ids), shares[:, None], {}
        for name in starts.keys() & resets.keys():
            first, second = starts[name], resets[name]
            nearer = np.where(shares < 0.5, first, second)
            mixed = np.where(self._continuous[name], first + shares * (second - first), nearer)
            moved[name] = np.where(np.isnan(mixed), second, mixed)
        # An environment that can say what it observes is then asked.
        return moved | {"state_exact": np.zeros(len(ids), bool)}


def _never_repeats(values: np.ndarray) -> np.ndarray:
    """Mark the columns whose values are all different, and are no whole numbers."""
    different = (np.diff(np.sort(values, axis=0), axis=0) > 0).all(axis=0)
    return different & (values != values.round()).all(axis=0)
