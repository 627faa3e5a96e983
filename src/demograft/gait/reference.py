"""The human gait that cycles are compared with: the user's CSV, or an approximation."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from demograft.base.errors import reading
from demograft.formats.source import Request
from demograft.gait.walker import JOINTS

APPROXIMATION = "an approximation from textbook landmarks"
# Level walking of adults: per cent of the cycle → degrees.
LANDMARKS = {
    "hip": {0: 30, 12: 26, 30: 6, 52: -10, 62: -1, 75: 22, 88: 32},
    "knee": {0: 5, 15: 18, 40: 5, 50: 12, 62: 42, 72: 62, 87: 27, 97: 3},
    "ankle": {0: 0, 7: -6, 30: 7, 47: 11, 63: -18, 75: -5, 87: 0},
}
POINTS, FEWEST_ROWS, MOST_ROWS = 100, 8, 10_000
SIDES = {"r": "right_", "right": "right_", "l": "left_", "left": "left_"}
PLAIN_WORDS = {"angle", "angles", "flexion", "dorsiflexion", "deg", "degree", "degrees", "mean"}
PERCENT_WORDS = {"%", "percent", "percentage", "pct", "phase"}


class Reference(NamedTuple):
    angles: np.ndarray  # (points, 6) of JOINTS, at equal shares of the cycle
    name: str


def load_reference(path: Path | None) -> Reference:
    if path is None:
        return Reference(_with_left_leg(_approximation()), APPROXIMATION)
    from demograft.formats.text import read_columns  # pandas is slow to import

    with reading(path, "a CSV file of joint angles"), ExitStack() as resources:
        request = Request(path, {}, resources)
        return Reference(_angles(request, read_columns(request, _role, MOST_ROWS)), path.name)


def _approximation() -> np.ndarray:
    from scipy.interpolate import PchipInterpolator  # slow to import, and few tasks have a gait

    # Over three cycles, so that the middle one joins up. Unlike a spline, this never overshoots.
    curves = [
        PchipInterpolator(np.add.outer([-100, 0, 100], [*marks]).ravel(), [*marks.values()] * 3)
        for marks in LANDMARKS.values()
    ]
    return np.stack([curve(np.arange(POINTS) * 100 / POINTS) for curve in curves], axis=1)


def _with_left_leg(right: np.ndarray) -> np.ndarray:
    """Add the left leg, which does what the right does half a cycle later."""
    at = np.arange(len(right)) / len(right)
    return np.column_stack([right, *(np.interp(at + 0.5, at, each, period=1) for each in right.T)])


def _role(name: str) -> str | None:
    """A column whose name has any other word, as in "hip moment" or "knee SD", is not read."""
    if name.rstrip().endswith((",", ";", "|")):  # the line was split at its spaces instead
        return None
    spaced = re.sub(r"(?i)(hip|knee|ankle|angle|percent)", r" \1", name).lower()
    words = set(re.findall(r"[a-z]+|%", spaced))
    joints, sides = words & LANDMARKS.keys(), {SIDES[each] for each in words & SIDES.keys()}
    if len(joints) == 1 and len(sides) < 2 and words <= {*joints, *SIDES, *PLAIN_WORDS}:
        return "".join([*sides, *joints])
    is_percent = words & PERCENT_WORDS or words in ({"cycle"}, {"gait", "cycle"})
    return "percent" if is_percent and not joints else None


def _angles(request: Request, columns: dict[str, np.ndarray]) -> np.ndarray:
    percent = columns.pop("percent", None)
    layouts = (JOINTS, tuple(LANDMARKS), JOINTS[:3])
    if not (names := next((each for each in layouts if set(each) == set(columns)), None)):
        raise request.refuse(
            f"has the angles [{', '.join(columns)}]. Name its columns hip, knee and ankle, or "
            f"{', '.join(JOINTS)}."
        )
    angles = np.stack([columns[name] for name in names], axis=1)
    if len(angles) < FEWEST_ROWS:
        raise request.refuse(f"has {len(angles)} rows. Give {FEWEST_ROWS} or more of one cycle.")
    if not np.pi < np.abs(angles).max() <= 180:
        raise request.refuse(f"its largest angle is {np.abs(angles).max():.3g}. Give degrees.")
    if (angles[:, 1::3].mean(axis=0) <= 0).any():
        raise request.refuse("its knee angles are mostly negative. Give flexion as positive.")
    if percent is not None:
        angles = _evenly(request, angles, percent)
    elif np.array_equal(angles[0], angles[-1]):  # the next cycle's first row
        angles = angles[:-1]
    return angles if len(names) == len(JOINTS) else _with_left_leg(angles)


def _evenly(request: Request, angles: np.ndarray, percent: np.ndarray) -> np.ndarray:
    share = percent if percent.max() <= 1 else percent / 100
    if (np.diff(share) <= 0).any() or not (0 <= share[0] <= 0.2 and 0.8 <= share[-1] <= 1):
        raise request.refuse("its percent column must rise from 0 to 100. Give one whole cycle.")
    once = share < share[0] + 1
    at = np.arange(once.sum()) / once.sum()
    return np.stack([np.interp(at, share[once], each, period=1) for each in angles[once].T], 1)
