"""Whole episodes from new scenes: their seeds, where they end, and how they went."""

from collections.abc import Iterator

import numpy as np

from demograft.rollouts.loop import Step
from demograft.rollouts.settings import MOST_EPISODES
from demograft.rollouts.signal import SuccessSignal
from demograft.rollouts.success import succeeded
from demograft.simulation.simulator import Simulator
from demograft.trajectories.naming import first_rows
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, take

LOWEST_SEED = 2**24  # beyond the resets that `evaluate` and `record` take by default


def scene_seeds(seed: int, scenes: int) -> np.ndarray:
    """The seeds of the resets. They are consecutive, so more scenes begin with the same ones."""
    first = np.random.default_rng([seed, 2]).integers(LOWEST_SEED, 2**31 - MOST_EPISODES)
    return first + np.arange(scenes)


def judged(steps: Iterator[Step], signal: SuccessSignal) -> Iterator[Step]:
    """The same steps, each of which says whether it succeeded."""
    for step in steps:
        outcome = step.outcome
        success = signal.of_step(outcome.reward, outcome.success) & ~outcome.diverged
        yield step._replace(outcome=outcome._replace(success=success))


def until_held(steps: Iterator[Step], simulator: Simulator, hold: int) -> Iterator[Step]:
    """Truncate each episode at its `hold`th successful step."""
    held = np.zeros(simulator.size, int)
    for step in steps:
        outcome = step.outcome
        held[step.ids] += outcome.success
        done = (held[step.ids] == hold) & ~outcome.terminated
        simulator.steps_left[step.ids[done]] = 0
        yield step._replace(outcome=outcome._replace(truncated=outcome.truncated | done))


def until_last_success(rows: Rows) -> Rows:
    """Truncate each episode that succeeded and then strayed, so that it ends in success."""
    firsts, place = np.flatnonzero(rows["step"] == 0), np.arange(len(rows["step"]))
    ends = np.append(firsts[1:], len(place)) - 1
    last = np.maximum.reduceat(np.where(rows["success"], place, -1), firsts)
    last = np.where(last < 0, ends, last)
    cut = last[last < ends]
    truncated, final = rows["truncated"].copy(), rows["final_observation"].copy()
    truncated[cut], final[cut] = True, rows["observation"][cut + 1]
    kept = place <= np.repeat(last, ends - firsts + 1)
    return take(rows | {"truncated": truncated, "final_observation": final}, kept)


def summarise_scenes(rollouts: Table, scenes: int) -> Rows:
    """A row for each scene, which are the last episodes of `rollouts`."""
    found = first_rows(rollouts, ["episode_id", "seed", "observation", "variant_set", "variant"])
    del found["step"]
    found["length"] = np.bincount(rollouts.read(["episode_id"])["episode_id"])
    return take(found | {"success": succeeded(rollouts)}, slice(-scenes, None))
