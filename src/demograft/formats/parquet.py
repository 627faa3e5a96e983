"""Parquet: our own tables, and other people's with list columns or numbered ones."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demograft.base.errors import DemograftError, reading
from demograft.base.limits import MAX_IN_MEMORY, MAX_ROWS, MAX_WIDTH, require_within
from demograft.base.paths import for_arrow, readable
from demograft.formats.arrow import depth, episodes_by_row, to_array
from demograft.formats.episodes import read_groups
from demograft.formats.layouts import episode_ends
from demograft.formats.names import LABEL_ROLES, NAME_ROLES, match_columns
from demograft.formats.parquet_images import add_images, holds_images
from demograft.formats.source import BLOCK_ROWS, WIDE_ROLES, Request, Source, Video, spool
from demograft.trajectories.frames import CAMERAS, FRAMES, MISSING, Clip, open_frames
from demograft.trajectories.models import stored_models
from demograft.trajectories.reader import list_parts
from demograft.trajectories.schema import (
    COLUMNS,
    STATE_COLUMNS,
    Metadata,
    Rows,
    decode_edited_metadata,
    decode_metadata,
    has_own_columns,
    to_numpy,
)

# A run of equal values takes almost no room, so a small file can unpack to any size. Recorded
# numbers come nowhere near this many values for each byte of the file.
FREE_VALUES, VALUES_PER_BYTE = 4 * 2**20, 100
TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
# As other tools name the pieces of one table.
SHARD = re.compile(r"(part|shard|chunk|^data)[-_.]?\d|-of-", re.I)
STEP_COLUMNS = ("step", "observation", "action", "reward", "terminated", "truncated")
# The roles of our own tables' columns. Whatever other columns they have are carried along.
OWN_ROLES = {"episode_id": "episode", "final_observation": "next_observation"} | {
    name: name for name in (*STEP_COLUMNS, *STATE_COLUMNS, *LABEL_ROLES, "seed", "timestamp")
}


def read(request: Request) -> Source:
    parts = list_parts(request.path)
    with _opened(parts[0]) as file:
        schema = file.schema_arrow
    about = decode_metadata(schema, request.path) or {}
    stored = [name for name in schema.names if not name.startswith("__index_level_")]  # of pandas
    may_be_own = {"episode_id", "step", "observation", "action"} <= set(stored)
    edited = decode_edited_metadata(schema, request.path) if may_be_own else None
    if "task" in about or has_own_columns(schema) or edited is not None:
        source = _read_own(request, parts, stored, about or edited or {})
        _add_own_frames(request, source, is_edited=not about)
        return source
    places, source = match_columns(request, stored)
    source.format, source.ignored = "Parquet", [n for n in source.ignored if not n.startswith("__")]
    names = {role: [stored[place] for place in each] for role, each in places.items()}
    read = [name for each in names.values() for name in each]
    source.images = [name for name in source.ignored if holds_images(schema.field(name))]
    source.ignored = [name for name in source.ignored if name not in source.images]
    by_episode = _has_episodes_in_rows(request, parts[0], schema, names)
    sizes = check_claims(request, parts, read, by_episode)
    if by_episode:
        single = (batch for _, batch in batches(parts, read, 1))
        rows = (row for batch in single for row in episodes_by_row(request, batch))
        missing = dict.fromkeys(
            source.images, "Parquet's images are read only with a row to a step"
        )
        joined = Source("Parquet", ignored=source.ignored, images=source.images, missing=missing)
        return read_groups(request, joined, rows)
    source.columns = spool(request, blocks(request, parts, names))
    for name in source.images:
        add_images(request, source, name, parts, sizes)
    # Files that mark no end within them, and are not named as shards, hold an episode each.
    if len(parts) > 1 and "episode" not in source.columns and not SHARD.search(parts[0].name):
        marked = np.flatnonzero(episode_ends(source.columns, sum(sizes)))
        if np.isin(marked + 1, np.cumsum(sizes)).all():
            source.columns["episode"] = np.repeat(np.arange(len(parts)), sizes)
            source.episode_names = [readable(part.stem) for part in parts]
    return source


def _read_own(request: Request, parts: list[Path], stored: list[str], about: Any) -> Source:
    check_claims(request, parts, stored)
    unwanted = {k for k in (*STATE_COLUMNS, "seed", "timestamp") if request.keys.get(k) == ""}
    names = {role: [n] for n, role in OWN_ROLES.items() if n in stored and role not in unwanted}
    carried = pa.concat_tables(_whole(p, [n for n in stored if n not in OWN_ROLES]) for p in parts)
    known = pa.schema((each.name, COLUMNS.get(each.name, each.type)) for each in carried.schema)
    columns = spool(request, blocks(request, parts, names))
    source = Source("demograft table", columns, is_own=True, carried=carried.cast(known))
    if "task" in about:
        metadata = Metadata.model_validate(about)
        source.task, source.state_layout = metadata.task, metadata.state_layout
        source.origin, source.value_names = metadata.origin, metadata.origin.get("value_names", {})
    return source


def _add_own_frames(request: Request, source: Source, is_edited: bool) -> None:
    """The index of frames counts rows, so it does not fit a table that has been saved again."""
    frames, rows = open_frames(request.path), source.columns["observation"].shape[0]
    source.images = list(source.origin.get(CAMERAS, {}) | (frames.sizes if frames else {}))
    source.missing, source.models = (
        dict(source.origin.get(MISSING, {})),
        {**stored_models(request.path)},
    )
    if frames is None or is_edited or frames.rows > rows:
        cause = (
            f"the rows were saved apart from their table's {FRAMES}. To keep those, use `select`"
        )
        source.missing = dict.fromkeys(source.images, cause) | source.missing
        return
    source.view = frames.view
    for camera, clips in frames.clips.items():
        files = defaultdict[str, list[Clip]](list)
        for clip in clips:
            files[clip.file].append(clip)
        source.videos[camera] = [
            Video(frames.video(name), partial(_listed, each)) for name, each in files.items()
        ]


def _listed(clips: list[Clip], _: object) -> list[Clip]:
    return clips


def _has_episodes_in_rows(
    request: Request, part: Path, schema: pa.Schema, names: dict[str, list[str]]
) -> bool:
    """Whether lists within lists are an episode's steps, and not one step's matrix."""
    depths = {role: depth(schema.field(each[0]).type) for role, each in names.items()}
    if depths["observation"] < 2 or 0 in map(depths.get, ("action", "step", "reward")):
        return False
    check_claims(request, [part], [names[role][0] for role in ("observation", "action")], True)
    roles = [role for role in ("observation", "action", "episode") if role in names]
    for _, batch in batches([part], [names[role][0] for role in roles], 2):
        seen, action, *episode = batch.to_pydict().values()
        if request.task and np.size(action[0] or ()) == request.task.action_size:
            return bool(np.size(seen[0]) != request.task.observation_size)
        is_repeated = any(each[:1] == each[1:] for each in episode)
        return not is_repeated and len(seen[0] or ()) - len(action[0] or ()) in (0, 1)
    return False


@contextmanager
def _opened(part: Path, **options: Any) -> Iterator[pq.ParquetFile]:
    options["pre_buffer"] = False
    with reading(part, "Parquet"), pq.ParquetFile(for_arrow(part), **options) as file:
        yield file


def _whole(part: Path, columns: list[str]) -> pa.Table:
    with _opened(part) as file:
        return file.read(columns)


def check_claims(
    request: Request, parts: list[Path], read: list[str], by_episode: bool = False
) -> list[int]:
    """Refuse a file by what its footers say of the columns to `read`. Return each part's rows."""
    footers = []
    for part in parts:
        with _opened(part) as file:
            footers.append(file.metadata)
    require_within(request.path, sum(each.num_rows for each in footers), MAX_ROWS, "rows")
    values = unpacked = 0
    for group in (each.row_group(i) for each in footers for i in range(each.num_row_groups)):
        before = unpacked
        for chunk in map(group.column, range(group.num_columns)):
            if (name := chunk.path_in_schema.partition(".list.")[0]) in read:
                values += chunk.num_values
                unpacked += chunk.total_uncompressed_size
                width = 0 if by_episode else chunk.num_values // max(1, group.num_rows)
                require_within(request.path, width, MAX_WIDTH, f"values in each {name}")
        require_within(request.path, unpacked - before, MAX_IN_MEMORY, "bytes in a row group")
    most = FREE_VALUES + VALUES_PER_BYTE * sum(part.stat().st_size for part in parts)
    require_within(request.path, values, most, "values")
    require_within(request.path, unpacked, 8 * most, "unpacked bytes")
    return [each.num_rows for each in footers]


