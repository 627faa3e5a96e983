"""Cutting a video without decoding it, so that a lossy one neither grows nor loses more."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, NamedTuple

import av
import numpy as np

from demograft.base.errors import reading
from demograft.trajectories.video import new_video, open_video


class Cut(NamedTuple):
    """Packets that decode by themselves, in the order in which they are stored."""

    places: np.ndarray  # among the file's packets
    numbers: np.ndarray  # of their frames, from 0 within the cut
    first: int  # the number of the first frame in the file

    @property
    def delay(self) -> int:
        """The most frames by which one is shown before its turn in storage."""
        return int((np.arange(len(self.numbers)) - self.numbers).max())


class Packets:
    """The frames of an MP4 file, numbered in the order in which they are shown."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "a video"), open_video(path) as container:
            stream = container.streams.video[0]
            listed = [(each.pts, each.is_keyframe) for each in container.demux(stream) if each.size]
            if not listed or len(listed) < stream.frames or not listed[0][1]:
                raise ValueError("it lacks some of its frames")
            codec, tick = stream.codec_context, float(stream.time_base or 1)
            self.size = (codec.height, codec.width)
            self.is_rgb = codec.pix_fmt == "gbrp"  # as our own lossless videos are
            self.codec, self.pixel_format = codec.codec.canonical_name, codec.pix_fmt
            self.coding = (self.codec, self.pixel_format, self.size, codec.extradata)
        shown, is_key = np.array(listed, np.int64).T
        self._numbers, self._keys = np.argsort(np.argsort(shown)), np.flatnonzero(is_key)
        # The places at which a cut can end without leaving out a frame that is shown earlier.
        self._ends = 1 + np.flatnonzero(np.maximum.accumulate(self._numbers) == range(len(shown)))
        self._key_numbers = self._numbers[self._keys]
        self.seconds = np.sort(shown) * tick
        # Otherwise its key frames do not reset the decoder, so nothing may come before a cut.
        self.is_closed = bool((self._key_numbers == self._keys).all())

    def cuts(self, spans: Iterable[tuple[int, int]]) -> Iterator[Cut]:
        """The fewest packets from which these (start, stop) runs of frames can be decoded."""
        merged: list[list[int]] = []
        for start, stop in sorted(spans):
            key = self._keys[max(0, bisect_right(self._key_numbers, start) - 1)]
            end = self._ends[np.searchsorted(self._ends, stop)]
            if merged and key <= merged[-1][1] and (key < merged[-1][1] or not self.is_closed):
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([key, end])
        for key, end in merged:
            places = key + np.flatnonzero(self._numbers[key:end] >= self._numbers[key])
            yield Cut(places, self._numbers[places] - self._numbers[key], int(self._numbers[key]))


class PacketWriter:
    """A video of cuts that are coded alike."""

    def __init__(
        self, file: IO[bytes], rate: int, template: Any, source: Packets, delay: int
    ) -> None:
        self.length, self._tick, self._delay = 0, Fraction(1, rate), delay
        self._coding = source.is_closed and source.coding
        self._container = new_video(file)
        self._stream = self._container.add_stream_from_template(template, opaque=True)
        self._stream.time_base = self._tick

    def fits(self, source: Packets, cut: Cut) -> bool:
        return source.is_closed and source.coding == self._coding and cut.delay <= self._delay

    def add(self, cut: Cut, stored: Iterator[tuple[int, av.Packet]]) -> None:
        """`stored` are the source's numbered packets, of which those up to the cut's end go."""
        for turn, (place, number) in enumerate(zip(cut.places.tolist(), cut.numbers.tolist())):
            old = next(packet for at, packet in stored if at == place)
            packet = av.Packet(bytes(old))  # without the old one's mark that it is not to be shown
            packet.pts, packet.dts = self.length + number, self.length + turn - self._delay
            packet.duration, packet.time_base = 1, self._tick
            packet.is_keyframe, packet.stream = old.is_keyframe, self._stream
            self._container.mux(packet)
        self.length += len(cut.places)

    def close(self) -> None:
        self._container.close()
