"""The simulations of an off-policy run, and the statistics of what they have shown."""

from collections.abc import Iterator

import numpy as np

from demograft.base import spaces
from demograft.learning.replay import Transitions
from demograft.learning.starts import Resets
from demograft.policies.policy import Choice, Policy
from demograft.rollouts.loop import Step, roll_out
from demograft.rollouts.windows import Windows


class Exploring(Policy):
    """`policy`, whose output is uniformly random in a `share` of the steps."""

    def __init__(self, policy: Policy, share: float) -> None:
        super().__init__(policy.task, policy.architecture, {})
        self._policy, self._share, self._bounds = policy, share, spaces.bounds(self.output_space)

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        if not self._share:
            return self._policy.act(window, rng)
        low, high = self._bounds
        output = rng.uniform(low, high, (len(window), len(low))).astype(np.float32)
        if self._share < 1:
            own = rng.random(len(window)) >= self._share
            output[own] = self._policy.act(window, rng).output[own]
        return Choice(output, output, self.to_actions(output, window))


class Simulations:
    def __init__(
        self, starts: Resets, policy: Policy, rng: np.random.Generator, every_state: bool = False
    ) -> None:
        self.restart, self._starts, self._rng = starts.restart, starts, rng
        starts.begin()
        self._windows, self._every_state = Windows(starts.simulator, policy), every_state
        self._playing: tuple[Policy, Iterator[Step]] | None = None

    def step(self, policy: Policy) -> tuple[Step, Transitions]:
        """Of every simulation. A rollout is kept going, since its first step saves the states."""
        if self._playing is None or self._playing[0] is not policy:
            simulator, kept = self._starts.simulator, (self._every_state, self._windows)
            self._playing = policy, roll_out(simulator, policy, self._rng, None, *kept)
        step = next(self._playing[1])
        seen, reward, terminated, *_ = step.outcome
        following = np.hstack([step.window[:, seen.shape[1] :], seen])
        return step, Transitions(step.window, step.choice.output, reward, following, terminated)

    def memory(self) -> dict[str, np.ndarray]:
        return {"windows": self._windows.seen} | self._starts.memory()


class Moments:
    """The mean and standard deviation of each column of all rows so far."""

    def __init__(self, width: int) -> None:
        self.sums = np.zeros((3, width))  # of 1, the values and their squares

    def add(self, rows: np.ndarray) -> None:
        rows = rows.astype(np.float64)
        self.sums += np.sum([np.ones_like(rows), rows, rows * rows], axis=1)

    def __call__(self) -> tuple[np.ndarray, np.ndarray]:
        mean, square = self.sums[1:] / self.sums[0].clip(1)
        return mean, np.sqrt((square - mean**2).clip(0))
