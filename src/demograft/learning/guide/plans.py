"""Which points of the scene a demonstration's way is tied to, and when.

The hand goes to an object, and takes it to a goal. In a new scene each stretch of its way has to
move as the point that it leads to has. That is the idea of MimicGen (Mandlekar et al., 2023), with
the stretches and their points found from the numbers alone.
"""

from typing import NamedTuple

import numpy as np

from demograft.base.scaling import length
from demograft.learning.guide.hand import Hand
from demograft.learning.guide.turning import Turning
from demograft.learning.success.offsets import Pair

STILL = 1e-6  # a column that varies by less is constant
NEAR = 0.75  # of the extent of the hand's way; no point farther from it is an object or a goal
MOVED = 0.01  # of that extent, by which an object has to move
MOST_SLIP = 1.0  # the motion of an object against the hand, as a share of its own
TOUCHED = 0.1  # of an object's way, after which the hand has certainly come to it
SETTLING = 0.1  # of a path, in which objects may still drop into place
RAMP = 0.05, 0.55  # of a stretch's length, between which its shift passes to the next point's
MOST_OBJECTS, MOST_PLANS = 2, 6


class Plan(NamedTuple):
    hand: Hand
    objects: tuple[slice, ...]  # in the order in which the hand comes to them
    goal: slice | None  # what the way ends at; None is a place that is the same in all scenes
    turning: Turning | None = None  # with the first object

    def shifts(self, scenes: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """How far each of its points is from where the observation `shown` has it, as
        (scenes, points, axes). The first point is the hand."""
        moved, hand = scenes - shown, self.hand.columns
        last = moved[:, self.goal] if self.goal else 0 * moved[:, hand]
        return np.stack([*(moved[:, each] for each in (hand, *self.objects)), last], axis=1)

    def arrivals(self, path: np.ndarray) -> np.ndarray:
        """The step of `path` at which the hand comes to each object."""
        steps = [arrival(path[:, self.hand.columns], path[:, each]) for each in self.objects]
        return np.maximum.accumulate(np.array(steps, np.int64))

    def pairs(self, path: np.ndarray, resets: np.ndarray) -> list[Pair]:
        """The points that it brings together."""
        hand, met = self.hand.columns, zip(self.objects, path[self.arrivals(path)])
        meetings = [(hand, point, seen) for point, seen in met]
        if self.goal and self.goal not in self.objects:
            meetings.append((self.objects[0] if self.objects else hand, self.goal, path[-1]))
        pairs = []
        for first, second, seen in meetings:
            apart = np.sqrt(np.square(resets[:, second] - resets[:, first]).sum(1).mean())
            distance = max(float(apart), NEAR / 3 * _extent(path[:, hand]))
            pairs.append(Pair(first, second, distance, seen[second] - seen[first]))
        return pairs

    def weights(self, path: np.ndarray) -> np.ndarray:
        """How much each step of `path` is tied to each point, as (steps, points)."""
        way = path[:, self.hand.columns]
        covered = np.r_[0, np.cumsum(length(np.diff(way, axis=0)))]
        marks = np.r_[0, covered[self.arrivals(path)], covered[-1]]
        along = (covered[:, None] - marks[:-1]) / np.diff(marks).clip(STILL)
        passed = ((along - RAMP[0]) / (RAMP[1] - RAMP[0])).clip(0, 1)
        return -np.diff(passed, axis=1, prepend=1, append=0)


def find_plans(
    hands: list[Hand], driven: np.ndarray, path: np.ndarray, resets: np.ndarray
) -> list[Plan]:
    """`path` is the observations of a demonstration, and `resets` are first ones. Plans that would
    do the same in all of those count as one."""
    ranked = [each for hand in hands for each in _plans_of(hand, driven, path, resets)]
    plans: list[Plan] = []
    seen: list[np.ndarray] = []
    for _, plan in sorted(ranked, key=lambda each: each[0]):
        shifts = np.einsum("tp,spa->sta", plan.weights(path), plan.shifts(resets[:4], path[0]))
        extent = _extent(path[:, plan.hand.columns])
        if all(abs(shifts - each).max() > 0.02 * extent for each in seen):
            plans, seen = [*plans, plan], [*seen, shifts]
    return plans[:MOST_PLANS]


def _plans_of(
    hand: Hand, driven: np.ndarray, path: np.ndarray, resets: np.ndarray
) -> list[tuple[float, Plan]]:
    """Each plan comes with how far its points are from the hand, in extents of its way, and
    how much its object slips."""
    way, settled = path[:, hand.columns], path[int(SETTLING * len(path)) :]
    axes, extent = way.shape[1], _extent(way)
    varies = np.ptp(np.vstack([resets, path[:1]]), axis=0) > STILL
    objects, goals = [], []
    for first in range(path.shape[1] - axes + 1):
        point = slice(first, first + axes)
        if driven[point].any() or abs(first - hand.columns.start) < axes:
            continue
        if _extent(settled[:, point]) > MOVED * extent:
            moves, apart = (
                np.diff(settled[:, point], axis=0),
                settled[:, point] - settled[:, hand.columns],
            )
            far = np.average(length(apart[1:]), weights=length(moves)) / extent
            slip = length(np.diff(apart, axis=0)) @ length(moves) / np.square(moves).sum()
            objects += [(far + min(slip, MOST_SLIP), point)] * bool(far < NEAR)
        elif varies[point].any():
            far = length(path[-1, point] - way[-1]) / extent
            goals += [(far, point)] * bool(far < NEAR)
    objects, goals = _nearest(objects, resets), _nearest(goals, resets)
    ranked = []
    for count in range(min(len(objects), MOST_OBJECTS) + 1):
        points = sorted((p for _, p in objects[:count]), key=lambda p: arrival(way, path[:, p]))
        far = (
            objects[0][0] + 0.1 * (objects[count - 1][0] - objects[0][0])
            if count
            else NEAR + MOST_SLIP
        )
        ends = [*goals[:2], *([(NEAR, points[-1])] if points else []), (NEAR, None)]
        ranked += [(far + 0.1 * each, Plan(hand, tuple(points), end)) for each, end in ends]
    return ranked


def _nearest(points: list[tuple[float, slice]], resets: np.ndarray) -> list[tuple[float, slice]]:
    """Sort them, and drop each that shares a column with a nearer one. An observation may repeat a
    point, or hold its last value too. The first of such copies stands for all."""
    kept: list[tuple[float, slice]] = []
    for far, each in sorted(points, key=lambda each: each[0]):
        point = next(p for _, p in points if abs(resets[:, p] - resets[:, each]).max() <= STILL)
        if all(point.stop <= p.start or p.stop <= point.start for _, p in kept):
            kept.append((far, point))
    return kept


def arrival(way: np.ndarray, places: np.ndarray) -> int:
    """The step at which a hand on this `way` comes to an object that is in these `places`."""
    settled = places[int(SETTLING * len(way))]
    return int(length(way[: departure(places) + 1] - settled).argmin())


def departure(places: np.ndarray) -> int:
    """The step by which an object that is in these `places` is certainly on its way."""
    first = int(SETTLING * len(places))
    moved = length(places[first:] - places[first])
    return first + int((moved >= TOUCHED * moved.max()).argmax())


def _extent(places: np.ndarray) -> float:
    return max(float(length(np.ptp(places, axis=0))), STILL)
