"""The learners, by name. A new one is a module and a line here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from demograft.base.errors import DemograftError
from demograft.learning import bc, gail, graft, ppo, td3_bc
from demograft.learning.context import context_sac
from demograft.learning.context.settings import ContextSACSettings
from demograft.learning.hindsight import goal_bc, her
from demograft.learning.hindsight.settings import GoalGAILSettings, HERSettings
from demograft.learning.off_policy import loop, sac, td3
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings
from demograft.learning.twin_critic import require_box
from demograft.policies.policy import Policy
from demograft.simulation.task import Task

EVERY_INPUT = ("demos", "augmentations", "scores")


@dataclass(frozen=True)
class Learner:
    settings: type[LearnerSettings]
    learn: Callable[[Run, Any], Policy]
    inputs: tuple[str, ...] = EVERY_INPUT  # what it can read
    reward: bool = False  # it learns from the task's reward
    check: Callable[[Task], object] = lambda task: None  # refuses a task that does not suit it
    alone: bool = False  # it can do without demonstrations

    def parse(
        self, settings: Mapping[str, Any], start: Policy | None, where: str = ""
    ) -> LearnerSettings:
        """Its settings, for a run that continues from `start` if there is one."""
        if start is None:
            return self.settings.parse(settings, where)
        if not (fixed := self.settings.fixed_by(start)):
            raise DemograftError(
                f"{where}policy: this algorithm cannot continue from one. Use ppo, or leave it out."
            )
        options = self.settings.parse(fixed | self.settings.continuing() | dict(settings), where)
        options.take_up(start, where)
        for key, value in fixed.items():
            if getattr(options, key) != value:
                raise DemograftError(f"{where}{key}: the policy has {value}. Leave it out.")
        return options


def _require_continuous(task: Task) -> None:
    task.require_installed()
    require_box(task)


def _off_policy(settings: type[LearnerSettings], algorithm: type) -> Learner:
    learn = partial(loop.learn, algorithm)
    return Learner(settings, learn, reward=True, check=_require_continuous, alone=True)


def _hindsight(settings: type[LearnerSettings], alone: bool) -> Learner:
    return Learner(settings, her.learn, reward=True, check=_require_continuous, alone=alone)


LEARNERS = {
    "bc": Learner(bc.BCSettings, bc.learn),
    "ppo": Learner(
        ppo.PPOSettings, ppo.learn, inputs=(), reward=True, check=Task.require_installed, alone=True
    ),
    "graft": Learner(graft.GraftSettings, graft.learn, reward=True, check=Task.require_installed),
    "gail": Learner(gail.GAILSettings, gail.gail, ("demos",), check=Task.require_installed),
    "2iwil": Learner(gail.GAILSettings, gail.two_step, check=Task.require_installed),
    "ic_gail": Learner(gail.ICGAILSettings, gail.ic_gail, check=Task.require_installed),
    "td3_bc": Learner(td3_bc.TD3BCSettings, td3_bc.learn, reward=True, check=require_box),
    "td3": _off_policy(td3.TD3Settings, td3.TD3),
    "atd3": _off_policy(td3.ATD3Settings, td3.ATD3),
    "sac": _off_policy(sac.SACSettings, sac.SAC),
    "her": _hindsight(HERSettings, alone=True),
    "goal_gail": _hindsight(GoalGAILSettings, alone=False),
    "goal_bc": Learner(goal_bc.GoalBCSettings, goal_bc.learn, ("demos", "scores")),
    "context_sac": Learner(
        ContextSACSettings,
        context_sac.learn,
        (),
        reward=True,
        check=_require_continuous,
        alone=True,
    ),
}


def find_learner(name: str, where: str = "algorithm") -> Learner:
    if name not in LEARNERS:
        raise DemograftError(f"{where}: {name!r} is unknown. Choose from {', '.join(LEARNERS)}.")
    return LEARNERS[name]
