"""Figures with a point for each demonstration row: its rollouts' returns, and its confidence."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from demograft.base.figures import COLOURS, WIDTH, as_png
from demograft.trajectories.schema import Rows

MOST_POINTS, FEW_POINTS = 20_000, 300


@as_png
def branches(starts: Rows, settings: dict[str, Any]) -> Figure:
    """The returns by start state, from `augment` with these `settings`."""
    count, horizon = settings["rollouts"], settings["horizon"]
    s = "s" * (count > 1)
    what = f"whole episode{s}" if horizon == "episode" else f"rollout{s} of {horizon} steps"
    title = f"{count} {what} from each state"
    rows, returns, spread, lengths = (
        _thinned(starts[key]) for key in ("row", "mean_return", "std_return", "mean_length")
    )
    figure = Figure((WIDTH, 3.2))
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    if len(rows) <= FEW_POINTS:
        above.errorbar(rows, returns, spread, fmt="none", color=COLOURS[0], alpha=0.4, lw=0.8)
        title += "\n(bars: standard deviation)"
    _dots(above, rows, returns, COLOURS[0])
    _dots(below, rows, lengths, COLOURS[2])
    above.set(title=title, ylabel="mean return")
    below.set(xlabel="demonstration row", ylabel="mean length", ylim=(0, 1.12 * lengths.max()))
    figure.align_ylabels()
    return figure


@as_png
def confidence(scores: np.ndarray, labels: np.ndarray) -> Figure:
    figure = Figure((WIDTH, 2.9))
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
    groups = {
        "no label": (np.isnan(labels), COLOURS[0]),
        "label above 0.5": (labels > 0.5, COLOURS[2]),
        "label up to 0.5": (labels <= 0.5, COLOURS[4]),
    }
    shown = {name: group for name, group in groups.items() if group[0].any()}
    for name, (chosen, shade) in shown.items():
        rows = _thinned(np.flatnonzero(chosen))
        _dots(left, rows, scores[rows], shade, name)
    values, colours = zip(*((scores[chosen], shade) for chosen, shade in shown.values()))
    right.hist(values, 25, range=(0, 1), color=colours, stacked=True, orientation="horizontal")
    left.set(title="Confidence of each row", xlabel="demonstration row", ylabel="confidence")
    right.set(xlabel="rows")
    right.xaxis.set_major_formatter(EngFormatter(sep=""))
    if list(shown) != ["no label"]:
        figure.legend(loc="outside lower center", ncols=2, markerscale=2.5)
    return figure


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, shade: str, label: str | None = None) -> None:
    size, alpha = (12, 1.0) if len(x) <= FEW_POINTS else (4, 0.5)
    axes.scatter(x, y, size, shade, alpha=alpha, lw=0, label=label)


def _thinned(values: np.ndarray) -> np.ndarray:
    return values[:: math.ceil(len(values) / MOST_POINTS)]
