"""What every reader returns: a file's arrays by role, not yet checked against any task."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from demograft.base.errors import DemograftError
from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, MAX_WIDTH, require_within
from demograft.base.spec import TaskSpec
from demograft.base.temporary import temporary_folder
from demograft.formats.images import IMAGE, FrameCounter
from demograft.trajectories.frames import Clip
from demograft.trajectories.models import MODEL_FILE
from demograft.trajectories.packets import Packets
from demograft.trajectories.schema import STATE_COLUMNS, Rows

# An array, an HDF5 dataset or anything else with `shape` and `dtype`. Only slices are ever taken.
Column = Any
Shape = tuple[int, ...]

WIDE_ROLES = ("observation", "action", "next_observation", *STATE_COLUMNS, "state_action")
FILTER_KEYS = "filter_keys"  # those of robomimic's that name the row's episode, as a JSON list
TEXT_ROLES = ("variant_set", "variant", "task", MODEL_FILE, FILTER_KEYS)
# A table's marks of simulated values, which exports keep, and the column that each speaks of.
MARKS = {f"{name}_simulated": name for name in ("observation", "reward", "final_observation")}
# An array with no role of its own may describe the scene. Its role is its name after this prefix.
SCENE = "scene:"
EXECUTED = "executed_action"  # in an export whose action is the teacher's
# A key of `origin`, for the role that holds MuJoCo's time, qpos and qvel as robosuite joins them.
FLAT_STATES = "flat_states"
BLOCK_ROWS = 16_384


def is_wide(role: str) -> bool:
    """Whether the role has a vector for each row, rather than one value."""
    return role in WIDE_ROLES or role.startswith(SCENE)


def is_optional(role: str) -> bool:
    """Whether a table is whole without the role, so that a misshapen one is left out."""
    named = ("seed", "success", "timestamp", *TEXT_ROLES, *MARKS)
    return role in named or role.startswith((SCENE, IMAGE))


def length(array: Column) -> int:
    """The size of the first axis. A single value has no rows."""
    return int(array.shape[0]) if array.shape else 0


def width(array: Column) -> int:
    return math.prod(array.shape[1:])


class Stored(NamedTuple):
    """One of a file's arrays, as it describes itself. Only one with a role is opened, which checks
    that description. `open` raises ValueError if the values make no array of numbers."""

    shape: tuple[int, ...]
    dtype: np.dtype
    open: Callable[[], Column]

    @classmethod
    def of(cls, array: Column) -> "Stored":
        return cls(array.shape, array.dtype, lambda: array)

    @classmethod
    def made(cls, make: Callable[[], Column]) -> "Stored":
        """For values whose shape shows only once they are made into an array."""
        try:
            return cls.of(make())
        except ValueError:
            return cls((), np.dtype(object), make)


Group = Mapping[str, Stored]  # by names such as "obs/position"


class Video(NamedTuple):
    """One of a camera's files."""

    path: Path
    clips: Callable[[Packets], list[Clip]]  # the rows of the source that it shows


@dataclass(frozen=True)
class Request:
    path: Path
    keys: Mapping[str, str]  # role → the file's name for it
    resources: ExitStack  # closes what the source needs open
    task: TaskSpec | None = None  # the one that the user named, if it is installed
    scenes: bool = False  # whether to keep the arrays that may describe the scene
    one_episode: bool = False  # whether the file is one of a folder of episodes
    episode: str = ""  # the one that is being read
    frames: FrameCounter = field(default_factory=FrameCounter)

    @property
    def name(self) -> str:
        episode = f"episode {self.episode}" if self.episode.isdecimal() else self.episode
        return f"{self.path}, {episode}" if episode else str(self.path)

    def refuse(self, cause: str) -> DemograftError:
        return DemograftError(f"{self.name}: {cause}")

    def misshapen(self, steps: str, role: str, column: Column) -> DemograftError:
        return self.refuse(
            f"has {steps}, but the {role} has shape {column.shape}. Give one for each step, or "
            f"leave it out with --key {role}=."
        )

    def temporary_folder(self) -> Path:
        """An empty folder that lasts as long as the source is open."""
        return self.resources.enter_context(temporary_folder())


class NoRows(DemograftError):
    @classmethod
    def of(cls, request: Request) -> "NoRows":
        return cls(f"{request.name}: holds no rows. Check that it is the right file.")


