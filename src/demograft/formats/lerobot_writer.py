"""Writing a LeRobot dataset of version 3.0, with the statistics that its policies normalise by."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from demograft.base import spaces
from demograft.base.paths import for_arrow
from demograft.base.spec import TaskSpec
from demograft.formats.lerobot import FEATURES, INFO, OBSERVATIONS, TASKS
from demograft.trajectories.schema import STATE_COLUMNS, Rows

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
EPISODES_PATH = "meta/episodes/chunk-000/file-000.parquet"
FILE_MEGABYTES, CHUNK_FILES = 100, 1000  # LeRobot's own defaults
QUANTILES, QUANTILE_ROWS = (1, 10, 50, 90, 99), 50_000  # in percent; and rows to take them from
# LeRobot's policies leave these alone, as they start with neither "observation" nor "action".
FURTHER = ("final_observation", *STATE_COLUMNS, "confidence", "count", "variant_set", "variant")


def write(
    folder: Path,
    batches: Iterable[Rows],
    rows: int,
    task: TaskSpec,
    origin: Mapping[str, Any],
) -> None:
    """Each batch holds whole episodes, and all hold `rows` rows. `origin` has the `fps`."""
    tasks: dict[str, int] = {}
    records, samples = [], []
    frames = episodes = files = written = 0
    with ExitStack() as open_file:
        for batch in batches:
            if not files or written > FILE_MEGABYTES * 2**20:
                open_file.close()
                writer, files, written = None, files + 1, 0
            texts = [each or task.name for each in batch.get("task", [None] * len(batch["step"]))]
            features = _features(batch, task, origin["fps"], frames, episodes)
            features["task_index"] = np.array([tasks.setdefault(t, len(tasks)) for t in texts])
            table = pa.table({name: _to_arrow(values) for name, values in features.items()})
            chunk, file = divmod(files - 1, CHUNK_FILES)
            if writer is None:
                path = _new_file(folder, DATA_PATH.format(chunk_index=chunk, file_index=file))
                writer = open_file.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)
            numbers = {
                name: values.reshape(len(table), -1).astype(np.float64)
                for name, values in features.items()
                if values.dtype != object
            }
            records.append(_episode_records(numbers, texts, chunk, file))
            sampled = features["index"] % -(-rows // QUANTILE_ROWS) == 0
            samples.append({name: values[sampled] for name, values in numbers.items()})
            frames, episodes = frames + len(table), episodes + len(records[-1])
            written += table.nbytes

    by_episode = pa.concat_tables(records)
    pq.write_table(by_episode, _new_file(folder, EPISODES_PATH))
    listed = pd.DataFrame({"task_index": list(tasks.values())}, pd.Index(list(tasks), object))
    (folder / TASKS).write_bytes(listed.to_parquet())
    statistics = {
        name: _statistics(by_episode, name, np.vstack([each[name] for each in samples]))
        for name in samples[0]
    }
    (folder / "meta/stats.json").write_text(json.dumps(statistics))
    info = {
        "codebase_version": "v3.0",
        "robot_type": origin.get("robot_type"),
        "total_episodes": episodes,
        "total_frames": frames,
        "total_tasks": len(tasks),
        "chunks_size": CHUNK_FILES,
        "data_files_size_in_mb": FILE_MEGABYTES,
        "video_files_size_in_mb": 2 * FILE_MEGABYTES,
        "fps": origin["fps"],
        "splits": {"train": f"0:{episodes}"},
        "data_path": DATA_PATH,
        "video_path": None,
        "features": {k: _described(v, origin.get("names", {}).get(k)) for k, v in features.items()},
    }
    (folder / INFO).write_text(json.dumps(info, indent=4))


def _new_file(folder: Path, name: str) -> Any:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return for_arrow(folder / name, "wb")


def _features(batch: Rows, task: TaskSpec, fps: int, frames: int, episodes: int) -> Rows:
    """The batch under LeRobot's names, after this many earlier `frames` and `episodes`."""
    step, parts = batch["step"].astype(np.int64), spaces.leaf_names(task.observations)
    features = {OBSERVATIONS[0]: batch["observation"]}
    if (names := tuple(f"observation.{p}" for p in parts)) in (OBSERVATIONS, OBSERVATIONS[1:]):
        ends = np.cumsum([spaces.width(leaf) for leaf in spaces.leaves(task.observations)])
        features = dict(zip(names, np.split(batch["observation"], ends[:-1], axis=1)))
    batch = batch | {"end": batch["terminated"] | batch["truncated"]}
    roles = ("action", "reward", "end", "terminated", "truncated", "success")
    features |= {FEATURES[role]: batch[role] for role in roles if role in batch}
    return features | {
        **{name: batch[name] for name in FURTHER if name in batch},
        "timestamp": (step / fps).astype(np.float32),
        "frame_index": step,
        "episode_index": episodes + np.cumsum(step == 0) - 1,
        "index": frames + np.arange(len(step)),
    }


