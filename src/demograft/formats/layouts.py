"""A row for each step, from one episode's arrays or from arrays with two leading axes.

Those axes are episodes × steps, or steps × environments.
"""

import math
from collections.abc import Iterator

import numpy as np

from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, require_within
from demograft.formats.images import IMAGE
from demograft.formats.names import FLAG_ROLES
from demograft.formats.source import (
    BLOCK_ROWS,
    Column,
    Request,
    Source,
    is_optional,
    is_wide,
    length,
    spool,
    width,
)
from demograft.trajectories.schema import STATE_COLUMNS, Rows

ENDING_ROLES = ("terminated", "truncated", "end", "success")
MOST_MATRIX_ROWS = 8  # such as arms, fingers or agents


def _lead(columns: dict[str, Column]) -> str:
    """The role that has exactly one entry for each step."""
    return "action" if "action" in columns else "state_action"


def _most_entries(role: str, steps: int) -> int:
    """Some roles may have one more entry than there are actions, for the final observation."""
    return steps + (role in ("observation", *STATE_COLUMNS) or is_optional(role))


def by_step(request: Request, columns: dict[str, Column], stacked: slice | None = None) -> Rows:
    """One row for each action of an episode, or of the `stacked` ones along a first axis.

    An extra last observation is an episode's final one.
    """
    # Indexing by None gives a single episode that first axis too.
    arrays = {role: np.asarray(each[stacked]) for role, each in columns.items()}
    lead = _lead(arrays)
    if arrays[lead].ndim < 2:
        raise request.refuse("has a single number for its actions. Give one for each step.")
    (count, size), rows = arrays[lead].shape[:2], {}
    if not size:
        return {}
    if arrays.get("observation", arrays[lead]).shape[1:2] == (size + 1,):
        arrays.setdefault("next_observation", arrays["observation"][:, 1:])
    for role, values in arrays.items():
        if is_wide(role) and values.dtype.kind not in "biuf":
            raise request.refuse(f"the {role} is of type {values.dtype}. Save it as numbers.")
        steps = values.shape[1] if values.ndim > 1 else 0
        if size <= steps <= _most_entries(role, size) and (is_wide(role) or width(values) == steps):
            # A success for each observation starts with the reset's, which follows no step.
            kept = values[:, -size:] if role == "success" else values[:, :size]
            rows[role] = kept.reshape(count * size, -1) if is_wide(role) else kept.ravel()
        elif role.startswith(IMAGE):  # which is no row's if there is one for the whole episode
            continue
        elif width(values) == 1 and not is_wide(role) and role not in ("reward", "timestamp"):
            if role not in ENDING_ROLES:
                rows[role] = np.repeat(values, size)
            elif values.dtype.kind in "biuf":  # an episode's ending belongs to its last row
                rows[role] = np.outer(values, np.arange(size) == size - 1).ravel()
        elif not is_optional(role):
            axes = f"{length(columns[lead]):,} × " if stacked else ""
            raise request.misshapen(f"{axes}{size:,} actions", role, columns[role])
    if "seed" in rows:  # which would be rounded if it were joined to numbers of another type
        rows["seed"] = rows["seed"].astype(object)
    return rows


def episode_ends(columns: dict[str, Column], rows: int) -> np.ndarray:
    """The rows that flat columns mark as the last of an episode, and the last of all."""
    ends = np.arange(rows) == rows - 1
    for role in columns.keys() & {*FLAG_ROLES, "episode"}:
        if math.prod(columns[role].shape) != rows:
            continue
        values = np.ravel(columns[role][:])
        if role in ("start", "episode"):
            ends[:-1] |= values[1:] == 1 if role == "start" else values[1:] != values[:-1]
        else:
            ends |= values == int(role != "mask")
    return ends


def is_stacked(request: Request, columns: dict[str, Column]) -> bool:
    """Whether the arrays have two leading axes, and not a matrix in each row.

    Which of the two axes is time is left to the audit, which tries both.
    """
    observation, action = columns["observation"].shape, columns["action"].shape
    if min(len(observation), len(action)) < 2 or action[1] == observation[1] == 1:
        return False
    if np.subtract(observation[:2], action[:2]).tolist() not in ([0, 0], [0, 1], [1, 0]):
        return False
    if task := request.task:  # whose observations may have several axes of their own
        flat = [math.prod(each[1:]) for each in (observation, action)]
        if flat == [task.observation_size, task.action_size]:
            return False
        if task.observation_size == task.action_size == 1:
            return True
    if len(observation) < 3 or (len(action) < 3 and action[1] == 1):
        return False
    narrow = {k: v.shape for k, v in columns.items() if not (is_wide(k) or k.startswith(IMAGE))}
    if task or action[0] == 1 or action[:2] in (shape[:2] for shape in narrow.values()):
        return True
    # The first axis counts steps if each entry has a reward, if an episode spans several entries,
    # or if each has a flag and is too short to be an episode.
    names = np.ravel(columns["episode"][:]) if narrow.get("episode") else np.zeros(0)
    has_flags = narrow.keys() & FLAG_ROLES and action[1] <= MOST_MATRIX_ROWS
    is_spanned = (names[1:] == names[:-1]).any()
    return not (request.one_episode or "reward" in narrow or is_spanned or has_flags)


def flatten_axes(request: Request, source: Source) -> Source:
    """Merge the two leading axes into one. Observations may be one longer along either."""
    outer, inner = source.columns[_lead(source.columns)].shape[:2]
    require_within(request.path, outer * inner, MAX_ROWS, "rows")
    kept = {}
    for role, column in source.columns.items():
        if length(column) == outer or column.shape[:2] == (_most_entries(role, outer), inner):
            kept[role] = column
        elif not is_optional(role):
            raise request.misshapen(f"{outer:,} × {inner:,} actions", role, column)
    size = 8 * sum(map(width, kept.values()))
    require_within(request.path, size, MAX_IN_MEMORY, "bytes in one episode")

    def blocks() -> Iterator[Rows]:
        stride = max(1, BLOCK_ROWS // inner)
        for start in range(0, outer, stride):
            stop = min(start + stride, outer)
            rows = by_step(request, kept, slice(start, stop))
            if "observation" in kept and length(seen := kept["observation"]) > outer:
                following = np.reshape(seen[start + 1 : stop + 1], rows["observation"].shape)
                rows.setdefault("next_observation", following)
            yield rows

    source.columns, source.inner_axis = spool(request, blocks()), inner
    return source
