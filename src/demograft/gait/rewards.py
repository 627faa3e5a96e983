"""The gait reward terms of Zhang et al. (arXiv 1910.10194). Most are paid after their steps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from demograft.gait.cycles import ANKLE, HIP, KNEE, LEFT, RIGHT, Cycle, Strides, steps_in
from demograft.gait.reference import Reference
from demograft.gait.walker import SPEED

DEFAULT = "default"
PAPERS_NAMES = {
    "r_d": DEFAULT,
    "r_s": "standing_still",
    "r_f": "final_progress",
    "r_n": "gait_count",
    "r_gv": "gait_velocity",
    "r_lhs": "left_heel_strike",
    "r_gs": "symmetry",
    "r_cg": "crossed_gait",
    "r_fr": "foot_recovery",
    "r_po": "push_off",
}
NAMES = (*PAPERS_NAMES.values(), "human_likeness")

# These are in seconds, and equal 1, 100, 500 and 1,000 of the paper's steps.
PAPERS_STEP, LONGEST_STAND, COUNT_REACH, PROGRESS_TIME = 0.016, 1.6, 8.0, 16.0
SPEED_WEIGHT = 0.3


def known_names(names: Any) -> list[str]:
    """Return the terms that a user listed by either of their names, in a fixed order."""
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    if not isinstance(names, list | tuple) or not names:
        raise ValueError(f"should be a list of some of {', '.join(NAMES)}")
    found = [PAPERS_NAMES.get(str(name), str(name)) for name in names]
    if unknown := [name for name in found if name not in NAMES]:
        raise ValueError(f"{unknown[0]!r} is no reward term. Choose from {', '.join(NAMES)}")
    return [name for name in NAMES if name in found]


class Credit(NamedTuple):
    steps: slice | list[int]  # of the episode
    amount: float  # for each


def cycle_terms(cycle: Cycle, dt: float, reference: Reference) -> dict[str, float]:
    """What each step of `cycle` earns. Terms that need a left strike are absent without one."""
    swing = cycle.angles[:, :, HIP] - cycle.angles[:, :, KNEE]  # φ

    def change(series: np.ndarray, step: int | None) -> float:
        """tanh Δ, where Δ is the change into that step, at its rate for 16 ms."""
        if step is None:
            return 0.0
        return float(np.tanh((series[step] - series[step - 1]) * PAPERS_STEP / dt))

    pushes = (change(cycle.angles[:, foot, ANKLE], cycle.lift_off(foot)) for foot in (RIGHT, LEFT))
    terms = {
        "gait_velocity": 0.2 * SPEED_WEIGHT * cycle.speed.mean(),
        "push_off": -0.1 * sum(pushes),
        "human_likeness": cycle.likeness(reference.angles) - 0.5,
    }
    if (h := cycle.left_strike) is None:
        return terms
    lead = np.tanh(swing[:, RIGHT]) - np.tanh(swing[:, LEFT])
    recovery = change(swing[:, RIGHT], len(cycle) - 1) + change(swing[:, LEFT], max(h, 1))
    return terms | {
        "left_heel_strike": 0.2 * (1 - np.tanh((h / len(cycle) - 0.5) ** 2)),
        "symmetry": 0.2 * (cycle.symmetry() or 0.0),
        "crossed_gait": 0.05 * (lead[0] - lead[h]),
        "foot_recovery": -0.1 * recovery,
    }


class GaitRewards:
    """The terms of one episode, a reading at a time. `terms` holds each chosen one's weight."""

    def __init__(self, terms: Mapping[str, float], dt: float, reference: Reference) -> None:
        self._terms, self._dt, self._reference = terms, dt, reference
        self._strides, self._longest_stand = Strides(dt), steps_in(LONGEST_STAND, dt)
        self._steps, self._distance = 0, 0.0
        self._scored: list[int] = []  # the steps of the cycles so far
        self.stopped = False  # standing still has ended the episode

    def add(self, reading: np.ndarray, last: bool) -> list[Credit]:
        """Take the reading after a step, and return the credits that have become due."""
        credits, cycle = [], self._strides.add(reading)
        self._steps += 1
        self._distance += reading[SPEED] * self._dt
        if cycle is not None:
            credits += self._score(cycle)
        if "standing_still" in self._terms and self._strides.standing > self._longest_stand:
            self.stopped = True
            stood = slice(self._steps - self._strides.standing, self._steps)
            credits.append(Credit(stood, -2.0 * self._terms["standing_still"]))
        if "final_progress" in self._terms and (last or self.stopped):
            progress = SPEED_WEIGHT * self._distance / PROGRESS_TIME
            credits.append(Credit(slice(self._steps), progress * self._terms["final_progress"]))
        return credits

    def _score(self, cycle: Cycle) -> list[Credit]:
        terms, stop = cycle_terms(cycle, self._dt, self._reference), cycle.start + len(cycle)
        earned = sum(weight * terms.get(name, 0.0) for name, weight in self._terms.items())
        credits = [Credit(slice(cycle.start, stop), earned)]
        if "gait_count" in self._terms and self._scored:
            recent = self._scored[-steps_in(COUNT_REACH, self._dt) :]
            credits.append(Credit(recent, 0.05 * self._terms["gait_count"]))
        self._scored += range(cycle.start, stop)
        return credits
