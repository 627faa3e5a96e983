"""The figure of the critics' value bias, which a run draws of itself and the report of all."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from demograft.base.figures import GUIDE, WIDTH, as_png, curve, steps_axis, with_legend


@as_png
def value_bias(curves: Mapping[str, Sequence[Sequence[Mapping[str, float]]]]) -> Figure:
    """`curves` has each seed's learning curve, by the name of its experiment."""
    figure = Figure((WIDTH, 4.4))
    values, errors = figure.subplots(2, sharex=True)
    for place, (name, seeds) in enumerate(curves.items()):
        points = [[point for point in each if "value_skipped" in point] for each in seeds]
        steps = np.array([point["simulator_steps"] for point in points[0]])
        lines = (values, "true", "o-"), (values, "estimate", "x--"), (errors, "error", "o-")
        for axes, key, style in lines if len(steps) else ():
            found = [[point.get(f"value_{key}", np.nan) for point in each] for each in points]
            curve(axes, steps, np.array(found), place, name, style)
    values.set(title="True (solid) and estimated (dashed)", ylabel="discounted return")
    errors.set(title="The critics' error", ylabel="(estimated − true) ÷ |true|")
    steps_axis(errors)
    errors.axhline(0, color=GUIDE, lw=0.8)
    errors.yaxis.set_major_formatter(PercentFormatter(1))
    return with_legend(figure, errors)
