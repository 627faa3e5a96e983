"""The settings of `her` and `goal_gail`, and which of them depend on others."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, field_validator, model_validator

from demograft.base.errors import DemograftError
from demograft.base.settings import Count, Positive, Settings, Share, Widths
from demograft.learning.hindsight.schedule import Schedule
from demograft.learning.off_policy.sac import FIRST_LOG_STD, SQUASHED, SACSettings
from demograft.learning.off_policy.td3 import TD3Settings
from demograft.learning.settings import BatchSize
from demograft.policies.policy import Policy
from demograft.simulation.goals.rules import GoalRules
from demograft.simulation.task import Task

INPUT_CLIP = 5.0  # standard deviations
NORMS = {"l1": 1, "l2": 2}

Weight = Annotated[float, Field(ge=0)]
Columns = Annotated[list[Annotated[int, Field(ge=0, strict=True)]], Field(max_length=64)]
Need = tuple[str, bool, str]  # some keys, whether they would have an effect, and what that needs


class RelabelSettings(Settings):
    strategy: Literal["future", "final", "episode", "none"] = "future"
    replay_k: Annotated[float, Field(gt=0, le=1e6)] = 4  # relabelled rows for each other one
    goal_first: bool = False  # draw the goal's step, and then one before it
    relative_goals: bool = False  # the policy sees the goal less what is achieved

    def needs(self) -> Iterator[Need]:
        yield "replay_k", self.strategy != "none", "a strategy other than none"
        yield "goal_first", self.strategy == "future", "strategy: future"

    def goal_inputs(self) -> dict[str, Any]:
        return {"relative_goal": self.relative_goals, "observation_clip": INPUT_CLIP}

    @model_validator(mode="after")
    def _each_has_an_effect(self) -> Self:
        fields = type(self).model_fields
        for keys, met, needed in self.needs():
            for key in keys.split() * (not met):
                if getattr(self, key) != fields[key].default:
                    raise ValueError(f"{key}: needs {needed}. Change that, or leave {key} out")
        return self


class HERSettings(RelabelSettings, TD3Settings, SACSettings):
    base: Literal["ddpg", "td3", "sac"] = "td3"
    steps: Count = 100_000
    update_ratio: Annotated[float, Field(gt=0, le=1000)] | None = 0.125
    simulations: BatchSize = 16
    random_actions: Share = 0.3
    noise: Positive = 0.2
    hidden: Widths = [128, 128]
    target_rate: Share = 0.05
    saturation_weight: Weight = 0.02
    curve_episodes: Annotated[int, Field(ge=1, le=10_000)] = 20

    goal_reward: Literal["environment", "threshold", "weighted"] = "environment"
    goal_weight: Weight = 1.0  # of the reward, or in the weighted form of a success
    threshold: Schedule = [[0, 0.05]]
    terminal_eps: Positive = 0.05
    distance_weight: Weight = 0.0
    distance: str = "l2"  # or l1, or module:function
    feasible_only: bool = False  # a goal that is not feasible is never reached
    with_termination: bool = True  # if not, a relabelled goal has to be met exactly

    zero_action_probability: Share = 0.0
    nearby_probability: Share = 0.0  # of the relabelled goals, which are moved a little
    perturb_scale: Positive = 0.05  # σ of that
    perturb_to_feasible: bool = False  # instead, to anywhere in the maze's cell
    nearby_action_penalty: Weight = 0.0
    cells_apart: Annotated[int, Field(ge=0)] = 1

    priority: Literal["uniform", "energy", "td_error", "mutual_information"] = "uniform"
    intrinsic: list[Literal["mutual_information", "entropy"]] = []  # further rewards
    mi_weight: Schedule = [[0, 1.0]]
    entropy_weight: Schedule = [[0, 0.2]]
    mi_estimator: Annotated[Path | None, PlainSerializer(lambda path: path and path.name)] = None
    # Within the "observation" key. None: Fetch's.
    gripper_columns: Columns | None = None
    angle_columns: Columns | None = None

    demo_batch_size: Annotated[int, Field(ge=0, le=65_536)] = 96  # beside each batch
    clone_weight: Weight = 0.0  # of the actor's squared distance from those rows' actions
    branch_share: Share = 0.0  # of the episodes, which start from a demonstration's state

    @field_validator("distance")
    @classmethod
    def _named(cls, name: str) -> str:
        if name.lower() not in NORMS and not re.fullmatch(r"[\w.]+:\w+", name):
            raise ValueError("should be l1, l2 or module:function")
        return name if ":" in name else name.lower()

    @property
    def estimates(self) -> bool:
        return "mutual_information" in (self.priority, *self.intrinsic)

    @property
    def log_std(self) -> float:
        return FIRST_LOG_STD if self.base == "sac" else super().log_std

    def architecture(self) -> dict[str, Any]:
        heads = SQUASHED if self.base == "sac" else {}
        return super().architecture() | heads | self.goal_inputs()

    def modules(self) -> dict[str, str]:
        return {} if self.distance in NORMS else {"distance": self.distance}

    @classmethod
    def fixed_by(cls, policy: Policy) -> dict[str, Any]:
        return super().fixed_by(policy) | {"relative_goals": policy.architecture.relative_goal}

    def needs(self) -> Iterator[Need]:
        yield from super().needs()
        kind, jitters, sac = self.goal_reward, self.nearby_probability > 0, self.base == "sac"
        yield "noise saturation_weight", not sac, "base: ddpg or td3"
        yield "target_noise target_noise_clip", self.base == "td3", "base: td3"
        yield "temperature temperature_rate target_entropy", sac, "base: sac"
        others = "rewards impedance max_stiffness max_damping value_bias_states"
        yield others, False, "the algorithm td3, atd3 or sac"
        yield "threshold", kind == "threshold", "goal_reward: threshold"
        weighted = "terminal_eps distance_weight with_termination"
        yield weighted, kind == "weighted", "goal_reward: weighted"
        yield "distance feasible_only", kind != "environment", "goal_reward: threshold or weighted"
        relabels = self.strategy != "none"
        yield "nearby_probability with_termination", relabels, "a strategy other than none"
        yield "perturb_scale perturb_to_feasible", jitters, "nearby_probability"
        yield "perturb_scale", not self.perturb_to_feasible, "perturb_to_feasible: false"
        yield "cells_apart", self.nearby_action_penalty > 0, "nearby_action_penalty"
        yield "goal_first", self.priority != "td_error", "a priority other than td_error"
        yield "intrinsic", sac or "entropy" not in self.intrinsic, "base: sac, for entropy"
        for key, reward in (("mi_weight", "mutual_information"), ("entropy_weight", "entropy")):
            yield key, reward in self.intrinsic, f"{reward} in intrinsic"
        estimated = "mutual_information as the priority or in intrinsic"
        yield "mi_estimator gripper_columns", self.estimates, estimated
        yield "angle_columns", self.priority == "energy", "priority: energy"
        yield "clone_weight", self.demo_batch_size > 0, "a demo_batch_size"
        yield "goal_weight", self.rewarded(), "another reward, where it is 0"

    def rewarded(self) -> bool:
        return bool(self.goal_weight or self.distance_weight or self.intrinsic)

    def demo_keys(self) -> list[str]:
        keys, fields = ("clone_weight", "branch_share", "demo_batch_size"), type(self).model_fields
        return [key for key in keys if getattr(self, key) not in (0, fields[key].default)]

    def require_suited(self, task: Task, where: str = "") -> None:
        rules, env = GoalRules(task), task.spec.env
        if self.goal_reward == "environment":
            rules.require_true_reward(where)
        own = rules.columns.own.stop - rules.columns.own.start
        lacks = {
            "feasible_only": (rules.find("is_feasible") is None, "has no is_feasible method"),
            "perturb_to_feasible": (rules.grid is None, "is no PointMaze"),
            "nearby_action_penalty": (rules.grid is None, "is no PointMaze"),
            "branch_share": (not task.state_widths, "cannot restore a state"),
        }
        for key in ("gripper_columns", "angle_columns"):
            beyond = max(getattr(self, key) or [0]) >= own
            lacks[key] = beyond, f"has {own} values under the key observation"
        for key, (lacking, what) in lacks.items():
            if lacking and getattr(self, key):
                raise DemograftError(f"{where}{key}: {env} {what}. Change it, or leave it out.")
        if self.estimates and not (self.gripper_columns or rules.gripper):
            raise DemograftError(
                f"{where}gripper_columns: mutual information is between a gripper and the object "
                f"that it moves. Say where the gripper's position is in {env}'s observation."
            )


class GoalGAILSettings(HERSettings):
    goal_reward: Literal["environment", "threshold", "weighted"] = "weighted"
    gail_weight: Schedule = [[0, 0.1]]
    gail_bound: Positive = 5.0  # on log D
    two_rewards: bool = False  # a critic for each, and the actor gives gail_weight to the second
    discriminator_input: Literal["next_observation", "action"] = "next_observation"
    discriminator_hidden: Widths = [256, 256]
    discriminator_learning_rate: Positive = 1e-3
    gradient_penalty: Weight = 10.0

    @property
    def separate_rewards(self) -> int:
        return 1 + self.two_rewards

    def rewarded(self) -> bool:
        return True

    def needs(self) -> Iterator[Need]:
        yield from super().needs()
        share = max(value for _, value in self.gail_weight) <= 1
        yield "two_rewards", share, "a gail_weight of at most 1"
        yield "fill_steps", self.fill_steps > 0, "to be above 0, for the discriminator"
