"""Figures of the experiments: bars of their final results, and curves of their training."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demograft.base.figures import GUIDE, WIDTH, as_png, colour, curve, steps_axis, with_legend
from demograft.reporting.demonstrations import Level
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
    drawn = {_level_line(level)["ls"] for each in studies.values() for level in each.levels}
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


def _level_line(level: Level) -> dict[str, Any]:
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
        axes.axvline(level.value, **_level_line(level))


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


@as_png
def return_curves(results: Results) -> Figure:
    figure = Figure((WIDTH, 3.6))
    axes = figure.subplots()
    _curves(axes, results, "return")
    for level in results.levels:
        axes.axhline(level.value, **_level_line(level))
    axes.set(title=f"Learning on {results.env}", ylabel="return (mean and range of seeds)")
    return with_legend(figure, axes)


@as_png
def success_curves(results: Results) -> Figure:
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
