"""Starting simulations from stored states."""

from collections.abc import Iterator, Sequence

import numpy as np

from demograft.base.errors import DemograftError
from demograft.simulation.simulator import Outcome
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, take

# Errors are in standard deviations.
POOR_REPLAY = 0.2  # Replaying in another version of MuJoCo gives about 0.01.
ROUNDING = 1e-4  # Errors below this count as none.
COPIES_FOR_ONE_STEP = 4  # Making more of a Gymnasium environment takes longer than it saves.


def step_once(task: Task, starts: Rows, action: np.ndarray, threads: int, seed: int = 0) -> Outcome:
    """Restore each of the `starts`, and take its `action`."""
    size = len(action) if task.batched else min(len(action), COPIES_FOR_ONE_STEP)
    simulator = task.simulator(size, threads, len(action))
    outcomes, rng = [], np.random.default_rng(seed)
    for first, ids in simulator.turns(len(action)):
        simulator.restore(ids, take(starts, first + ids), 1, rng)
        outcomes.append(simulator.step(ids, action[first + ids])[:-1])
    return Outcome._make([*map(np.concatenate, zip(*outcomes)), None])


@np.errstate(over="ignore")
def distance(first: np.ndarray, second: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The root mean square difference of each row, in `std`s, over the first `len(std)` columns."""
    varies = np.flatnonzero(std > 1e-9)
    difference = (first[:, varies] - second[:, varies]) / std[varies]
    return np.sqrt(np.square(difference).sum(axis=1) / max(1, len(varies)))


def is_known(task: Task, starts: Rows) -> np.ndarray:
    """Which rows have a state."""
    # A snapshot may lack a part, or hold an attribute that is NaN.
    lacks = (
        np.all if task.needed_columns == ["simulator_state"] and task.takes_snapshots else np.any
    )
    return ~np.any([lacks(np.isnan(starts[name]), axis=1) for name in task.needed_columns], axis=0)


def stored_starts(task: Task, demos: Table, columns: Sequence[str] = ()) -> Iterator[Rows]:
    """Read the table in batches, with the task's `start_columns` and these further `columns`.

    A state that is unknown is NaN. "row" holds each row's index in the table.
    """
    wanted = [name for name in {*task.start_columns, *columns} if name in demos.columns]
    for batch in demos.batches(sorted(wanted), numbered=True):
        for name, width in task.state_widths.items():
            found = batch[name].shape[1] if name in batch else 0
            if not found:
                batch[name] = np.full((len(batch["row"]), width), np.nan)
            elif name == "simulator_state":
                batch[name] = adapted_state(task, demos, batch[name])
            elif found != width:
                raise DemograftError(
                    f"{demos.path}: its {name} has {found} values, and {task.spec.env} now has "
                    f"{width}. Record or load the demonstrations again."
                )
        # Tables from before snapshots lack the scene, which a reset then draws afresh.
        if "state_exact" in batch and task.takes_snapshots:
            batch["state_exact"] = batch["state_exact"] & ~_lacks_scene(task, batch)
        yield batch


def _lacks_scene(task: Task, starts: Rows) -> np.ndarray:
    """Which rows lack a part of the MuJoCo model that resets move."""
    parts = [part for part in task.state_parts if part.name.startswith("model.")]
    lacks = [np.isnan(starts[p.column][:, p.place][:, p.moved]).any(axis=1) for p in parts]
    return np.any([np.zeros(len(starts["row"]), bool), *lacks], axis=0)


def adapted_state(task: Task, table: Table, values: np.ndarray) -> np.ndarray:
    """Rows of the `table`'s `simulator_state`, in the layout that the task has now."""
    try:
        return task.adapt_state(values, table.metadata.state_layout)
    except DemograftError as error:
        raise DemograftError(f"{table.path}: {error}") from None
