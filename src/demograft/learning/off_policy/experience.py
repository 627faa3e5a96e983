"""The simulations of an off-policy run, and the replay that they write to."""

from collections.abc import Iterator

import numpy as np
import psutil

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.gait.rewards import DEFAULT
from demograft.learning.off_policy.filling import stored_episodes
from demograft.learning.off_policy.rewards import GaitCredit, TrainingReward
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.replay import NONE, Replay, Transitions
from demograft.learning.run import Run
from demograft.learning.starts import Resets
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out
from demograft.rollouts.windows import Windows

COPIES = 3  # of the replay, which a checkpoint holds in memory for a moment


class Experience:
    def __init__(self, run: Run, settings: OffPolicySettings, policy: Policy) -> None:
        task, size, self._rng = run.task, settings.simulations, run.rng
        self._width, self.reward = task.spec.observation_size, TrainingReward(task, settings)
        if DEFAULT not in settings.rewards:
            run.given.discard("task reward")
        stored = list(stored_episodes(run, settings, policy, self.reward))
        self.filled = sum(len(ages) for _, ages in stored)
        capacity = min(settings.buffer_size, self.filled + max(settings.steps, size))
        widths = policy.window_size, spaces.width(policy.output_space)
        state_widths = task.state_widths if settings.value_bias_states else {}
        _require_memory(capacity * (8 * widths[0] + 4 * widths[1] + 8 * sum(state_widths.values())))
        self.replay = Replay(*widths, capacity)
        # Before each transition that was simulated here, by slot.
        self.states = {name: np.zeros((capacity, width)) for name, width in state_widths.items()}
        self._sums = np.zeros((3, self._width))  # of 1, the observations and their squares
        for transitions, ages in stored:
            before = self.replay.added + np.arange(len(ages)) - 1
            self._store(transitions, np.where(ages > 0, before, NONE))

        self._starts = Resets(task.simulator(size, run.threads), run.rng)
        self._starts.begin()
        self._windows = Windows(self._starts.simulator, policy)
        self._latest = np.full(size, NONE)  # the number of each simulation's last transition
        longest = min(task.spec.step_limit, settings.steps // size + 1)
        self._gait = (
            GaitCredit(self.reward, self.replay, size, longest) if self.reward.terms else None
        )
        self._playing: tuple[Policy, Iterator[Step]] | None = None

    def step(self, policy: Policy) -> None:
        """Step every simulation, store the transitions, and begin again where an episode ended."""
        step = self._next_step(policy)
        outcome = step.outcome
        stopped = self._gait.watch(step) if self._gait else False
        terminated = outcome.terminated | stopped
        following = np.hstack([step.window[:, self._width :], outcome.observation])
        reward = self.reward.immediate(outcome.reward)
        transitions = Transitions(step.window, step.choice.output, reward, following, terminated)
        self._latest[:] = self._store(transitions, np.where(step.age > 0, self._latest, NONE))
        for name, kept in self.states.items():
            kept[self._latest % len(kept)] = step.state[name]
        if self._gait:
            self._gait.pay(step.age, self._latest)
        if (ended := step.ids[terminated | outcome.truncated]).size:
            self._starts.restart(ended)

    def _next_step(self, policy: Policy) -> Step:
        """A rollout is kept going, since its first step always saves the states."""
        if self._playing is None or self._playing[0] is not policy:
            every_state, simulator = bool(self.states), self._starts.simulator
            steps = roll_out(simulator, policy, self._rng, None, every_state, self._windows)
            self._playing = policy, steps
        return next(self._playing[1])

    def _store(self, transitions: Transitions, previous: np.ndarray) -> np.ndarray:
        seen = transitions.observation[:, -self._width :].astype(np.float64)
        self._sums += np.sum([np.ones_like(seen), seen, seen * seen], axis=1)
        return self.replay.add(transitions, previous)

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of all observations so far."""
        mean, square = self._sums[1:] / self._sums[0].clip(1)
        return mean, np.sqrt((square - mean**2).clip(0))

    def memory(self) -> dict[str, np.ndarray]:
        own = {"sums": self._sums, "windows": self._windows.seen, "latest": self._latest}
        own |= {f"states.{name}": each for name, each in self.states.items()}
        gait = self._gait.memory() if self._gait else {}
        return own | gait | self.replay.memory() | self._starts.memory()


def _require_memory(size: int) -> None:
    if COPIES * size > (total := psutil.virtual_memory().total):
        raise DemograftError(
            f"buffer_size: this replay needs {COPIES * size / 1e9:,.1f} GB with its checkpoints, "
            f"and the machine has {total / 1e9:,.1f}. Lower it."
        )
