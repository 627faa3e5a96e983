"""Choosing how to replay one episode.

The replay first follows the file's own observations. Where it cannot, because the physics differ a
little or part of the state is hidden, an open-loop replay that stays near the recording takes its
place, so that the table holds true transitions. Failing that too, the file's observations are kept
with the nearest states that can be found, and the rows that do not replay are marked as inexact.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.recovery.environment import Environment
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.demonstrations.recovery.replaying import MISSED_SHARE, Recorded, Replay, replay
from demograft.demonstrations.recovery.starts import FITTED, NEAR, NONE, Start

MOST_DRIFT = 0.5  # standard deviations, on average, for a replay to stand in for its recording
PROBED_ROWS = 12  # of a recording, to see whether it succeeded


class Followed(NamedTuple):
    replay: Replay
    drift: float | None  # the mean distance from the recording, in standard deviations
    replaces: bool  # whether the replay stands in for the recording


@dataclass
class Follower:
    file: Inspection
    env: Environment
    fitter: Fitter
    judges_rows: bool  # any row's state can be had without the rows before it
    stores_rows: bool  # the file has a state for most rows
    may_replace: bool

    def follow(self, episode: Recorded, start: Start) -> Followed:
        if start.origin == NONE:
            return Followed(Replay.unknown(episode), None, False)
        # The steps of a random task differ by chance, so whole stored states are taken as they are.
        is_given = self.env.is_random and bool(np.isfinite(episode.stored).all())
        keeps_on = self.judges_rows or is_given
        close = self._run(episode, start, 1, gives_up=not keeps_on)
        if is_given:
            close.exact[:] = True
        elif np.isnan(episode.next_observation).all():  # a single row, with nothing to check
            close.exact[:] &= self.judges_rows or start.origin != FITTED
        if keeps_on or len(close.exact) == 1 or close.exact.mean() >= 1 - MISSED_SHARE:
            return Followed(close, self._drift(episode, close), False)
        free = self._run(episode, start, np.inf)
        drift = self._drift(episode, free)
        is_near = drift is not None and drift <= MOST_DRIFT and not self.env.is_random
        if is_near and self.may_replace and not self._loses_success(episode, free):
            free.exact[:] = True
            return Followed(free, drift, True)
        return Followed(self._run(episode, start, NEAR), drift, False)

    def _run(self, episode: Recorded, start: Start, limit: float, gives_up: bool = False) -> Replay:
        start.enter(self.env)
        return replay(self.env, self.fitter, episode, limit, gives_up)

    def _drift(self, episode: Recorded, found: Replay) -> float | None:
        known = np.isfinite(episode.next_observation[:, 0])
        errors = self.file.distance(found.outcomes.observation, episode.next_observation)
        is_whole = known.any() and np.isfinite(found.outcomes.observation).all()
        return float(errors[known].mean()) if is_whole else None

    def _loses_success(self, episode: Recorded, free: Replay) -> bool:
        """Whether the replay fails where the recording held its goal, and so is no stand-in."""
        if not np.isfinite(free.outcomes.success).any() or (free.outcomes.success == 1).any():
            return False
        successes, scene = 0, self.fitter.scene
        for row in np.unique(np.linspace(0, len(free.states) - 1, PROBED_ROWS).astype(int)):
            stored, state = episode.stored[row], free.states[row]
            if self.stores_rows:
                state = np.where(np.isnan(stored) | scene, state, stored)
            else:
                state = self.fitter.fit(state, episode.observation[row], scene)[0]
            self.env.restore(state)
            successes += self.env.step(episode.action[row]).success == 1
        return successes > 1
