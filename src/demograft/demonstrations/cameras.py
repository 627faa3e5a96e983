"""Giving a table the frames of its files' cameras, each on the row that it was recorded with."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError, reading
from demograft.base.images import observed_cameras
from demograft.base.paths import readable
from demograft.base.progress import log, progress
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.selection import RowSelection
from demograft.formats.images import IMAGE, NO_CAMERA, FrameCounter, ImageArray
from demograft.formats.names import quoted
from demograft.formats.registry import read_source
from demograft.formats.source import Video
from demograft.trajectories.filming import FrameWriter, taken
from demograft.trajectories.frames import CAMERAS, MISSING, camera_name
from demograft.trajectories.packets import Packets
from demograft.trajectories.video import check_decodes

NOT_EACH_ROW = "it does not have one frame for each row"


def cameras_of(recording: Recording) -> dict[str, str]:
    """The file's name for each camera → the table's. That is the task's for an image that it
    observes, and else short unless two would be alike."""
    if (source := recording.source).is_own:
        return {name: name for name in source.images}
    short = {name: camera_name(name) for name in source.images if not NO_CAMERA.search(name)}
    observed = observed_cameras(recording.task.spec.observations)
    own = {camera_name("/".join(map(str, keys))): name for name, keys in observed.items()}
    short = {name: own.get(each, each) for name, each in short.items()}
    counts = Counter(short.values())
    return {name: each if counts[each] == 1 else name for name, each in short.items()}


def unreadable(recording: Recording) -> dict[str, str]:
    """Why some of the file's cameras lack frames, as far as that shows without decoding any."""
    source, cameras = recording.source, cameras_of(recording)
    held = {*source.videos, *(role.removeprefix(IMAGE) for role in source.columns)}
    lacking = (name for name in cameras if name in source.missing or name not in held)
    return {name: source.missing.get(name, NOT_EACH_ROW) for name in lacking}


def write_frames(
    table: Path, recordings: Sequence[Recording], selections: Sequence[RowSelection]
) -> dict[str, Any]:
    """Return what the table's `origin` has to say of its cameras.

    Frames that cannot be had do not stop the load, since the states are of use without them.
    """
    named = [cameras_of(each) for each in recordings]
    cameras: dict[str, str] = {}
    for each, names in zip(recordings, named):
        earlier = each.source.origin.get(CAMERAS, {})
        cameras = {short: earlier.get(short, name) for name, short in names.items()} | cameras
    if not cameras:
        return {}
    missing, first = dict[str, str](), 0
    total = sum(len(each.rows) * len(names) for each, names in zip(selections, named))
    with closing(FrameWriter(table)) as writer, progress("Loading (frames)", total) as advance:
        for recording, selection in zip(recordings, selections):
            copier = _Copier(writer, recording, selection, first, advance)
            missing = copier.run(list(cameras)) | missing
            first += len(selection.rows)
    views = [each.source.view for each in recordings]
    writer.write_index(views[0] if views.count(views[0]) == len(views) else None)
    for camera, reason in missing.items():
        log.warning("The table lacks frames of %s: %s.", quoted(camera), reason)
    return {CAMERAS: dict(sorted(cameras.items()))} | ({MISSING: missing} if missing else {})


class _Copier:
    """Copies the frames of one file, whose rows start at the table's row `first`."""

    def __init__(
        self,
        writer: FrameWriter,
        recording: Recording,
        selection: RowSelection,
        first: int,
        advance: Callable[[int], object],
    ) -> None:
        self._writer, self._recording, self._source = writer, recording, recording.source
        self._first, self._advance, self._last = first, advance, selection.last
        self._rows = recording.source_row[selection.rows]
        self._cameras, self._causes = cameras_of(recording), unreadable(recording)
        # For each array's name, the numbers of the wanted frames in order, and the row of each.
        self._wanted: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for name in self._cameras:
            if IMAGE + name in self._source.columns:
                numbers = np.ravel(self._source.columns[IMAGE + name])[self._rows]
                self._wanted[name] = np.sort(numbers), np.argsort(numbers, kind="stable")

    def run(self, cameras: list[str]) -> dict[str, str]:
        """Return why each of the table's `cameras` lacks frames of this file, if it does."""
        earlier = len(self._writer.clips)
        for name in self._cameras:
            for video in self._source.videos.get(name, ()):
                self._copy(name, video)
        if self._wanted:
            with ExitStack() as resources:
                counter = FrameCounter(self._encode)
                again = replace(self._recording.request, resources=resources, frames=counter)
                for text in read_source(again).warnings:
                    if text not in self._source.warnings:
                        log.warning("%s: %s", self._recording.name, text)
        shown = Counter[str]()
        for clip in self._writer.clips[earlier:]:
            shown[clip.camera] += clip.length
        causes = {v: self._causes.get(k, NOT_EACH_ROW) for k, v in self._cameras.items()}
        lacking = (camera for camera in cameras if shown[camera] < len(self._rows))
        return {each: self._worded(causes.get(each, "there is no such camera")) for each in lacking}

    def _worded(self, cause: str) -> str:
        """A table's metadata holds no path of this machine."""
        path, name = re.escape(readable(self._recording.path)), self._recording.name
        cause = re.sub(rf"^{path}(/|[:,] )", "", readable(cause))
        return cause if self._source.is_own and cause.startswith("in ") else f"in {name}, {cause}"

    def _copy(self, name: str, video: Video) -> None:
        camera = self._cameras[name]
        try:
            packets = Packets(video.path)
            self._require_size(camera, packets.size)
            with reading(video.path, "a video"):
                check_decodes(video.path)
                clips = sorted(video.clips(packets))
        except DemograftError as error:
            self._causes.setdefault(name, str(error).rstrip("."))
            return
        for some in taken(clips, self._rows, self._first).values():
            self._writer.copy(camera, packets, some)
            self._advance(sum(clip.length for clip in some))

    def _encode(self, name: str, first: int, images: ImageArray) -> None:
        if name not in self._wanted:
            return
        (numbers, places), camera = self._wanted[name], self._cameras[name]
        held = slice(*np.searchsorted(numbers, [first, first + math.prod(images.axes)]))
        order = np.argsort(places[held])
        places, inner = places[held][order], numbers[held][order].astype(int) - first
        edges = np.flatnonzero((np.diff(places) != 1) | self._last[places[:-1]]) + 1
        try:
            for run, at in zip(np.split(places, edges), np.split(inner, edges)):
                if len(run):
                    frames = self._checked(camera, images.read(at))
                    self._writer.encode(camera, self._first + int(run[0]), len(run), frames)
                    self._advance(len(run))
        except DemograftError as error:
            self._causes.setdefault(name, str(error).rstrip("."))

    def _checked(self, camera: str, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """Failures to read become `DemograftError`s here, and so differ from failures to write."""
        try:
            for image in frames:
                self._require_size(camera, image.shape[:2])
                yield image
        except Exception as error:  # Parsers raise a dozen unrelated types on bad bytes.
            raise DemograftError(str(error).partition("\n")[0][:400]) from error

    def _require_size(self, camera: str, size: tuple[int, int]) -> None:
        if (due := self._writer.sizes.setdefault(camera, size)) != size:
            raise DemograftError(
                f"it has frames of {size[0]} × {size[1]} pixels after some of {due[0]} × {due[1]}"
            )
