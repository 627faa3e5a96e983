"""Trying a teacher in a few scenes, and finding how much noise it bears."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from demograft.augmentation.noise import Noisy
from demograft.augmentation.scenes import scene_seeds
from demograft.augmentation.shards import Teacher
from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.rounding import one_blas_thread
from demograft.rollouts.loop import roll_out
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task
from demograft.simulation.variants import Variant

TRIED_SCENES = 32
NOISES = (0.3, 0.2, 0.15, 0.1, 0.05, 0.02, 0.0)
KEPT = 0.8  # of the successes that the teacher has without noise


def bearable_noise(
    task: Task, teacher: Teacher, seed: int, variants: Sequence[Variant]
) -> float | None:
    """The strongest noise under which most scenes still succeed, or None if no scene does under
    any. More noise shows a student more recoveries, but a hand with many joints bears far less of
    it than a gripper does."""
    if teacher.signal is None:
        raise DemograftError(
            "noise: auto needs scenes, and a task that says when they succeed. Give a number."
        )
    rate = cache(partial(success_rate, task, teacher, seed, variants=variants))
    for noise in NOISES:
        if rate(noise) and rate(noise) >= KEPT * rate(0.0):
            log.info("The noise is %g, the most that this teacher bears.", noise)
            return noise
    return None


def success_rate(
    task: Task, teacher: Teacher, seed: int, noise: float = 0, variants: Sequence[Variant] = ()
) -> float:
    """In the first scenes of this `seed`."""
    simulator, seeds = task.simulator(task.at_once(TRIED_SCENES)), scene_seeds(seed, TRIED_SCENES)
    rng, count = np.random.default_rng([seed, 3]), 0
    for first, ids in simulator.turns(TRIED_SCENES):
        simulator.vary(variants, (first + ids) % max(1, len(variants)))
        simulator.reset(ids, seeds[first + ids])
        count += int(succeeds(simulator, teacher, noise, rng).sum())
    return count / TRIED_SCENES


def succeeds(
    simulator: Simulator, teacher: Teacher, noise: float, rng: np.random.Generator
) -> np.ndarray:
    """Which of the episodes that have begun succeed at any step."""
    assert teacher.signal is not None
    with one_blas_thread():
        steps = roll_out(simulator, Noisy(teacher.policy, noise), rng)
        return teacher.signal.of_episodes(steps, simulator)
