"""Starting simulations from stored states."""

from collections.abc import Iterator, Sequence

import numpy as np

from demograft.simulation.restoring.table_states import is_known, restoring, stored_states
from demograft.simulation.simulator import Outcome
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, take

COPIES_FOR_ONE_STEP = 4  # Making more of a Gymnasium environment takes longer than it saves.


def step_once(task: Task, starts: Rows, action: np.ndarray, threads: int, seed: int = 0) -> Outcome:
    """Restore each of the `starts`, and take its `action`. Only a success that the user defines
    is given."""
    size = len(action) if task.batched else min(len(action), COPIES_FOR_ONE_STEP)
    simulator = task.simulator(size, threads, len(action))
    outcomes, rng = [], np.random.default_rng(seed)
    for first, ids in simulator.turns(len(action)):
        simulator.restore(ids, take(starts, first + ids), 1, rng)
        outcomes.append(simulator.step(ids, action[first + ids]))
    *columns, success = zip(*outcomes)
    judged = np.concatenate(success) if task.spec.success else None
    return Outcome._make([*map(np.concatenate, columns), judged])


def stored_starts(task: Task, demos: Table, columns: Sequence[str] = ()) -> Iterator[Rows]:
    """Read the table in batches, with the task's `start_columns` and these further `columns`.

    A state that is unknown, or that does not restore its row, is NaN. "row" holds each row's index
    in the table.
    """
    routes, lost, _ = restoring(task, demos)
    for batch in stored_states(task, demos, columns):
        rows = batch["row"]
        if "route" in task.start_columns:
            batch["route"] = np.full(len(rows), None) if routes is None else routes[rows]
        if lost is not None:
            batch |= {k: np.where(lost[rows, None], np.nan, batch[k]) for k in task.state_widths}
            if "state_exact" in batch:
                batch["state_exact"] = batch["state_exact"] & ~lost[rows]
        yield batch


def usable_starts(task: Task, starts: Rows, exact_only: bool) -> np.ndarray:
    """Which rows an episode may start from. Where observations hold the state, an approximate one
    is a true state too, with a velocity that was clipped."""
    known = is_known(task, starts)
    return (
        known & starts.get("state_exact", True) if exact_only and not task.observed_state else known
    )
