"""Whole episodes of a policy, from ordinary resets."""

from collections.abc import Iterator, Sequence

import numpy as np

from demograft.policies.controller import Controller
from demograft.policies.own_script import OwnScript
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out, to_rows
from demograft.rollouts.settings import EpisodeSettings
from demograft.rollouts.windows import Sensor, Windows, true_observation
from demograft.simulation.task import Task
from demograft.simulation.variants import Variant
from demograft.trajectories.schema import Rows

EPISODES_AT_ONCE = 64
# Variants multiply the episodes, and a larger batch spends less of its time outside the physics.
VARIED_AT_ONCE, OBSERVED_VALUES_AT_ONCE = 256, 2**23


def run_episodes(
    task: Task,
    policy: Controller,
    options: EpisodeSettings,
    threads: int,
    every_state: bool = False,
    is_noisy: bool = False,
    variants: Sequence[Variant] = (),
    sensor: Sensor = true_observation,
    delay: int = 0,
) -> Iterator[Rows]:
    """Batches of whole episodes, numbered from 0. Each of any `variants` has them all in turn.

    The policy sees what `sensor` reads. If that `is_noisy`, the rows keep its readings too. Its
    actions take effect `delay` steps late.
    """
    # The resets take the plain seeds, so the policy's noise needs a stream of its own.
    samples = options.stochastic or policy.always_samples
    rng = np.random.default_rng([options.seed, 1]) if samples else None
    total = options.episodes * max(1, len(variants))
    fitting = OBSERVED_VALUES_AT_ONCE // (task.spec.step_limit * task.spec.observation_size)
    at_once = max(EPISODES_AT_ONCE, min(VARIED_AT_ONCE, fitting) if variants else 0)
    if task.is_heavy:
        at_once = task.at_once(at_once)
    if isinstance(policy, OwnScript):
        at_once = 1
    simulator = task.simulator(min(total, at_once), threads, total * task.spec.step_limit)

    def further_columns(step: Step) -> Rows:
        columns = {"noisy_observation": np.asarray(step.sensed)} if is_noisy else {}
        if isinstance(policy, Policy) and policy.architecture.context:
            ended = step.outcome.terminated | step.outcome.truncated
            columns["context"] = np.where(ended[:, None], policy.context_of(step.window), np.nan)
        return columns

    for first, ids in simulator.turns(total):
        variant, episode = np.divmod(first + ids, options.episodes)
        simulator.vary(variants, variant)
        simulator.reset(ids, options.seed + episode)
        windows = Windows(simulator, policy, sensor, delay)
        steps = roll_out(simulator, policy, rng, every_state=every_state, windows=windows)
        rows = to_rows(steps, further_columns)
        yield rows | {"episode_id": rows["episode_id"] + first}
