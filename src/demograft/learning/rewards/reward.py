"""The interface of a reward term, and the weighted sum of terms that a learner trains on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from demograft.base.schedule import Points, value_at
from demograft.gait.tracking import GaitTracker
from demograft.learning.buffers.replay import Transitions
from demograft.learning.checkpoints import Stateful
from demograft.learning.run import Run
from demograft.policies.policy import Policy

Reward = Callable[[Transitions], np.ndarray]  # pays each of a batch of transitions
Draw = Callable[[int], Transitions]  # returns that many transitions, drawn at random


class LearnedReward(Stateful):
    """A `Reward` that learns as the run goes on."""

    def __call__(self, rows: Transitions) -> np.ndarray:
        raise NotImplementedError

    def observe(self, rows: Transitions) -> None:
        """Take note of steps that have just been stored."""

    def update(self, agent: Draw, demos: Draw | None) -> dict[str, float]:
        """Learn, and return metrics. `demos` is given where they have a buffer of their own."""
        raise NotImplementedError


class Term(NamedTuple):
    reward: Reward
    weight: float | Points
    # A stationary term always pays a transition the same, so it is stored with the transition.
    # Any other term is computed whenever the transition is used.
    stationary: bool = False


def task_reward(rows: Transitions) -> np.ndarray:
    return rows.reward


def in_task_terms(rows: Transitions, policy: Policy | None) -> tuple[np.ndarray, ...]:
    """Return the observation, action and next observation as the task knows them. `policy` may be
    None where it has neither a window of observations nor impedance actions."""
    if policy is None:
        return rows.observation, rows.action, rows.next_observation
    width, action = policy.task.observation_size, policy.to_actions(rows.action, rows.observation)
    return rows.observation[:, -width:], action, rows.next_observation[:, -width:]


class RewardSum(Stateful):
    """A weighted sum of terms. Gait terms are held apart, since they are only known later."""

    checkpointed = ("learned", "gait")

    def __init__(self, run: Run, terms: list[Term], gait: GaitTracker | None = None) -> None:
        self._run, self.terms, self.gait = run, terms, gait
        self.separate: Term | None = None  # a term with critics of its own, which is not added

    @property
    def learned(self) -> list[LearnedReward]:
        return [term.reward for term in self.terms if isinstance(term.reward, LearnedReward)]

    def weight(self, term: Term) -> float:
        steps = self._run.simulator_steps
        return value_at(term.weight, steps) if isinstance(term.weight, list) else term.weight

    def __call__(self, rows: Transitions) -> Transitions:
        """Return `rows` with the sum of all but the gait terms as their reward."""
        return self.add_changing(self.stationary(rows))

    def stationary(self, rows: Transitions) -> Transitions:
        """Return `rows` with the sum of the stationary terms in the place of the task's reward."""
        paid = (self.weight(term) * term.reward(rows) for term in self.terms if term.stationary)
        return rows._replace(reward=sum(paid, np.zeros(len(rows.reward), np.float32)))

    def add_changing(self, rows: Transitions) -> Transitions:
        """Return `rows` with the other terms added. With a `separate` term, rewards are (n, 2)."""
        total = rows.reward
        for term in self.terms:
            if term.weight and not term.stationary and term is not self.separate:
                total = total + self.weight(term) * term.reward(rows)
        if self.separate:
            total = np.stack([total, self.separate.reward(rows)], axis=1)
        return rows._replace(reward=total)

    def with_gait(self, paid: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Add any gait terms to what the last steps of an episode were `paid`, up to the step at
        which a term ends it. `seen` holds the observation after every step of that episode."""
        if not self.gait:
            return paid
        terms = self.gait.of_episode(seen)[len(seen) - len(paid) :]
        return paid[: len(terms)] + terms

    def update(self, agent: Draw, demos: Draw | None = None) -> None:
        for reward in self.learned:
            self._run.metrics |= reward.update(agent, demos)
