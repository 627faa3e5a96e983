"""The episodes of the success objective: in which scenes they are, and how long they go on."""

import numpy as np

from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.curriculum.starts import Curriculum
from demograft.learning.run import Run
from demograft.learning.success.agent import ResolvedSettings
from demograft.policies.policy import Policy
from demograft.rollouts.windows import Windows

# Of the episodes in new scenes. They have no noise and go on to the time limit, as the policy will
# in use, so they show whether it stays finished.
REHEARSED_SHARE = 0.25
RETRIED_SHARE = 0.5  # of the episodes from resets, as long as a failed scene is waiting
REHEARSED_RATE_STEP = 1 / 12  # of the moving average of their success
STREAK = 12  # after this many rehearsals in a row end in success, the policy is tested
PROMISING = 0.85  # and so is the clone of a guide that succeeds this often
RETRIES, WAITING = 4, 32  # for each failed scene, and the most scenes that wait for theirs


class Attempts(Curriculum):
    """A scene in which it failed is tried again, since those that it has mastered teach little."""

    _settings: ResolvedSettings
    checkpointed = (
        *Curriculum.checkpointed,
        "rehearses",
        "streak",
        "rehearsed_success",
        "rehearsed_lapses",
        "_seeds",
        "_failed",
    )

    def __init__(self, run: Run, settings: ResolvedSettings, demos: SuccessfulDemos) -> None:
        super().__init__(run, settings, demos)
        self.simulator.limit = demos.horizon
        self.rehearses = np.zeros(self.simulator.size, bool)
        self.streak = np.zeros((), np.int64)  # of the latest rehearsals, that ended in success
        self.rehearsed_success = np.zeros(())
        self.rehearsed_lapses = np.zeros(())  # the share that had a success, and ended without
        self._seeds = np.zeros(self.simulator.size, np.int64)
        self._failed = np.zeros(
            (WAITING, 2), np.int64
        )  # each one's seed, and the tries it has left

    def expect(self, rate: float) -> None:
        """Begin with a clone of episodes that succeeded at this `rate`."""
        self.reset_success[...], self.rehearsed_success[...] = rate / 2, rate  # Noise lowers it.
        self.streak[...] = STREAK * (rate >= PROMISING)

    def windows(self, policy: Policy) -> Windows:
        return self._settings.windows(self._run, self.simulator, policy)

    def restart(self, ids: np.ndarray) -> None:
        self.rehearses[ids] = False
        super().restart(ids)

    def _reset(self, ids: np.ndarray) -> None:
        rng = self._run.rng
        self._seeds[ids] = rng.integers(2**62, size=len(ids))
        for each in ids[rng.random(len(ids)) < RETRIED_SHARE]:
            if (waiting := np.flatnonzero(self._failed[:, 1])).size:
                scene = self._failed[rng.choice(waiting)]
                self._seeds[each], self.is_new[each] = scene[0], False
                scene[1] -= 1
        self.rehearses[ids] = self.is_new[ids] & (rng.random(len(ids)) < REHEARSED_SHARE)
        self.simulator.reset(ids, self._seeds[ids])

    def _hold_steps(self) -> np.ndarray:
        return np.where(self.rehearses, self._demos.horizon, self._demos.hold)

    def _ended_in_new_scene(self, simulation: int, is_finished: bool) -> None:
        super()._ended_in_new_scene(simulation, is_finished)
        if self.rehearses[simulation]:
            self.streak[...] = self.streak + 1 if is_finished else 0
            self.rehearsed_success += REHEARSED_RATE_STEP * (is_finished - self.rehearsed_success)
            lapsed = self.succeeded[simulation] and not is_finished
            self.rehearsed_lapses += REHEARSED_RATE_STEP * (lapsed - self.rehearsed_lapses)
        if not is_finished:
            self.retry(self._seeds[simulation])

    def retry(self, seed: int) -> None:
        """The scene with the fewest tries left makes room."""
        self._failed[self._failed[:, 1].argmin()] = seed, RETRIES
