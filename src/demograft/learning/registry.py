"""The learners, by name. A new one is a module and a line here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from demograft.base.errors import DemograftError
from demograft.learning import bc, gail, graft, ppo, td3_bc
from demograft.learning.off_policy import loop, sac, td3
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings
from demograft.learning.twin_critic import require_box
from demograft.policies.policy import Policy
from demograft.simulation.tasks import Task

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
        if not issubclass(self.settings, ppo.PPOSettings):
            raise DemograftError(
                f"{where}policy: this algorithm cannot continue from one. Use ppo, or leave it out."
            )
        encoder = start.architecture.encoder
        if start.architecture.impedance or (encoder.kind, encoder.seq_len) != ("mlp", 1):
            raise DemograftError(
                f"{where}policy: has a window encoder or impedance actions, which this algorithm "
                "cannot train. Leave it out."
            )
        options = self.settings.parse(self.settings.continuing(start) | dict(settings), where)
        if options.hidden != start.architecture.hidden:
            raise DemograftError(
                f"{where}hidden: the policy has {start.architecture.hidden}. Leave it out."
            )
        return options


def _off_policy(settings: type[LearnerSettings], algorithm: type) -> Learner:
    def check(task: Task) -> None:
        task.require_installed()
        require_box(task)

    return Learner(settings, partial(loop.learn, algorithm), reward=True, check=check, alone=True)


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
}


def find_learner(name: str, where: str = "algorithm") -> Learner:
    if name not in LEARNERS:
        raise DemograftError(f"{where}: {name!r} is unknown. Choose from {', '.join(LEARNERS)}.")
    return LEARNERS[name]
