"""What the actor clones of its own episodes: no rougher a motion than its demonstrator's."""

import numpy as np

from demograft.base import spaces
from demograft.base.spec import TaskSpec
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.success.episodes import Episode

SMOOTHER = 0.7  # than the demonstrator, since the critic's pull adds roughness again
MOST_PASSES = 3  # of a mean over three steps


class Smoothing:
    """*Roughness* is the root mean square change of the continuous actions from step to step."""

    def __init__(self, spec: TaskSpec, demos: SuccessfulDemos) -> None:
        self._is_choice = spaces.discrete_columns(spec.actions)
        shown = [self._roughness(demos.rows["action"][path]) for path in demos.paths]
        self._allowed = SMOOTHER * np.median(shown)

    def _roughness(self, actions: np.ndarray) -> float:
        changes = np.diff(actions[:, ~self._is_choice], axis=0)
        return float(np.sqrt(np.square(changes).sum() / max(1, len(changes))))

    def to_clone(self, episode: Episode) -> np.ndarray:
        actions = episode.action
        way = slice(episode.succeeds.argmax() + 1)
        for _ in range(MOST_PASSES):
            if self._roughness(actions[way]) > self._allowed:
                padded = np.vstack([actions[:1], actions, actions[-1:]])
                actions = (padded[:-2] + actions + padded[2:]) / 3
        return np.where(self._is_choice, episode.action, actions)
