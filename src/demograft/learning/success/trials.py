"""What validation episodes decide under the success objective."""

import numpy as np

from demograft.learning.guard import Validation
from demograft.learning.success.signal import SuccessSignal
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step

# A policy that succeeds 95% of the time passes this test once in a hundred tries.
SOLVED_EPISODES, SOLVED_FAILURES = 128, 1


class Trials:
    """Noiseless episodes from resets, each of which ends at its first success."""

    def __init__(self, validation: Validation, signal: SuccessSignal) -> None:
        self._validation, self._signal = validation, signal

    def _succeeds(self, step: Step) -> np.ndarray:
        succeeds = self._signal.of_step(step.outcome.reward, step.outcome.success)
        self._validation.simulator.steps_left[step.ids[succeeds]] = 0
        return succeeds

    def successes(self, policy: Policy, episodes: int) -> np.ndarray:
        return np.concatenate(list(self._validation.totals(policy, episodes, self._succeeds)))

    def is_solved(self, policy: Policy, first: int) -> bool:
        """Test `policy` in new scenes, from episode `first` on, until it has failed too often."""
        failures = 0
        for batch in self._validation.totals(policy, SOLVED_EPISODES, self._succeeds, first):
            if (failures := failures + int((batch == 0).sum())) > SOLVED_FAILURES:
                return False
        return True
