"""Flat columns from arrays with two leading axes: episodes × steps, or steps × environments."""

import math
from collections.abc import Iterator

import numpy as np

from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, require_within
from demograft.formats.names import FLAG_ROLES
from demograft.formats.source import BLOCK_ROWS, Column, Request, is_optional, is_wide, spool
from demograft.trajectories.schema import STATE_COLUMNS, Rows

ENDING_ROLES = ("terminated", "truncated", "end", "success")
MOST_MATRIX_ROWS = 8  # such as arms, fingers or agents


def has_final_entry(role: str) -> bool:
    """Whether the role may have one more entry than there are actions."""
    return role in ("observation", *STATE_COLUMNS) or is_optional(role)


def spread(role: str, values: np.ndarray, size: int) -> np.ndarray:
    """One value for each episode as a value for each row. An ending belongs to the last row."""
    if role in ENDING_ROLES:
        return np.outer(values, np.arange(size) == size - 1).ravel()
    return np.repeat(values, size)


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
    narrow = {role: each.shape for role, each in columns.items() if not is_wide(role)}
    if task or action[0] == 1 or action[:2] in (shape[:2] for shape in narrow.values()):
        return True
    # The first axis counts steps if each entry has a reward, if an episode spans several entries,
    # or if each has a flag and is too short to be an episode.
    names = np.ravel(columns["episode"][:]) if narrow.get("episode") else np.zeros(0)
    has_flags = narrow.keys() & FLAG_ROLES and action[1] <= MOST_MATRIX_ROWS
    is_spanned = (names[1:] == names[:-1]).any()
    return not (request.one_episode or "reward" in narrow or is_spanned or has_flags)


def flatten_axes(
    request: Request, columns: dict[str, Column], axes: tuple[int, ...]
) -> dict[str, Column]:
    """Merge the two leading `axes` into one. Observations may be one longer along either."""
    outer, inner = axes
    require_within(request.path, outer * inner, MAX_ROWS, "rows")
    kept = {}
    for role, column in columns.items():
        shape, extra = column.shape, int(has_final_entry(role))
        if shape[:2] in ((outer, inner), (outer + extra, inner), (outer, inner + extra)):
            fits = is_wide(role) or math.prod(shape[2:]) == 1
        else:
            fits = not is_wide(role) and role != "timestamp" and shape in ((outer,), (outer, 1))
        if fits:
            kept[role] = column
        elif not is_optional(role):
            raise request.refuse(
                f"has {outer:,} × {inner:,} actions, but the {role} has shape {shape}. "
                f"Give one for each step, or leave it out with --key {role}=."
            )
    size = 8 * sum(math.prod(each.shape[1:]) for each in kept.values())
    require_within(request.path, size, MAX_IN_MEMORY, "bytes in one episode")
    return spool(request, _flat_blocks(kept, outer, inner))


def _flat_blocks(columns: dict[str, Column], outer: int, inner: int) -> Iterator[Rows]:
    stride = max(1, BLOCK_ROWS // max(1, inner))
    for start in range(0, outer, stride):
        stop = min(start + stride, outer)
        rows, block = (stop - start) * inner, {}
        for role, column in columns.items():
            values = np.asarray(column[start:stop])
            if values.ndim == 1 or values.shape[1] < inner:
                block[role] = spread(role, values.ravel(), inner)
            else:
                block[role] = values[:, :inner].reshape((rows, -1) if is_wide(role) else rows)
        observation = columns.get("observation")
        if observation is not None and "next_observation" not in columns:
            if observation.shape[0] > outer:
                block["next_observation"] = observation[start + 1 : stop + 1].reshape(rows, -1)
            elif observation.shape[1] > inner:
                block["next_observation"] = observation[start:stop][:, 1:].reshape(rows, -1)
        yield block
