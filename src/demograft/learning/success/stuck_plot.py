"""The figure of where along a demonstration a teacher stuck."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from demograft.base.figures import COLOURS, GUIDE, WIDTH, as_png
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.curriculum.outcomes import Outcomes


@as_png
def branch_success(branches: Outcomes, path: int, demos: SuccessfulDemos, frontier: int) -> Figure:
    """A dot for each step of the `path` that `branches` began at, with an area by their count."""
    last, own = demos.rows["step"][demos.ends[path] - 1], branches.starts[:, 0] == path
    steps, group, counts = np.unique(branches.starts[own, 1], False, True, True)
    figure = Figure((WIDTH, 2.6))
    axes = figure.subplots()
    shares = np.bincount(group, branches.succeeded[own]) / counts
    axes.scatter(steps, shares, 10 + 70 * counts / counts.max(initial=1), COLOURS[0], lw=0)
    axes.axvline(frontier, color=GUIDE, lw=0.8)
    axes.set(title="The latest branches, around the frontier", ylabel="success", ylim=(-0.08, 1.08))
    axes.set(xlabel=f"first step, in {demos.name(path)}", xlim=(-0.5, last + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
