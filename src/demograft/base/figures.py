"""How every figure looks. Importing this is slow, so do it only when there is one to draw."""

import io
import math
import textwrap
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999")
STYLE = {
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "font.size": 9,
    "axes.titlesize": 10,
    "figure.titlesize": 10,
    "figure.labelsize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "text.parse_math": False,  # users' names stay text
}
WIDTH = 4.0  # inches: across a phone's screen, the text is then 11 pixels high
LINE = 56  # about how many characters fit across a figure
GUIDE = "#333333"  # the colour of a line that is drawn for reference

Arguments = ParamSpec("Arguments")


def as_png(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    """Make `draw` work in this style, whatever the user's own is, and return a PNG's bytes."""

    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        with matplotlib.style.context(["default", STYLE]), io.BytesIO() as content:
            draw(*args, **kwargs).savefig(content, format="png", metadata={"Software": None})
            return content.getvalue()

    return drawn


def colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def folded(name: str, width: int = 20) -> str:
    """A user's name on as many lines as keep it from crowding a figure out."""
    return textwrap.fill(name, width)


def curve(
    axes: Axes, x: np.ndarray, values: np.ndarray, place: int, label: str | None, style: str = "o-"
) -> None:
    """The mean and range of `values` (seeds, points), in the colour of `place`. NaN is left out."""
    known, shade = np.ma.masked_invalid(values), colour(place)
    axes.plot(x, known.mean(0), style, color=shade, ms=2.5, label=label, zorder=3)
    axes.fill_between(x, known.min(0), known.max(0), color=shade, alpha=0.2, lw=0)


def steps_axis(axes: Axes) -> None:
    axes.set_xlabel("simulator steps of training")
    axes.locator_params("x", nbins=6)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def with_legend(figure: Figure, axes: Axes, columns: int = 2) -> Figure:
    """Name what `axes` shows in added room below, since the other panels only repeat it."""
    handles, labels = axes.get_legend_handles_labels()
    labels = [folded(each, LINE - 10) for each in labels]
    if labels:
        columns = max(1, min(columns, LINE // (max(map(len, labels)) + 6)))
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1)
        figure.set_figheight(figure.get_figheight() + 0.19 * math.ceil(len(labels) / columns))
    return figure
