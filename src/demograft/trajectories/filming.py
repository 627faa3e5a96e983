"""Writing a camera's videos, from images or from other videos, and a table's frames from those."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

import numpy as np

from demograft.trajectories.frames import FRAMES, Clip, Frames, write_index
from demograft.trajectories.packets import Packets, PacketWriter
from demograft.trajectories.video import KEY_INTERVAL, RATE, VideoWriter, open_video

# A file takes no more episodes beyond these. LeRobot finds frames by float32 times, which are too
# coarse after 1,000 seconds.
FILE_SECONDS, FILE_BYTES = 300, 200 * 2**20


class Reels:
    """One camera's video files, which are filled one after another."""

    def __init__(
        self, path_of: Callable[[int], Path], rate: int = RATE, key_interval: int = KEY_INTERVAL
    ) -> None:
        self._path_of, self._rate, self._key_interval = path_of, rate, key_interval
        self._open, self._number = ExitStack(), -1
        self._writer: VideoWriter | PacketWriter | None = None

    def encode(self, images: Iterable[np.ndarray]) -> tuple[int, int]:
        """Append an episode. Return the number of its file, and that of its first frame there."""
        if not isinstance(self._writer, VideoWriter) or self._is_full():
            self._writer = VideoWriter(self._next_file(), self._rate, self._key_interval)
            self._open.enter_context(self._writer)
        start = self._writer.length
        self._writer.add(images)
        return self._number, start

    def copy(self, source: Packets, clips: Sequence[Clip]) -> list[tuple[int, int]]:
        """The same for each of these clips of `source`, which are not decoded. A clip that starts
        between key frames takes the frames since the last one along."""
        firsts, places = [], []
        with open_video(source.path) as container:
            stream = container.streams.video[0]
            stored = enumerate(each for each in container.demux(stream) if each.size)
            for cut in source.cuts((clip.start, clip.start + clip.length) for clip in clips):
                writer = self._writer
                if not (isinstance(writer, PacketWriter) and writer.fits(source, cut)) or (
                    self._is_full()
                ):
                    writer = PacketWriter(self._next_file(), self._rate, stream, source, cut.delay)
                    self._writer = self._open.enter_context(closing(writer))
                firsts.append(cut.first)
                places.append((self._number, writer.length - cut.first))
                writer.add(cut, stored)
        found = np.searchsorted(firsts, [clip.start for clip in clips], "right") - 1
        return [(places[at][0], places[at][1] + clip.start) for at, clip in zip(found, clips)]

    def close(self) -> None:
        self._open.close()

    def _is_full(self) -> bool:
        assert self._writer is not None
        return self._writer.length > FILE_SECONDS * self._rate or self._file.tell() > FILE_BYTES

    def _next_file(self) -> IO[bytes]:
        self.close()
        self._number += 1
        (path := self._path_of(self._number)).parent.mkdir(parents=True, exist_ok=True)
        self._file = self._open.enter_context(path.open("wb"))
        return self._file


class FrameWriter:
    """The frames of the table that is being written to the folder `table`."""

    def __init__(self, table: Path) -> None:
        self._table, self._reels = table, dict[str, Reels]()
        self.sizes, self.clips = dict[str, tuple[int, int]](), list[Clip]()

    def encode(self, camera: str, row: int, length: int, images: Iterable[np.ndarray]) -> None:
        """The caller has entered the camera's size in `sizes`."""
        number, start = self._reels_of(camera).encode(images)
        self.clips.append(Clip(camera, row, length, self._name(camera, number), start))

    def copy(self, camera: str, source: Packets, clips: Sequence[Clip]) -> None:
        self.sizes.setdefault(camera, source.size)
        for clip, (number, start) in zip(clips, self._reels_of(camera).copy(source, clips)):
            self.clips.append(
                Clip(camera, clip.row, clip.length, self._name(camera, number), start)
            )

    def close(self) -> None:
        with ExitStack() as every:
            for reels in self._reels.values():
                every.callback(reels.close)

    def write_index(self, view: dict | None) -> None:
        """Once it is closed. Files that only hold the start of an unreadable episode go."""
        folder, used = self._table / FRAMES, {clip.file for clip in self.clips}
        for path in (each for each in folder.glob("*.mp4") if each.name not in used):
            path.unlink()
        if self.clips:
            shown = {clip.camera for clip in self.clips}
            sizes = {camera: size for camera, size in self.sizes.items() if camera in shown}
            write_index(self._table, sizes, self.clips, view)
        elif folder.exists():
            folder.rmdir()

    def _name(self, camera: str, number: int) -> str:
        return f"{number:06d}-{list(self._reels).index(camera)}.mp4"

    def _reels_of(self, camera: str) -> Reels:
        if camera not in self._reels:
            self._reels[camera] = Reels(lambda n: self._table / FRAMES / self._name(camera, n))
        return self._reels[camera]


def taken(clips: Sequence[Clip], rows: np.ndarray, first: int = 0) -> dict[str, list[Clip]]:
    """One camera's sorted `clips` for a table that has these `rows` from its row `first` on. They
    are grouped by their file."""
    by_file = defaultdict[str, list[Clip]](list)
    starts, stops = (np.array([each.row + n * each.length for each in clips], int) for n in (0, 1))
    found = np.searchsorted(stops, rows, "right")
    places = np.flatnonzero(np.append(starts, np.iinfo(int).max)[found] <= rows)
    steps = [np.diff(places) - 1, np.diff(rows[places]) - 1, np.diff(found[places])]
    for run in filter(len, np.split(places, np.flatnonzero(np.any(steps, axis=0)) + 1)):
        clip, row = clips[found[run[0]]], int(rows[run[0]])
        start = clip.start + row - clip.row
        by_file[clip.file].append(
            clip._replace(row=first + int(run[0]), length=len(run), start=start)
        )
    return by_file


def copy_frames(frames: Frames, rows: np.ndarray, table: Path) -> None:
    """Give the table in the folder `table` the `frames` of these rows of another."""
    with closing(FrameWriter(table)) as writer:
        for camera, clips in frames.clips.items():
            for name, some in taken(clips, rows).items():
                writer.copy(camera, Packets(frames.video(name)), some)
    writer.write_index(frames.view)
