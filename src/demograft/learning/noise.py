"""How much noise a clone can explore with.

Too little finds nothing better than the demonstrator, and too much wrecks a delicate gait. What
suits one task is several times too much for another, so it is measured.
"""

import math

import numpy as np

from demograft.learning.run import Run
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out
from demograft.trajectories.schema import Rows

LEAST, MOST = 0.1, 0.8  # σ, where the bounds are ±1
TOLERATED_LOSS = 0.25  # of the return with the least noise
STATES, STEPS, HALVINGS = 32, 100, 4
STEPS_PER_STATE = STEPS * (HALVINGS + 1)


def tolerated_noise(run: Run, policy: Policy, states: Rows) -> float:
    """The σ at which short rollouts of `policy` from `states` lose `TOLERATED_LOSS`."""
    ids = np.arange(len(states["qpos"]))
    simulator = run.task.restorable(len(ids), run.threads)

    def earned(noise: float) -> float:
        policy.set_log_std(math.log(noise))
        simulator.restore(ids, states["qpos"], states["qvel"], STEPS)
        rewards = np.concatenate([s.outcome.reward for s in roll_out(simulator, policy, run.rng)])
        run.simulator_steps += len(rewards)
        return float(rewards.sum())

    quiet, low, high = earned(LEAST), LEAST, MOST
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        bearable = quiet - earned(middle) <= TOLERATED_LOSS * abs(quiet)
        low, high = (middle, high) if bearable else (low, middle)
    return math.sqrt(low * high)
