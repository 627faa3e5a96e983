"""Checking that a table's rewards are those of the task that it is about to be used with."""

from collections.abc import Iterator

import numpy as np

from demograft.base.spec import TaskSpec
from demograft.simulation.restoring.starts import step_once
from demograft.simulation.restoring.table_states import is_known, stored_states
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import take

COMPARED_ROWS = 64
ONE = np.arange(1)


def changed_arguments(made: TaskSpec, given: TaskSpec) -> list[str]:
    """The arguments that differ, less the time limit, which changes no transition."""
    names = sorted({*made.env_args, *given.env_args} - {"max_episode_steps"})
    return [name for name in names if made.env_args.get(name, ...) != given.env_args.get(name, ...)]


def rewards_in_both(table: Table, made: Task, given: Task) -> tuple[np.ndarray, np.ndarray]:
    """What each task pays for the same transitions. Transitions on which the two tasks reach
    different observations say nothing about their rewards, and are left out."""
    first, second = (np.array(list(_transitions(table, task))) for task in (made, given))
    if first.shape != second.shape:
        return np.zeros(0), np.zeros(0)
    same = np.isclose(first[:, 1:], second[:, 1:]).all(axis=1)
    return first[same, 0], second[same, 0]


def _transitions(table: Table, task: Task) -> Iterator[np.ndarray]:
    """The reward and then the next observation, for some of the table's actions. They are taken
    from their own states if the table has those, and otherwise one after another from a reset."""
    rows = next(stored_states(task, table, ["action"]))
    if task.restores and (known := np.flatnonzero(is_known(task, rows))).size:
        rows = take(rows, known[:: -(-len(known) // COMPARED_ROWS)])
        outcome = step_once(task, rows, rows["action"], 1)
        yield from np.column_stack([outcome.reward, outcome.observation])
        return
    simulator = task.simulator(1)
    for number, action in enumerate(rows["action"][:COMPARED_ROWS]):
        if not simulator.running().size:
            simulator.reset(ONE, [number])
        outcome = simulator.step(ONE, action[None])
        yield np.append(outcome.reward, outcome.observation)
