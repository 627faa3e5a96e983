"""`graft` under the success objective: clone, then learn off-policy along a reverse curriculum.

It is off-policy because such simulators are slow. The policy learns to reach success and to hold it
for a while; costs in the reward, and what follows the hold, do not count.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from demograft.base.progress import log
from demograft.base.settings import BatchSize, Count, Positive, Share, Steps, Weight, Widths
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.curriculum.starts import Curriculum
from demograft.learning.guard import EPISODES_AT_ONCE, Guard, GuardSettings, Validation
from demograft.learning.off_policy.loop import Loop
from demograft.learning.run import Run
from demograft.learning.settings import Part
from demograft.learning.starts import can_branch
from demograft.learning.success.agent import FeatureActor, ResolvedSettings, SuccessAgent
from demograft.learning.success.clone import blank_policy, fit_clone
from demograft.learning.success.hindsight import relabelled_copies
from demograft.learning.success.noise import CorrelatedNoise
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.learning.success.sampler import SuccessExperience
from demograft.learning.success.verdict import conclude
from demograft.policies.network import new_mlp
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step
from demograft.rollouts.signal import SuccessSignal

LOOK_AHEADS = (0.0, 0.04, 0.08, 0.16)  # as shares of the task's duration
UPDATE_RATIOS = 0.25, 0.5  # for each step of a light task, and of a heavy one
NOISE, GUARD_EPISODES = 0.3, 32
STREAK = 16  # after this many noiseless successes in a row, the policy is tested for being solved
# A policy that succeeds 95% of the time passes this test once in a hundred tries.
SOLVED_EPISODES, SOLVED_FAILURES = 128, 1


class CurriculumKeys(Part):
    """The keys that only the success objective has."""

    # `frontier` moves the branches back along each demonstration as the policy succeeds, and
    # `uniform` starts them anywhere along it.
    curriculum: Literal["frontier", "uniform"] = "frontier"
    # The clone copies the action of so many steps later. Null tries several for a slow
    # demonstrator.
    look_ahead: Steps | None = None
    # In a goal task, each episode is also learned with so many goals that it did achieve. Null is 4
    # where the task has a `compute_reward`, and its other columns do not give the goal away.
    relabelled: Steps | None = None
    stop_when_solved: bool = True  # end once it fails in at most one of 128 new episodes


class GraftSuccessSettings(CurriculumKeys, GuardSettings):
    """`graft` under the success objective, which is paid only for success and its stages."""

    objective: Literal["success"] = "success"  # learn to succeed
    steps: Count = 1_500_000
    simulations: BatchSize = 16
    hidden: Widths = [128, 128]
    critic_hidden: Widths = [128, 128]  # the widths of each critic's layers
    clone_steps: Steps = 1500  # gradient steps of cloning, before it simulates
    clone_weight: Weight = 2.0  # holds the actor near the actions that led to success
    learning_rate: Positive = 5e-4  # the actor's learning rate, which does not decay
    critic_learning_rate: Positive = 1e-3  # the critic's learning rate, which does not decay
    noise: Positive | None = NOISE  # σ, as a share of the demonstrated actions' spread
    # The discount; null: 1 − 3 / a demonstration's length, from 0.98 to 0.999.
    gamma: Share | None = None
    # The share of episodes from resets; null: it grows from 0.1 to 0.9.
    reset_share: Share | None = None
    # The length of an episode from a reset; null: twice the longest demonstration and 20.
    reset_steps: Count | None = None
    branch_steps: Count | None = None  # a branch's length; null: by what the demonstrator needed

    def inputs_read(self) -> set[str]:
        return {"scores"}


class SuccessValidation(Validation):
    """An episode's result is whether it succeeds, and it ends as soon as it does."""

    def __init__(self, run: Run, settings: GraftSuccessSettings, demos: SuccessfulDemos) -> None:
        super().__init__(run, settings, demos.patience, GUARD_EPISODES)
        self._signal = demos.signal

    def score(self, steps: Iterator[Step], episodes: int) -> np.ndarray:
        return self._signal.of_episodes(steps, self.simulator)[:episodes].astype(np.float64)

    def is_solved(self, policy: Policy) -> bool:
        """Test `policy` in new scenes until it has failed too often."""
        first, failures = self._run.simulator_steps, 0
        for start, ids in self.simulator.turns(SOLVED_EPISODES):
            failures += int((self.results(policy, len(ids), first + start) == 0).sum())
            if failures > SOLVED_FAILURES:
                return False
        return True


