"""What an evaluation says about a gait."""

from typing import Any

import numpy as np

from demograft.gait.cycles import Cycle, Strides
from demograft.gait.reference import Reference
from demograft.gait.walker import JOINTS, Walker
from demograft.trajectories.schema import Rows

PLOTTED_POINTS = 50


class GaitMeasures:
    """Means over the scored cycles of any number of episodes."""

    def __init__(self, walker: Walker, reference: Reference) -> None:
        self._walker, self._reference = walker, reference
        self._cycles = self._short = self._alternating = 0
        self._seconds = self._symmetry = self._likeness = 0.0
        self._angles = np.zeros((PLOTTED_POINTS, len(JOINTS)))

    def add(self, rows: Rows) -> None:
        """`rows` holds whole episodes."""
        readings = self._walker.read(rows["observation"])
        for episode in np.split(readings, np.flatnonzero(rows["step"] == 0)[1:]):
            strides = Strides(self._walker.dt)
            for cycle in filter(None, map(strides.add, episode)):
                self._count(cycle)
            self._short += strides.short_cycles

    def _count(self, cycle: Cycle) -> None:
        self._cycles += 1
        self._seconds += len(cycle) * self._walker.dt
        self._likeness += cycle.likeness(self._reference.angles)
        self._angles += cycle.resampled(PLOTTED_POINTS)
        if (symmetry := cycle.symmetry()) is not None:
            self._alternating += 1
            self._symmetry += symmetry

    def metrics(self) -> dict[str, Any]:
        """A measure is None where no cycle defines it."""
        cycles, alternating, reference = self._cycles, self._alternating, self._reference
        at = np.arange(PLOTTED_POINTS) * len(reference.angles) // PLOTTED_POINTS
        return {
            "cycles": cycles,
            "short_cycles": self._short,
            "cadence": 60 * (cycles + alternating) / self._seconds if cycles else None,
            "symmetry": self._symmetry / alternating if alternating else None,
            "human_likeness": self._likeness / cycles if cycles else None,
            "reference": reference.name,
            "angles": _by_joint(self._angles / cycles) if cycles else None,
            "reference_angles": _by_joint(reference.angles[at]),
        }


def _by_joint(angles: np.ndarray) -> dict[str, list[float]]:
    return dict(zip(JOINTS, angles.T.round(1).tolist()))
