"""Comparing a batched task with its Gymnasium twin, step by step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.simulation.simulator import random_actions
from demograft.simulation.task import Task
from demograft.simulation.tasks import define_success, gymnasium_task

TOLERANCE = 1e-5  # relative and absolute, which leaves room for float32 observations
# Running several simulations, at different points of their episodes, exposes a method that mixes
# the rows of a batch.
SIMULATIONS = 4


def compare_with_twin(
    task: Task, steps: int, act: Callable[[np.ndarray], np.ndarray] | None = None
) -> dict[str, int]:
    """Give both the same seeds and actions, at random unless `act` chooses them, and refuse the
    first difference. Returns the counts of the `steps`, `episodes` and `terminations` compared."""
    assert task.source is not None
    twin = gymnasium_task(task.spec.env, task.spec.env_args, task.source)
    twin = define_success(twin, task.spec.success)
    _compare_specs(task, twin)
    ours, theirs = task.simulator(SIMULATIONS), twin.simulator(SIMULATIONS)
    ids, drawn = np.arange(SIMULATIONS), random_actions(task.spec)
    seeds, ages = np.zeros((2, SIMULATIONS), int)
    counts = {"steps": 0, "episodes": 0, "terminations": 0}

    def require_same(what: str, mine: np.ndarray, other: np.ndarray) -> None:
        if (wrong := np.argwhere(~np.isclose(mine, other, TOLERANCE, TOLERANCE))).size:
            i, *column = place = tuple(wrong[0])
            when = f"step {ages[i]} after " * bool(ages[i]) + f"reset(seed={seeds[i]})"
            where = f"{what}{''.join(f' {each}' for each in column)} at {when}"
            raise _differs(task, where, f"{mine[place]:.6g}", f"{other[place]:.6g}")

    while counts["steps"] < steps:
        ended = ids[ours.steps_left == 0]
        seeds[ended], ages[ended] = counts["episodes"] + np.arange(len(ended)), 0
        for simulator in (ours, theirs):
            simulator.reset(ended, seeds[ended])
        require_same("observation", ours.observation, theirs.observation)
        action = act(ours.observation) if act else np.vstack([next(drawn) for _ in ids])
        mine, other = ours.step(ids, action), theirs.step(ids, action)
        ages += 1
        for name in ("observation", "reward", "terminated", "truncated"):
            require_same(name, getattr(mine, name), getattr(other, name))
        if mine.success is not None and other.success is not None:
            last = ours.steps_left == 0  # A twin may report success only as an episode ends.
            require_same("success", mine.success * last, np.nan_to_num(other.success) * last)
        counts["steps"] += SIMULATIONS
        counts["episodes"] += len(ended)
        counts["terminations"] += int(mine.terminated.sum())
    return counts


def _compare_specs(task: Task, twin: Task) -> None:
    def layout(each: Task) -> list[tuple[str, Any]]:
        space = each.spec.observations
        return list(zip(spaces.leaf_names(space), (leaf.shape for leaf in spaces.leaves(space))))

    pairs: tuple[tuple[Any, ...], ...] = (
        ("the action space", task.spec.actions, twin.spec.actions),
        ("the actions' order", *(spaces.leaf_names(each.spec.actions) for each in (task, twin))),
        ("the observation's layout", layout(task), layout(twin)),
        ("max_episode_steps", task.spec.max_episode_steps, twin.spec.max_episode_steps),
    )
    for what, mine, other in pairs:
        if mine != other:
            raise _differs(task, what, mine, other)


def _differs(task: Task, what: str, mine: object, other: object) -> DemograftError:
    return DemograftError(
        f"{task.spec.env}: the batched task differs from its Gymnasium twin: {what} is {mine}, "
        f"and the twin's is {other}. Mend one of them."
    )
