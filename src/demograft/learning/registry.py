"""The learners, by name. A new one is a module in `algorithms` and a line here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from demograft.base.errors import DemograftError
from demograft.base.goals import goal_columns
from demograft.learning.algorithms import (
    bc,
    context_sac,
    gail,
    goal_bc,
    goal_gail,
    graft,
    her,
    own,
    ppo,
    sac,
    td3,
    td3_bc,
)
from demograft.learning.inputs import INPUTS
from demograft.learning.off_policy import loop
from demograft.learning.off_policy.agent import require_box
from demograft.learning.run import Run
from demograft.learning.settings import FUNCTION, LearnerSettings
from demograft.policies.policy import Policy
from demograft.simulation.task import Task


@dataclass(frozen=True)
class Learner:
    settings: type[LearnerSettings]
    learn: Callable[[Run, Any], Policy]
    check: Callable[[Task], object] = lambda task: None  # refuses a task that does not suit it
    alone: bool = False  # it can do without demonstrations
    inputs: tuple[str, ...] = INPUTS  # the most that it reads, whatever its settings
    needs_labels: bool = False  # unless it is given scores
    function: str | None = None  # the user's module:function, if this is their own learner

    def parse(
        self, settings: Mapping[str, Any], start: Policy | None, where: str = ""
    ) -> LearnerSettings:
        """Return its settings, for a run that continues from `start` if there is one."""
        values = dict(settings)
        if self.function:
            steps = {"steps": values.pop("steps")} if "steps" in values else {}
            values = {"function": self.function, "settings": values, **steps}
        model = self.settings.model_for(values, where)
        return model.parse_continuing(values, start, where) if start else model.parse(values, where)

    def inputs_read(self, settings: LearnerSettings, scenes: bool = False) -> set[str]:
        """Return which of demos, scores and augmentations it reads with these settings. `scenes`
        says whether the augmentations have any."""
        always = set() if self.alone else {"demos"}
        always |= {"augmentations"} if scenes and settings.reads_scenes() else set()
        return (always | settings.inputs_read()).intersection(self.inputs)


LEARNERS = {
    "bc": Learner(bc.BCSettings, bc.learn),
    "ppo": Learner(ppo.PPOSettings, ppo.learn, alone=True),
    "graft": Learner(graft.GraftSettings, graft.learn),
    "gail": Learner(gail.GAILSettings, gail.gail, inputs=("demos",)),
    "2iwil": Learner(gail.GAILSettings, gail.two_step, needs_labels=True),
    "ic_gail": Learner(gail.ICGAILSettings, gail.ic_gail, needs_labels=True),
    "td3_bc": Learner(td3_bc.TD3BCSettings, td3_bc.learn, require_box),
    "td3": Learner(td3.TD3Settings, partial(loop.learn, td3.TD3), require_box, alone=True),
    "atd3": Learner(td3.ATD3Settings, partial(loop.learn, td3.ATD3), require_box, alone=True),
    "sac": Learner(sac.SACSettings, partial(loop.learn, sac.SAC), require_box, alone=True),
    "her": Learner(her.HERSettings, her.learn, require_box, alone=True),
    "goal_gail": Learner(goal_gail.GoalGAILSettings, goal_gail.learn, require_box),
    "goal_bc": Learner(goal_bc.GoalBCSettings, goal_bc.learn, lambda task: goal_columns(task.spec)),
    "context_sac": Learner(context_sac.ContextSACSettings, context_sac.learn, require_box, True),
}


def find_learner(name: str, where: str = "algorithm") -> Learner:
    if FUNCTION.fullmatch(name):
        return Learner(own.JobSettings, own.learn, alone=True, function=name)
    if name not in LEARNERS:
        choices = f"{', '.join(LEARNERS)}, or your own module:function"
        raise DemograftError(f"{where}: {name!r} is unknown. Choose from {choices}.")
    return LEARNERS[name]
