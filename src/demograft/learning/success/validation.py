"""Testing the policy in new scenes, for the guard and for being solved.

No test's time or size depends on `steps`, so a longer run begins as a shorter one did.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from demograft.learning.checkpoints import Stateful
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.guard import (
    EPISODES_AT_ONCE,
    VALIDATION_SEED,
    Guard,
    GuardSettings,
    Validation,
)
from demograft.learning.run import Run
from demograft.learning.success.attempts import STREAK, Attempts
from demograft.learning.success.episodes import Episode, Recorder
from demograft.learning.success.real_arm import RealArmKeys
from demograft.learning.success.sampler import NEGLIGIBLE_COST, SuccessExperience
from demograft.policies.controller import Controller
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out

PAIRED_EPISODES, MOST_CHECKS = 32, 32
# A policy that succeeds 90% of the time passes this test once in 500 tries, and at 95% once in 8.
SOLVED_EPISODES, SOLVED_FAILURES = 100, 2
COST_STEPS, CHEAPER = 15_000, 0.95  # It is not solved while its costs fall so in so many steps.


class TestedKeys(RealArmKeys):
    stop_when_solved: bool = True  # end once it fails in at most two of 100 new episodes


class TestedSettings(TestedKeys, GuardSettings):
    """What validation reads."""


class SuccessValidation(Validation):
    """An episode's result is whether it ends in success."""

    def __init__(self, run: Run, settings: TestedSettings, demos: SuccessfulDemos) -> None:
        super().__init__(run, settings, demos.horizon, PAIRED_EPISODES, checks=0)
        self._settings, self._signal = settings, demos.signal
        self._recorder = Recorder(self.simulator, demos.signal, self.length)
        self.simulator.limit = self.length
        self.played: list[Episode] = []  # those of the latest call of `results`
        # The first check plays the clone too. Each later one comes after twice as many steps.
        self.check_steps = EPISODES_AT_ONCE * self.length
        self.first_check = 2 * self.check_steps / (settings.validation_share or np.nan)
        final = self.schedule.final_steps + self.check_steps * (settings.steps > self.first_check)
        self.schedule = replace(
            self.schedule, each=EPISODES_AT_ONCE, checks=MOST_CHECKS, final_steps=int(final)
        )

    def roll_out(self, policy: Controller, rng: np.random.Generator | None) -> Iterator[Step]:
        windows = self._settings.windows(self._run, self.simulator, policy)
        return roll_out(self.simulator, policy, rng, windows=windows)

    def record(self, steps: Iterable[tuple[Step, np.ndarray]]) -> list[Episode]:
        """Play one episode in each running simulation, outside any test."""
        episodes = list(self._recorder.in_order(steps))
        self._run.simulator_steps += sum(len(each.reward) for each in episodes)
        return episodes

    def score(self, steps: Iterator[Step], episodes: int) -> np.ndarray:
        self.played = list(self._recorder.in_order((each, each.choice.output) for each in steps))
        return np.array([each.is_finished for each in self.played], np.float64)


class Referee(Stateful):
    """Holds the tests that are due between two rounds, and adds their episodes to the
    `experience`."""

    checkpointed = ("guard", "_earlier_cost")

    def __init__(
        self,
        run: Run,
        settings: TestedSettings,
        validation: SuccessValidation,
        guard: Guard | None,
        attempts: Attempts,
        experience: SuccessExperience,
    ) -> None:
        self._run, self._settings, self._validation = run, settings, validation
        self.guard, self._attempts, self._experience = guard, attempts, experience
        self._earlier_cost = np.array([0, np.inf])  # the step at which it was noted, and its value
        self.final_steps = guard.schedule.final_steps if guard else 0

    def is_solved(self, policy: Policy) -> bool:
        run, validation, guard = self._run, self._validation, self.guard
        doublings = max(0, guard.checks_done - 1) if guard else 0
        is_checked = guard and run.simulator_steps >= validation.first_check * 2**doublings
        is_tested = self._settings.stop_when_solved and bool(self._attempts.streak >= STREAK)
        is_tested = is_tested and self._costs_have_settled()
        needed = SOLVED_EPISODES * validation.length if is_tested else 2 * validation.check_steps
        if not (is_tested or is_checked):
            return False
        if needed + self.final_steps > validation.steps_left:
            run.keep_for_more_steps()
            return False
        if is_tested:
            return self._passes(policy)
        assert guard is not None
        guard.check()
        return False

    def _costs_have_settled(self) -> bool:
        (noted, earlier), cost = self._earlier_cost, self._experience.cost
        is_due = self._run.simulator_steps >= noted + COST_STEPS
        if is_due and cost < CHEAPER * earlier:
            self._earlier_cost[:] = self._run.simulator_steps, cost
        return bool(cost <= NEGLIGIBLE_COST or (is_due and cost >= CHEAPER * earlier))

    def final_policy(self, policy: Policy) -> Policy:
        """A policy that is solved cannot be much below its clone."""
        return self.guard.final_policy(self._run.summary["solved"]) if self.guard else policy

    def _passes(self, policy: Policy) -> bool:
        """Test `policy` in new scenes until it has failed too often."""
        run, validation = self._run, self._validation
        first, failures = run.simulator_steps, 0
        self._attempts.streak[...] = 0
        for start, ids in validation.simulator.turns(SOLVED_EPISODES):
            for place in np.flatnonzero(validation.results(policy, len(ids), first + start) == 0):
                self._attempts.retry(VALIDATION_SEED + first + start + int(place))
                failures += 1
            for episode in validation.played:
                self._experience.add_episode(episode)
            if failures > SOLVED_FAILURES:
                return False
        verdict = (
            f"Solved after {run.simulator_steps:,} steps: it was finished at the end of "
            f"{SOLVED_EPISODES - failures} of {SOLVED_EPISODES} new scenes."
        )
        run.summary |= {"solved": True, "verdict": verdict}
        return True
