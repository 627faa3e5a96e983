"""Whole episodes of a policy, from ordinary resets."""

from collections.abc import Iterator

import numpy as np

from demograft.evaluation.settings import EpisodeSettings
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out, to_rows
from demograft.rollouts.windows import Disturbance, Windows
from demograft.simulation.tasks import Task
from demograft.trajectories.schema import Rows

EPISODES_AT_ONCE = 64


def run_episodes(
    task: Task,
    policy: Policy,
    options: EpisodeSettings,
    threads: int,
    every_state: bool = False,
    disturb: Disturbance | None = None,
) -> Iterator[Rows]:
    """Batches of whole episodes, numbered from 0."""
    # A stream apart from the resets', which take the plain seeds.
    samples = options.stochastic or policy.always_samples
    rng = np.random.default_rng([options.seed, 1]) if samples else None
    simulator = task.simulator(min(options.episodes, EPISODES_AT_ONCE), threads)
    for first, ids in simulator.turns(options.episodes):
        simulator.reset(ids, options.seed + first + ids)
        windows = Windows(simulator, policy, disturb)
        steps = roll_out(simulator, policy, rng, every_state=every_state, windows=windows)
        rows = to_rows(steps, noisy=disturb is not None)
        yield rows | {"episode_id": rows["episode_id"] + first}