@dataclass
class Source:
    format: str = ""
    # By the roles of `names.py`, or "state_action" for a bare matrix.
    columns: dict[str, Column] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)  # the file's other names
    task: TaskSpec | None = None  # the file's own account of its task
    is_own: bool = False  # whether this is one of our own tables, which a user may have filtered
    carried: pa.Table | None = None  # such a table's further columns, or an export's marks
    # The size of the second axis, if the arrays had two leading axes that are now flattened.
    inner_axis: int | None = None
    names: dict[str, str] = field(default_factory=dict)  # role → the file's name, where known
    wrappers: dict[str, dict[str, Any]] = field(default_factory=dict)  # name → arguments
    state_layout: list[dict[str, Any]] | None = None  # of one of our own tables' states
    episode_seeds: np.ndarray | None = None  # where the file lists seeds by episode, not by row
    episode_names: list[str] = field(default_factory=list)  # by the "episode" column's numbers
    observation_parts: dict[str, int] = field(default_factory=dict)  # name → width, in order
    # "observation" or "action" → the file's name for each value of a flat row, such as a joint's
    value_names: dict[str, list[str]] = field(default_factory=dict)
    # The names of images and videos. Each is among the `columns` or the `videos`, if it can be had.
    images: list[str] = field(default_factory=list)
    videos: dict[str, list[Video]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # name → why it lacks frames
    view: dict[str, Any] | None = None  # how one of our own tables was rendered
    models: dict[str, bytes | Path] = field(default_factory=dict)  # by their `model_file`
    notes: list[str] = field(default_factory=list)  # what else the audit should tell the user
    warnings: list[str] = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)  # for the table's metadata
    hashed: tuple[str, ...] = ()  # patterns of the files that are read, where a folder has others


def flat_states(source: Source) -> str | None:
    """The role of robosuite's states, unless the rows have been given a task and its states."""
    role = source.origin.get(FLAT_STATES)
    return role if role in source.columns and not (source.task and source.task.is_named) else None


def check_shape(request: Request, name: str, shape: Shape, chunk: Shape = ()) -> None:
    """Refuse an array by the shape that it claims, before any of it is read."""
    require_within(f"{request.path}: {name}", max(shape, default=0), MAX_ROWS, "rows")
    require_within(f"{request.path}: {name}", 8 * math.prod(chunk), MAX_IN_MEMORY, "bytes a chunk")
    if 0 in shape[1:] and shape[0]:
        raise request.refuse(f"{name} has shape {shape}, so it holds no values. Save it again.")


def spool(request: Request, blocks: Iterable[Rows]) -> dict[str, Column]:
    """Join blocks of rows, keeping the wide columns in temporary files instead of memory.

    A narrow column is NaN in the blocks that lack it.
    """
    folder = request.temporary_folder()
    widths, narrow, sizes, rows = dict[str, int](), [], [], 0
    for block in blocks:
        sizes.append(len(next(iter(block.values()))))
        require_within(request.path, rows + sizes[-1], MAX_ROWS, "rows")
        narrow.append({role: values for role, values in block.items() if not is_wide(role)})
        for role in filter(is_wide, block):
            require_within(request.path, width(block[role]), MAX_WIDTH, f"values in each {role}")
            if widths.setdefault(role, width(block[role])) != width(block[role]):
                raise request.refuse(
                    f"the {role} has {widths[role]} values at first and {width(block[role])} from "
                    f"row {rows}. Keep one task to a file."
                )
            with (folder / str(list(widths).index(role))).open("ab") as file:
                file.write(np.ascontiguousarray(block[role], np.float64).tobytes())
        rows += sizes[-1]
    if not rows:
        raise NoRows.of(request)
    columns: dict[str, Column] = {
        role: np.concatenate([each.get(role, np.full(n, np.nan)) for each, n in zip(narrow, sizes)])
        for role in dict.fromkeys(role for each in narrow for role in each)
    }
    for number, (role, size) in enumerate(widths.items()):
        columns[role] = FlatFile(folder / str(number), 0, (rows, size), np.dtype(np.float64))
    return columns


@dataclass(frozen=True)
class FlatFile:
    """A row-major array in a file. Unlike a memory map's, the pages read do not stay resident."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        offset = self.offset + start * width(self) * self.dtype.itemsize
        values = np.fromfile(self.path, self.dtype, (stop - start) * width(self), offset=offset)
        return values.reshape(stop - start, *self.shape[1:])
