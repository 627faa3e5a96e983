"""The learners, by name. A new one is a module and a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from demograft.base.errors import DemograftError
from demograft.learning import bc, graft, ppo
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings
from demograft.policies.policy import Policy


@dataclass(frozen=True)
class Learner:
    settings: type[LearnerSettings]
    learn: Callable[[Run, Any], Policy]
    demos: bool = False  # it needs demonstrations, and weights them by scores if there are any
    reward: bool = False  # it simulates, and needs the task's reward
    branches: bool = False  # it restores demonstration states


LEARNERS = {
    "bc": Learner(bc.BCSettings, bc.learn, demos=True),
    "ppo": Learner(ppo.PPOSettings, ppo.learn, reward=True),
    "graft": Learner(graft.GraftSettings, graft.learn, demos=True, reward=True, branches=True),
}


def find_learner(name: str, where: str = "algorithm") -> Learner:
    if name not in LEARNERS:
        raise DemograftError(f"{where}: {name!r} is unknown. Choose from {', '.join(LEARNERS)}.")
    return LEARNERS[name]
