"""A table's states, and whether they still restore its rows in the task as it is now."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.simulation.gym.instance import Instance
from demograft.simulation.restoring.exactness import advice
from demograft.simulation.restoring.outcomes import (
    OBSERVATION,
    POOR_REPLAY,
    REWARD,
    difference,
    differs,
    loosely,
)
from demograft.simulation.restoring.replays import Episode, find_route, restored
from demograft.simulation.snapshots.stored import BY_REPLAY
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take

SAMPLED_ROWS = 256
NOISE_TRIALS = 8  # of a step that may be random
COLUMNS = (
    "step", "observation", "action", "reward", "success", "final_observation", "seed",
    "state_exact", "diverged",
)  # fmt: skip


class Restoring(NamedTuple):
    """How a table's rows are restored, where that is not by their snapshots."""

    routes: np.ndarray | None = None  # a `Route` or None for each row
    lost: np.ndarray | None = None  # the rows that nothing restores
    fault: str | None = None  # why none is restored, if that is so


def is_known(task: Task, starts: Rows) -> np.ndarray:
    """Which rows have a state."""
    # A snapshot may lack a part, or hold an attribute that is NaN.
    lacks = np.all if task.takes_snapshots else np.any
    known = ~np.any([lacks(np.isnan(starts[name]), axis=1) for name in task.needed_columns], axis=0)
    return known | starts["route"].astype(bool) if "route" in starts else known


def stored_states(task: Task, table: Table, columns: Sequence[str] = ()) -> Iterator[Rows]:
    """Read the table in batches, with its states in the task's layout and these further `columns`.

    A state that is unknown is NaN. "row" holds each row's index in the table.
    """
    wanted = [name for name in {*task.start_columns, *columns} if name in table.columns]
    for batch in table.batches(sorted(set(wanted) - {"route"}), numbered=True):
        for name, width in task.state_widths.items():
            found = batch[name].shape[1] if name in batch else 0
            if not found:
                batch[name] = np.full((len(batch["row"]), width), np.nan)
            elif name == "simulator_state":
                batch[name] = adapted_state(task, table, batch[name])
            elif found != width:
                raise DemograftError(
                    f"{table.path}: its {name} has {found} values, and {task.spec.env} now has "
                    f"{width}. Record or load the demonstrations again."
                )
        yield batch


def adapted_state(task: Task, table: Table, values: np.ndarray) -> np.ndarray:
    """Rows of the `table`'s `simulator_state`, in the layout that the task has now."""
    try:
        return task.adapt_state(values, table.metadata.state_layout)
    except DemograftError as error:
        raise DemograftError(f"{table.path}: {error}") from None


def restoring(task: Task, table: Table) -> Restoring:
    """`load` and `record` have verified every exact row. While the table's layout fits the task, a
    sample shows whether that still holds. Otherwise every row is verified again."""
    # States that come from the observations were audited, and mended, as they were loaded.
    if task.observed_state or not task.installed:
        return Restoring()
    if table.path not in task.verdicts:
        with task.instances(2) as copies:
            task.verdicts[table.path] = _restoring(task, table, copies)
    return task.verdicts[table.path]


def _restoring(task: Task, table: Table, copies: list[Instance]) -> Restoring:
    own, named = (
        [each for each in layout or () if each["size"]]
        for layout in (task.state_layout, table.metadata.state_layout)
    )
    changed = [each["name"] for each in own + named if (each in own) != (each in named)]
    by_replay = BY_REPLAY in (table.metadata.state_layout or ())
    if task.layout.engine:
        return _replaying(task, table, copies, True, False, changed)
    sample = _episode(task, _sample(task, table), slice(None))
    found, due = restored(copies, sample), sample.outcomes
    # A table may hold rewards of another function, which says nothing about its states.
    rewards = differs(found, due, loosely(due))[:, REWARD]
    pays_alike = bool(named and changed) or rewards.sum() <= len(rewards) / 2
    due[:, REWARD] = due[:, REWARD] if pays_alike else np.nan
    if task.batched:  # its state is whole, and other versions of MuJoCo give other contacts
        allowed = loosely(due) + POOR_REPLAY * np.nan_to_num(due).std(axis=0)
        is_wrong = differs(found, due, allowed)[:, OBSERVATION].any(axis=1).sum() > len(due) / 2
        return _refusal(task, table, difference(found, due, allowed)) if is_wrong else Restoring()
    if not (by_replay or changed or _snapshot_miss(copies, sample, found)):
        return Restoring()
    return _replaying(task, table, copies, by_replay, pays_alike, changed)


