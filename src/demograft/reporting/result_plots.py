"""Figures of the experiments: each seed's final result, and curves of their training."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demograft.base.figures import (
    GUIDE,
    WIDTH,
    as_png,
    colour,
    curve,
    folded,
    steps_axis,
    with_legend,
)
from demograft.reporting.demonstrations import Level
from demograft.reporting.results import Results

SHARES = -0.03, 1.03  # the limits of an axis of shares


@as_png
def side_by_side(studies: Mapping[str, Results], by_success: bool = False) -> Figure:
    """A panel for each study, with a dot for each seed. The tables give the averages' numbers."""
    names = list({each.name: 0 for study in studies.values() for each in study.experiments})
    pitch = 0.3 + 0.13 * max(folded(name, 16).count("\n") for name in names)
    heights = [0.85 + pitch * len(study.experiments) for study in studies.values()]
    figure = Figure((WIDTH, sum(heights)))
    panels = figure.subplots(len(studies), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (name, study) in zip(panels, studies.items()):
        key = study.measure if by_success else "return"
        for row, each in enumerate(study.experiments):
            seeds, shade = each.finals[key], colour(names.index(each.name))
            axes.barh(row, each.final(key), 0.62, color=shade, alpha=0.6)
            spread = row + np.linspace(-0.25, 0.25, len(seeds) + 2)[1:-1]
            axes.scatter(seeds, spread, 14, "white", edgecolors="black", lw=0.7, zorder=3)
        labels = [folded(each.name, 16) for each in study.experiments]
        axes.set_yticks(range(len(labels)), labels)
        axes.set(title=folded(name, 30), xlabel="return", ylim=(len(labels) - 0.5, -0.5))
        axes.grid(visible=False, axis="y")
        axes.locator_params("x", nbins=5)
        if by_success:
            axes.set(xlabel=f"success {study.rates[key]}", xlim=SHARES)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        for level in () if by_success else study.levels:
            axes.axvline(level.value, **_level_line(level))
    return with_legend(figure, max(panels, key=lambda each: len(each.lines)))


def _level_line(level: Level) -> dict[str, Any]:
    dashes = ":" if level.name.startswith("all") else "--"
    return {"color": GUIDE, "ls": dashes, "lw": 1.1, "label": level.name}


@as_png
def return_curves(results: Results) -> Figure:
    figure = Figure((WIDTH, 2.6))
    axes = figure.subplots()
    _curves(axes, results, "return")
    for level in results.levels:
        axes.axhline(level.value, **_level_line(level))
    axes.set(title="Return while learning")
    return with_legend(figure, axes)


@as_png
def success_curves(results: Results) -> Figure:
    figure = Figure((WIDTH, 2.6))
    axes = figure.subplots()
    _curves(axes, results, results.measure)
    axes.set(title=f"Success {results.rates[results.measure]} while learning", ylim=SHARES)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return with_legend(figure, axes)


@as_png
def entropies(results: Results, heads: Sequence[str]) -> Figure:
    rows = math.ceil(len(heads) / 2)
    figure = Figure((WIDTH, 0.3 + 1.6 * rows))
    for panel, head in enumerate(heads):
        label = "" if panel % 2 else "entropy (nats)"
        axes = figure.add_subplot(rows, 2, panel + 1, title=folded(head, 18), ylabel=label)
        _curves(axes, results, f"entropy.{head}")
        axes.set_xlabel("simulator steps")
        axes.locator_params("x", nbins=3)
    return with_legend(figure, axes)


def _curves(axes: Axes, results: Results, key: str) -> None:
    for place, each in enumerate(results.learners):
        steps, values = each.curves(key)
        if len(steps):
            curve(axes, steps, values, place, each.name)
    steps_axis(axes)


@as_png
def frontiers(results: Results) -> Figure:
    figure = Figure((WIDTH, 2.6))
    axes = figure.subplots()
    for place, each in enumerate(results.learners):
        for seed, points in enumerate(each.frontiers):
            steps, shade = points["simulator_steps"], colour(place)
            least, mean, most = (1 - np.array(points[k]) for k in ("least", "mean", "greatest"))
            axes.plot(steps, mean, color=shade, lw=1.1, label=None if seed else each.name)
            axes.fill_between(steps, most, least, color=shade, alpha=0.1, lw=0)
    axes.set(title="Where the branches start", ylim=(-1.06, 1.06))
    axes.set_yticks([1, 0, -1], ["at the\nsuccess", "at the first\nstate", "in new\nscenes"])
    steps_axis(axes)
    return with_legend(figure, axes)
