"""Bringing a stored `simulator_state` into the layout that the environment has now."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from demograft.simulation.physics import EXTRAS
from demograft.simulation.snapshots.layout import COLUMN, Layout


def adapt(
    stored: np.ndarray, described: Sequence[Mapping[str, Any]] | None, layout: Layout
) -> np.ndarray | None:
    """The rows of `stored` in `layout`, with NaN in the parts that they lack.

    `described` is the layout that their table names. Without one they are in today's layout, or
    they hold MuJoCo's `EXTRAS` alone, as tables did before layouts. None if they fit neither.
    """
    own = layout.describe()
    if described is None:
        extras = [each for each in own if each["name"].removeprefix("data.") in EXTRAS]
        described = own if stored.shape[1] == layout.widths.get(COLUMN) else extras
    if described == own and stored.shape[1] == layout.widths.get(COLUMN):
        return stored
    sizes = [each["size"] for each in described]
    if sum(sizes) != stored.shape[1]:
        return None
    found = dict(zip((each["name"] for each in described), np.hsplit(stored, np.cumsum(sizes))))
    adapted = np.full((len(stored), layout.widths.get(COLUMN, 0)), np.nan)
    for name, column, place, _ in layout.parts:
        if column == COLUMN and name in found and found[name].shape == adapted[:, place].shape:
            adapted[:, place] = found[name]
    return None if np.isnan(adapted).all() and not np.isnan(stored).all() else adapted