def _replaying(
    task: Task,
    table: Table,
    copies: list[Instance],
    by_replay: bool,
    pays_alike: bool,
    changed: list[str],
) -> Restoring:
    """Replay every episode. `changed` names the parts in which the table's layout differs."""
    batches = stored_states(task, table, _columns(task, table))
    rows = _with_outcomes(task, concatenate(list(batches)))
    rows["outcome"][:, REWARD] *= 1 if pays_alike else np.nan
    routes, lost, miss = np.full(table.rows, None), np.zeros(table.rows, bool), None
    for span in np.split(rows["row"], np.flatnonzero(rows["step"] == 0)[1:]):
        if not (exact := span[rows["state_exact"][span]]).size:
            continue
        episode = _episode(task, rows, slice(span[0], exact[-1] + 1))
        route, played = find_route(copies, episode)
        if route is not None:
            routes[exact] = [replace(route, steps=int(row - span[0])) for row in exact]
            again = episode._replace(random=played.random)
            by_replay = by_replay or bool(_snapshot_miss(copies, again))
        elif own_miss := _snapshot_miss(copies, _episode(task, rows, exact)):
            lost[span], miss = True, miss or own_miss
    if changed and miss:
        miss += f". Its state_layout no longer fits, in {', '.join(dict.fromkeys(changed[:5]))}"
    if miss and (changed or lost[rows["state_exact"]].mean() > 0.5):
        return _refusal(task, table, miss)
    if miss:
        log.warning("%s: %d rows are left out, since %s.", table.path, lost.sum(), miss)
    if by_replay or miss:
        log.info("Snapshots do not suffice, so the table's rows are restored by replay.")
    return Restoring(routes if by_replay or miss else None, lost)


def _refusal(task: Task, table: Table, miss: str | None) -> Restoring:
    fault = (
        f"{table.path}: its states do not continue its episodes in {task.spec.env}: {miss}. Check "
        "the environment's arguments and versions, or record or load the demonstrations again."
    )
    return Restoring(
        None, np.ones(table.rows, bool), fault if task.batched else f"{fault} {advice(task)}"
    )


def _sample(task: Task, table: Table) -> Rows:
    """Exact rows from all phases of the episodes, and some more from their ends."""
    rng, found = np.random.default_rng(0), []
    for batch in stored_states(task, table, _columns(task, table)):
        rows = _with_outcomes(task, batch)
        chance = SAMPLED_ROWS / table.rows * np.where(np.roll(rows["step"], -1) == 0, 8, 1)
        found.append(take(rows, rows["state_exact"] & (rng.random(len(chance)) < chance)))
    return concatenate(found)


def _columns(task: Task, table: Table) -> list[str]:
    """A success that the user defines says nothing about the states, and may have been edited."""
    is_defined = task.spec.success or table.task.success
    return [name for name in COLUMNS if name != "success" or not is_defined]


def _with_outcomes(task: Task, rows: Rows) -> Rows:
    """The rows with their "outcome". Whether one terminated may be its file's word alone."""
    size = len(rows["step"])
    continues, unknown = np.append(rows["step"][1:] > 0, False), np.full(size, np.nan)
    following = np.roll(rows["observation"], -1, axis=0)
    # A file's last observation may be a little off, and counts only where it is the only one.
    final = np.where((rows["step"] == 0)[:, None], rows["final_observation"], np.nan)
    following = np.where(continues[:, None], following, final)
    success = rows["success"] if "success" in rows and task.reports_success else unknown
    outcome = np.column_stack([following, rows["reward"], unknown, np.float64(success)])
    exact = rows.get("state_exact", is_known(task, rows))
    outcome[rows.get("diverged", False) | ~exact] = np.nan
    return rows | {"outcome": outcome.astype(np.float64), "state_exact": exact}


def _episode(task: Task, rows: Rows, chosen: np.ndarray | slice) -> Episode:
    own = take(rows, chosen)
    seed = str(next(iter(own.get("seed", ())), None))
    states = {name: own[name] for name in task.state_widths}
    return Episode(int(seed) if seed.isdecimal() else None, own["action"], states, own["outcome"])


def _snapshot_miss(
    copies: list[Instance], episode: Episode, found: np.ndarray | None = None
) -> str | None:
    """How the rows' snapshots fail to give their outcomes, by more than chance explains."""
    found, due = restored(copies, episode) if found is None else found, episode.outcomes
    allowed = loosely(due)
    if differs(found, due, allowed).any() and not episode.random:
        allowed += 4 * np.ptp([restored(copies, episode, k) for k in range(NOISE_TRIALS)], axis=0)
    return difference(found, due, allowed)