def batches(
    parts: list[Path], columns: list[str], size: int
) -> Iterator[tuple[Path, pa.RecordBatch]]:
    for part in parts:
        with _opened(part) as file:
            kinds = {field.name: field.type for field in file.schema_arrow}
            if not file.metadata.num_rows:
                continue
        if missing := [name for name in columns if name not in kinds]:
            raise DemograftError(
                f"{part}: has no column {missing[0]!r}. Add it, or remove the file."
            )
        # Text stays a dictionary, so that one long value is not copied for every row.
        texts = [name for name in columns if kinds[name] in TEXT_TYPES]
        with _opened(part, read_dictionary=texts) as file:
            yield from ((part, batch) for batch in file.iter_batches(size, columns=columns))


def blocks(request: Request, parts: list[Path], names: dict[str, list[str]]) -> Iterator[Rows]:
    """Blocks of rows, in which each role has the columns of these `names` side by side."""

    def values(part: Path, batch: pa.RecordBatch, role: str, name: str) -> np.ndarray:
        try:
            column = getattr(batch[name], "storage", batch[name])
            if depth(column.type) > 1:
                found = to_array(request, column).reshape(len(batch), -1)
            else:
                found = to_numpy(column, widths.get(name))
            may_be_text = role in (*NAME_ROLES, "timestamp")
            return found if may_be_text or found.dtype != object else found.astype(np.float64)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise DemograftError(
                f"{part}: {name!r} is no column of numbers of one shape ({str(error)[:100]}). "
                f"Mend it, or choose another with --key {role}=NAME."
            ) from error

    # A block may hold only nulls of a list column, so each one's width is found first.
    widths: dict[str, int] = {}
    for role in names.keys() & WIDE_ROLES:
        for name in names[role]:
            known = (e for e in batches(parts, [name], 1024) if e[1][name].null_count < len(e[1]))
            widths[name] = next((values(*each, role, name)[0].size for each in known), 0)
    names = {role: each for role, each in names.items() if widths.get(each[0]) != 0}
    for part, batch in batches(parts, [n for each in names.values() for n in each], BLOCK_ROWS):
        yield {
            role: np.column_stack([values(part, batch, role, name) for name in each])
            for role, each in names.items()
        }
