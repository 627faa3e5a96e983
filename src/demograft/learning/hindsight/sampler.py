"""The hindsight sampler, which relabels steps as they are drawn and then computes their rewards."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from demograft.base import spaces
from demograft.base.goals import goal_columns
from demograft.base.schedule import value_at
from demograft.base.spec import TaskSpec
from demograft.learning.buffers.replay import NONE, ReplayBuffer, Transitions
from demograft.learning.buffers.sampler import Priority, Sampler
from demograft.learning.hindsight.settings import NORMS, StrategySettings
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.policies.encoders import Encoder
from demograft.simulation.goal_rules import GoalRules
from demograft.simulation.user_code import import_function
from demograft.simulation.user_reward import for_each_row

EXACTLY = 1e-6  # the distance within which a goal is met exactly


class RelabelledSteps(NamedTuple):
    slots: np.ndarray
    relabelled: np.ndarray  # which of the steps have a new goal
    goals: np.ndarray  # the new goals, which mean nothing in the other rows


class Relabeller:
    """Gives stored steps, as their goal, what another step of their episode achieved."""

    def __init__(
        self, buffer: ReplayBuffer, task: TaskSpec, settings: StrategySettings, seq_len: int = 1
    ) -> None:
        self._buffer, self._settings, self._seq_len = buffer, settings, seq_len
        self.columns, self._width = goal_columns(task), task.observation_size

    def newest(self, window: np.ndarray) -> np.ndarray:
        return window[..., -self._width :]

    def choose(self, slots: np.ndarray, rng: np.random.Generator) -> RelabelledSteps:
        """Choose new goals for a share k / (k + 1) of these steps."""
        buffer, settings = self._buffer, self._settings
        numbers, k = buffer.numbers(slots), settings.replay_k * (settings.strategy != "none")
        relabelled = rng.random(len(slots)) < k / (k + 1)
        first, reached = buffer.bounds(slots)
        if settings.draws_goal_first:
            earlier = rng.integers(first, numbers, endpoint=True)
            slots, reached = np.where(relabelled, earlier % buffer.capacity, slots), numbers
        elif settings.strategy != "final":
            earliest = numbers if settings.strategy == "future" else first
            reached = rng.integers(earliest, reached, endpoint=True)
        achieved = self.newest(buffer.arrays.next_observation)[:, self.columns.achieved]
        return RelabelledSteps(slots, relabelled, achieved[reached % buffer.capacity])

    def transitions(self, steps: RelabelledSteps) -> Transitions:
        """Return the steps' transitions, with the new goals in every observation."""
        rows = self._buffer[steps.slots]
        for window in (rows.observation, rows.next_observation):
            self.set_goals(window, steps.relabelled, steps.goals[steps.relabelled])
        return rows

    def set_goals(self, window: np.ndarray, rows: np.ndarray, goals: np.ndarray) -> None:
        steps = window[:, -self._seq_len * self._width :].reshape(-1, self._seq_len, self._width)
        steps[rows, :, self.columns.desired] = goals[:, None]


class HindsightSampler(Sampler):
    def __init__(
        self, run: Run, settings: OffPolicySettings, reward: RewardSum, priority: Priority
    ) -> None:
        super().__init__(run, settings, reward, priority)
        self._rules, self._options = GoalRules(run.task), settings.goal_settings[0]
        name = self._options.distance
        self._distance = None if name in NORMS else import_function(name, Path())
        seq_len = settings.architecture().get("encoder", Encoder()).seq_len
        self.relabeller = Relabeller(self.buffer, run.task.spec, settings, seq_len)

    def add_episodes(self, rows: Transitions, ages: np.ndarray) -> tuple[np.ndarray, Transitions]:
        """A termination that the goal caused is not stored, since it changes with the goal."""
        ends, (achieved, desired, _) = np.flatnonzero(rows.terminated), self._rules.columns
        if ends.size:
            after = self.relabeller.newest(rows.next_observation[ends])
            rows.terminated[ends] = ~self._rules.terminated(after[:, achieved], after[:, desired])
        slots = self.buffer.add_episodes(rows, ages)
        return slots, self.relabeller.transitions(self.relabeller.choose(slots, self.run.rng))

    def choose_goals(self, slots: np.ndarray) -> RelabelledSteps:
        """Relabel these steps, and move a share of the new goals a little."""
        options, rng = self._options, self.run.rng
        steps = self.relabeller.choose(slots, rng)
        if options.nearby_probability:
            moved = rng.random(len(slots)) < options.nearby_probability
            if options.perturb_to_feasible and self._rules.grid:
                steps.goals[moved] = self._rules.grid.anywhere_in_cell(steps.goals[moved], rng)
            else:
                steps.goals[moved] = rng.normal(steps.goals[moved], options.perturb_scale)
        return steps

    def single_steps(self, slots: np.ndarray) -> Transitions:
        return self.relabeller.transitions(self.choose_goals(slots))

    def transitions(self, slots: np.ndarray) -> tuple[Transitions, np.ndarray]:
        """All steps of one transition have the same goal."""
        slots, relabelled, goals = steps = self.choose_goals(slots)
        rows = self.relabeller.transitions(steps)
        resting = self._rest_at_goal(rows)

        def following(places: np.ndarray, later: np.ndarray) -> Transitions:
            steps = RelabelledSteps(later, relabelled[places], goals[places])
            return self.rewarded(self.relabeller.transitions(steps), steps.relabelled)

        rows = self.rewarded(rows, relabelled)
        return self.look_ahead(rows, np.where(resting, NONE, slots), following)

    def rewarded(self, rows: Transitions, relabelled: np.ndarray) -> Transitions:
        """Return `rows` with the rewards and terminations that belong to their present goals."""
        reward, ended = self._goal_reward(self.relabeller.newest(rows.next_observation), relabelled)
        return self.reward(rows._replace(reward=reward, terminated=(rows.terminated != 0) | ended))

    def _goal_reward(self, after: np.ndarray, relabelled: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each reward, and whether the goal ends the episode, from the next observations."""
        rules, settings = self._rules, self._options
        goals = after[:, rules.columns.achieved], after[:, rules.columns.desired]
        if settings.goal_reward == "environment":
            return settings.goal_weight * rules.reward(*goals), rules.terminated(*goals)
        if self._distance:
            distance = for_each_row(self._distance, settings.distance, *goals)
        else:
            distance = np.linalg.norm(goals[1] - goals[0], NORMS[settings.distance], axis=1)
        possible = rules.feasible(goals[1]) if settings.feasible_only else True
        if settings.goal_reward == "threshold":
            threshold = value_at(settings.threshold, self.run.simulator_steps)
            reached = possible & (distance <= threshold)
            return settings.goal_weight * (reached - 1.0), rules.terminated(*goals)
        exact = relabelled & (not settings.with_termination)
        reached = possible & (distance < np.where(exact, EXACTLY, settings.terminal_eps))
        return settings.goal_weight * reached - settings.distance_weight * distance, reached

    def _rest_at_goal(self, rows: Transitions) -> np.ndarray:
        """Turn some rows into a step that does nothing at its goal, and say which."""
        if not (share := self._options.zero_action_probability):
            return np.zeros(len(rows.action), bool)
        resting = self.run.rng.random(len(rows.action)) < share
        here = self.relabeller.newest(rows.observation)[resting, self._rules.columns.achieved]
        self.relabeller.set_goals(rows.observation, resting, here)
        rows.next_observation[resting], rows.terminated[resting] = rows.observation[resting], 0
        rows.action[resting] = np.clip(0, *spaces.bounds(self.run.task.spec.actions))
        return resting
