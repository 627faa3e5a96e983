"""Figures of the experiments' final results, with a bar for each and a dot for each seed."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demograft.base.figures import GUIDE, WIDTH, as_png, colour, with_legend
from demograft.reporting.levels import Level
from demograft.reporting.pages import number
from demograft.reporting.results import Results
from demograft.reporting.statistics import iqm
from demograft.rollouts.success import percent

RETURNS = "return (bar: interquartile mean; line: its 95% interval; dots: seeds)"
SHARES = -0.03, 1.03  # the limits of an axis of shares


@as_png
def comparison(results: Results) -> Figure:
    figure = Figure((WIDTH, 1.5 + 0.42 * len(results.experiments)))
    axes = figure.subplots()
    _returns(axes, results, [each.name for each in results.experiments])
    axes.set(title=f"Final return on {results.env}", xlabel=RETURNS)
    return with_legend(figure, axes)


@as_png
def side_by_side(studies: Mapping[str, Results]) -> Figure:
    names, columns = _names(studies), min(2, len(studies))
    rows = math.ceil(len(studies) / columns)
    figure = Figure((WIDTH, 0.6 + rows * (0.7 + 0.24 * len(names))))
    figure.set_layout_engine("constrained", wspace=0.08)
    for place, (name, study) in enumerate(studies.items()):
        axes = figure.add_subplot(rows, columns, place + 1, title=name)
        _returns(axes, study, names)
        axes.tick_params(left=place % columns == 0, labelleft=place % columns == 0)
        axes.locator_params("x", nbins=4)
    drawn = {level_line(level)["ls"] for each in studies.values() for level in each.levels}
    notes = {"--": "dashed: the best demonstrator", ":": "dotted: all demonstrations"}
    legend = "; ".join(note for dashes, note in notes.items() if dashes in drawn)
    figure.supxlabel(f"{RETURNS}\n{legend}".strip())
    return figure


@as_png
def imitation(results: Results) -> Figure:
    errors = {each.name: each.imitation_errors for each in results.experiments}
    figure = Figure((WIDTH, 1.1 + 0.42 * len(errors)))
    axes = figure.subplots()
    _bars(axes, list(errors), {k: each for k, each in errors.items() if each}, "{:.4f}".format)
    axes.set(title="Held-out imitation error", xlabel="lower is better (bar: mean; dots: seeds)")
    return figure


@as_png
def success(studies: Mapping[str, Results]) -> Figure:
    """A row of panels for each study, and a column for each rate."""
    names = _names(studies)
    figure = Figure((WIDTH, 0.4 + len(studies) * (0.9 + 0.3 * len(names))))
    panels = figure.subfigures(len(studies), squeeze=False)[:, 0]
    for panel, (name, study) in zip(panels, studies.items()):
        panel.suptitle(f"Success on {name}", x=0.01, ha="left")
        row = panel.subplots(1, len(study.rates), sharey=True, squeeze=False)[0]
        for axes, (key, words) in zip(row, study.rates.items()):
            _bars(axes, names, {e.name: e.success[key] for e in study.experiments}, percent)
            if key in study.demonstrated_success:
                axes.axvline(study.demonstrated_success[key], color=GUIDE, ls=":", lw=1.1)
            axes.set(title=words, xlim=SHARES)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.tick_params(left=axes is row[0])
    shown = any(study.demonstrated_success for study in studies.values())
    note = "bar: mean; dots: seeds" + "; dotted: the demonstrations" * shown
    figure.supxlabel(f"share of the episodes ({note})")
    return figure


def level_line(level: Level) -> dict[str, Any]:
    dashes = "--" if level.name.startswith("best") else ":"
    label = f"{level.name} ({number(level.value)})"
    return {"color": GUIDE, "ls": dashes, "lw": 1.1, "label": label}


def _names(studies: Mapping[str, Results]) -> list[str]:
    return list({each.name: 0 for study in studies.values() for each in study.experiments})


def _returns(axes: Axes, results: Results, names: list[str]) -> None:
    _bars(axes, names, {each.name: each.returns for each in results.experiments}, number, iqm)
    for each in results.experiments:
        if each.interval:
            axes.plot(each.interval, [names.index(each.name)] * 2, "k", lw=1.2, zorder=2.5)
    for level in results.levels:
        axes.axvline(level.value, **level_line(level))


def _bars(
    axes: Axes,
    names: list[str],
    seeds: Mapping[str, Any],
    text: Callable[[float], str],
    average: Callable[[Any], Any] = np.mean,
) -> None:
    """A row for each of `names`, which stays empty if `seeds` has no values for it."""
    places, averages = [*map(names.index, seeds)], [*map(average, seeds.values())]
    axes.barh(places, averages, 0.62, color=[*map(colour, places)], alpha=0.75)
    for place, values in zip(places, seeds.values()):
        spread = place + np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
        axes.scatter(values, spread, 12, "white", edgecolors="black", lw=0.7, zorder=3)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(visible=False, axis="y")
    written = axes.secondary_yaxis("right")
    written.set_ticks(places, [*map(text, averages)])
    written.tick_params(length=0)
    written.spines["right"].set_visible(False)
