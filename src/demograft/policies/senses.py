"""What a student sees, and how its frames are shrunk."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from demograft.base.errors import DemograftError
from demograft.base.settings import Settings
from demograft.trajectories.frames import MISSING, Frames, Side, Size, camera_name, open_frames
from demograft.trajectories.reader import Table

Chunk = Annotated[int, Field(ge=1, le=256)]
Column = Annotated[int, Field(ge=0, strict=True)]
ImageSize = Annotated[int, Field(ge=16, le=256)]
MOST_CAMERAS = 8
PATCH = 4  # the side of the squares into which the network cuts a frame

Pixels = Mapping[str, np.ndarray]  # a camera's name → (n, height, width, 3) uint8


class Senses(Settings):
    """The part of an architecture that only a student has."""

    cameras: Annotated[dict[str, tuple[Side, Side]], Field(max_length=MOST_CAMERAS)]
    view: dict[str, Any] | None  # how its frames were drawn; None if a file brought them
    image_size: ImageSize
    state: list[Column]
    chunk: Chunk

    @property
    def can_be_drawn(self) -> bool:
        return self.view is not None or not self.cameras

    def shrunk(self, camera: str) -> Size:
        """The size at which the network takes this camera's frames. Both sides are whole patches,
        so that no edge is cut off."""
        size = self.cameras[camera]
        ratio = min(1, self.image_size / max(size))
        height, width = (PATCH * max(1, int(ratio * side + 0.5) // PATCH) for side in size)
        return height, width


@dataclass(frozen=True)
class Sight:
    """What a sensor gives a student. Frames are costly, so they are drawn only when asked for."""

    state: np.ndarray  # (n, observation_size)
    pixels: Callable[[np.ndarray], Pixels]  # of the rows with these numbers

    @classmethod
    def of(cls, state: np.ndarray, pixels: Pixels) -> "Sight":
        """From frames that exist already."""
        return cls(state, lambda rows: {name: each[rows] for name, each in pixels.items()})

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self.state


def frames_with(table: Table, cameras: list[str]) -> Frames:
    """The frames of `table`, in which each of these cameras has to show every row."""
    frames, absent = open_frames(table.path), table.metadata.origin.get(MISSING, {})
    for name in map(camera_name, cameras):
        if name in absent and not (frames and name in frames.cameras):
            raise DemograftError(
                f"{table.path}: has no frames of {name!r}, since {absent[name]}. Load the files "
                "again with those in place."
            )
    if frames is None:
        raise DemograftError(
            f"{table.path}: has no camera frames. Draw them with `demograft render {table.path} "
            f"--camera {cameras[0]} --out DIR`, and give that folder."
        )
    for camera in cameras:
        frames.require(camera, 0, table.rows)
    return frames


@cache
def overlaps(after: int, before: int) -> np.ndarray:
    """How much of each old pixel along one side lies in each new one, as (after, before) whole
    numbers. Sums of their products with bytes are exact, in whatever order they are added."""
    new, old = np.arange(after)[:, None] * before, np.arange(before) * after
    shared = np.minimum(new + before, old + after) - np.maximum(new, old)
    return (shared.clip(0) // math.gcd(after, before)).astype(np.float32)


def shrink(frame: np.ndarray, size: Size) -> np.ndarray:
    """One uint8 frame at this size, with each pixel the mean of the area that it covers."""
    if frame.shape[:2] == size:
        return frame
    down, across = map(overlaps, size, frame.shape)
    rows = down @ frame.reshape(len(frame), -1).astype(np.float32)
    sums = across @ rows.reshape(size[0], -1, 3)
    return np.rint(sums / (down[0].sum() * across[0].sum())).astype(np.uint8)
