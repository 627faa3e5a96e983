"""A shard: a fixed run of rollouts whose bytes depend on nothing but its own fields."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demograft.augmentation.noise import Noisy
from demograft.augmentation.scenes import judged, until_held, until_last_success
from demograft.augmentation.settings import AugmentSettings
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out, to_rows
from demograft.rollouts.signal import SuccessSignal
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


def shard_size(task: Task, horizon: int) -> int:
    steps = SHARD_STEPS // (UNBATCHED_SLOWDOWN if task.layout.data else 1)
    return min(max(steps // horizon, FEWEST_ROLLOUTS), MOST_ROLLOUTS)


class Teacher(NamedTuple):
    policy: Policy
    signal: SuccessSignal | None  # what judges its steps, in a table with scenes


@dataclass(frozen=True)
class Shard:
    index: int
    first_episode: int
    starts: Rows  # the demonstration row of each branch, or else the "seed" of each scene
    teacher: Teacher
    horizon: int
    settings: AugmentSettings
    metadata: Metadata

    @property
    def has_scenes(self) -> bool:
        return "seed" in self.starts

    @property
    def size(self) -> int:
        return len(self.starts["seed" if self.has_scenes else "row"])


def run_shard(shard: Shard, task: Task | None = None, workers: int = 1) -> bytes:
    """The shard's rollouts, as a Parquet part."""
    spec, size = shard.metadata.task, shard.size
    # `augment` has accepted these names.
    task = task or make_task(spec.env, spec.env_args, success=spec.success)
    return _simulate(shard, task.simulator(task.at_once(size), workers, size * shard.horizon))


def run_in_worker(shard: Shard) -> bytes:
    """The same, in a worker process in which the shard's environment is installed."""
    copies = min(shard.size, COPIES_AT_ONCE)
    return _simulate(shard, GymnasiumSimulator(installed(), copies))


def _simulate(shard: Shard, simulator: Simulator) -> bytes:
    options, batches = shard.settings, []
    variant = (shard.first_episode + np.arange(shard.size)) % max(1, len(options.dynamics))
    stream = shard.starts["seed"][0] if shard.has_scenes else shard.index
    rng = np.random.default_rng([options.seed, stream])
    for first, ids in simulator.turns(shard.size):
        simulator.vary(options.dynamics, variant[first + ids])
        batches.append(_play(shard, simulator, take(shard.starts, first + ids), ids, rng))
        batches[-1]["episode_id"] += first

    rows = concatenate(batches)
    rollout = rows["episode_id"]
    rows |= take(_origins(shard), rollout) | {"episode_id": rollout + shard.first_episode}
    if options.variants:
        names = [(name, each.name) for name, own in options.variants.items() for each in own]
        rows["variant_set"], rows["variant"] = np.array(names, object)[variant[rollout]].T
    return encode(rows, shard.metadata.encode())


def _play(
    shard: Shard, simulator: Simulator, starts: Rows, ids: np.ndarray, rng: np.random.Generator
) -> Rows:
    """An episode from each of the `starts`."""
    options, (policy, signal), first_action = shard.settings, shard.teacher, None
    if shard.has_scenes:
        simulator.reset(ids, starts["seed"])
    else:
        simulator.restore(ids, starts, shard.horizon, rng)
        first_action = starts["action"] if options.first_action == "demo" else None

    # A table with scenes is there to be drawn, so it keeps every state.
    every_state = bool(options.scenes)
    if options.noise is None:
        sampling = None if shard.has_scenes else rng
        steps = roll_out(simulator, policy, sampling, first_action, every_state)
    else:
        noisy = Noisy(policy, float(options.noise))
        steps = roll_out(simulator, noisy, rng, first_action, every_state)
    hold = options.hold if signal and shard.has_scenes else None
    if signal:
        steps = judged(steps, signal)
    if hold:
        steps = until_held(steps, simulator, hold)
    if options.reward:
        steps = _rewarded(steps, load_reward(options.reward))

    def label(step: Step) -> Rows:
        return {"teacher_action": policy.act(step.window, None).action}

    rows = to_rows(steps, None if options.noise is None else label)
    return until_last_success(rows) if hold else rows


def _origins(shard: Shard) -> Rows:
    """The columns that say where each rollout began. All parts of a table have the same ones."""
    sources = {"source_episode_id": "episode_id", "source_step": "step", "source_row": "source_row"}
    if shard.has_scenes:
        nowhere = dict.fromkeys(sources, np.full(shard.size, None))
        return nowhere | {"seed": shard.starts["seed"].astype(str).astype(object)}
    seeds = {"seed": np.full(shard.size, None)} if shard.settings.scenes else {}
    return {name: shard.starts[own] for name, own in sources.items()} | seeds


def _rewarded(steps: Iterator[Step], reward: UserReward) -> Iterator[Step]:
    """The same steps with the user's reward. A step that diverged earns nothing, as in the task."""
    for step in steps:
        outcome = step.outcome
        paid = reward(step.observation, step.choice.action, outcome.observation)
        yield step._replace(outcome=outcome._replace(reward=np.where(outcome.diverged, 0, paid)))