def _to_arrow(values: np.ndarray) -> pa.Array:
    """LeRobot stores a feature of one value as a plain number, and any other as a list."""
    if values.size == len(values):
        return pa.array(values.ravel(), pa.string() if values.dtype == object else None)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _described(values: np.ndarray, names: Any) -> dict[str, Any]:
    """`names` are those of the feature's columns in the dataset that the table came from."""
    width = values.size // len(values)
    fits = not isinstance(names, list) or len(names) == width
    dtype = "string" if values.dtype == object else str(values.dtype)
    return {"dtype": dtype, "shape": [width], "names": names if fits else None}


def _episode_records(numbers: Rows, texts: list[str], chunk: int, file: int) -> pa.Table:
    """A row for each episode: where it is stored, and the statistics of each of its features."""
    firsts = np.flatnonzero(numbers["frame_index"] == 0)
    lengths, start = np.diff(firsts, append=len(texts)), int(numbers["index"][0, 0])
    places = {"data": (chunk, file), "meta/episodes": (0, 0)}
    record = {
        "episode_index": numbers["episode_index"][firsts, 0].astype(np.int64),
        "tasks": [[*dict.fromkeys(texts[a : a + n])] for a, n in zip(firsts, lengths)],
        "length": lengths,
        "dataset_from_index": start + firsts,
        "dataset_to_index": start + firsts + lengths,
    }
    for name, (own_chunk, own_file) in places.items():
        record[f"{name}/chunk_index"] = np.full(len(firsts), own_chunk)
        record[f"{name}/file_index"] = np.full(len(firsts), own_file)
    for name, values in numbers.items():
        count = np.add.reduceat(~np.isnan(values[:, :1]), firsts, dtype=np.int64)
        mean = np.add.reduceat(np.nan_to_num(values), firsts) / count.clip(1)
        deviations = np.nan_to_num(values - np.repeat(mean, lengths, axis=0))
        found = {
            "min": np.fmin.reduceat(values, firsts),
            "max": np.fmax.reduceat(values, firsts),
            "mean": mean,
            "std": np.sqrt(np.add.reduceat(deviations**2, firsts) / count.clip(1)),
            "count": count,
        }
        for key, each in found.items():
            offsets = np.arange(0, each.size + 1, each.shape[1])
            record[f"stats/{name}/{key}"] = pa.ListArray.from_arrays(offsets, each.ravel())
    return pa.table(record)


def _statistics(episodes: pa.Table, name: str, sample: np.ndarray) -> dict[str, list[float]]:
    """Of a feature's known values in the whole dataset. Its quantiles are those of a `sample`."""
    low, high, means, stds, counts = (
        episodes[f"stats/{name}/{key}"]
        .combine_chunks()
        .flatten()
        .to_numpy()
        .reshape(len(episodes), -1)
        for key in ("min", "max", "mean", "std", "count")
    )
    shares = counts / max(1, counts.sum())
    mean = (shares * means).sum(axis=0)
    known = sample[~np.isnan(sample).any(axis=1)]
    quantiles = np.percentile(known if len(known) else mean[None], QUANTILES, axis=0)
    found = {
        "min": np.fmin.reduce(low),
        "max": np.fmax.reduce(high),
        "mean": mean,
        "std": np.sqrt((shares * (stds**2 + (means - mean) ** 2)).sum(axis=0)),
        "count": counts.sum(axis=0),
        **{f"q{percent:02d}": each for percent, each in zip(QUANTILES, quantiles)},
    }
    return {key: np.nan_to_num(values).tolist() for key, values in found.items()}
