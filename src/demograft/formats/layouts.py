"""Flat columns from the ways that arrays are laid out: by episode, or along two leading axes."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, require_within
from demograft.formats.source import BLOCK_ROWS, SCENE, TEXT_ROLES, Column, Request, is_wide, spool
from demograft.trajectories.schema import STATE_COLUMNS, Rows

ENDING_ROLES = ("terminated", "truncated", "end", "success")


def is_optional(role: str) -> bool:
    """Whether a table is whole without the role, so that a misshapen one is left out."""
    return role in ("seed", "success", "timestamp", *TEXT_ROLES) or role.startswith(SCENE)


def _has_final_entry(role: str) -> bool:
    """Whether the role may have one more entry than there are actions."""
    return role in ("observation", *STATE_COLUMNS) or is_optional(role)


def join_episodes(request: Request, episodes: Iterable[Rows]) -> dict[str, Column]:
    """Columns from arrays by episode. An extra last observation is the episode's final one."""
    first: Rows = {}

    def block(number: int, episode: Rows) -> Rows:
        size = len(episode["action"])
        if len(episode["observation"]) == size + 1:
            episode.setdefault("next_observation", episode["observation"][1:])
        rows = {}
        for role, values in episode.items():
            if role in ("success", *TEXT_ROLES) and values.size not in (1, size):
                continue
            if role == "timestamp" and (values.ndim == 0 or values.size != len(values)):
                continue
            if values.ndim == 0:
                rows[role] = _spread(role, values[None], size)
            elif len(values) == size or (len(values) == size + 1 and _has_final_entry(role)):
                rows[role] = values[:size] if is_wide(role) else values[:size].reshape(size)
            elif not is_optional(role):
                raise request.refuse(
                    f"episode {number} has {size} actions and {len(values)} of {role}. "
                    "Give one per step."
                )
        first.update(first or rows)
        if odd := [role for role in first.keys() ^ rows.keys() if not is_optional(role)]:
            raise request.refuse(f"only some episodes have {min(odd)}. Give it in all or none.")
        for role in filter(is_optional, first):
            if role not in rows or rows[role].shape[1:] != first[role].shape[1:]:
                rows[role] = np.full((size, *first[role].shape[1:]), np.nan)
        return {**{role: rows[role] for role in first}, "episode": np.full(size, number)}

    numbered = enumerate(episodes)
    return spool(request, (block(n, each) for n, each in numbered if each["action"].size))


def end_on_last_rows(columns: dict[str, Column]) -> None:
    """For formats that name every episode, and whose flags may be set from success onwards.

    Only a flag on an episode's last row is kept. Their `done` does not say why an episode ended,
    so it is a termination only where the task was solved.
    """
    if "episode" not in columns:
        return
    episode = columns["episode"].ravel()
    last = np.append(episode[1:] != episode[:-1], True)
    for role in columns.keys() & {"terminated", "truncated", "end"}:
        columns[role] = np.where(last, columns[role].ravel(), 0)
    if columns.keys() >= {"end", "success"} and not columns.keys() & {"terminated", "truncated"}:
        columns["terminated"] = (columns["end"] == 1) & (columns["success"].ravel() == 1)


def at_first_row(values: np.ndarray, size: int) -> np.ndarray:
    """A column for an episode of `size` rows that is known only at its start."""
    column = np.full((size, values.size), np.nan)
    column[:1] = values.ravel()
    return column


def _spread(role: str, values: np.ndarray, size: int) -> np.ndarray:
    """One value for each episode as a value for each row. An ending belongs to the last row."""
    if role in ENDING_ROLES:
        return np.outer(values, np.arange(size) == size - 1).ravel()
    return np.repeat(values, size)


def from_arrays(
    request: Request, columns: dict[str, Column]
) -> tuple[dict[str, Column], int | None]:
    """Flat columns, and the size of the second axis if the arrays had two leading axes.

    Which of the two axes is time is left to the audit, which tries both.
    """
    observation, action = columns["observation"].shape, columns["action"].shape
    if _is_stacked(request, observation, action):
        return flatten_axes(request, columns, action[:2]), action[1]
    if observation[:1] != () and action[:1] == (observation[0] - 1,):
        size = 8 * sum(math.prod(each.shape) for each in columns.values())
        require_within(request.path, size, MAX_IN_MEMORY, "bytes in one episode")
        whole = {role: values[:] if values.shape else values for role, values in columns.items()}
        joined = join_episodes(request, [whole])
        del joined["episode"]
        return {**joined, **({"episode": columns["episode"]} if "episode" in columns else {})}, None
    return columns, None


def _is_stacked(request: Request, observation: tuple[int, ...], action: tuple[int, ...]) -> bool:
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
    return len(observation) > 2 and (len(action) > 2 or action[1] > 1)


def flatten_axes(
    request: Request, columns: dict[str, Column], axes: tuple[int, ...]
) -> dict[str, Column]:
    """Merge the two leading `axes` into one. Observations may be one longer along either."""
    outer, inner = axes
    require_within(request.path, outer * inner, MAX_ROWS, "rows")
    kept = {}
    for role, column in columns.items():
        shape, extra = column.shape, int(_has_final_entry(role))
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
                block[role] = _spread(role, values.ravel(), inner)
            else:
                block[role] = values[:, :inner].reshape((rows, -1) if is_wide(role) else rows)
        observation = columns.get("observation")
        if observation is not None and "next_observation" not in columns:
            if observation.shape[0] > outer:
                block["next_observation"] = observation[start + 1 : stop + 1].reshape(rows, -1)
            elif observation.shape[1] > inner:
                block["next_observation"] = observation[start:stop][:, 1:].reshape(rows, -1)
        yield block
