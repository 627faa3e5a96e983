"""Writing a LeRobot dataset of version 3.0, with the statistics that its policies normalise by."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from demograft.base import spaces
from demograft.base.outputs import output_folder
from demograft.base.paths import for_arrow
from demograft.base.progress import log, progress
from demograft.formats import lerobot, parquet
from demograft.formats.lerobot import FEATURES, INFO, OBSERVATIONS, TASKS, WHOLE_OBSERVATION
from demograft.formats.source import BLOCK_ROWS, width
from demograft.formats.writers.lerobot_videos import (
    CHUNK_FILES,
    QUANTILES,
    VIDEO_PATH,
    write_videos,
)
from demograft.formats.writers.rows import FURTHER, Exported
from demograft.trajectories.schema import Rows, to_numpy

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
EPISODES_PATH = "meta/episodes/chunk-000/file-000.parquet"
FILE_MEGABYTES = 100  # LeRobot's own default
SORTED_VALUES = 2**22  # at a time, though never less than one column
FLOAT32_SECONDS = 1000  # up to which LeRobot's usual type holds a time within its own tolerance
NAMES = {name: name for name in ("final_observation", *FURTHER, "seed")} | {
    # LeRobot's policies would take a feature that starts with "observation" for an input.
    "observation_simulated": "is_observation_simulated",
    **{role: name for role, name in FEATURES.items() if role != "task"},
}


def write(rows: Exported, out: Path, fps: int) -> None:
    tasks: dict[str, int] = {}
    records, paths, written = [], list[Path](), 0
    if not rows.state and any(each.frames.view for each in rows.cameras):
        log.warning(
            "observation.state is the simulator's whole observation, so a policy need not look at "
            "the cameras. Name the columns that a robot would know with --state."
        )
    with output_folder(out, "lerobot") as draft:
        with ExitStack() as open_file:
            for features, texts in _features(rows, fps):
                features["task_index"] = np.array([tasks.setdefault(t, len(tasks)) for t in texts])
                table = pa.table({name: _to_arrow(values) for name, values in features.items()})
                if not paths or written > FILE_MEGABYTES * 2**20:
                    open_file.close()
                    (chunk, file), written = divmod(len(paths), CHUNK_FILES), 0
                    name = DATA_PATH.format(chunk_index=chunk, file_index=file)
                    paths.append(draft.folder / name)
                    writer = pq.ParquetWriter(_new(paths[-1]), table.schema)
                    open_file.enter_context(writer)
                writer.write_table(table)
                records.append(_episode_records(features, texts, chunk, file))
                written += table.nbytes

        with progress("Exporting (frames)", rows.count * len(rows.cameras)) as advance:
            videos = [
                write_videos(e, rows.episodes, draft.folder, fps, advance) for e in rows.cameras
            ]
        episodes = pa.concat_tables(records)
        for name, values in (item for each in videos for item in each.episodes.items()):
            episodes = episodes.append_column(name, _nested(values))
        pq.write_table(episodes, _new(draft.folder / EPISODES_PATH))
        listed = pd.DataFrame({"task_index": list(tasks.values())}, pd.Index(list(tasks), object))
        (draft.folder / TASKS).write_bytes(listed.to_parquet())
        statistics = {
            name: _whole_statistics(paths, name, rows.count, width(values))
            for name, values in features.items()
            if values.dtype != object
        } | {each.key: each.statistics for each in videos}
        (draft.folder / "meta/stats.json").write_text(json.dumps(statistics))
        info = {
            "codebase_version": "v3.0",
            "robot_type": rows.origin.get("robot_type"),
            "total_episodes": len(episodes),
            "total_frames": rows.count,
            "total_tasks": len(tasks),
            "chunks_size": CHUNK_FILES,
            "data_files_size_in_mb": FILE_MEGABYTES,
            "video_files_size_in_mb": 2 * FILE_MEGABYTES,
            "fps": fps,
            "splits": {"train": f"0:{len(episodes)}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if videos else None,
            "features": _described(rows, features) | {each.key: each.described for each in videos},
        }
        (draft.folder / INFO).write_text(json.dumps(info, indent=4))


def _new(path: Path) -> Any:
    path.parent.mkdir(parents=True, exist_ok=True)
    return for_arrow(path, "wb")


def _observation_columns(rows: Exported) -> dict[str, list[int]]:
    """LeRobot's policies see both `OBSERVATIONS`, and without images ACT and Diffusion need both.
    Each has all that a policy may see, unless those are the observation's two parts."""
    space, whole = rows.task.observations, list(range(rows.task.observation_size))
    inputs = OBSERVATIONS[:1] if rows.cameras else OBSERVATIONS
    if rows.state:
        return dict.fromkeys(inputs, rows.state) | {WHOLE_OBSERVATION: whole}
    if tuple(f"observation.{part}" for part in spaces.leaf_names(space)) != OBSERVATIONS:
        return dict.fromkeys(inputs, whole)
    first = spaces.width(spaces.leaves(space)[0])
    return dict(zip(OBSERVATIONS, (whole[:first], whole[first:])))


