"""How many of an evaluation's starts are distinct, and how many the demonstrations had too.

Some tasks draw from a short list of scenes, as Meta-World's MT1 does from 50. A success rate then
rests on fewer episodes than it seems to, and some of those repeat what the policy has learned from.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from demograft.policies.start_fingerprints import TOLERANCE, fingerprint
from demograft.rollouts.success import success_interval, success_rates
from demograft.simulation.simulator import random_actions
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows, take

PROBE_STEPS = 10


def start_metrics(
    task: Task, starts: Rows, demonstrated: Sequence[Rows], results: Rows, has_success: bool
) -> dict[str, Any]:
    """`starts` has a fingerprint for each episode of `results`."""
    starts = _telling_parts(task, starts)
    joined = np.nan_to_num(np.hstack([*starts.values()]))
    _, firsts, number = np.unique(joined, return_index=True, return_inverse=True, axis=0)
    metrics: dict[str, Any] = {"distinct_starts": len(firsts)}
    if (seen := _is_demonstrated(take(starts, firsts), demonstrated)) is not None:
        metrics["seen_starts"] = int(seen[number].sum())
        if has_success and not seen.all():
            metrics["unseen"] = success_rates(take(results, ~seen[number]), is_defined=True)
    if has_success:
        for ending in ("", "_any_step"):
            interval = success_interval(results[f"success{ending}"] > 0, number)
            metrics[f"success_interval{ending}"] = list(interval)
    return metrics


def _telling_parts(task: Task, starts: Rows) -> Rows:
    """Those parts of these fingerprints that tell the starts apart.

    That is the first observation, and any part of the state that is hidden in it, such as a goal.
    """
    _, firsts, alike = np.unique(
        starts["observation"], return_index=True, return_inverse=True, axis=0
    )
    hidden = {
        name
        for name, each in starts.items()
        # A single start cannot show what its observation hides.
        if len(each) == 1 or not np.array_equal(each, each[firsts][alike], equal_nan=True)
    }
    if hidden - {"observation"}:
        hidden -= _left_over(task)
    return {k: each for k, each in starts.items() if k == "observation" or k in hidden}


def _left_over(task: Task) -> set[str]:
    """The parts of the state that earlier episodes leave behind, such as a count of all steps."""
    simulator, ids, found = task.simulator(1), np.arange(1), []
    before = np.random.get_state()  # noqa: NPY002
    for seed in (0, 1, 0):
        np.random.seed(seed)  # noqa: NPY002, since some tasks draw their goals from this generator
        simulator.reset(ids, [seed])
        found.append(fingerprint(simulator.states(ids), task.state_layout))
        for action in islice(random_actions(task.spec), PROBE_STEPS):
            if simulator.running().size:
                simulator.step(ids, action)
    np.random.set_state(before)  # noqa: NPY002
    return {name for name, each in found[0].items() if not np.array_equal(each, found[-1][name])}


def _is_demonstrated(starts: Rows, tables: Sequence[Rows]) -> np.ndarray | None:
    """Whether each start is in one of these `tables` of fingerprints. None if they cannot tell,
    because there are none, or because a start that looks the same lacks a hidden part."""
    seen, in_doubt = np.zeros((2, len(starts["observation"])), bool)
    for table in tables:
        known = {name: table.get(name, table["observation"] * np.nan) for name in starts}
        for place, observation in enumerate(starts["observation"]):
            alike = np.abs(table["observation"] - observation).max(axis=1) <= TOLERANCE
            gaps = np.abs(np.hstack([each[alike] - starts[k][place] for k, each in known.items()]))
            seen[place] |= (gaps <= TOLERANCE).all(axis=1).any()
            in_doubt[place] |= not (gaps > TOLERANCE).any(axis=1).all()
    return seen if tables and not (in_doubt & ~seen).any() else None
