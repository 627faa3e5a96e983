"""Hindsight experience replay (Andrychowicz et al., 2017).

It is DDPG, TD3 or SAC with the hindsight sampler. This file adds the rewards and priorities that
only a goal task can have.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from demograft.base.schedule import Schedule
from demograft.base.settings import BatchSize, Count, NamedFile, Positive, Share, Weight, Widths
from demograft.learning.algorithms.sac import SAC, SQUASHED_HEADS, SACKeys
from demograft.learning.algorithms.td3 import DDPG, TD3, TD3Keys
from demograft.learning.buffers.replay import ReplayBuffer, Transitions
from demograft.learning.buffers.sampler import SumTree
from demograft.learning.hindsight.information import InformationPriority, MutualInformation
from demograft.learning.hindsight.settings import GoalSettings
from demograft.learning.networks.functions import to_numpy
from demograft.learning.off_policy.agent import Agent
from demograft.learning.off_policy.experience import Experience, MakePriority
from demograft.learning.off_policy.loop import improve
from demograft.learning.off_policy.settings import DemoBatchSize, SingleStepSettings, UpdateRatio
from demograft.learning.rewards.compose import TASK, make_reward
from demograft.learning.rewards.reward import Reward, Term, in_task_terms
from demograft.learning.run import Run
from demograft.learning.settings import CurveSize, Objections, Requirements
from demograft.policies.policy import Policy
from demograft.simulation.goal_rules import GoalRules
from demograft.simulation.task import Task

AGENTS: dict[str, type[Agent[Any]]] = {"ddpg": DDPG, "td3": TD3, "sac": SAC}
ENTROPY_SCALE = 0.02
GRAVITY = 9.81
MOST_GAIN = 0.5  # the most energy that one step can count for
ENERGY_FLOOR = 0.01  # so that an episode in which nothing moved is still drawn
MakeReward = Callable[[Policy], Reward]
Columns = Annotated[list[Annotated[int, Field(ge=0, strict=True)]], Field(max_length=64)]


class HERSettings(GoalSettings, SingleStepSettings, TD3Keys, SACKeys):
    """Hindsight experience replay."""

    base: Literal["ddpg", "td3", "sac"] = "td3"  # the algorithm that learns
    steps: Count = 100_000
    update_ratio: UpdateRatio = 0.125
    simulations: BatchSize = 16
    random_actions: Share = 0.3
    noise: Positive = 0.2
    hidden: Widths = [128, 128]
    target_rate: Share = 0.05
    saturation_weight: Weight = 0.02
    curve_episodes: CurveSize = 20
    demo_batch_size: DemoBatchSize = 96

    # How stored steps are drawn.
    priority: Literal["uniform", "energy", "td_error", "mutual_information"] = "uniform"  # type: ignore[assignment]
    intrinsic: list[Literal["mutual_information", "entropy"]] = []  # further rewards
    mi_weight: Schedule = [[0, 1.0]]  # the weight of mutual_information, or [step, weight] pairs
    entropy_weight: Schedule = [[0, 0.2]]  # the weight of entropy, or such pairs
    mi_estimator: NamedFile = None  # an earlier run or its estimator to start from; null: a new one
    nearby_action_penalty: Weight = 0.0  # the cost of ‖π(s, g) − a‖ for a goal that is far away
    cells_apart: Annotated[int, Field(ge=0)] = 1  # far away is more than so many cells of the maze
    # The gripper's position within the observation's key "observation". Null is Fetch's.
    gripper_columns: Columns | None = None
    angle_columns: Columns | None = None  # the object's angles there; null is Fetch's

    @property
    def hindsight(self) -> bool:
        return True

    @property
    def demos_apart(self) -> bool:
        return True

    @property
    def goal_settings(self) -> tuple[GoalSettings, None]:
        return self, None

    @property
    def estimates_information(self) -> bool:
        return "mutual_information" in (self.priority, *self.intrinsic)

    def architecture(self, task: Task | None = None) -> dict[str, Any]:
        return super().architecture(task) | (SQUASHED_HEADS if self.base == "sac" else {})

    def requirements(self) -> Requirements:
        yield from super().requirements()
        sac, estimated = self.base == "sac", "mutual_information as the priority or in intrinsic"
        yield "noise saturation_weight", not sac, "base: ddpg or td3"
        yield "target_noise target_noise_clip", self.base == "td3", "base: td3"
        yield "temperature temperature_rate target_entropy", sac, "base: sac"
        yield "cells_apart", self.nearby_action_penalty > 0, "nearby_action_penalty"
        yield "intrinsic", sac or "entropy" not in self.intrinsic, "base: sac, for entropy"
        for key, reward in (("mi_weight", "mutual_information"), ("entropy_weight", "entropy")):
            yield key, reward in self.intrinsic, f"{reward} in intrinsic"
        yield "mi_estimator gripper_columns", self.estimates_information, estimated
        yield "angle_columns", self.priority == "energy", "priority: energy"
        others = self.distance_weight or self.intrinsic or self.terms.keys() - {TASK}
        yield "goal_weight", bool(self.goal_weight or others), "another reward, where it is 0"

    def objections(self, task: Task) -> Objections:
        rules, env = GoalRules(task), task.spec.env
        yield from super().objections(task)
        own = rules.columns.own.stop - rules.columns.own.start
        lacks = {
            "feasible_only": (rules.find("is_feasible") is None, "has no is_feasible method"),
            "perturb_to_feasible": (rules.grid is None, "is no PointMaze"),
            "nearby_action_penalty": (rules.grid is None, "is no PointMaze"),
        }
        for key in ("gripper_columns", "angle_columns"):
            beyond = max(getattr(self, key) or [0]) >= own
            lacks[key] = beyond, f"has {own} values under the key observation"
        for key, (lacking, what) in lacks.items():
            if lacking and getattr(self, key):
                yield key, f"{env} {what}"
        if self.estimates_information and not (self.gripper_columns or rules.gripper):
            unknown = f"and this key has to say where the gripper is in {env}'s observation"
            yield "gripper_columns", f"mutual information is of a gripper and its object, {unknown}"


class EnergyPriority(SumTree):
    """Draws episodes by the energy that their object gained (Zhao and Tresp, 2018). `position` and
    `angles` are the object's columns in a window, and `dt` is the duration of a step."""

    def __init__(
        self, buffer: ReplayBuffer, position: np.ndarray, angles: np.ndarray, dt: float
    ) -> None:
        super().__init__(buffer)
        self._position, self._angles, self._dt = position, angles, dt

    def add(self, slots: np.ndarray) -> None:
        rows, episode = self.buffer[slots], self.buffer.episode_of(slots)
        change = rows.next_observation.astype(np.float64) - rows.observation
        moved, turned = change[:, self._position], change[:, self._angles]
        turned = (turned + np.pi) % (2 * np.pi) - np.pi
        kinetic = 0.5 * np.square(np.hstack([moved, turned]) / self._dt).sum(axis=1)
        before = np.roll(kinetic, 1) * (np.diff(episode, prepend=-1) == 0)
        lifted = GRAVITY * moved[:, 2] if moved.shape[1] == 3 else 0
        gained = np.bincount(episode, (lifted + kinetic - before).clip(0, MOST_GAIN))
        self.set(slots, (gained + ENERGY_FLOOR)[episode] / np.bincount(episode)[episode])


