"""Exploring with noise that lasts long enough to change where an episode goes."""

import numpy as np

from demograft.learning.checkpoints import Stateful
from demograft.learning.curriculum.starts import RESET, Curriculum
from demograft.learning.success.agent import SuccessAgent
from demograft.policies.controller import Choice
from demograft.policies.network import mlp

CORRELATION = 0.7  # from one step to the next; independent noise mostly cancels itself
# Each episode's noise is the settings' times a factor from this range. Little noise suits a grasp,
# and more finds the way in a scene that no demonstration shows.
FACTORS = 0.5, 2.0
NOISELESS_SHARE = 0.25  # of the episodes from resets, which show how the policy does in use


class CorrelatedNoise(Stateful):
    """Acts as the `agent` does, with noise, in every one of the `curriculum`'s simulations."""

    checkpointed = ("_noise", "_level", "streak")
    always_samples = True

    def __init__(self, agent: SuccessAgent, curriculum: Curriculum, noise: float) -> None:
        self.output_size = agent.policy.output_size
        self.new_state, self.remember = agent.policy.new_state, agent.policy.remember
        self._agent, self._curriculum, self._typical = agent, curriculum, noise
        self._noise = np.zeros((curriculum.simulator.size, agent.normalizer.size))
        self._level = np.zeros(curriculum.simulator.size)
        self.streak = np.zeros((), np.int64)  # of the latest noiseless episodes, that succeeded

    def _restart(self, ids: np.ndarray, rng: np.random.Generator) -> None:
        for success in self._curriculum.succeeded[ids[self._level[ids] == 0]]:
            self.streak[...] = self.streak + 1 if success else 0
        self._noise[ids] = rng.standard_normal(self._noise[ids].shape)
        quiet = (rng.random(len(ids)) < NOISELESS_SHARE) & (self._curriculum.source[ids] == RESET)
        self._level[ids] = self._typical * rng.uniform(*FACTORS, len(ids)) * ~quiet

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        agent, normalizer = self._agent, self._agent.normalizer
        if (begun := np.flatnonzero(self._curriculum.simulator.age == 0)).size:
            self._restart(begun, rng)
        fresh = np.sqrt(1 - CORRELATION**2) * rng.standard_normal(self._noise.shape)
        self._noise[:] = CORRELATION * self._noise + fresh
        noise = self._level[:, None] * normalizer.noise_scale * self._noise
        action = normalizer.decode(mlp(agent.layers, agent.actor.offsets(window), "tanh") + noise)
        return Choice(action, action, action)
