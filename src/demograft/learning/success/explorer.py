"""Playing the training episodes, with noise that lasts long enough to change where they go."""

import numpy as np

from demograft.learning.buffers.replay import allocate
from demograft.learning.checkpoints import Stateful
from demograft.learning.success.curriculum import RESET, Curriculum
from demograft.learning.success.features import ActionFeatures
from demograft.learning.success.replay import Episodes
from demograft.learning.success.settings import Plan
from demograft.learning.success.signal import SuccessSignal
from demograft.policies.network import mlp
from demograft.policies.policy import Policy

NOISE_CORRELATION = 0.7  # from one step to the next; independent noise mostly cancels itself
HOLD_STEPS = 20  # an episode goes on this long after its first success, so that it learns to stay
# Each episode's noise is the plan's times a factor from this range. Little noise suits a grasp, and
# more finds the way in a scene that no demonstration shows.
NOISE_FACTORS = 0.5, 2.0
NOISELESS_SHARE = 0.25  # of the episodes from resets, which show how the policy does in use


class Explorer(Stateful):
    """Steps the curriculum's simulations, and gives their episodes as those end."""

    checkpointed = ("curriculum", "_steps", "_noise", "_level", "_succeeded", "streak")

    def __init__(
        self,
        plan: Plan,
        signal: SuccessSignal,
        curriculum: Curriculum,
        policy: Policy,
        features: ActionFeatures,
        rng: np.random.Generator,
    ) -> None:
        """`policy` is used only to normalise the observations."""
        self._plan, self._signal, self.curriculum = plan, signal, curriculum
        self._normalise, self._features, self._rng = policy.normalise, features, rng
        self._simulator = curriculum.simulator
        self._ids, limit = np.arange(self._simulator.size), self._simulator.limit
        longest = min(limit, max(plan.reset_steps, plan.branch_steps or 0) + HOLD_STEPS)
        # The steps of the episodes under way. The place of the reward holds their success.
        self._steps = allocate((len(self._ids), longest), policy.input_size, features.size)
        self._noise = np.zeros((len(self._ids), features.size))
        self._level, self._succeeded = np.zeros(len(self._ids)), np.zeros(len(self._ids), bool)
        self.streak = np.zeros((), np.int64)  # of the latest noiseless episodes, that succeeded
        self._restart(self._ids)

    def _restart(self, ids: np.ndarray) -> None:
        self.curriculum.restart(ids)
        left = self._simulator.steps_left
        left[ids] = left[ids].clip(max=self._simulator.limit)
        self._noise[ids] = self._rng.standard_normal((len(ids), self._features.size))
        quiet = self._rng.random(len(ids)) < NOISELESS_SHARE
        quiet &= self.curriculum.source[ids] == RESET
        self._level[ids] = self._plan.noise * self._rng.uniform(*NOISE_FACTORS, len(ids)) * ~quiet
        self._succeeded[ids] = False

    def play(self, layers: dict[str, np.ndarray], steps: int) -> list[Episodes]:
        """Take this many steps in every simulation, with the actor that has these `layers`."""
        return [ended for _ in range(steps) if (ended := self._step(layers))]

    def _step(self, layers: dict[str, np.ndarray]) -> Episodes | None:
        simulator, features, ids = self._simulator, self._features, self._ids
        fresh = np.sqrt(1 - NOISE_CORRELATION**2) * self._rng.standard_normal(self._noise.shape)
        self._noise[:] = NOISE_CORRELATION * self._noise + fresh
        noise = self._level[:, None] * features.noise_scale * self._noise
        seen, age = self._normalise(simulator.observation), simulator.age.copy()
        action = features.decode(mlp(layers, seen, "tanh") + noise)
        outcome = simulator.step(ids, action)
        succeeds = self._signal.of_step(outcome.reward, outcome.success)
        following = self._normalise(outcome.observation)
        step = seen, features.encode(action), succeeds, following, outcome.terminated
        for kept, values in zip(self._steps, step):
            kept[ids, age] = values

        holds = succeeds & ~self._succeeded & (simulator.steps_left > 0)
        simulator.steps_left[holds] = np.minimum(HOLD_STEPS, simulator.limit - simulator.age[holds])
        self._succeeded |= succeeds
        if not (ended := np.flatnonzero(simulator.steps_left == 0)).size:
            return None
        ages = np.concatenate([np.arange(length) for length in simulator.age[ended]])
        rows = self._steps.take((np.repeat(ended, simulator.age[ended]), ages))
        self.curriculum.record(ended, self._succeeded[ended])
        for success in self._succeeded[ended[self._level[ended] == 0]]:
            self.streak[...] = self.streak + 1 if success else 0
        self._restart(ended)
        ending = rows.next_observation, rows.reward > 0, rows.terminated > 0
        return Episodes(ages, rows.observation, rows.action, rows.action, *ending)