def learn(run: Run, given: GraftSuccessSettings, signal: SuccessSignal) -> Policy:
    demos = SuccessfulDemos(run, signal, "objective=return")
    validation, noise = SuccessValidation(run, given, demos), given.noise or NOISE
    found: dict[str, Any] = {"noise": noise, **measured_settings(run, given, demos)}
    found["relabelled"] = relabelled_copies(run.task, given.relabelled, validation.simulator)
    found["look_ahead"], clone = fastest_clone(run, given, demos, validation, noise)
    run.summary |= {"settings": given.model_dump() | found, "solved": False}
    run.inputs.given.add("task reward")
    n_step = int(np.clip(round(demos.duration / 12), 3, 10))
    ratio = UPDATE_RATIOS[run.task.is_heavy]
    settings = ResolvedSettings.model_construct(
        **dict(given) | found, n_step=n_step, update_ratio=ratio
    )

    curriculum = Curriculum(run, settings, demos)
    agent = SuccessAgent(run.task, settings, run.rng, clone)
    explorer = CorrelatedNoise(agent, curriculum, noise)
    guard = Guard(run, validation, agent) if given.validation_share else None
    if guard:
        agent.step_size = guard.step_size
    needed = SOLVED_EPISODES * validation.length + (guard.schedule.final_steps if guard else 0)

    def is_solved() -> bool:
        if not given.stop_when_solved or explorer.streak < STREAK or needed > validation.steps_left:
            return False
        explorer.streak[...] = 0
        if solved := validation.is_solved(agent.policy):
            run.summary["verdict"] = (
                f"Solved after {run.simulator_steps:,} steps: it failed in no more than one of "
                f"{SOLVED_EPISODES} new scenes."
            )
            log.info("%s Set stop_when_solved=false to use all steps.", run.summary["verdict"])
        run.summary["solved"] = solved
        return solved

    loop = Loop(SuccessExperience(run, agent, demos, curriculum), curriculum, explorer, guard)
    policy = loop.train(is_solved, explorer)
    if not run.summary["solved"]:
        conclude(run, curriculum, demos)
    return policy


def measured_settings(
    run: Run, given: GraftSuccessSettings, demos: SuccessfulDemos
) -> dict[str, Any]:
    """Return the values of the keys that follow from the task, unless they are given."""
    # At least a twentieth of the prize is left at the beginning of a path. Smaller values than
    # that are lost in the critic's errors.
    gamma = round(float(np.clip(1 - 3 / demos.duration, 0.98, 0.999)), 4)
    branches = given.reset_share != 1 and can_branch(run, given)
    return {
        "gamma": gamma if given.gamma is None else given.gamma,
        "reset_steps": given.reset_steps or demos.patience,
        "reset_share": given.reset_share if branches else 1.0,
    }


def fastest_clone(
    run: Run,
    settings: GraftSuccessSettings,
    demos: SuccessfulDemos,
    validation: Validation,
    noise: float,
) -> tuple[int, FeatureActor]:
    """Return a look-ahead and its clone. For a slow demonstrator, several are tried if that takes
    no more than a fifth of the steps."""
    blank, offsets = blank_policy(run, settings.hidden, demos, validation.simulator)
    choices = [settings.look_ahead or 0]
    affordable = len(LOOK_AHEADS) * EPISODES_AT_ONCE * validation.length <= settings.steps / 5
    if settings.look_ahead is None and demos.slow and affordable:
        choices = sorted({round(share * demos.duration) for share in LOOK_AHEADS})
    normalizer, clones = ActionNormalizer(blank, demos.rows["action"]), {}
    for each in choices:
        layers = new_mlp([offsets.size, *settings.hidden, normalizer.size], run.rng, 0.1)
        clones[each] = FeatureActor(layers, offsets, normalizer, noise, settings.torch_device)
        fit_clone(run, demos, clones[each], settings.clone_steps, each)

    def rate(look_ahead: int) -> float:
        return validation.results(clones[look_ahead].policy, EPISODES_AT_ONCE).mean()

    best = max(choices, key=rate) if len(choices) > 1 else choices[0]
    return best, clones[best]
