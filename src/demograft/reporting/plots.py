"""The report's figures, as PNG bytes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from demograft.figures.style import COLOURS, WIDTH, colour, curve, png, styled
from demograft.reporting.levels import Level
from demograft.reporting.pages import number
from demograft.reporting.results import Branches, Results

MOST_POINTS = 20_000
BARS = "return (bar: interquartile mean; line: its 95% interval; dots: seeds)"


@styled
def comparison(results: Results) -> bytes:
    figure = Figure((WIDTH, 1.5 + 0.42 * len(results.experiments)))
    axes = figure.subplots()
    _bars(axes, results, [each.name for each in results.experiments])
    axes.set(title=f"Final return on {results.env}", xlabel=BARS)
    if results.levels:
        figure.legend(loc="outside lower center", ncols=2)
    return png(figure)


@styled
def imitation(results: Results) -> bytes:
    errors = {each.name: each.imitation_errors for each in results.experiments}
    figure = Figure((WIDTH, 1.1 + 0.42 * len(errors)))
    axes = figure.subplots()
    for place, seeds in enumerate(errors.values()):
        if seeds:
            axes.barh(place, np.mean(seeds), 0.62, color=colour(place), alpha=0.75)
            _seed_dots(axes, np.array(seeds), place)
    axes.set_yticks(range(len(errors)), list(errors))
    axes.set_ylim(len(errors) - 0.5, -0.5)
    axes.grid(visible=False, axis="y")
    axes.set(title="Held-out imitation error", xlabel="lower is better (bar: mean; dots: seeds)")
    return png(figure)


def _seed_dots(axes: Axes, values: np.ndarray, place: int) -> None:
    spread = place + np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
    axes.scatter(values, spread, 12, "white", edgecolors="black", lw=0.7, zorder=3)


@styled
def side_by_side(studies: Mapping[str, Results]) -> bytes:
    names = list({each.name: 0 for study in studies.values() for each in study.experiments})
    columns = min(2, len(studies))
    rows = math.ceil(len(studies) / columns)
    figure = Figure((WIDTH, 0.6 + rows * (0.7 + 0.24 * len(names))))
    figure.set_layout_engine("constrained", wspace=0.08)
    for place, (name, study) in enumerate(studies.items()):
        axes = figure.add_subplot(rows, columns, place + 1)
        _bars(axes, study, names)
        axes.set_title(name)
        axes.tick_params(left=place % columns == 0, labelleft=place % columns == 0)
        axes.locator_params("x", nbins=4)
    drawn = {_dashes(level) for each in studies.values() for level in each.levels}
    notes = {"--": "dashed: the best demonstrator", ":": "dotted: all demonstrations"}
    legend = "; ".join(note for dashes, note in notes.items() if dashes in drawn)
    figure.supxlabel(f"{BARS}\n{legend}".strip(), fontsize=9)
    return png(figure)


def _bars(axes: Axes, results: Results, names: Sequence[str]) -> None:
    """A row for each of `names`, which stays empty if these results lack it."""
    places = [names.index(each.name) for each in results.experiments]
    for place, each in zip(places, results.experiments):
        axes.barh(place, each.iqm, 0.62, color=colour(place), alpha=0.75)
        if each.interval:
            axes.plot(each.interval, [place, place], color="black", lw=1.2, zorder=2.5)
        _seed_dots(axes, each.returns, place)
    for level in results.levels:
        axes.axvline(level.value, **_level_line(level))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(visible=False, axis="y")
    values = axes.secondary_yaxis("right")
    values.set_ticks(places, [number(each.iqm) for each in results.experiments])
    values.tick_params(length=0)
    values.spines["right"].set_visible(False)


@styled
def learning_curves(results: Results) -> bytes:
    figure = Figure((WIDTH, 3.6))
    axes = figure.subplots()
    for place, each in enumerate(results.experiments):
        (steps, returns), shade = each.curves(), colour(place)
        if len(steps):
            curve(axes, steps, returns, place, each.name)
        else:
            axes.axhline(each.returns.mean(), color=shade, lw=1.1, label=f"{each.name} (final)")
            axes.axhspan(each.returns.min(), each.returns.max(), color=shade, alpha=0.1, lw=0)
    for level in results.levels:
        axes.axhline(level.value, **_level_line(level))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.margins(x=0.01)
    axes.set(title=f"Learning on {results.env}", xlabel="simulator steps of training")
    axes.set_ylabel("return (mean and range of seeds)")
    figure.legend(loc="outside lower center", ncols=3)
    return png(figure)


@styled
def entropies(results: Results, heads: Sequence[str]) -> bytes:
    columns = min(3, len(heads))
    rows = math.ceil(len(heads) / columns)
    figure = Figure((WIDTH, 0.9 + 1.7 * rows))
    for panel, head in enumerate(heads):
        axes = figure.add_subplot(rows, columns, panel + 1, title=head)
        for place, each in enumerate(results.experiments):
            steps, values = each.curves(f"entropy.{head}")
            if len(steps):
                curve(axes, steps, values, place, each.name)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set(xlabel="simulator steps", ylabel="" if panel % columns else "entropy (nats)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return png(figure)


@styled
def branches(result: Branches, title: str) -> bytes:
    starts = {name: _thinned(values) for name, values in result.starts.items()}
    figure = Figure((WIDTH, 4))
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    if len(starts["row"]) <= 300:
        above.errorbar(
            starts["row"],
            starts["mean_return"],
            starts["std_return"],
            fmt="none",
            color=COLOURS[0],
            alpha=0.4,
            lw=0.8,
        )
        title += " (bars: standard deviation)"
    _dots(above, starts["row"], starts["mean_return"], COLOURS[0])
    _dots(below, starts["row"], starts["mean_length"], COLOURS[2])
    above.set(title=title, ylabel="mean return")
    below.set(
        xlabel="demonstration row",
        ylabel="mean length",
        ylim=(0, 1.12 * starts["mean_length"].max()),
    )
    figure.align_ylabels()
    return png(figure)


@styled
def confidence(scores: np.ndarray, labels: np.ndarray) -> bytes:
    figure = Figure((WIDTH, 2.9))
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(5, 1))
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
        figure.legend(loc="outside lower center", ncols=3, markerscale=2.5)
    return png(figure)


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, shade: str, label: str | None = None) -> None:
    size, alpha = (12, 1.0) if len(x) <= 300 else (4, 0.5)
    axes.scatter(x, y, size, shade, alpha=alpha, lw=0, label=label)


def _thinned(values: np.ndarray) -> np.ndarray:
    return values[:: math.ceil(len(values) / MOST_POINTS)]


def _dashes(level: Level) -> str:
    return "--" if level.name.startswith("best") else ":"


def _level_line(level: Level) -> dict[str, Any]:
    label = f"{level.name} ({number(level.value)})"
    return {"color": "#333333", "ls": _dashes(level), "lw": 1.1, "label": label}
