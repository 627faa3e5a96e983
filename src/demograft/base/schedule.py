"""A setting that may change over a run: a number, or [simulator step, value] pairs."""

from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

FORM = "should be a number from 0, or [step, value] pairs with rising steps"
Points = list[Annotated[list[float], Field(min_length=2, max_length=2)]]


def _as_points(value: Any) -> Any:
    if isinstance(value, dict):
        return [list(pair) for pair in value.items()]
    if isinstance(value, list | tuple) and not all(isinstance(e, list | tuple) for e in value):
        raise ValueError(FORM)
    return value if isinstance(value, list | tuple) else [[0, value]]


def _in_order(points: Points) -> Points:
    if np.min(points) < 0 or any(a[0] >= b[0] for a, b in pairwise(points)):
        raise ValueError(FORM)
    return points


Schedule = Annotated[
    Points,
    Field(min_length=1, max_length=1000),
    BeforeValidator(_as_points),
    AfterValidator(_in_order),
]


def value_at(schedule: Points, step: int) -> float:
    """Interpolate linearly between the points, and stay level beyond them."""
    return float(np.interp(step, *np.transpose(schedule)))
