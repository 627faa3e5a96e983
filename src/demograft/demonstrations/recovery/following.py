"""Choosing how to replay one episode.

The replay first follows the file's own observations. Where it cannot, because the physics differ a
little or part of the state is hidden, an open-loop replay that stays near the recording takes its
place, so that the table holds true transitions, provided that it earns the same. Failing that too,
the file's observations are kept with the nearest states that can be found, and the rows that do not
replay are marked as inexact.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.recovery.agreement import Agreement, compare
from demograft.demonstrations.recovery.environment import Environment
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.demonstrations.recovery.hidden import Hidden, guessed_at
from demograft.demonstrations.recovery.replaying import MISSED_SHARE, Recorded, Replay, replay
from demograft.demonstrations.recovery.starts import FITTED, NEAR, NONE, Start
from demograft.simulation.restoring.outcomes import OBSERVATION, REWARD, SUCCESS, TERMINATED

MOST_DRIFT = 0.5  # standard deviations, on average, for a replay to stand in for its recording
NUDGES, NUDGE = 24, 1e-8  # The second is a share of each number, and below float32's rounding.
PROBED_ROWS = 12  # of a recording, to see whether it succeeded


class Followed(NamedTuple):
    replay: Replay
    drift: float | None  # the mean distance from the recording, in standard deviations
    replaces: bool  # whether the replay stands in for the recording
    doubt: str | None = None  # why its start cannot be trusted, if it cannot
    paid_alike: np.ndarray | bool = True  # which rows earn the recorded reward and success


@dataclass
class Follower:
    file: Inspection
    env: Environment
    fitter: Fitter
    judges_rows: bool  # any row's state can be had without the rows before it
    stores_rows: bool  # the file has a state for most rows
    may_replace: bool
    hidden: Hidden

    def best_start(self, episode: Recorded, start: Start) -> Start:
        """An engine's contacts can turn a difference that no file shows into a missed goal. So of
        the starts that look like `start`, this is the first whose replay ends as the recording."""
        is_judged = episode.is_terminated or np.isfinite([episode.reward, episode.success]).any()
        if start.origin == NONE or self.env.is_random or not (self.env.only_replays and is_judged):
            return start
        rng, tried = np.random.default_rng(0), start
        drawn = self.env.moved & (start.state % 1 != 0)
        for _ in range(NUDGES if self.may_replace else 0):
            free = self._run(episode, tried, np.inf)
            ends_alike = free.outcomes[-1, TERMINATED] >= episode.is_terminated
            if free.exact.all() or (ends_alike and self._standing_in(episode, free)):
                return tried
            nudges = NUDGE * rng.uniform(-1, 1, len(start.state)) * drawn
            tried = Start(start.state * (1 + nudges), FITTED, start.seed)
        return start

    def follow(self, episode: Recorded, start: Start) -> Followed:
        if start.origin == NONE:
            return Followed(Replay.unknown(episode), None, False)
        found = self._choose(episode, start)
        agreement = compare(episode, found.replay.outcomes)
        if doubt := self._doubt(episode, start, found, agreement):
            return Followed(Replay.unknown(episode), found.drift, False, doubt)
        return (
            found
            if found.replaces or self.env.is_random
            else found._replace(paid_alike=agreement.rows)
        )

    def _doubt(
        self, episode: Recorded, start: Start, found: Followed, agreement: Agreement
    ) -> str | None:
        """What a guess at the start decides, and the recording does not confirm."""
        is_sure = guessed_at(self.env, self.fitter, episode, start) is None
        exists, to_observations, to_rewards = Hidden() if is_sure else self.hidden
        # The same observations with another outcome show that something is hidden, known or not.
        exists |= bool(found.replay.exact.all()) and not self.env.is_random
        is_paid_alike = agreement.rows.all() and agreement.in_success
        if to_observations and (found.replaces or not found.replay.exact.all()):
            return f"with another guess at it, {to_observations}"
        if to_rewards and not (agreement.has_rewards and is_paid_alike):
            return f"with another guess at it, {to_rewards}"
        if exists and not agreement.in_success:
            return "with a guess at it, the episode's success is not the recorded one"
        if exists and agreement.is_sparse and not agreement.in_return:
            returns = np.nansum(found.replay.outcomes[:, REWARD]), np.nansum(episode.reward)
            return "with a guess at it, a return is {:.3g} in place of {:.3g}".format(*returns)
        return None

    def _choose(self, episode: Recorded, start: Start) -> Followed:
        # The steps of a random task differ by chance, so whole stored states are taken as they are.
        is_given = self.env.is_random and bool(np.isfinite(episode.stored).all())
        keeps_on = self.judges_rows or is_given
        if self.env.only_replays and len(episode.action) > 1:
            free = self._run(episode, start, np.inf)
            free.states[0] = start.state  # to the last bit, which reading it back may round
            own = Followed(free, self._drift(episode, free), False)
            return own if free.exact.all() else self._standing_in(episode, free) or own
        close = self._run(episode, start, 1, gives_up=not keeps_on)
        if is_given:
            close.exact[:] = True
        elif np.isnan(episode.next_observation).all():  # a single row, with nothing to check
            close.exact[:] &= self.judges_rows or start.origin != FITTED
        if keeps_on or len(close.exact) == 1 or close.exact.mean() >= 1 - MISSED_SHARE:
            return Followed(close, self._drift(episode, close), False)
        free = self._run(episode, start, np.inf)
        return self._standing_in(episode, free) or Followed(
            self._run(episode, start, NEAR), self._drift(episode, free), False
        )

    def _standing_in(self, episode: Recorded, free: Replay) -> Followed | None:
        """The open-loop replay `free` in the place of its recording, if it is good enough."""
        drift = self._drift(episode, free)
        is_near = drift is not None and drift <= MOST_DRIFT and not self.env.is_random
        if is_near and self.may_replace and self._earns_the_same(episode, free):
            free.exact[:] = True
            return Followed(free, drift, True)
        return None

    def _run(self, episode: Recorded, start: Start, limit: float, gives_up: bool = False) -> Replay:
        if len(episode.action) == 1 and start.seed is None:
            self.env.begin(start.state, quickly=True)
        else:
            start.enter(self.env)
        return replay(self.env, self.fitter, episode, limit, gives_up)

    def _drift(self, episode: Recorded, found: Replay) -> float | None:
        known = np.isfinite(episode.next_observation[:, 0])
        errors = self.file.distance(found.outcomes[:, OBSERVATION], episode.next_observation)
        is_whole = known.any() and np.isfinite(found.outcomes[:, OBSERVATION]).all()
        return float(errors[known].mean()) if is_whole else None

    def _earns_the_same(self, episode: Recorded, free: Replay) -> bool:
        agreement, success = compare(episode, free.outcomes), free.outcomes[:, SUCCESS]
        if np.isnan(episode.success).all() and np.nanmax(success, initial=-1) == 0:
            return agreement.in_return and not self._held_its_goal(episode, free)
        return agreement.in_return and agreement.in_success

    def _held_its_goal(self, episode: Recorded, free: Replay) -> bool:
        """Whether a recording that does not say so succeeded, as its own states tell."""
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
