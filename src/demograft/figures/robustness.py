"""Figures of returns over dynamics variants, of the hooks' labels, and of contexts."""

import math
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demograft.figures.style import COLOURS, WIDTH, Evaluations, png, styled
from demograft.trajectories.schema import Rows

MOST_ROWS, MOST_POINTS, MOST_KINDS = 120, 1000, 30
MARKERS = "os^Dv"


@styled
def heat_map(evaluations: Evaluations) -> bytes:
    """A row for each variant, a column for each run."""
    returns = [
        [[e["mean_return"], *(v["mean_return"] for v in e["variants"])] for e in seeds]
        for seeds in evaluations.values()
    ]
    values = np.array([np.mean(each, axis=0) for each in returns]).T
    variants = [{"set": "", "name": "nominal"}, *next(iter(evaluations.values()))[0]["variants"]]
    figure = Figure((WIDTH, 1.2 + 0.24 * min(len(values), MOST_ROWS)))
    axes = figure.subplots()
    axes.imshow(values, "viridis", aspect="auto", interpolation="nearest")
    named = len(values) <= MOST_ROWS
    for (row, column), value in np.ndenumerate(values) if named else ():
        text = f"{value:,.0f}" if np.abs(values).max() >= 100 else f"{value:.1f}"
        shade = "black" if value - values.min() > 0.55 * np.ptp(values) else "white"
        axes.text(column, row, text, color=shade, ha="center", va="center", fontsize=8)
    axes.set_yticks(range(len(values) * named), [each["name"] for each in variants] * named)
    axes.set_xticks(range(len(evaluations)), list(evaluations))
    if len(evaluations) * max(map(len, evaluations)) > 45:
        axes.tick_params("x", labelrotation=90)
    sizes = {name: len(list(own)) for name, own in groupby(each["set"] for each in variants)}
    ends = np.cumsum(list(sizes.values())) - 0.5
    axes.hlines(ends[:-1], -0.5, len(evaluations) - 0.5, "white", lw=2.5)
    sets = axes.secondary_yaxis("right")
    sets.set_ticks(ends - np.array(list(sizes.values())) / 2, list(sizes))
    for each in (axes, sets):
        each.tick_params(length=0)
        each.spines[:].set_visible(False)
    axes.grid(visible=False)
    axes.set_title("Mean return on each variant")
    return png(figure)


@styled
def label_shares(evaluations: Evaluations) -> bytes:
    """A panel for each hook, a bar for each run and set."""
    bars: dict[str, list[Mapping[str, Any]]] = {}
    for name, seeds in evaluations.items():
        for each in (v for e in seeds for v in (e, *e.get("variants", ()))):
            group = each.get("set", "nominal" * ("variants" in each))
            bar = f"{name}, {group}" if group else name
            bars.setdefault(bar, []).append(each.get("labels", {}))
    hooks = list({hook: 0 for own in bars.values() for each in own for hook in each})
    figure = Figure((WIDTH, len(hooks) * (1.1 + 0.22 * len(bars))))
    for axes, hook in zip(figure.subplots(len(hooks), squeeze=False).ravel(), hooks):
        found = [[each.get(hook, {}) for each in own] for own in bars.values()]
        labels, left = sorted({k for own in found for e in own for k in e}), np.zeros(len(bars))
        for label, shade in zip(labels, _shades(len(labels))):
            share = np.array([np.mean([each.get(label, 0) for each in own]) for own in found])
            drawn = axes.barh(list(bars), share, 0.8, left, color=shade, alpha=0.75)
            axes.bar_label(
                drawn, [f"{e:.0%}" * bool(e > 0.07) for e in share], label_type="center", fontsize=8
            )
            left = left + share
        axes.legend(
            axes.containers[:MOST_KINDS],
            labels[:MOST_KINDS],
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
        axes.set(title=f"{hook}: share of the steps", xlim=(0, 1), ylim=(len(bars) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(visible=False)
    return png(figure)


@styled
def context_maps(runs: Mapping[str, Rows]) -> bytes:
    """A t-SNE map of each run's episodes, from their `context`, `variant_set` and `variant`."""
    from sklearn.manifold import TSNE  # slow to import

    first = next(iter(runs.values()))
    kinds = list(dict.fromkeys(zip(first["variant_set"], first["variant"])))
    sets, columns = list(dict.fromkeys(first["variant_set"])), min(2, len(runs))
    rows, legend = math.ceil(len(runs) / columns), min(len(kinds), MOST_KINDS)
    figure = Figure((WIDTH, 2.7 * rows + 0.3 + 0.2 * math.ceil(legend / 2)))
    for panel, (name, episodes) in enumerate(runs.items()):
        shown = slice(None, None, math.ceil(len(episodes["context"]) / MOST_POINTS))
        contexts, own = (
            episodes["context"][shown],
            (episodes[k][shown] for k in ("variant_set", "variant")),
        )
        kind = np.array([kinds.index(each) for each in zip(*own)])
        places = np.zeros((len(contexts), 2))
        if len(np.unique(contexts, axis=0)) > 1:
            perplexity = min(30.0, max(1.0, (len(contexts) - 1) / 6))
            places = TSNE(
                perplexity=perplexity, init="random", random_state=0, method="exact"
            ).fit_transform(contexts)
        axes = figure.add_subplot(rows, columns, panel + 1, title=name, xticks=[], yticks=[])
        for number, ((group, variant), shade) in enumerate(zip(kinds, _shades(len(kinds)))):
            marker, label = (
                MARKERS[sets.index(group) % len(MARKERS)],
                f"{group}: {variant}" if group else variant,
            )
            x, y = places[kind == number].T
            axes.scatter(x, y, 16, color=shade, marker=marker, lw=0, label=label)
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles[:legend], labels[:legend], loc="outside lower center", ncols=2)
    return png(figure)


def _shades(count: int) -> list[Any]:
    if count < len(COLOURS):
        return list(COLOURS[:count])
    if count <= 20:
        return [matplotlib.colormaps["tab20"](2 * i % 20 + i // 10) for i in range(count)]
    return list(matplotlib.colormaps["turbo"](np.linspace(0, 1, count)))
