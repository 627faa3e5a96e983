"""Finding the hand, the objects and the goals among an observation's unnamed columns.

A *point* is three neighbouring columns, and is named by the first. Only the demonstrations and some
resets are read, so this works in any simulator.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

AXES = 3
CLOSER = 0.6  # two points meet if they come within this share of their distance at the start
CARRIED = 0.15  # of an object's way, which it has to share with what carries or pushes it
AT_REST, UNDER_WAY = 0.05, 0.2  # speeds, as shares of a point's own high speed
RESTING = 0.15  # the share of the steps in which an object has to rest while the hand is under way
ASKEW = 0.01  # a hand moves along each axis by at least this share of its whole approach
STILL = 1e-6  # a column that varies by less is constant
MOST_PAIRS, MOST_COLUMNS, MOST_STEPS = 12, 256, 1000  # the last two bound the search


class Pair(NamedTuple):
    """Two points that the task brings together."""

    first: int
    second: int
    start_distance: float  # the root mean square over the scenes
    meeting: np.ndarray  # the offset from the first to the second, once they have met


Candidate = tuple[float, Pair]  # with the weight of its evidence


def find_pairs(paths: list[np.ndarray], resets: np.ndarray) -> list[Pair]:
    """`paths` are the observations of episodes up to their success, and `resets` first ones."""
    paths = [each[:: -(-len(each) // MOST_STEPS)] for each in paths if len(each) > 1]
    if not paths or not 2 * AXES <= resets.shape[1] <= MOST_COLUMNS:
        return []
    paths = paths[: max(1, int(np.searchsorted(np.cumsum([*map(len, paths)]), MOST_STEPS)))]
    starts = _points(np.vstack([resets, *(each[:1] for each in paths)]))
    moves = _points(np.max([np.ptp(each, axis=0) for each in paths], axis=0)) > STILL
    drawn = np.ptp(starts, axis=0) > STILL
    hands, goals = np.flatnonzero(moves.all(1)), np.flatnonzero(~moves.any(1) & drawn.any(1))
    carried = _best([], _carried(hands, paths, starts, (moves | drawn).sum(1)))
    if not (moved := np.unique([each.second for each in carried])).size:
        # The hand itself has to get somewhere. Padding of zeros would pass for part of a goal.
        moved, goals = hands, goals[abs(starts[:, goals]).max(0).min(1) > 0]
    ends = _points(np.array([each[-1] for each in paths]))
    return _best(carried, _brought(moved, goals, ends, starts, drawn.sum(1)))[:MOST_PAIRS]


def _carried(
    hands: np.ndarray, paths: list[np.ndarray], starts: np.ndarray, varying: np.ndarray
) -> Iterator[Candidate]:
    """The objects that rest while one of the `hands` comes to them, and then move with it.

    A pair that is off by one column shares less of its way, or has fewer `varying` axes.
    """
    places = _points(np.vstack([each[1:] for each in paths]))
    moves = _points(np.vstack([np.diff(each, axis=0) for each in paths]))
    lengths = _length(moves)
    pace = lengths / np.quantile(lengths, 0.95, axis=0).clip(STILL)
    for hand in hands:
        waits = (pace < AT_REST) & (pace[:, [hand]] > UNDER_WAY)
        shared = (lengths - _length(moves - moves[:, [hand]])).clip(0)
        way, whole = shared.sum(0), lengths.sum(0)
        for other in np.flatnonzero((waits.mean(0) > RESTING) & (way > CARRIED * whole)):
            approach = abs(moves[waits[:, other], hand]).sum(0)
            meeting = np.average(places[:, other] - places[:, hand], 0, shared[:, other])
            pair = _if_met(hand, int(other), starts, meeting)
            if pair and approach.min() > ASKEW * approach.sum():
                yield varying[other] * way[other] ** 2 / whole[other], pair


def _brought(
    moved: np.ndarray, goals: np.ndarray, ends: np.ndarray, starts: np.ndarray, drawn: np.ndarray
) -> Iterator[Candidate]:
    """The `goals` near which one of the `moved` points ends. Those with more `drawn` axes win."""
    for point, goal in product(moved, goals):
        offsets = ends[:, goal] - ends[:, point]
        if pair := _if_met(point, goal, starts, offsets[_length(offsets).argmax()]):
            yield drawn[goal] - float(_length(pair.meeting)) / pair.start_distance, pair


def _if_met(first: int, second: int, starts: np.ndarray, meeting: np.ndarray) -> Pair | None:
    apart = float(np.sqrt(np.square(starts[:, second] - starts[:, first]).sum(1).mean()))
    # An observation may repeat a point, or hold its last value. Such a copy starts at no distance.
    has_met = apart > STILL and _length(meeting) < CLOSER * apart
    return Pair(int(first), int(second), apart, meeting) if has_met else None


def _best(kept: list[Pair], candidates: Iterator[Candidate]) -> list[Pair]:
    """Add the `candidates` to those `kept`, as long as no column is in two different points."""
    for _, pair in sorted(candidates, key=lambda each: -each[0]):
        points = np.unique([each[:2] for each in (*kept, pair)])
        if {*pair[:2]} not in [{*each[:2]} for each in kept] and (np.diff(points) >= AXES).all():
            kept = [*kept, pair]
    return kept


def _points(observations: np.ndarray) -> np.ndarray:
    return sliding_window_view(observations, AXES, axis=-1)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(vectors).sum(-1))
