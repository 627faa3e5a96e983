"""Figures of value bias, gait and observation noise. Each takes its runs by name, a seed each."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from demograft.base.paths import readable
from demograft.figures.robustness import heat_map, label_shares
from demograft.figures.style import WIDTH, Evaluations, curve, png, styled

Curves = Mapping[str, Sequence[Sequence[Mapping[str, float]]]]  # from training.json


def of_evaluations(evaluations: Evaluations) -> dict[str, bytes]:
    """Those figures that these evaluations have the values for."""
    first = next(iter(evaluations.values()))[0]
    drawers = {"gait": _gait, "observation_noise": _observation_noise}
    drawers |= {"variants": heat_map, "labels": label_shares}
    return {key: draw(evaluations) for key, draw in drawers.items() if key in first}


@styled
def value_bias(curves: Curves) -> bytes:
    figure = Figure((WIDTH, 3.2))
    values, errors = figure.subplots(1, 2)
    for place, (name, seeds) in enumerate(curves.items()):
        points = [[point for point in each if "value_skipped" in point] for each in seeds]
        steps = np.array([point["simulator_steps"] for point in points[0]])
        for axes, key, label, style in (
            (values, "value_true", None, "o-"),
            (values, "value_estimate", None, "x--"),
            (errors, "value_error", name, "o-"),
        ):
            if len(steps):
                found = np.array([[point.get(key, np.nan) for point in each] for each in points])
                curve(axes, steps, found, place, label, style)
    values.set(title="True (solid) and estimated (dashed)", ylabel="discounted return")
    errors.set(title="The critics' error", ylabel="(estimated − true) ÷ |true|")
    errors.axhline(0, color="#333333", lw=0.8)
    errors.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (values, errors):
        axes.set_xlabel("simulator steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside lower center", ncols=3)
    return png(figure)


@styled
def _gait(evaluations: Evaluations) -> bytes:
    figure = Figure((WIDTH, 4.3))
    first = next(iter(evaluations.values()))[0]["gait"]
    panels = figure.subplots(2, 3, sharex=True, sharey="col").ravel()
    for axes, (joint, human) in zip(panels, first["reference_angles"].items()):
        percent = np.arange(len(human)) * 100 / len(human)
        for place, (name, seeds) in enumerate(evaluations.items()):
            angles = [each["gait"]["angles"][joint] for each in seeds if each["gait"]["angles"]]
            values = np.array(angles or [np.nan * percent])
            curve(axes, percent, values, place, name if angles else f"{name} (no cycle)", "-")
        label = f"human: {readable(first['reference'])}"
        axes.plot(percent, human, "--", color="#333333", label=label)
        axes.set(title=joint.replace("_", " "), xlim=(0, 100))
    figure.supylabel("flexion, in degrees", fontsize=9)
    panels[4].set_xlabel("% of the cycle, from the right foot's strike")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return png(figure)


@styled
def _observation_noise(evaluations: Evaluations) -> bytes:
    figure = Figure((WIDTH, 3.2))
    axes = figure.subplots()
    for place, (name, seeds) in enumerate(evaluations.items()):
        noisy = [
            {n["level"]: n["mean_return"] for n in each["observation_noise"]} for each in seeds
        ]
        returns = [{0.0: each["mean_return"]} | own for each, own in zip(seeds, noisy)]
        values = np.array([list(each.values()) for each in returns])
        curve(axes, np.array(list(returns[0])), values, place, name)
    axes.set(title="Return under observation noise", xlabel="σ of the noise", ylabel="return")
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    figure.legend(loc="outside lower center", ncols=3)
    return png(figure)
