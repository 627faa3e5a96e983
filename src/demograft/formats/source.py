"""What every reader returns: a file's arrays by role, not yet checked against any task."""

import math
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from demograft.base.errors import DemograftError
from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, MAX_WIDTH, require_within
from demograft.base.spec import TaskSpec
from demograft.trajectories.schema import STATE_COLUMNS, Rows, concatenate

# An array, or an HDF5 dataset. Only slices of it are ever taken.
Column = Any

WIDE_ROLES = ("observation", "action", "next_observation", *STATE_COLUMNS, "state_action")
BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class Request:
    path: Path
    keys: Mapping[str, str]  # role → the file's name for it
    resources: ExitStack  # closes what the source needs open
    task: TaskSpec | None = None  # the one that the user named, if it is installed

    def refuse(self, cause: str) -> DemograftError:
        return DemograftError(f"{self.path}: {cause}")


@dataclass
class Source:
    format: str
    columns: dict[str, Column]  # by the roles of `names.py`, or "state_action" for a bare matrix
    ignored: list[str] = field(default_factory=list)  # the file's other names
    task: TaskSpec | None = None  # the file's own account of its task
    carried: pa.Table | None = None  # further columns of one of our own tables


def spool(request: Request, blocks: Iterable[Rows]) -> dict[str, Column]:
    """Join blocks of rows, keeping the wide columns in a temporary file instead of memory."""
    folder = request.resources.enter_context(tempfile.TemporaryDirectory(prefix="demograft-"))
    widths: dict[str, int] = {}
    narrow, rows = [], 0
    for block in blocks:
        size = len(next(iter(block.values())))
        rows += size
        require_within(request.path, rows, MAX_ROWS, "rows")
        narrow.append({k: values for k, values in block.items() if k not in WIDE_ROLES})
        for role in block.keys() & WIDE_ROLES:
            values = np.asarray(block[role], np.float64).reshape(
                size, block[role].size // max(size, 1)
            )
            require_within(request.path, values.shape[1], MAX_WIDTH, f"values in each {role}")
            if widths.setdefault(role, values.shape[1]) != values.shape[1]:
                raise request.refuse(
                    f"the {role} has {widths[role]} values at first and {values.shape[1]} from row "
                    f"{rows - size}. Keep one task to a file."
                )
            with Path(folder, role).open("ab") as file:
                file.write(np.ascontiguousarray(values).data)
    if not rows:
        raise request.refuse("holds no rows. Check that it is the right file.")
    wide = {
        role: FlatFile(Path(folder, role), 0, (rows, width), np.dtype(np.float64))
        for role, width in widths.items()
    }
    return {**concatenate(narrow), **wide}


@dataclass(frozen=True)
class FlatFile:
    """A row-major array in a file. Unlike a memory map's, the pages read do not stay resident."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        width = int(np.prod(self.shape[1:]))
        offset = self.offset + start * width * self.dtype.itemsize
        values = np.fromfile(self.path, self.dtype, (stop - start) * width, offset=offset)
        return values.reshape(stop - start, *self.shape[1:])


def join_episodes(request: Request, episodes: Iterable[Rows]) -> dict[str, Column]:
    """Columns from arrays by episode. An extra last observation is the episode's final one."""
    first: set[str] = set()

    def block(number: int, episode: Rows) -> Rows:
        size = len(episode["action"])
        if len(episode["observation"]) == size + 1:
            episode.setdefault("next_observation", episode["observation"][1:])
            for role in episode.keys() & ("observation", *STATE_COLUMNS):
                episode[role] = episode[role][:size]
        for role, values in episode.items():
            if values.ndim == 0:  # one value for the episode: an ending is its last row's
                rows = (
                    np.arange(size) == size - 1
                    if role in ("terminated", "truncated", "end")
                    else np.ones(size)
                )
                episode[role] = values * rows
            elif len(values) != size:
                raise request.refuse(
                    f"episode {number} has {size} actions and {len(values)} of {role}. "
                    "Give one per step."
                )
            elif role not in WIDE_ROLES:
                episode[role] = values.reshape(size)
        first.update(first or episode)
        if odd := first ^ episode.keys():
            raise request.refuse(f"only some episodes have {min(odd)}. Give it in all or none.")
        return {**episode, "episode": np.full(size, number)}

    return spool(
        request, (block(n, each) for n, each in enumerate(episodes) if len(each["action"]))
    )


def from_arrays(request: Request, columns: dict[str, Column]) -> dict[str, Column]:
    """Flat arrays as they are, or split up where they hold (episodes, steps, ...) or one more
    observation than actions."""
    observation, action = columns["observation"].shape, columns["action"].shape
    stacked = len(observation) == 3 and len(action) > 1 and observation[1] - action[1] in (0, 1)
    if stacked and observation[0] == action[0] and (len(action) == 3 or action[1] > 1):
        episodes = range(observation[0])
        return join_episodes(
            request, ({k: v[i : i + 1][0] for k, v in columns.items()} for i in episodes)
        )
    if observation[:1] != () and action[:1] == (observation[0] - 1,):
        size = 8 * sum(math.prod(each.shape) for each in columns.values())
        require_within(request.path, size, MAX_IN_MEMORY, "bytes in one episode")
        joined = join_episodes(request, [{role: values[:] for role, values in columns.items()}])
        del joined["episode"]
        return {**joined, **({"episode": columns["episode"]} if "episode" in columns else {})}
    return columns
