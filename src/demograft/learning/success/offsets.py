"""The networks' inputs: the observation, and the offsets between the positions in it.

What a hand has to do depends on where the object is from the hand, and hardly on where both are.
One demonstration cannot show that, since it has one scene. Offsets are linear in the observation,
so the first layer takes them in, and the saved policy is an ordinary one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demograft.policies.policy import Policy

START_LENGTH = 16.0  # of an offset, which is 0 once its points meet; a grasp turns on small ones
PLACE_WEIGHT = 0.25  # on the points themselves, where any other column has 1


class Pair(NamedTuple):
    """Two points that the task brings together, as their columns."""

    first: slice
    second: slice
    start_distance: float  # the root mean square over the scenes
    meeting: np.ndarray  # the offset from the first to the second, once they have met


class Offsets:
    """Turns observations into inputs of this `size`, by way of the `policy`'s normalisation."""

    def __init__(self, policy: Policy, pairs: Sequence[Pair]) -> None:
        self._policy, width = policy, policy.input_size
        mean, std = policy.statistics().values()
        self.size = width + sum(len(each.meeting) for each in pairs)
        self._matrix = np.eye(width, self.size, dtype=np.float32)
        self._shift = np.zeros(self.size, np.float32)
        for pair, own in zip(pairs, np.split(np.arange(width, self.size), len(pairs) or 1)):
            first, second = np.r_[pair.first], np.r_[pair.second]
            scale = START_LENGTH / pair.start_distance
            self._matrix[first, own] = -scale * std[first]
            self._matrix[second, own] = scale * std[second]
            self._shift[own] = scale * (mean[second] - mean[first] - pair.meeting)
            self._matrix[first, first] = self._matrix[second, second] = PLACE_WEIGHT

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        return self._policy.normalise(observation) @ self._matrix + self._shift

    def folded(self, layers: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the layers that give the same outputs from the normalised observation."""
        weight, bias = layers["weight.0"], layers["bias.0"]
        return layers | {"weight.0": self._matrix @ weight, "bias.0": bias + self._shift @ weight}
