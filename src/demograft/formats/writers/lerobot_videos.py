"""A camera as a video feature of a LeRobot dataset."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from demograft.formats.writers.cameras import Camera
from demograft.trajectories.filming import Reels
from demograft.trajectories.frames import joined
from demograft.trajectories.packets import Packets
from demograft.trajectories.schema import Rows

VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
CHUNK_FILES = 1000  # LeRobot's own default
QUANTILES = {"min": 0, "max": 1} | {f"q{p:02d}": p / 100 for p in (1, 10, 50, 90, 99)}
KEY_INTERVAL = 8  # LeRobot seeks for every frame that it trains on
SAMPLED_FRAMES, SAMPLED_SIDE = 8, 150  # for statistics: of an episode that is not decoded anyway


class VideoFeature(NamedTuple):
    key: str
    described: dict[str, Any]  # for info.json
    episodes: Rows  # columns of meta/episodes
    statistics: dict[str, Any]


def write_videos(
    camera: Camera, episodes: list[range], folder: Path, fps: int, advance: Callable[[int], object]
) -> VideoFeature:
    key = camera.key(r"observation(\.[\w-]+)+", "observation.images.{}")

    def path_of(number: int) -> Path:
        chunk, file = divmod(number, CHUNK_FILES)
        return folder / VIDEO_PATH.format(video_key=key, chunk_index=chunk, file_index=file)

    places, described, whole = [], [], Colours()
    with closing(Reels(path_of, fps, KEY_INTERVAL)) as reels:
        for rows, (place, colours) in zip(episodes, _written(camera, episodes, reels)):
            places.append(place)
            described.append(colours.statistics())
            whole.counts, whole.frames = (
                whole.counts + colours.counts,
                whole.frames + colours.frames,
            )
            advance(len(rows))
    numbers, starts = np.array(places).T
    columns = {
        f"videos/{key}/chunk_index": numbers // CHUNK_FILES,
        f"videos/{key}/file_index": numbers % CHUNK_FILES,
        f"videos/{key}/from_timestamp": starts / fps,
        f"videos/{key}/to_timestamp": (starts + [len(rows) for rows in episodes]) / fps,
        **{f"stats/{key}/{name}": np.array([e[name] for e in described]) for name in described[0]},
    }
    statistics = {name: each.tolist() for name, each in whole.statistics().items()}
    return VideoFeature(key, _described(Packets(path_of(0)), fps), columns, statistics)


def _written(
    camera: Camera, episodes: list[range], reels: Reels
) -> Iterator[tuple[tuple[int, int], "Colours"]]:
    """Each episode's file and first frame, and its colours. Lossy video is copied as it is."""
    runs = (joined(camera.frames.between(camera.name, e.start, e.stop)) for e in episodes)
    by_file = groupby(zip(episodes, runs), lambda pair: len(pair[1]) == 1 and pair[1][0].file)
    for name, group in by_file:
        some, packets = list(group), Packets(camera.frames.video(name)) if name else None
        if packets is None or packets.is_rgb:
            for rows, _ in some:
                colours = Colours()
                yield reels.encode(colours.counting(camera.stream(rows))), colours
            continue
        for (rows, _), place in zip(some, reels.copy(packets, [clips[0] for _, clips in some])):
            colours, sampled = Colours(), rows[:: -(-len(rows) // SAMPLED_FRAMES)]
            for row in sampled:
                list(colours.counting(camera.stream(range(row, row + 1))))
            yield place, colours


def _described(video: Packets, fps: int) -> dict[str, Any]:
    height, width = video.size
    about = {"height": height, "width": width, "codec": video.codec, "pix_fmt": video.pixel_format}
    about |= {"is_depth_map": False, "fps": fps, "channels": 3}
    return {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": ["height", "width", "channels"],
        "info": {f"video.{name}": value for name, value in about.items()} | {"has_audio": False},
    }


class Colours:
    """How often each channel has each value in some frames."""

    def __init__(self) -> None:
        self.counts, self.frames = np.zeros((3, 256), np.int64), 0

    def counting(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for image in images:
            stride = max(1, max(image.shape) // SAMPLED_SIDE)
            pixels = image[::stride, ::stride].reshape(-1, 3)
            self.counts += [np.bincount(channel, minlength=256) for channel in pixels.T]
            self.frames += 1
            yield image

    def statistics(self) -> Rows:
        """On a scale from 0 to 1 and of shape (3, 1, 1), as LeRobot normalises images by."""
        levels, total = np.arange(256) / 255, self.counts[0].sum()
        mean = (self.counts * levels).sum(axis=1) / total
        variance = (self.counts * (levels - mean[:, None]) ** 2).sum(axis=1) / total
        found, below = {"mean": mean, "std": np.sqrt(variance)}, self.counts.cumsum(axis=1)
        for name, share in QUANTILES.items():
            found[name] = levels[(below > share * (total - 1)).argmax(axis=1)]
        return {k: v.reshape(3, 1, 1) for k, v in found.items()} | {
            "count": np.array([self.frames])
        }
