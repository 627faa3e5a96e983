"""Success rates. An episode can succeed at any step, and it may or may not still do so at its end.

Manipulation benchmarks report the first, and goal-reaching ones the second, so both are measured.
Some tasks speak of success only as an episode ends, and some only when it is true. So a step that
says nothing has not succeeded, as long as the task says something somewhere.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from demograft.rollouts.stages import finished_stages
from demograft.trajectories.naming import first_rows
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, take

AT_ANY_STEP, AT_THE_END = "success_rate_any_step", "success_rate"
# Their keys in metrics, and words. The first is the one by which a policy is judged.
RATES = {AT_THE_END: "at the end", AT_ANY_STEP: "at any step"}


def episode_results(rows: Rows) -> Rows:
    """The return, length, ending and `episode_success` of each of the whole episodes in `rows`."""
    starts = np.flatnonzero(rows["step"] == 0)
    ends = np.append(starts[1:], len(rows["step"])) - 1
    return episode_success(rows) | {
        "return": np.add.reduceat(rows["reward"].astype(np.float32), starts, dtype=np.float64),
        "length": ends - starts + 1,
        "terminated": rows["terminated"][ends],
        "diverged": rows["diverged"][ends],
    }


def episode_success(rows: Rows) -> Rows:
    """`success` at the end and `success_any_step` of each of the whole episodes in `rows`.

    Both are 1 or 0, or NaN for an episode that never speaks of success.
    """
    starts = np.flatnonzero(rows["step"] == 0)
    said = rows.get("success", np.full(len(rows["step"]), np.nan)).astype(np.float64)
    any_step = np.fmax.reduceat(said, starts)  # which skips NaN
    last = said[np.append(starts[1:], len(said)) - 1]
    return {"success": np.fmax(last, 0 * any_step), "success_any_step": any_step}


def staged_success(table: Table) -> np.ndarray | None:
    """The rows that finish the last stage, in demonstrations of a task that says nothing itself."""
    if table.metadata.kind != "demonstrations" or table.task.success or task_has_success(table):
        return None
    return finished_stages(**table.read(["reward", "step", "terminated"]))


def row_success(table: Table) -> np.ndarray:
    """Whether each row succeeds, as 1, 0, or NaN where nothing says."""
    return _said(table) if (staged := staged_success(table)) is None else staged.astype(np.float64)


def _said(table: Table) -> np.ndarray:
    if "success" not in table.columns:
        return np.full(table.rows, np.nan)
    return table.read(["success"])["success"].astype(np.float64)


def stored_success(table: Table) -> Rows:
    """`episode_success` of a table, where NaN is left only for episodes that cannot be judged.

    Those are all of them if none speaks of success. Otherwise they are those of a file that never
    does, unless the table only ever says true.
    """
    rows = table.read(["step"]) | {"success": row_success(table)}
    found = episode_success(rows)
    failed = np.isnan(found["success"])
    if failed.all() or not failed.any():
        return found
    if "source_file" in table.columns and (rows["success"] == 0).any():
        _, file = np.unique(first_rows(table, ["source_file"])["source_file"], return_inverse=True)
        failed &= np.isin(file, file[~failed])
    return {name: np.where(failed, 0, each) for name, each in found.items()}


def succeeded(rollouts: Table) -> np.ndarray:
    """Which episodes may serve as demonstrations: those that end in success, or all of them where
    the task has no success signal."""
    is_defined, ends = task_has_success(rollouts), []
    columns = [name for name in ("terminated", "truncated", "success") if name in rollouts.columns]
    for batch in rollouts.batches(columns):
        is_last = batch["terminated"] | batch["truncated"]
        said = batch.get("success", np.full(len(is_last), np.nan)).astype(np.float64)
        is_defined |= not np.isnan(said).all()
        ends.append(said[is_last] > 0)
    return np.concatenate(ends) | (not is_defined)


def task_has_success(demos: Table | None) -> bool:
    """Whether the task itself reported success in these demonstrations. A file's own marks do not
    show that, since its task may have no notion of them."""
    if demos is not None and "stochastic" in demos.metadata.settings:  # so `record` made them
        return not np.isnan(_said(demos)).all()
    return bool(demos and demos.metadata.origin.get("task_has_success"))


def success_rates(results: Rows, is_defined: bool = False) -> dict[str, float]:
    """Both rates of these episodes, by their keys. It is empty if none of them speaks of success,
    unless others have shown that it `is_defined`."""
    if np.isnan(results["success_any_step"]).all() and not is_defined:
        return {}
    return {
        AT_ANY_STEP: float((results["success_any_step"] > 0).mean()),
        AT_THE_END: float((results["success"] > 0).mean()),
    }


def demonstrated_rates(demos: Table) -> dict[str, float]:
    """The rates of those demonstrations that can be judged. Unordered rows have none."""
    found = stored_success(demos)
    if len(found["success"]) == demos.rows:
        return {}
    return success_rates(take(found, ~np.isnan(found["success"])))


def success_interval(succeeds: np.ndarray, start: np.ndarray) -> tuple[float, float]:
    """Wilson's 95% interval of the share of episodes that succeed.

    Episodes with the same number in `start` count as one as far as they end alike, by Kish's design
    effect. So deterministic repeats add nothing, and those of a random task still do.
    """
    rate, sizes = succeeds.mean(), np.bincount(start)
    within = np.mean((succeeds - (np.bincount(start, succeeds) / sizes)[start]) ** 2)
    correlation = 1 - within / succeeds.var() if within else 1.0
    count = len(start) / (1 + correlation * (sizes[start].mean() - 1))
    added = 1.96**2 / count
    half = np.sqrt(added * rate * (1 - rate) + added**2 / 4)
    low, high = ((rate + added / 2 + np.array([-half, half])) / (1 + added)).clip(0, 1).tolist()
    return low, high


def percent(share: float) -> str:
    """With a decimal only where it is needed, so that 99.6% is not shown as 100%."""
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def success_text(metrics: Mapping[str, Any]) -> str:
    """The start of a line of results. It is empty where the task does not define success."""
    rates = [f"{percent(metrics[key])} {words}" for key, words in RATES.items() if key in metrics]
    return f"success {', '.join(rates)}; " if rates else ""


def starts_text(metrics: Mapping[str, Any]) -> str:
    """How many of an evaluation's starts were distinct, and how many had been demonstrated."""
    text = "{distinct_starts:,} distinct starts in {episodes:,} episodes".format_map(metrics)
    if "seen_starts" not in metrics:
        return text
    return f"{text}, of which {metrics['seen_starts']:,} start as a demonstration did"
