"""The figures of success rates, as PNG bytes. Each has a column for each rate."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from demograft.figures.style import WIDTH, colour, curve, png, styled
from demograft.reporting.results import Results
from demograft.rollouts.success import RATES, percent

LIMITS = -0.03, 1.03
DEMONSTRATED: dict[str, Any] = {"color": "#333333", "ls": ":", "lw": 1.1}


@styled
def final_rates(studies: Mapping[str, Results]) -> bytes:
    """A row of panels for each study."""
    heights = [0.9 + 0.3 * len(study.experiments) for study in studies.values()]
    figure = Figure((WIDTH, 0.4 + sum(heights)))
    panels = figure.subfigures(len(studies), height_ratios=heights, squeeze=False)[:, 0]
    names = list({each.name: 0 for study in studies.values() for each in study.experiments})
    for panel, (name, study) in zip(panels, studies.items()):
        panel.suptitle(f"Success on {name}", x=0.01, ha="left", fontsize=10)
        row = panel.subplots(1, len(study.rates), sharey=True, squeeze=False)[0]
        for axes, key in zip(row, study.rates):
            _bars(axes, study, key, names)
            axes.tick_params(left=axes is row[0])
    shown = any(study.demonstrated_success for study in studies.values())
    note = "bar: mean; dots: seeds" + "; dotted: the demonstrations" * shown
    figure.supxlabel(f"share of the episodes ({note})", fontsize=9)
    return png(figure)


def _bars(axes: Axes, results: Results, key: str, names: list[str]) -> None:
    """An experiment's colour is that of its place among `names`."""
    rates = [each.success[key] for each in results.experiments]
    for row, (each, seeds) in enumerate(zip(results.experiments, rates)):
        axes.barh(row, seeds.mean(), 0.62, color=colour(names.index(each.name)), alpha=0.75)
        spread = row + np.linspace(-0.2, 0.2, len(seeds) + 2)[1:-1]
        axes.scatter(seeds, spread, 12, "white", edgecolors="black", lw=0.7, zorder=3)
    if key in results.demonstrated_success:
        axes.axvline(results.demonstrated_success[key], **DEMONSTRATED)
    axes.set_yticks(range(len(rates)), [each.name for each in results.experiments])
    axes.set(xlim=LIMITS, ylim=(len(rates) - 0.5, -0.5))
    axes.set_title(RATES[key], fontsize=9)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(visible=False, axis="y")
    values = axes.secondary_yaxis("right")
    values.set_ticks(range(len(rates)), [percent(seeds.mean()) for seeds in rates])
    values.tick_params(length=0)
    values.spines["right"].set_visible(False)


@styled
def learning_curves(results: Results) -> bytes:
    figure = Figure((WIDTH, 3.4))
    figure.suptitle(f"Success while learning on {results.env}", x=0.01, ha="left", fontsize=10)
    row = figure.subplots(1, len(results.rates), sharey=True, squeeze=False)[0]
    for axes, (key, name) in zip(row, results.rates.items()):
        for place, each in enumerate(results.experiments):
            steps, rates = each.curves(key)
            if len(steps):
                curve(axes, steps, rates, place, each.name)
            else:
                final = each.success[key].mean()
                axes.axhline(final, color=colour(place), lw=1.1, label=f"{each.name} (final)")
        if key in results.demonstrated_success:
            axes.axhline(results.demonstrated_success[key], label="demonstrations", **DEMONSTRATED)
        axes.set(xlabel="simulator steps of training", ylim=LIMITS)
        axes.set_title(name, fontsize=9)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    row[0].set_ylabel("episodes (mean and range of seeds)")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return png(figure)
