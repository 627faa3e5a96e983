"""Where a goal task's goals are in a flat observation."""

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.spec import TaskSpec

ACHIEVED, DESIRED, OWN = "achieved_goal", "desired_goal", "observation"


class GoalColumns(NamedTuple):
    achieved: slice
    desired: slice
    own: slice  # the "observation" key, which is empty if there is none

    def offset(self, observation: np.ndarray) -> np.ndarray:
        """From what is achieved to the goal."""
        return observation[..., self.desired] - observation[..., self.achieved]


def goal_columns(spec: TaskSpec) -> GoalColumns:
    """Refuses a task that has no goals."""
    space = spec.observations
    parts = dict(spaces.parts(space)) if isinstance(space, Dict) else {}
    goals = [parts.get(key) for key in (ACHIEVED, DESIRED)]
    if not all(isinstance(each, Box) for each in goals) or len({g and g.shape for g in goals}) > 1:
        raise DemograftError(
            f"{spec.env}: has no goals. Its observation must be a Dict with {ACHIEVED} and "
            f"{DESIRED}, two Boxes of one shape."
        )
    ends = np.cumsum([spaces.width(part) for part in parts.values()]).tolist()
    places = dict(zip(parts, map(slice, [0, *ends], ends)))
    return GoalColumns(places[ACHIEVED], places[DESIRED], places.get(OWN, slice(0, 0)))