def entropy_reward(agent: SAC, rows: Transitions) -> np.ndarray:
    """Return clip(−0.02·log π, −1, 0), for an action that the policy draws there now."""
    _, log_prob = agent.sample_action(agent.inputs(rows)[0], agent.actor.held)
    return (-ENTROPY_SCALE * to_numpy(log_prob)).clip(-1, 0)


def action_distance(policy: Policy, rules: GoalRules, cells: int, rows: Transitions) -> np.ndarray:
    """Return ‖π(s, g) − a‖ where the goal is more than `cells` of the maze away, and else 0."""
    assert rules.grid is not None
    seen, chosen = in_task_terms(rows, policy)[0], policy.act(rows.observation, None).output
    far = rules.grid.apart(seen[:, rules.columns.achieved], seen[:, rules.columns.desired]) > cells
    return far * np.linalg.norm(chosen - rows.action, axis=1)


def assemble(run: Run, settings: HERSettings, gail: MakeReward | None = None) -> Experience:
    """Put the agent, the reward and the priority together. `gail` makes the reward's gail term."""
    agent = AGENTS[settings.base](run.task, settings, run.rng, run.inputs.policy)
    policy, rules, terms = agent.policy, GoalRules(run.task), []
    reward = make_reward(run, settings, policy, gail(policy) if gail else None)
    reward.separate = reward.terms[-1] if settings.separate_rewards > 1 else None
    newest = np.arange(policy.window_size)[-run.task.spec.observation_size :]
    position, own = newest[rules.columns.achieved], newest[rules.columns.own]
    priority: MakePriority | None = None
    if settings.estimates_information:
        gripper, stored = own[settings.gripper_columns or rules.gripper], settings.mi_estimator
        estimator = MutualInformation(gripper, position, run.rng, settings.torch_device, stored)
        # With a weight of 0 the estimator still learns, which the priority needs.
        paid = "mutual_information" in settings.intrinsic
        terms.append(Term(estimator, settings.mi_weight if paid else 0))
        if settings.priority == "mutual_information":
            priority = partial(InformationPriority, estimator=estimator)
    if settings.priority == "energy":
        angles = rules.angles if settings.angle_columns is None else settings.angle_columns
        priority = partial(EnergyPriority, position=position, angles=own[angles], dt=rules.dt)
    if "entropy" in settings.intrinsic and isinstance(agent, SAC):
        terms.append(Term(partial(entropy_reward, agent), settings.entropy_weight))
    if penalty := settings.nearby_action_penalty:
        terms.append(Term(partial(action_distance, policy, rules, settings.cells_apart), -penalty))
    reward.terms += terms
    if not (settings.goal_weight or settings.distance_weight):
        run.inputs.given.discard("task reward")
    return Experience(run, agent, reward, priority)


def learn(run: Run, settings: HERSettings, gail: MakeReward | None = None) -> Policy:
    experience = assemble(run, settings, gail)
    policy = improve(experience)
    for term in experience.reward.learned:
        if isinstance(term, MutualInformation):
            term.save(run.draft.folder)
    return policy
