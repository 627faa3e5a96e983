"""The video files of a table. Each is an MP4 in which frame n is shown at n / rate seconds."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Self

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

RATE = 30  # of every video in a table, whatever the task's own rate
KEY_INTERVAL = 64  # frames; a seek decodes at most this many that nobody asked for
MOST_REORDERED = 32  # frames between the places at which one is stored and shown
MAX_SIDE = 8192  # pixels
# Quantiser 0 is lossless. This preset has no CABAC: files are a sixth larger, and twice as quick.
LOSSLESS = {
    "qp": "0",
    "preset": "ultrafast",
    "forced-idr": "1",
    "x264-params": "cpu-independent=1",
}


def new_video(file: IO[bytes]) -> OutputContainer:
    return av.open(file, "w", "mp4", options={"fflags": "bitexact"})


class VideoWriter:
    """Lossless RGB video, a few frames at a time. Equal frames give equal bytes."""

    def __init__(
        self, file: IO[bytes], rate: Fraction | int = RATE, key_interval: int = KEY_INTERVAL
    ) -> None:
        self.length = 0
        self._container = new_video(file)
        options = LOSSLESS | {"g": str(key_interval)}
        self._stream = self._container.add_stream("libx264rgb", rate, options)
        self._stream.pix_fmt = "rgb24"
        self._stream.codec_context.thread_count = 1

    def add(self, images: Iterable[np.ndarray], starts_episode: bool = True) -> None:
        """Append (height, width, 3) uint8 images. An episode starts with a key frame."""
        first = self.length
        for image in images:
            if self.length == 0:
                self._stream.height, self._stream.width = image.shape[:2]
            if image.shape != (self._stream.height, self._stream.width, 3):
                raise ValueError(f"an image of shape {image.shape} among others")
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts = self.length
            if starts_episode and self.length == first:
                frame.pict_type = PictureType.I
            self._container.mux(self._stream.encode(frame))
            self.length += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._container:
            if self.length and error is None:
                self._container.mux(self._stream.encode())


@contextmanager
def open_video(path: Path) -> Iterator[InputContainer]:
    """The format is fixed, since FFmpeg would follow a playlist to other files or to a URL."""
    with path.open("rb") as file:
        try:
            container = av.open(file, "r", "mp4")
        except av.FFmpegError as error:
            raise ValueError("it is no whole MP4 file") from error
        with container:
            container.streams.video[0].codec_context.thread_count = 1
            yield container


def check_decodes(path: Path) -> None:
    """Raise an error if the first frame cannot be decoded, as in a codec that PyAV lacks."""
    with open_video(path) as container:
        if max(container.streams.video[0].width, container.streams.video[0].height) > MAX_SIDE:
            raise ValueError(f"its sides exceed {MAX_SIDE:,} pixels")
        next(container.decode(video=0))


def _frames_from(container: InputContainer, start: int) -> Iterator[tuple[int, av.VideoFrame]]:
    """Numbered frames, from one that is no later than `start`."""
    stream = container.streams.video[0]
    ticks = int(1 / (RATE * (stream.time_base or 1)))
    # A seek goes by the order of storage, so it can pass frames that are shown before a key frame.
    for target in (start, start - MOST_REORDERED):
        container.seek(max(0, int(target)) * ticks, stream=stream)
        frames = (((each.pts or 0) // ticks, each) for each in container.decode(stream))
        if (first := next(frames, None)) and first[0] <= start:
            yield first
            yield from frames
            return


def decode_video(
    path: Path, start: int, stop: int, size: tuple[int, int] | None = None
) -> Iterator[np.ndarray]:
    """Frames `start` to `stop`, as (height, width, 3) uint8, resized to `size` if given."""
    height, width = size or (None, None)
    converter = VideoReformatter()
    with open_video(path) as container:
        for number, frame in _frames_from(container, start):
            if number > start:
                break
            if number == start:
                rgb = converter.reformat(
                    frame, width, height, "rgb24", interpolation="AREA", threads=1
                )
                yield rgb.to_ndarray()
                if (start := start + 1) == stop:
                    return
    raise ValueError(f"it lacks frame {start}")
