"""Which frames of a LeRobot dataset's videos belong to which of its rows."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from demograft.base.errors import DemograftError, reading
from demograft.base.paths import for_arrow
from demograft.formats.source import Source, Video
from demograft.trajectories.frames import Clip, joined
from demograft.trajectories.packets import Packets

FIELD = re.compile(r"\{(\w+)(?::0?(\d)d)?\}")
PLACE = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")


class Episode(NamedTuple):
    rows: range
    seconds: np.ndarray  # of each row, from the episode's start
    start: float  # in its video, in seconds
    stop: float


def add_videos(folder: Path, info: Mapping[str, Any], key: str, source: Source) -> None:
    """List the videos of the feature `key` in `source`, without opening them."""
    try:
        with reading(folder, f"LeRobot's list of the videos of {key}"):
            files = _episodes_by_file(folder, info, key, source.columns)
    except DemograftError as error:
        source.missing[key] = str(error)
        return
    present = {path: each for path, each in files.items() if path.is_file()}
    if absent := [path for path in files if path not in present]:
        more = f" and {len(absent) - 1:,} more" * (len(absent) > 1)
        source.missing[key] = f"the dataset lacks {absent[0].relative_to(folder).as_posix()}{more}"
    clips = partial(_clips, key, info["fps"])
    source.videos[key] = [Video(path, partial(clips, each)) for path, each in present.items()]


def _episodes_by_file(
    folder: Path, info: Mapping[str, Any], key: str, columns: Mapping[str, np.ndarray]
) -> dict[Path, list[Episode]]:
    numbers, files = columns["episode"].ravel(), defaultdict[Path, list[Episode]](list)
    places = _places(folder, key) if info["codebase_version"].startswith("v3") else None
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
    times = columns["timestamp"] if "timestamp" in columns else columns["step"] / info["fps"]
    for first, stop in pairwise(edges):
        number = int(numbers[first])
        chunk = number // info.get("chunks_size", 1000)
        fields = {"video_key": key, "episode_index": number, "episode_chunk": chunk}
        fields |= {} if places is None else places[number]
        span = fields.get("from_timestamp", 0), fields.get("to_timestamp", np.inf)
        episode = Episode(range(first, stop), times.ravel()[first:stop].astype(float), *span)
        files[folder / _file_name(info["video_path"], fields)].append(episode)
    return files


def _places(folder: Path, key: str) -> dict[int, dict[str, Any]]:
    """Version 3 lists where each episode is in the videos."""
    places, names = dict[int, dict[str, Any]](), [f"videos/{key}/{name}" for name in PLACE]
    for path in sorted(folder.glob("meta/episodes/*/[!.]*.parquet")):
        listed = pq.read_table(for_arrow(path), columns=["episode_index", *names]).to_pydict()
        places |= {number: dict(zip(PLACE, rest)) for number, *rest in zip(*listed.values())}
    if not places:
        raise DemograftError("the dataset lacks meta/episodes, which says where its videos are")
    return places


def _file_name(pattern: str, fields: Mapping[str, Any]) -> PurePath:
    """`str.format` would let the dataset's pattern reach into Python's objects."""
    name = PurePath(FIELD.sub(lambda m: str(fields[m[1]]).zfill(int(m[2] or 0)), pattern))
    if name.is_absolute() or ".." in name.parts:
        raise DemograftError("its video_path leads out of the dataset's folder")
    return name


def _clips(key: str, fps: float, episodes: list[Episode], packets: Packets) -> list[Clip]:
    """An episode with a frame for each row has them in order, whatever its clock says. Otherwise a
    row has the frame of its timestamp, as in LeRobot, or none."""
    clips, shown, slack = [], packets.seconds, 0.45 / fps
    for rows, seconds, *span in episodes:
        start, stop = np.searchsorted(shown, np.subtract(span, slack)).tolist()
        if stop - start == len(rows):
            clips.append(Clip(key, rows.start, len(rows), packets.path.name, start))
            continue
        due = span[0] + seconds
        frames = np.searchsorted((shown[1:] + shown[:-1]) / 2, due)
        fits = (np.abs(shown[frames] - due) < slack) & (start <= frames) & (frames < stop)
        found = zip(np.array(rows)[fits].tolist(), frames[fits].tolist())
        clips += joined(Clip(key, row, 1, packets.path.name, frame) for row, frame in found)
    return clips
