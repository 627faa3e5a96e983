"""Why a teacher fails in new scenes, found by playing it with one difficulty fewer at a time."""

import numpy as np

from demograft.augmentation.settings import AugmentSettings
from demograft.augmentation.shards import Teacher
from demograft.augmentation.trials import TRIED_SCENES, succeeds, success_rate
from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.rollouts.success import percent
from demograft.simulation.restoring.starts import stored_starts, usable_starts
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import take

TRIED_STATES = 12
WORKS = 0.5  # the share of the scenes in which a teacher succeeds, if it works at all
UNLIKELY = 1e-3  # the chance that a good enough teacher fails in all of the tried scenes
MORE_TRAINING = "Train it for more steps or with another seed (in params.yaml: under teacher)"


def judge_teacher(
    name: object, task: Task, demos: Table, teacher: Teacher, options: AugmentSettings, good: int
) -> None:
    """Say why, if few scenes are `good`. Fewer than `min_success` allows are an error."""
    share = good / options.scenes
    if share >= max(WORKS, options.min_success):
        return
    found = f"{name}: this teacher succeeds in only {good:,} of {options.scenes:,} new scenes"
    diagnosis = _diagnose(task, demos, teacher, options)
    if share < options.min_success:
        raise DemograftError(f"{found}, where min_success is {options.min_success:g}. {diagnosis}")
    log.warning("%s. %s Students and exports leave failed scenes out.", found, diagnosis)


def refuse_hopeless(
    name: object, task: Task, demos: Table, teacher: Teacher, options: AugmentSettings
) -> None:
    """Given that every tried scene failed, spare the others if `min_success` is out of reach."""
    if options.scenes > TRIED_SCENES and (1 - options.min_success) ** TRIED_SCENES < UNLIKELY:
        tried = options.model_copy(update={"scenes": TRIED_SCENES})
        judge_teacher(name, task, demos, teacher, tried, good=0)


def _diagnose(task: Task, demos: Table, teacher: Teacher, options: AugmentSettings) -> str:
    """The cause and the fix, in sentences."""
    enough = max(WORKS, options.min_success)
    if (plain := success_rate(task, teacher, options.seed)) < enough:
        return f"{_along_a_demonstration(task, demos, teacher)} {MORE_TRAINING}."
    if options.dynamics and success_rate(task, teacher, options.seed, 0, options.dynamics) < enough:
        return (
            f"Without the variants it succeeds in {percent(plain)} of {TRIED_SCENES}. Choose "
            "milder ones, or train the teacher on them."
        )
    if options.noise:
        return (
            f"Without noise it succeeds in {percent(plain)} of {TRIED_SCENES}. Lower noise from "
            f"{options.noise:g}, or set it to auto."
        )
    return f"It does succeed in {percent(plain)} of the first {TRIED_SCENES}. {MORE_TRAINING}."


def _along_a_demonstration(task: Task, demos: Table, teacher: Teacher) -> str:
    """From which states of the first demonstration the teacher finishes the job."""
    rows = next(stored_starts(task, demos, ["episode_id", "step"])) if task.restores else {}
    usable = np.flatnonzero(usable_starts(task, rows, False)) if rows else np.zeros(0, int)
    if not len(usable):
        return "It fails without noise too."
    usable = usable[rows["episode_id"][usable] == rows["episode_id"][usable[0]]]
    starts = take(rows, np.unique(usable[np.linspace(0, len(usable) - 1, TRIED_STATES, dtype=int)]))
    step, simulator = starts["step"], task.simulator(len(starts["step"]))
    longest, rng = max(task.spec.step_limit, len(usable)), np.random.default_rng(0)
    simulator.restore(np.arange(len(step)), starts, longest, rng)
    failed = np.flatnonzero(~succeeds(simulator, teacher, 0, rng))
    name = f"demonstration {starts['episode_id'][0]}"
    if not len(failed) or failed[0] > 0:
        return (
            f"It finishes the job from the start of {name}, and has not carried that over to other "
            "scenes. A demonstration in another scene would help."
        )
    if failed[-1] == len(step) - 1:
        return (
            f"It fails even from step {step[-1]} of {name}, so check that the demonstration "
            "succeeds, with `demograft episodes`."
        )
    return (
        f"It finishes the job from step {step[failed[-1] + 1]} of {name} on, and is stuck at step "
        f"{step[failed[-1]]}."
    )
