"""Proving, before a long job, that a restored state continues the same episode."""

from demograft.base.errors import DemograftError
from demograft.simulation.restoring.exactness import Verified, verify
from demograft.simulation.restoring.starts import stored_starts
from demograft.simulation.restoring.table_states import is_known, restoring
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table


def in_random_play(task: Task) -> Verified:
    if "restoring" not in task.verdicts:
        task.verdicts["restoring"] = verify(task, [])
    return task.verdicts["restoring"]


def restore_fault(task: Task) -> str | None:
    """Why neither a snapshot nor a replay restores the task, if that is so."""
    fault = in_random_play(task).fault
    return fault and f"{task.spec.env}: its state cannot be restored. {fault}"


def snapshot_fault(task: Task, demos: Table | None = None) -> str | None:
    """Why a state that `Simulator.states` gives is no true start, if it is none. Rows of a table
    may still be restored, by replay."""
    found = in_random_play(task)
    lacking = [k.name for k in found.task.layout.learned[len(task.layout.learned) :] if not k.lags]
    miss = found.miss or (f"a snapshot lacks {lacking[0]}" if lacking else None)
    by_replay = task.layout.needs_replay or (demos and restoring(task, demos).routes is not None)
    if by_replay and not miss:
        miss = "after a snapshot, the demonstrations do not continue as they did"
    return miss and f"{task.spec.env}: {miss}."


def missing_states(task: Task, demos: Table | None = None) -> str | None:
    """Why there are no states to start from, if there are none."""
    if not task.installed:
        return f"{task.spec.env}: is not installed, so its state cannot be restored."
    if fault := restore_fault(task) or (demos and restoring(task, demos).fault):
        return fault
    if demos and not any(is_known(task, each).any() for each in stored_starts(task, demos)):
        return (
            f"{demos.path}: has no {' and '.join(task.needed_columns)} to restore {task.spec.env} "
            "from. `demograft audit` on the file that it was loaded from says what differed."
        )
    return None


def require_restoring(task: Task, demos: Table | None = None) -> None:
    """Refuse a task, or its `demos`, from whose states the episodes would not continue."""
    task.require_installed()
    if fault := missing_states(task, demos):
        raise DemograftError(fault)
