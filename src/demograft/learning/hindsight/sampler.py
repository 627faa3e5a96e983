"""The hindsight sampler, which relabels steps as they are drawn and then computes their rewards."""

import numpy as np

from demograft.base import spaces
from demograft.learning.buffers.priorities import Priority
from demograft.learning.buffers.replay import NONE, Transitions
from demograft.learning.buffers.sampler import Sampler
from demograft.learning.hindsight.goal_reward import GoalReward
from demograft.learning.hindsight.relabelling import RelabelledSteps, Relabeller
from demograft.learning.off_policy.settings import SamplerSettings
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.simulation.goals.rules import GoalRules


class HindsightSampler(Sampler):
    def __init__(
        self, run: Run, settings: SamplerSettings, reward: RewardSum, priority: Priority
    ) -> None:
        super().__init__(run, settings, reward, priority)
        self._rules, self._options = GoalRules(run.task), settings.goal_settings
        self._goal_reward = GoalReward(self._rules, self._options)
        self.relabeller = Relabeller(self.buffer, run.task.spec, settings)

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

        return self.look_ahead(
            self.rewarded(rows, relabelled), np.where(resting, NONE, slots), following
        )

    def rewarded(self, rows: Transitions, relabelled: np.ndarray) -> Transitions:
        """Return `rows` with the rewards and terminations that belong to their present goals."""
        after = self.relabeller.newest(rows.next_observation)
        reward, ended = self._goal_reward(after, relabelled, self.run.simulator_steps)
        return self.reward(rows._replace(reward=reward, terminated=(rows.terminated != 0) | ended))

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
