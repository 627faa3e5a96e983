"""Turning the wrist with an object that lies turned about the vertical in a new scene.

A *pose* is a point that is followed by a unit quaternion, with its scalar first or last.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from demograft.learning.guide.hand import Hand, Pushes, robust_fit

ORDERS = (0, 1, 2, 3), (1, 2, 3, 0)  # of a quaternion's columns, so that its scalar comes last
LEAST_TURN = 0.15  # radians, as the root mean square over the scenes
MOST_TILT = 0.2  # as a share of the turn about the vertical


class Turn(NamedTuple):
    """Two fingers grip alike after half a turn, so the wrist need not follow an object all the way
    round. The object then stays reversed."""

    angle: float = 0.0
    reverses: bool = False

    def grip(self, shown: np.ndarray, share: float, begun: float) -> np.ndarray:
        """The offset from the object to the hand, which was `shown`. The wrist is turned by this
        `share` of the angle, and has at most been turned by the share `begun`."""
        level = 1 - 2 * begun * self.reverses
        return _about_vertical(share * self.angle).apply(shown * [level, level, 1])


class Turning(NamedTuple):
    wrist: np.ndarray  # the columns of the hand's quaternion
    thing: np.ndarray  # and those of the object's
    gain: np.ndarray  # over one push, the wrist turns by action @ gain

    def turn(self, scene: np.ndarray, shown: np.ndarray, approach: np.ndarray) -> Turn:
        """What it takes to grip the object in `scene`, which the demonstration has as in `shown`.
        The wrist already twists along the observations `approach`, so it rather turns back."""
        twist = _between(approach[:-1], approach[1:], self.wrist)[:, 2].sum()
        turned = _between(shown, scene, self.thing)[2]
        halves = round((turned + twist / 2) / np.pi)
        return Turn(turned - halves * np.pi, halves % 2 == 1)

    def error(self, scene: np.ndarray, shown: np.ndarray, angle: float) -> np.ndarray:
        """The turn that takes the wrist to where it is in `shown`, and on by this `angle`."""
        now, due = (Rotation.from_quat(each[self.wrist]) for each in (scene, shown))
        return (_about_vertical(angle) * due * now.inv()).as_rotvec()


def find_turning(pushes: Pushes, hand: Hand, thing: slice, resets: np.ndarray) -> Turning | None:
    """None unless both have a pose, and the scenes have the object turned about the vertical."""
    for order in np.array(ORDERS) if thing.stop - thing.start == 3 else ():
        wrist, own = hand.columns.stop + order, thing.stop + order
        if not all(_is_quaternion(resets, each) for each in (wrist, own)):
            return None
        *tilts, turn = np.sqrt(np.square(_between(resets[0], resets, own)).mean(0))
        if turn > LEAST_TURN and max(tilts) < MOST_TILT * turn:
            inputs = np.c_[pushes.action, _between(pushes.before, pushes.first, wrist)]
            turned = _between(pushes.first, pushes.last, wrist)
            fits = np.array([robust_fit(inputs, each)[0] for each in turned.T])
            return Turning(wrist, own, fits[:, :-3].T)
    return None


def _about_vertical(angle: float) -> Rotation:
    return Rotation.from_rotvec([0, 0, angle])


def _is_quaternion(seen: np.ndarray, columns: np.ndarray) -> bool:
    fits = columns.max() < seen.shape[1]
    return fits and np.allclose(np.square(seen[:, columns]).sum(1), 1, atol=1e-3)


def _between(first: np.ndarray, second: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The turns from observations to others, as rotation vectors in the world's frame."""
    before, after = (Rotation.from_quat(each[..., columns]) for each in (first, second))
    return (after * before.inv()).as_rotvec()