def _features(rows: Exported, fps: int) -> Iterator[tuple[Rows, list[str]]]:
    """Each batch under LeRobot's names, and the sentence that describes each row's task."""
    frames = episodes = 0
    for batch in rows.flat_values("task"):
        step = batch["step"] = batch["step"].astype(np.int64)
        batch["end"] = batch["terminated"] | batch["truncated"]
        batch["episode"] = episodes + np.cumsum(step == 0) - 1
        recorded = {}
        if rows.cameras and "timestamp" in batch:  # by which LeRobot finds a row's frame
            recorded["recorded_timestamp"] = batch.pop("timestamp")
        seconds = batch.get("timestamp", step / fps)
        kind = np.float32 if rows.survey.latest < FLOAT32_SECONDS else np.float64
        batch["timestamp"] = np.where(np.isnan(seconds), step / fps, seconds).astype(kind)
        features = {k: batch["observation"][:, v] for k, v in _observation_columns(rows).items()}
        features |= {name: batch[role] for role, name in NAMES.items() if role in batch} | recorded
        features["index"] = frames + np.arange(len(step))
        yield features, [each or rows.task.name for each in batch.get("task", [None] * len(step))]
        frames, episodes = frames + len(step), batch["episode"][-1] + 1


def _to_arrow(values: np.ndarray) -> pa.Array:
    """LeRobot stores a feature of one value as a plain number, and any other as a list."""
    if values.size == len(values):
        return pa.array(values.ravel(), pa.string() if values.dtype == object else None)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _nested(values: np.ndarray) -> pa.Array:
    """Lists within lists, a level for each axis after the first."""
    array = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size), array)
    return array


def _described(rows: Exported, features: Rows) -> dict[str, Any]:
    known = rows.origin.get("value_names", {})
    own = known.get("observation", [])
    is_named = len(own) == rows.task.observation_size
    listed = {k: [own[at] for at in v if is_named] for k, v in _observation_columns(rows).items()}
    listed["action"], described = known.get("action", []), {}
    for name, values in features.items():
        shape = [width(values)]
        # Tables of version 0.1.0 have each feature's names as its dataset gave them.
        given = listed.get(name) or rows.origin.get("names", {}).get(name)
        names = lerobot.flat_names(given, shape)
        described[name] = {
            "dtype": "string" if values.dtype == object else str(values.dtype),
            "shape": shape,
            "names": None if names in ([], lerobot.placeholders(name, *shape)) else names,
        }
    return described


def _episode_records(features: Rows, texts: list[str], chunk: int, file: int) -> pa.Table:
    """A row for each episode: where it is stored, and the statistics of each of its features."""
    firsts = np.flatnonzero(features["frame_index"] == 0)
    lengths, starts = np.diff(firsts, append=len(texts)), features["index"][firsts]
    record = {
        "episode_index": features["episode_index"][firsts],
        "tasks": [[*dict.fromkeys(texts[a : a + n])] for a, n in zip(firsts, lengths)],
        "length": lengths,
        "dataset_from_index": starts,
        "dataset_to_index": starts + lengths,
        "data/chunk_index": np.full(len(firsts), chunk),
        "data/file_index": np.full(len(firsts), file),
        "meta/episodes/chunk_index": np.zeros(len(firsts), int),
        "meta/episodes/file_index": np.zeros(len(firsts), int),
    }
    # Episodes of one length are described at once, since rollouts come in hundreds of thousands.
    alike = [firsts[lengths == n][:, None] + np.arange(n) for n in np.unique(lengths)]
    order = np.argsort(np.argsort(lengths, kind="stable"))
    for name, values in ((k, v) for k, v in features.items() if v.dtype != object):
        found = [_statistics(values.reshape(len(texts), -1)[rows]) for rows in alike]
        for key in found[0]:
            each = np.concatenate([some[key] for some in found])[order]
            record[f"stats/{name}/{key}"] = _nested(each)
    return pa.table(record)


def _whole_statistics(paths: list[Path], name: str, rows: int, size: int) -> dict[str, Any]:
    """Of a feature over all the rows of the files, which are read a few columns at a time."""
    found, stride = [], max(1, SORTED_VALUES // rows)
    for start in range(0, size, stride):
        blocks = []
        for _, batch in parquet.batches(paths, [name], BLOCK_ROWS):
            values = to_numpy(batch[name]).reshape(len(batch), -1)
            blocks.append(values[:, start : start + stride].copy())
        found.append(_statistics(np.concatenate(blocks)[None]))
    whole = {key: np.hstack([each[key][0] for each in found]).tolist() for key in found[0]}
    return whole | {"count": whole["count"][:1]}


def _statistics(values: np.ndarray) -> Rows:
    """Of the known rows in each group of `values` (groups, rows, width), or 0 if it has none."""
    ordered = np.sort(values, axis=1).astype(np.float64)  # which puts NaN last
    count = np.isfinite(ordered[..., :1]).sum(axis=1, keepdims=True)
    some = count.clip(1)
    mean = np.nansum(ordered, axis=1, keepdims=True) / some
    variance = np.nansum((ordered - mean) ** 2, axis=1, keepdims=True) / some
    found = {"mean": mean, "std": np.sqrt(variance), "count": count}
    for key, share in QUANTILES.items():
        place = share * (some - 1)
        low = np.take_along_axis(ordered, np.floor(place).astype(int), 1)
        high = np.take_along_axis(ordered, np.ceil(place).astype(int), 1)
        found[key] = np.nan_to_num(low + (high - low) * (place % 1))
    return {key: each[:, 0] for key, each in found.items()}
