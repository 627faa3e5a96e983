"""Exploring with noise that lasts long enough to change where an episode goes."""

import numpy as np

from demograft.learning.checkpoints import Stateful
from demograft.learning.success.agent import SuccessAgent
from demograft.learning.success.attempts import Attempts
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.policies.controller import Choice
from demograft.policies.network import mlp

CORRELATION = 0.7  # from one step to the next; independent noise mostly cancels itself
# Each episode's noise is the settings' times a factor from this range. Little noise suits a grasp,
# and more finds the way in a scene that no demonstration shows.
FACTORS = 0.5, 2.0


class CorrelatedNoise(Stateful):
    """The noise of each of `size` simulations, on the features of its actions."""

    checkpointed = ("_noise", "_level")

    def __init__(self, normalizer: ActionNormalizer, size: int) -> None:
        self._normalizer = normalizer
        self._noise, self._level = np.zeros((size, normalizer.size)), np.zeros(size)

    def restart(self, ids: np.ndarray, typical: np.ndarray, rng: np.random.Generator) -> None:
        self._noise[ids] = rng.standard_normal(self._noise[ids].shape)
        self._level[ids] = typical * rng.uniform(*FACTORS, len(ids))

    def choose(self, ids: np.ndarray, meant: np.ndarray, rng: np.random.Generator) -> Choice:
        """The choice's `sample` is the action that was meant."""
        fresh = np.sqrt(1 - CORRELATION**2) * rng.standard_normal(meant.shape)
        self._noise[ids] = CORRELATION * self._noise[ids] + fresh
        noise = self._level[ids, None] * self._normalizer.noise_scale * self._noise[ids]
        meant, action = np.split(self._normalizer.decode(np.vstack([meant, meant + noise])), 2)
        return Choice(meant, action, action)


class Explorer(Stateful):
    """Acts as the `agent` does, with noise, in every simulation of the `attempts`."""

    checkpointed = ("_noise",)
    always_samples = True

    def __init__(self, agent: SuccessAgent, attempts: Attempts, noise: float) -> None:
        self.output_size = agent.policy.output_size
        self.new_state, self.remember = agent.policy.new_state, agent.policy.remember
        self._agent, self._attempts, self._typical = agent, attempts, noise
        self._noise = CorrelatedNoise(agent.normalizer, attempts.simulator.size)

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        agent, attempts = self._agent, self._attempts
        if (begun := np.flatnonzero(attempts.simulator.age == 0)).size:
            self._noise.restart(begun, self._typical * ~attempts.rehearses[begun], rng)
        meant = mlp(agent.layers, agent.actor.offsets(window), "tanh")
        return self._noise.choose(np.arange(len(window)), meant, rng)
