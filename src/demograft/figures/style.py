"""What the figures share."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999")
STYLE = {
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "text.parse_math": False,  # users' names stay text
}
WIDTH = 6.5  # inches: the text width of most papers

Evaluations = Mapping[str, Sequence[Mapping[str, Any]]]  # what `evaluate` returns, for each seed

styled = matplotlib.style.context(["default", STYLE])


def colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def curve(
    axes: Axes, x: np.ndarray, values: np.ndarray, place: int, label: str | None, style: str = "o-"
) -> None:
    """The mean and range of `values` (seeds, points), in the colour of `place`. NaN is left out."""
    known, shade = np.ma.masked_invalid(values), colour(place)
    axes.plot(x, known.mean(0), style, color=shade, ms=2.5, label=label, zorder=3)
    axes.fill_between(x, known.min(0), known.max(0), color=shade, alpha=0.2, lw=0)


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", metadata={"Software": None})
    return content.getvalue()
