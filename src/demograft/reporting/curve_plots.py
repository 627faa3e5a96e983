"""Figures of what changed during training: returns, success, entropies and the frontier."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demograft.base.figures import GUIDE, WIDTH, as_png, colour, curve, steps_axis, with_legend
from demograft.reporting.bar_plots import SHARES, level_line
from demograft.reporting.results import Results


@as_png
def returns(results: Results) -> Figure:
    figure = Figure((WIDTH, 3.6))
    axes = figure.subplots()
    _curves(axes, results, "return")
    for level in results.levels:
        axes.axhline(level.value, **level_line(level))
    axes.set(title=f"Learning on {results.env}", ylabel="return (mean and range of seeds)")
    return with_legend(figure, axes)


@as_png
def success(results: Results) -> Figure:
    figure = Figure((WIDTH, 3.4))
    figure.suptitle(f"Success while learning on {results.env}", x=0.01, ha="left")
    row = figure.subplots(1, len(results.rates), sharey=True, squeeze=False)[0]
    for axes, (key, words) in zip(row, results.rates.items()):
        _curves(axes, results, key)
        if (shown := results.demonstrated_success.get(key)) is not None:
            axes.axhline(shown, color=GUIDE, ls=":", lw=1.1, label="demonstrations")
        axes.set(title=words, ylim=SHARES)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    row[0].set_ylabel("episodes (mean and range of seeds)")
    return with_legend(figure, row[0])


@as_png
def entropies(results: Results, heads: Sequence[str]) -> Figure:
    columns = min(3, len(heads))
    rows = math.ceil(len(heads) / columns)
    figure = Figure((WIDTH, 0.9 + 1.7 * rows))
    for panel, head in enumerate(heads):
        label = "" if panel % columns else "entropy (nats)"
        axes = figure.add_subplot(rows, columns, panel + 1, title=head, ylabel=label)
        _curves(axes, results, f"entropy.{head}")
    return with_legend(figure, axes, 4)


def _curves(axes: Axes, results: Results, key: str) -> None:
    """An experiment that has a final value and no curve is a level line."""
    for place, each in enumerate(results.experiments):
        (steps, values), shade = each.curves(key), colour(place)
        if len(steps):
            curve(axes, steps, values, place, each.name)
        elif (final := each.finals.get(key)) is not None:
            axes.axhline(final.mean(), color=shade, lw=1.1, label=f"{each.name} (final)")
            axes.axhspan(final.min(), final.max(), color=shade, alpha=0.1, lw=0)
    steps_axis(axes)


@as_png
def frontiers(results: Results) -> Figure:
    figure = Figure((WIDTH, 3.4))
    figure.suptitle(f"The curriculum on {results.env}", x=0.01, ha="left")
    starts, resets = figure.subplots(1, 2)
    for place, each in enumerate(results.experiments):
        for seed, points in enumerate(each.frontiers):
            steps, shade = points["simulator_steps"], colour(place)
            least, mean, most = (1 - np.array(points[k]) for k in ("least", "mean", "greatest"))
            starts.plot(steps, mean, color=shade, lw=1.1, label=None if seed else each.name)
            starts.fill_between(steps, most, least, color=shade, alpha=0.1, lw=0)
            resets.plot(steps, points["reset_share"], color=shade, lw=1.1)
    starts.set(title="frontier: where the branches start", ylim=(-1.06, 1.06))
    starts.set_yticks([1, 0, -1], ["success", "first state", "reset"])
    resets.set(title="share of the episodes from resets", ylim=SHARES)
    resets.yaxis.set_major_formatter(PercentFormatter(1))
    steps_axis(starts)
    steps_axis(resets)
    return with_legend(figure, starts)
