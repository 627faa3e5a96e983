"""How much noise a clone can explore with.

Too little finds nothing better than the demonstrator, and too much wrecks a delicate gait. What
suits one task is several times too much for another, so it is measured.
"""

import math

import numpy as np

from demograft.learning.run import CURVE_SEED, Run
from demograft.learning.starts import DemoStates
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out

LEAST, MOST = 0.1, 0.8  # σ, where the bounds are ±1
TOLERATED_LOSS = 0.25  # of the return with the least noise
STATES, STEPS, HALVINGS = 32, 100, 4
STEPS_PER_STATE = STEPS * (HALVINGS + 1)


def tolerated_noise(run: Run, policy: Policy, states: DemoStates | None, count: int) -> float:
    """The σ at which `count` rollouts, from `states` or else resets, lose `TOLERATED_LOSS`."""
    ids = np.arange(count)
    simulator = run.simulator(count)
    starts = states.draw(run.rng, count) if states else None

    def earned(noise: float) -> float:
        policy.set_log_std(math.log(noise))
        if starts:
            simulator.restore(ids, starts, STEPS, run.rng)
        else:
            simulator.reset(ids, CURVE_SEED - 1 - ids)
            simulator.steps_left[:] = min(STEPS, simulator.limit)
        rewards = np.concatenate([s.outcome.reward for s in roll_out(simulator, policy, run.rng)])
        run.simulator_steps += len(rewards)
        return float(rewards.sum())

    quiet, low, high = earned(LEAST), LEAST, MOST
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        bearable = quiet - earned(middle) <= TOLERATED_LOSS * abs(quiet)
        low, high = (middle, high) if bearable else (low, middle)
    return math.sqrt(low * high)
