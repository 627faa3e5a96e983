"""The frames of the episodes that are exported."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import h5py
import numpy as np

from demograft.trajectories.frames import Frames

UNSAFE = re.compile(r"[^\w-]", re.ASCII)


@dataclass(frozen=True)
class Camera:
    """A camera that shows every exported row."""

    frames: Frames
    name: str
    original: str  # its name in the file that brought it
    plain: str  # a name that is safe in paths, HDF5 and torch's modules

    @property
    def size(self) -> tuple[int, int]:
        return self.frames.sizes[self.name]

    def key(self, own: str, pattern: str) -> str:
        """Its original name if that matches `own`, and else its plain one in `pattern`."""
        return self.original if re.fullmatch(own, self.original) else pattern.format(self.plain)

    def stream(self, rows: range) -> Iterator[np.ndarray]:
        return self.frames.stream(self.name, rows.start, rows.stop)

    def store(self, group: h5py.Group, name: str, rows: range, repeats: int = 0) -> None:
        """Write a dataset of these rows' frames, and then `repeats` copies of the last.

        A chunk is one frame, since trainers read frames at random.
        """
        shape = (*self.size, 3)
        options = {"chunks": (1, *shape), "compression": "gzip", "compression_opts": 1}
        stored = group.create_dataset(name, (len(rows) + repeats, *shape), np.uint8, **options)
        for step, image in enumerate(self.stream(rows)):
            stored[step] = image
        if repeats:
            stored[len(rows) :] = image


def cameras_to_write(frames: Frames, originals: dict[str, str]) -> list[Camera]:
    cameras: list[Camera] = []
    # Names that are safe already go first, so that they are never the ones to change.
    for name, original in sorted(originals.items(), key=lambda each: bool(UNSAFE.search(each[0]))):
        plain = UNSAFE.sub("_", name)[:100] or "camera"
        while plain.lower() in (each.plain.lower() for each in cameras):
            plain += "_"
        cameras.append(Camera(frames, name, original, plain))
    return cameras
