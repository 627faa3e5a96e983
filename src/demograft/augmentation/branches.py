"""The demonstration states that rollouts branch from, and how their branches went."""

import numpy as np

from demograft.augmentation.settings import AugmentSettings
from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_rows
from demograft.base.progress import log
from demograft.simulation.restoring.starts import stored_starts, usable_starts
from demograft.simulation.restoring.verification import require_restoring
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take

# What the summary repeats of each start state.
SUMMARISED = {
    "episode_id": np.int64, "step": np.int32, "row": np.int64, "source_row": np.int64,
    "row_hash": np.uint64, "state_exact": np.bool_,
}  # fmt: skip


def distinct_starts(task: Task, table: Table, options: AugmentSettings) -> Rows:
    """Every `stride`th row with a state, less those that would repeat an earlier one's rollouts."""
    if not options.rollouts:
        return {name: np.zeros(0, kind) for name, kind in SUMMARISED.items()}
    require_restoring(task, table)
    chosen, before = [], 0
    columns = ["episode_id", "step", "source_row", "observation", "action", "state_exact"]
    for batch in stored_starts(task, table, columns):
        known = np.flatnonzero(usable_starts(task, batch, options.exact_starts))
        rows = take(batch, known[-before % options.stride :: options.stride])
        rows["row_hash"] = hash_rows(rows["observation"], rows["action"])
        if "observation" not in task.start_columns:
            del rows["observation"]
        chosen.append(rows)
        before += len(known)
    starts = concatenate(chosen)
    if not before:
        raise DemograftError(
            f"{table.path}: has no exact state to start from. `demograft audit` says why. To start "
            "from its approximate states, pass --no-exact-starts (in params.yaml: exact_starts)."
        )
    start = [*task.state_widths] + ["action"] * (options.first_action == "demo")
    if any(starts.get("route", ())):  # rows with one snapshot may have different states
        start.append("row")
    _, first = np.unique(
        hash_rows(*(starts[name].reshape(len(starts["row"]), -1) for name in start)),
        return_index=True,
    )
    starts = take(starts, np.sort(first))
    if approximate := int((~starts["state_exact"]).sum()):
        log.warning(
            "%s of the %s start states are approximate (state_exact is false), so their rollouts "
            "begin only near the demonstration.", f"{approximate:,}", f"{len(starts['row']):,}",
        )  # fmt: skip
    return starts


def summarise_branches(rollouts: Table, starts: Rows, per_state: int) -> Rows:
    """The return and length of each start state's branches, which come first in `rollouts`."""
    states = len(starts["row"])
    returns, lengths, diverged = np.zeros((3, states * per_state))
    for batch in rollouts.batches(["episode_id", "reward", "diverged"]):
        batch = take(batch, batch["episode_id"] < len(returns))
        np.add.at(returns, batch["episode_id"], batch["reward"].astype(np.float64))
        np.add.at(lengths, batch["episode_id"], 1.0)
        diverged[batch["episode_id"][batch["diverged"]]] = 1
    shape = states, max(1, per_state)
    returns, lengths, diverged = (each.reshape(shape) for each in (returns, lengths, diverged))
    return {
        **{name: starts[name] for name in SUMMARISED},
        "mean_return": returns.mean(axis=1),
        "std_return": returns.std(axis=1),
        "mean_length": lengths.mean(axis=1),
        "steps": lengths.sum(axis=1).astype(np.int64),
        "diverged": diverged.sum(axis=1).astype(np.int64),
    }
