"""What an off-policy run learns from: its simulations, and the replay that they write to."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from demograft.base import spaces
from demograft.gait.rewards import DEFAULT
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.filling import stored_episodes
from demograft.learning.off_policy.rewards import GaitCredit, TrainingReward
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.off_policy.simulations import Moments, Simulations
from demograft.learning.replay import NONE, Replay, Transitions, require_memory
from demograft.learning.run import Memory, Run
from demograft.learning.starts import Resets
from demograft.policies.policy import Policy

ROWS_AT_ONCE = 2**13  # are drawn together, since a NumPy call on one batch costs more than its work


class Source(Protocol):
    """What the loop needs of a run's experience."""

    filled: int  # rows that came from tables

    def step(self, policy: Policy) -> None:
        """Step every simulation, store what happened, and begin again where an episode ended."""

    def batches(self, agent: Agent[Any], updates: range) -> Iterator[Batch]:
        """One for each of these updates, which is made before the next is asked for."""

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation for the policy's inputs."""

    def memory(self) -> Memory: ...


def chunks(count: int, batch_size: int) -> Iterator[int]:
    """How many of `count` batches to draw each time."""
    at_once = max(1, ROWS_AT_ONCE // batch_size)
    return (min(at_once, count - first) for first in range(0, count, at_once))


class Experience:
    def __init__(self, run: Run, settings: OffPolicySettings, policy: Policy) -> None:
        task, size = run.task, settings.simulations
        self._width, self.reward = task.spec.observation_size, TrainingReward(task, settings)
        if DEFAULT not in settings.rewards:
            run.given.discard("task reward")
        stored = list(stored_episodes(run, settings, policy, self.reward))
        self.filled = sum(len(each.ages) for each in stored)
        capacity = min(settings.buffer_size, self.filled + max(settings.steps, size))
        widths = policy.window_size, spaces.width(policy.output_space)
        state_widths = task.state_widths if settings.value_bias_states else {}
        require_memory(capacity * (8 * widths[0] + 4 * widths[1] + 8 * sum(state_widths.values())))
        self.replay, self._moments = Replay(*widths, capacity), Moments(self._width)
        # Before each transition that was simulated here, by slot.
        self.states = {name: np.zeros((capacity, width)) for name, width in state_widths.items()}
        for transitions, ages, _ in stored:
            before = self.replay.added + np.arange(len(ages)) - 1
            self._store(transitions, np.where(ages > 0, before, NONE))

        starts = Resets(run.simulator(size), run.rng, settings.episode_steps)
        self._simulations = Simulations(starts, policy, run.rng, bool(self.states))
        self._latest = np.full(size, NONE)  # the number of each simulation's last transition
        longest = settings.longest_episode(task)
        self._gait = (
            GaitCredit(self.reward, self.replay, size, longest) if self.reward.terms else None
        )

    def step(self, policy: Policy) -> None:
        step, transitions = self._simulations.step(policy)
        terminated = transitions.terminated | (self._gait.watch(step) if self._gait else False)
        reward = self.reward.immediate(transitions.reward)
        transitions = transitions._replace(reward=reward, terminated=terminated)
        self._latest[:] = self._store(transitions, np.where(step.age > 0, self._latest, NONE))
        for name, kept in self.states.items():
            kept[self._latest % len(kept)] = step.state[name]
        if self._gait:
            self._gait.pay(step.age, self._latest)
        if (ended := step.ids[terminated | step.outcome.truncated]).size:
            self._simulations.restart(ended)

    def _store(self, transitions: Transitions, previous: np.ndarray) -> np.ndarray:
        self._moments.add(transitions.observation[:, -self._width :])
        return self.replay.add(transitions, previous)

    def batches(self, agent: Agent[Any], updates: range) -> Iterator[Batch]:
        settings = agent.settings
        for count in chunks(len(updates), settings.batch_size):
            slots = agent.rng.integers(len(self.replay), size=count * settings.batch_size)
            yield from agent.batches(
                *self.replay.ahead(slots, settings.n_step, settings.gamma), count
            )

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        return self._moments()

    def memory(self) -> Memory:
        own = {"sums": self._moments.sums, "latest": self._latest}
        own |= {f"states.{name}": each for name, each in self.states.items()}
        gait = self._gait.memory() if self._gait else {}
        return own | gait | self.replay.memory() | self._simulations.memory()
