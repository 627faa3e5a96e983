"""A shard: a fixed run of rollouts whose bytes depend on nothing but its own fields."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from demograft.augmentation.settings import AugmentSettings
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out, to_rows
from demograft.simulation.gym.factory import installed
from demograft.simulation.gym.simulator import GymnasiumSimulator
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import COPIES_AT_ONCE, Task
from demograft.simulation.tasks import make_task
from demograft.simulation.user_reward import UserReward, load_reward
from demograft.trajectories.schema import Metadata, Rows, concatenate, take
from demograft.trajectories.writer import encode

# The size of a shard fixes the random streams and the rounding of matrix products, so it depends
# on the horizon and the task alone. About a second of work keeps the last worker from finishing
# alone.
SHARD_STEPS = 25_600
UNBATCHED_SLOWDOWN = 8  # MuJoCo on the Gymnasium path gets shards this much smaller.
FEWEST_ROLLOUTS, MOST_ROLLOUTS = 16, 2048
SHARDS_PER_THREAD = 3  # in flight: enough that no thread waits for the next


def shard_size(task: Task, horizon: int) -> int:
    steps = SHARD_STEPS // (UNBATCHED_SLOWDOWN if task.layout.data else 1)
    return min(max(steps // horizon, FEWEST_ROLLOUTS), MOST_ROLLOUTS)


@dataclass(frozen=True)
class Shard:
    index: int
    first_episode: int
    starts: Rows  # the demonstration row of each rollout
    policy: Policy
    horizon: int
    settings: AugmentSettings
    metadata: Metadata


def run_shard(shard: Shard, task: Task | None = None, workers: int = 1) -> bytes:
    """The shard's rollouts, as a Parquet part."""
    spec, size = shard.metadata.task, len(shard.starts["row"])
    task = task or make_task(spec.env, spec.env_args)  # which `augment` has accepted
    return _simulate(shard, task.simulator(task.at_once(size), workers, size * shard.horizon))


def run_in_worker(shard: Shard) -> bytes:
    """The same, in a worker process in which the shard's environment is installed."""
    copies = min(len(shard.starts["row"]), COPIES_AT_ONCE)
    return _simulate(shard, GymnasiumSimulator(installed(), copies))


def _simulate(shard: Shard, simulator: Simulator) -> bytes:
    starts, size, batches, options = shard.starts, len(shard.starts["row"]), [], shard.settings
    variant = (shard.first_episode + np.arange(size)) % max(1, len(options.dynamics))
    rng = np.random.default_rng([options.seed, shard.index])
    reward = None if options.reward is None else load_reward(options.reward)
    for first, ids in simulator.turns(size):
        some = take(starts, first + ids)
        simulator.vary(options.dynamics, variant[first + ids])
        simulator.restore(ids, some, shard.horizon, rng)
        first_action = some["action"] if options.first_action == "demo" else None
        steps = roll_out(simulator, shard.policy, rng, first_action)
        batches.append(to_rows(steps if reward is None else _rewarded(steps, reward)))
        batches[-1]["episode_id"] += first

    rows = concatenate(batches)
    rollout = rows["episode_id"]
    rows["episode_id"] = rollout + shard.first_episode
    rows["source_episode_id"] = starts["episode_id"][rollout]
    rows["source_step"] = starts["step"][rollout]
    rows["source_row"] = starts["source_row"][rollout]
    if options.variants:
        names = [(name, each.name) for name, own in options.variants.items() for each in own]
        rows["variant_set"], rows["variant"] = np.array(names, object)[variant[rollout]].T
    return encode(rows, shard.metadata.encode())


def _rewarded(steps: Iterator[Step], reward: UserReward) -> Iterator[Step]:
    """The same steps with the user's reward. A step that diverged earns nothing, as in the task."""
    for step in steps:
        outcome = step.outcome
        paid = reward(step.observation, step.choice.action, outcome.observation)
        yield step._replace(outcome=outcome._replace(reward=np.where(outcome.diverged, 0, paid)))
