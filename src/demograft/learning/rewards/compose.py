"""The keys that choose a learner's reward, and the sum that they stand for."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from demograft.base.settings import NamedFile
from demograft.gait.rewards import NAMES, PAPERS_NAMES, known_names
from demograft.gait.tracking import GaitTracker
from demograft.gait.walker import has_gait
from demograft.learning.rewards.gail import DiscriminatorSettings, GAILReward
from demograft.learning.rewards.reward import Reward, RewardSum, Term, in_task_terms, task_reward
from demograft.learning.run import Run
from demograft.learning.settings import FUNCTION, Objections, Part, Requirements
from demograft.policies.policy import Policy
from demograft.simulation.task import Task
from demograft.simulation.user_reward import load_reward

TASK, GAIL, DEFAULT = "task", "gail", "default"
Terms = Annotated[dict[str, float], Field(min_length=1, max_length=32)]


class RewardSettings(Part):
    """The reward that a learner trains on."""

    # A term, a list of terms, or terms with weights: task, gail, a gait term or module:function.
    reward: Terms = {TASK: 1.0}
    rewards: list[str] = [DEFAULT]  # gait terms of weight 1, and "default" for all of `reward`
    reward_offset: float = 0.0  # added to each training reward
    gait_reference: NamedFile = None  # a CSV of joint angles for human_likeness; null: built in

    @field_validator("reward", mode="before")
    @classmethod
    def _by_name(cls, terms: Any) -> Any:
        """Accept one name, or a list of names, for terms of weight 1."""
        if isinstance(terms, str | list | tuple):
            terms = dict.fromkeys([terms] if isinstance(terms, str) else map(str, terms), 1.0)
        if not isinstance(terms, dict):
            raise ValueError("should be a name, or names with weights, as in {task: 1, gail: 0.5}")
        named = {_term_name(str(name)): weight for name, weight in terms.items() if weight != 0}
        return dict(sorted(named.items()))

    @field_validator("rewards", mode="before")
    @classmethod
    def _gait_names(cls, names: Any) -> list[str]:
        return known_names(names)

    @property
    def terms(self) -> dict[str, Any]:
        """The weight of every term of the training reward, by name."""
        gait = {name: 1.0 for name in self.rewards if name != DEFAULT}
        return gait | (self.reward if DEFAULT in self.rewards else {})

    @property
    def gait_terms(self) -> dict[str, float]:
        return {k: v for k, v in self.terms.items() if k not in (TASK, GAIL) and ":" not in k}

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "reward", DEFAULT in self.rewards, "default in rewards, which stands for it"
        yield "gait_reference", "human_likeness" in self.terms, "the term human_likeness"

    def objections(self, task: Task) -> Objections:
        yield from super().objections(task)
        for name in self.gait_terms:
            if not has_gait(task):
                key = "rewards" if name in self.rewards else "reward"
                yield key, f"{name} needs Walker2d's own model, and this is {task.spec.env}"

    def demo_keys(self) -> list[str]:
        return super().demo_keys() + ["reward"] * (GAIL in self.terms)

    def modules(self) -> dict[str, str]:
        return super().modules() | {f"reward.{name}": name for name in self.terms if ":" in name}


class OnlineRewardSettings(DiscriminatorSettings, RewardSettings):
    """A learner that simulates has steps of its own for a discriminator, and so the gail term."""

    def requirements(self) -> Requirements:
        yield from super().requirements()
        keys = " ".join(DiscriminatorSettings.__annotations__)
        yield keys, GAIL in self.terms, "the term gail in reward"


def _term_name(name: str) -> str:
    if name in (TASK, GAIL) or FUNCTION.fullmatch(name):
        return name
    if (name := PAPERS_NAMES.get(name, name)) not in NAMES:
        choices = ", ".join([TASK, GAIL, "module:function", *NAMES[1:]])
        raise ValueError(f"{name!r} is no reward term. Choose from {choices}")
    return TASK if name == DEFAULT else name


def make_reward(
    run: Run, settings: RewardSettings, policy: Policy | None = None, gail: Reward | None = None
) -> RewardSum:
    """Return the sum that `settings` ask for. `gail` replaces the usual term of that name."""
    weights, terms, gait = settings.terms, [], None
    if TASK in weights:
        run.inputs.given.add("task reward")
        terms.append(Term(task_reward, weights[TASK], stationary=True))
    if offset := settings.reward_offset:
        terms.append(Term(lambda rows: np.ones_like(rows.reward), offset, stationary=True))
    for name in filter(FUNCTION.fullmatch, weights):
        run.inputs.given.add("own reward")
        terms.append(Term(_users_reward(name, policy), weights[name], stationary=True))
    if GAIL in weights:
        assert isinstance(settings, DiscriminatorSettings)
        terms.append(Term(gail or GAILReward(run, settings, policy), weights[GAIL]))
    if settings.gait_terms:
        gait = GaitTracker(run.task, settings.gait_terms, settings.gait_reference)
    return RewardSum(run, terms, gait)


def _users_reward(name: str, policy: Policy | None) -> Reward:
    function = load_reward(name)
    return lambda rows: function(*in_task_terms(rows, policy))
