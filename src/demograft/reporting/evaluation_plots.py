"""Figures of gait, observation noise, dynamics variants, the hooks' labels and contexts.

`evaluate` draws them of one policy, and the report of all.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demograft.base.figures import COLOURS, GUIDE, LINE, WIDTH, as_png, curve, folded, with_legend
from demograft.base.paths import readable
from demograft.reporting.pages import number
from demograft.trajectories.schema import Rows

Evaluations = Mapping[str, Sequence[Mapping[str, Any]]]  # by name, each seed's metrics
MOST_ROWS, MOST_POINTS, MOST_KINDS = 120, 1000, 30
MARKERS = "os^Dv"


def of_evaluations(evaluations: Evaluations) -> dict[str, bytes]:
    """Those figures that these evaluations have the values for."""
    first = next(iter(evaluations.values()))[0]
    drawers = {"gait": _gait, "observation_noise": _observation_noise}
    drawers |= {"variants": heat_map, "labels": label_shares}
    return {key: draw(evaluations) for key, draw in drawers.items() if key in first}


@as_png
def _gait(evaluations: Evaluations) -> Figure:
    figure = Figure((WIDTH, 5))
    first = next(iter(evaluations.values()))[0]["gait"]
    panels = figure.subplots(3, 2, sharex=True, sharey="row").T.ravel()
    for axes, (joint, human) in zip(panels, first["reference_angles"].items()):
        percent = np.arange(len(human)) * 100 / len(human)
        for place, (name, seeds) in enumerate(evaluations.items()):
            angles = [each["gait"]["angles"][joint] for each in seeds if each["gait"]["angles"]]
            values = np.array(angles or [np.nan * percent])
            curve(axes, percent, values, place, name if angles else f"{name} (no cycle)", "-")
        label = f"human: {readable(first['reference'])}"
        axes.plot(percent, human, "--", color=GUIDE, label=label)
        axes.set(title=joint.replace("_", " "), xlim=(0, 100))
    figure.supylabel("flexion, in degrees")
    for axes in panels[2::3]:
        axes.set_xlabel("% of the cycle")
    return with_legend(figure, panels[0], 2)


@as_png
def _observation_noise(evaluations: Evaluations) -> Figure:
    figure = Figure((WIDTH, 2.6))
    axes = figure.subplots()
    for place, (name, seeds) in enumerate(evaluations.items()):
        noisy = [
            {n["level"]: n["mean_return"] for n in each["observation_noise"]} for each in seeds
        ]
        returns = [{0.0: each["mean_return"]} | own for each, own in zip(seeds, noisy)]
        values = np.array([list(each.values()) for each in returns])
        curve(axes, np.array(list(returns[0])), values, place, name)
    axes.set(title="Return under observation noise", xlabel="σ of the noise", ylabel="return")
    axes.locator_params("x", nbins=5)
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    return with_legend(figure, axes)


@as_png
def heat_map(evaluations: Evaluations) -> Figure:
    """A row for each variant, a column for each run."""
    returns = [
        [[e["mean_return"], *(v["mean_return"] for v in e["variants"])] for e in seeds]
        for seeds in evaluations.values()
    ]
    values = np.array([np.mean(each, axis=0) for each in returns]).T
    variants = [{"set": "", "name": "nominal"}, *next(iter(evaluations.values()))[0]["variants"]]
    figure = Figure((WIDTH, 1.2 + 0.3 * min(len(values), MOST_ROWS)))
    axes = figure.subplots()
    axes.imshow(values, "viridis", aspect="auto", interpolation="nearest")
    named = len(values) <= MOST_ROWS
    for (row, column), value in np.ndenumerate(values) if named else ():
        text = f"{value:,.0f}" if np.abs(values).max() >= 100 else number(value)
        shade = "black" if value - values.min() > 0.55 * np.ptp(values) else "white"
        axes.text(column, row, text, color=shade, ha="center", va="center", fontsize=8)
    axes.set_yticks(range(len(values) * named), [folded(e["name"]) for e in variants] * named)
    axes.set_xticks(range(len(evaluations)), list(evaluations))
    if len(evaluations) * max(map(len, evaluations)) > 20:
        axes.tick_params("x", labelrotation=90)
    sizes = {name: len(list(own)) for name, own in groupby(each["set"] for each in variants)}
    ends = np.cumsum(list(sizes.values())) - 0.5
    axes.hlines(ends[:-1], -0.5, len(evaluations) - 0.5, "white", lw=2.5)
    sets = axes.secondary_yaxis("right")
    sets.set_ticks(ends - np.array(list(sizes.values())) / 2, [folded(k, 10) for k in sizes])
    for each in (axes, sets):
        each.tick_params(length=0)
        each.spines[:].set_visible(False)
    axes.grid(visible=False)
    figure.suptitle("Mean return on each variant", x=0.01, ha="left")
    return figure


@as_png
def label_shares(evaluations: Evaluations) -> Figure:
    """A panel for each hook, a bar for each run and set."""
    bars: dict[str, list[Mapping[str, Any]]] = {}
    for name, seeds in evaluations.items():
        for each in (v for e in seeds for v in (e, *e.get("variants", ()))):
            group = each.get("set", "nominal" * ("variants" in each))
            bar = folded(f"{name}, {group}" if group else name, 16)
            bars.setdefault(bar, []).append(each.get("labels", {}))
    hooks = list({hook: 0 for own in bars.values() for each in own for hook in each})
    figure = Figure((WIDTH, len(hooks) * (1.5 + 0.3 * len(bars))))
    for panel, hook in zip(figure.subfigures(len(hooks), squeeze=False).ravel(), hooks):
        axes = panel.subplots()
        found = [[each.get(hook, {}) for each in own] for own in bars.values()]
        labels, left = sorted({k for own in found for e in own for k in e}), np.zeros(len(bars))
        for label, shade in zip(labels, _shades(len(labels))):
            share = np.array([np.mean([each.get(label, 0) for each in own]) for own in found])
            drawn = axes.barh(list(bars), share, 0.8, left, color=shade, alpha=0.75)
            texts = [f"{each:.0%}" if each > 0.12 else "" for each in share]
            axes.bar_label(drawn, texts, label_type="center", fontsize=8)
            left = left + share
        shown = axes.containers[:MOST_KINDS], labels[:MOST_KINDS]
        panel.legend(*shown, loc="outside lower center", ncols=2)
        panel.suptitle(folded(f"{hook}: share of the steps", LINE - 10), x=0.01, ha="left")
        figure.set_figheight(figure.get_figheight() + 0.1 * len(shown[1]))
        axes.set(xlim=(0, 1), ylim=(len(bars) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(visible=False)
    return figure


@as_png
def context_maps(runs: Mapping[str, Rows]) -> Figure:
    """A t-SNE map of each run's episodes, from their `context`, `variant_set` and `variant`."""
    from sklearn.manifold import TSNE  # slow to import

    first = next(iter(runs.values()))
    kinds = list(dict.fromkeys(zip(first["variant_set"], first["variant"])))
    sets, columns = list(dict.fromkeys(first["variant_set"])), min(2, len(runs))
    rows, legend = math.ceil(len(runs) / columns), min(len(kinds), MOST_KINDS)
    figure = Figure((WIDTH, 0.75 * WIDTH / columns * rows + 0.3))
    for panel, (name, episodes) in enumerate(runs.items()):
        shown = slice(None, None, math.ceil(len(episodes["context"]) / MOST_POINTS))
        contexts, sets_of, names = (
            episodes[k][shown] for k in ("context", "variant_set", "variant")
        )
        places = np.zeros((len(contexts), 2))
        if len(np.unique(contexts, axis=0)) > 1:
            perplexity = min(30.0, max(1.0, (len(contexts) - 1) / 6))
            embedding = TSNE(perplexity=perplexity, init="random", random_state=0, method="exact")
            places = embedding.fit_transform(contexts)
        axes = figure.add_subplot(
            rows, columns, panel + 1, title=folded(name), xticks=[], yticks=[]
        )
        for (group, variant), shade in zip(kinds, _shades(len(kinds))):
            marker = MARKERS[sets.index(group) % len(MARKERS)]
            x, y = places[(sets_of == group) & (names == variant)].T
            dots = axes.scatter(x, y, 16, color=shade, marker=marker, lw=0)
            if (group, variant) in kinds[:legend]:
                dots.set_label(f"{group}: {variant}" if group else variant)
    return with_legend(figure, axes, 2)


def _shades(count: int) -> list[Any]:
    if count < len(COLOURS):
        return list(COLOURS[:count])
    if count <= 20:
        return [matplotlib.colormaps["tab20"](2 * i % 20 + i // 10) for i in range(count)]
    return list(matplotlib.colormaps["turbo"](np.linspace(0, 1, count)))
