"""`graft` under the success objective: carry the demonstrations into new scenes, clone that, and
then learn off-policy along a reverse curriculum. It is off-policy because such simulators are slow.
"""

from functools import partial
from typing import Any, Literal

import numpy as np

from demograft.base.progress import log
from demograft.base.settings import BatchSize, Count, Positive, Share, Steps, Weight, Widths
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.guard import EPISODES_AT_ONCE, Guard
from demograft.learning.guide.trials import Guidance, find_guidance
from demograft.learning.off_policy.loop import Loop
from demograft.learning.run import Run
from demograft.learning.starts import can_branch
from demograft.learning.success.agent import FeatureActor, ResolvedSettings, SuccessAgent
from demograft.learning.success.attempts import Attempts
from demograft.learning.success.clone import (
    blank_policy,
    fit_clone,
    sample_resets,
    steps_of_cloning,
)
from demograft.learning.success.hindsight import COPIES, Hindsight, relabelling_rules
from demograft.learning.success.near_miss import finished
from demograft.learning.success.noise import Explorer
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.learning.success.offsets import Offsets
from demograft.learning.success.rest import find_rest
from demograft.learning.success.sampler import SuccessExperience
from demograft.learning.success.validation import (
    Referee,
    SuccessValidation,
    TestedKeys,
    TestedSettings,
)
from demograft.learning.success.verdict import conclude
from demograft.policies.network import new_mlp
from demograft.policies.policy import Policy
from demograft.rollouts.signal import SuccessSignal

LOOK_AHEADS = (0.0, 0.04, 0.08, 0.16)  # as shares of the task's duration
UPDATE_RATIOS = 0.25, 0.5  # for each step of a light task, and of a heavy one
NOISE = 0.3


class CurriculumKeys(TestedKeys):
    """The keys that only the success objective has."""

    # `frontier` moves the branches back along each demonstration as the policy succeeds, and
    # `uniform` starts them anywhere along it.
    curriculum: Literal["frontier", "uniform"] = "frontier"
    # First follow the demonstrations in new scenes, moved with their objects and goals.
    guide: bool = True
    # If no demonstration succeeds, look for a way to finish one, with up to half of the steps.
    near_miss: bool = False
    # The clone copies the action of so many steps later. Null tries several for a slow
    # demonstrator.
    look_ahead: Steps | None = None
    # In a goal task, each episode is also learned with so many goals that it did achieve. Null is 4
    # where the task has a `compute_reward`, and its other columns do not give the goal away.
    relabelled: Steps | None = None


class GraftSuccessSettings(CurriculumKeys, TestedSettings):
    """`graft` under the success objective, which is paid only for success and its stages."""

    objective: Literal["success"] = "success"  # learn to succeed
    steps: Count = 1_500_000
    simulations: BatchSize = 16
    hidden: Widths = [128, 128]
    critic_hidden: Widths = [128, 128]  # the widths of each critic's layers
    # Gradient steps of cloning; null: 1,500, or 30,000 with 128 or more guided successes.
    clone_steps: Steps | None = None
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


def learn(run: Run, given: GraftSuccessSettings, signal: SuccessSignal) -> Policy:
    finish = partial(finished, run, given, signal) if given.near_miss else None
    otherwise = "near_miss=true if one gets close, or " * signal.exists + "objective=return"
    demos = SuccessfulDemos(run, signal, given, otherwise, finish)
    validation, noise = SuccessValidation(run, given, demos), given.noise or NOISE
    found: dict[str, Any] = {"noise": noise, **measured_settings(run, given, demos)}
    resets = sample_resets(run, validation.simulator)
    rules = relabelling_rules(run.task, given.relabelled, resets)
    found["relabelled"] = (given.relabelled or COPIES) if rules else 0

    blank = blank_policy(run, given.hidden, demos, resets)
    normalizer = ActionNormalizer(blank, demos.rows["action"])
    spread = blank.weights["observation_std"]
    rest = find_rest(run, demos, validation, spread, given.action_delay)
    guidance = find_guidance(run, demos, validation, normalizer, rest, resets, given.guide)
    found["clone_steps"] = clone_steps = steps_of_cloning(given.clone_steps, guidance)
    # One-hot inputs would move the columns.
    offsets = Offsets(blank, [] if blank.architecture.one_hot else guidance.pairs)

    def clone_of(look_ahead: int) -> FeatureActor:
        layers = new_mlp([offsets.size, *given.hidden, normalizer.size], run.rng, 0.1)
        actor = FeatureActor(layers, offsets, normalizer, noise, given.torch_device)
        fit_clone(run, demos, guidance, rest, actor, clone_steps, look_ahead)
        return actor

    clones = {each: clone_of(each) for each in look_aheads(given, demos, guidance, validation)}
    rates = {
        each: validation.results(clone.policy, EPISODES_AT_ONCE).mean() if len(clones) > 1 else 0
        for each, clone in clones.items()
    }
    found["look_ahead"] = max(rates, key=rates.__getitem__)
    run.summary |= {"settings": given.model_dump() | found, "solved": False}
    run.inputs.given.add("task reward")
    n_step = int(np.clip(round(demos.duration / 12), 3, 10))
    ratio = UPDATE_RATIOS[run.task.is_heavy]
    settings = ResolvedSettings.model_construct(
        **dict(given) | found, n_step=n_step, update_ratio=ratio
    )

    attempts = Attempts(run, settings, demos)
    attempts.expect(guidance.rate)
    agent = SuccessAgent(run.task, settings, run.rng, clones[settings.look_ahead])
    explorer = Explorer(agent, attempts, noise)
    hindsight = Hindsight(run, rules, settings.relabelled, demos.hold) if rules else None
    experience = SuccessExperience(run, agent, demos, attempts, guidance.episodes, rest, hindsight)
    guard = Guard(run, validation, agent) if given.validation_share else None
    if guard:
        agent.step_size = guard.step_size
    referee = Referee(run, given, validation, guard, attempts, experience)
    policy = Loop(experience, attempts, explorer, referee).train([explorer, referee])
    if run.summary["solved"]:
        log.info("%s Set stop_when_solved=false to use all steps.", run.summary["verdict"])
    else:
        conclude(run, attempts, demos)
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


def look_aheads(
    settings: GraftSuccessSettings,
    demos: SuccessfulDemos,
    guidance: Guidance,
    validation: SuccessValidation,
) -> list[int]:
    """Those to try. They are several for a slow demonstrator whom no guide has sped up, if that
    stays within half of the steps."""
    needed = len(LOOK_AHEADS) * EPISODES_AT_ONCE * validation.length
    affordable = validation.steps_left - needed >= settings.steps / 2
    if settings.look_ahead is None and demos.slow and affordable and not guidance.rate:
        return sorted({round(share * demos.duration) for share in LOOK_AHEADS})
    return [settings.look_ahead or 0]
