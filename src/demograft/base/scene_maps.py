"""Maps of the scenes that episodes start in, and of which of them fail."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from demograft.base import spaces
from demograft.base.figures import COLOURS, LINE, WIDTH, as_png, folded, with_legend
from demograft.base.spec import TaskSpec

MOST_DEMONSTRATIONS = 200
STILL = 1e-5  # A column that spreads less than this share of the widest one does not vary.


class Scenes(NamedTuple):
    observations: np.ndarray  # the first of each episode
    outcomes: np.ndarray  # the share of the seeds that succeed there, or else their mean return


def telling_columns(observations: np.ndarray) -> list[int]:
    """Up to two columns that tell the scenes apart.

    Each is the first that varies at least half as much as any, since tasks tend to list places
    before what they derive from them. The second counts only what the first does not explain.
    """
    rest = np.nan_to_num(observations.astype(np.float64), posinf=0, neginf=0)
    rest = rest - rest[0]  # so that a constant column is exactly 0, whatever its mean rounds to
    rest, chosen = rest - rest.mean(axis=0), list[int]()
    least = STILL * rest.std(axis=0).max()
    while len(chosen) < 2 and (spread := rest.std(axis=0)).max() > least:
        chosen.append(int(np.argmax(spread >= spread.max() / 2)))
        known = rest[:, chosen[-1]]
        rest = rest - np.outer(known, known @ rest / (known @ known))
    return sorted(chosen)


def scene_maps(
    maps: Mapping[str, Scenes],
    demonstrated: np.ndarray | None,
    task: TaskSpec,
    by_success: bool,
    shown: int | None = None,
) -> list[bytes]:
    """A figure for each title, all on the same axes. There is none if the scenes are all alike.

    The column `shown` is on one of the axes.
    """
    everywhere = np.vstack([each.observations for each in maps.values()])
    if not (columns := telling_columns(everywhere)):
        return []
    if shown is not None and shown not in columns:
        columns = [shown, columns[0]]
    names = [spaces.column_names(task.observations)[each] for each in columns]
    marked = everywhere[:0] if demonstrated is None else demonstrated[:MOST_DEMONSTRATIONS]
    return [
        _map(title, scenes, columns, names, marked, everywhere, by_success)
        for title, scenes in maps.items()
    ]


@as_png
def _map(
    title: str,
    scenes: Scenes,
    columns: list[int],
    names: list[str],
    demonstrated: np.ndarray,
    everywhere: np.ndarray,
    by_success: bool,
) -> Figure:
    def places(observations: np.ndarray) -> np.ndarray:
        """Along a single column, the scenes are spread out in their order."""
        return np.vstack([observations[:, columns].T, np.linspace(0, 1, len(observations))])[:2]

    figure = Figure((WIDTH, 3.3))
    axes = figure.subplots()
    (x, y), outcomes = places(scenes.observations), scenes.outcomes
    if by_success:
        kinds = {
            "success": (outcomes == 1, COLOURS[5], "o", 10),
            "failure in some seeds": ((outcomes > 0) & (outcomes < 1), COLOURS[1], "^", 22),
            "failure": (outcomes == 0, "#B2182B", "X", 26),
        }
        for label, (chosen, shade, marker, size) in kinds.items():
            if chosen.any():
                axes.scatter(x[chosen], y[chosen], size, shade, marker=marker, lw=0, label=label)
    else:
        figure.colorbar(axes.scatter(x, y, 16, outcomes, lw=0), label="return")
    if len(demonstrated):
        size = 130 if len(demonstrated) < 10 else 40
        x, y = places(demonstrated)
        axes.scatter(x, y, size, "black", marker="*", edgecolors="w", lw=0.4, label="demonstration")
    axes.update_datalim(places(everywhere).T)
    axes.set(**dict(zip(("xlabel", "ylabel"), (folded(each, 36) for each in names))))
    axes.locator_params(nbins=5)
    if len(columns) == 1:
        axes.set_yticks([])
    figure.suptitle(folded(title, LINE - 10), x=0.01, ha="left")
    return with_legend(figure, axes)
