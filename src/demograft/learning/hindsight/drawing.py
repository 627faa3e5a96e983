"""From stored steps to the transitions that a hindsight learner is shown."""

import numpy as np

from demograft.base import spaces
from demograft.learning.hindsight.episodes import Aims, Episodes
from demograft.learning.hindsight.rewards import Rewards
from demograft.learning.hindsight.settings import HERSettings
from demograft.learning.replay import Transitions
from demograft.learning.run import Run
from demograft.simulation.goals.maze import Grid


class Drawing:
    def __init__(
        self, run: Run, settings: HERSettings, rewards: Rewards, grid: Grid | None
    ) -> None:
        self._run, self._settings, self._rewards, self._grid = run, settings, rewards, grid
        self._rest = np.clip(0, *spaces.bounds(run.task.spec.actions))

    def aims(self, episodes: Episodes, slots: np.ndarray) -> Aims:
        settings, rng = self._settings, self._run.rng
        aims = episodes.relabel(slots, settings, rng)
        if settings.nearby_probability:
            moved = rng.random(len(slots)) < settings.nearby_probability
            goals = aims.goals[moved]
            if settings.perturb_to_feasible and self._grid:
                aims.goals[moved] = self._grid.anywhere_in_cell(goals, rng)
            else:
                aims.goals[moved] = rng.normal(goals, settings.perturb_scale)
        return aims

    def __call__(self, episodes: Episodes, slots: np.ndarray) -> tuple[Transitions, np.ndarray]:
        """Transitions that span up to `n_step` steps, and γ to the power of those."""
        settings, step = self._settings, self._run.simulator_steps
        aims = self.aims(episodes, slots)
        rows = episodes.aimed(aims)
        resting = self._rest_some(episodes, rows)
        rows = self._rewards(rows, aims.relabelled, step)
        discount = np.full(len(slots), settings.gamma)
        left = (episodes.last(aims.numbers) - aims.numbers) * ~resting
        for ahead in range(1, settings.n_step):
            if not (going := np.flatnonzero((left >= ahead) & ~rows.terminated)).size:
                break
            later = aims.later(going, ahead)
            more = self._rewards(episodes.aimed(later), later.relabelled, step)
            rows.reward[going] += settings.gamma**ahead * more.reward
            rows.next_observation[going], rows.terminated[going] = more[-2:]
            discount[going] *= settings.gamma
        return rows, discount

    def _rest_some(self, episodes: Episodes, rows: Transitions) -> np.ndarray:
        """Make some rows a step that does nothing at its goal, and say which."""
        if not (share := self._settings.zero_action_probability):
            return np.zeros(len(rows.action), bool)
        resting = self._run.rng.random(len(rows.action)) < share
        here = episodes.newest(rows.observation)[resting, episodes.columns.achieved]
        episodes.set_goals(rows.observation, resting, here)
        rows.next_observation[resting] = rows.observation[resting]
        rows.action[resting], rows.terminated[resting] = self._rest, 0
        return resting
