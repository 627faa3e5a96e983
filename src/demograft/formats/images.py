"""The cameras of a file.

A reader does not decode them. It gives each frame a number, and those numbers are a column that is
cut, joined and reordered like the observations. Once the table's rows are known, the file is read
again with a `sink`, which is handed each array of images while that is open.
"""

import io
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from demograft.trajectories.frames import NEXT
from demograft.trajectories.video import MAX_SIDE

# A camera's role among a source's columns is its array's name after this prefix.
IMAGE = "image:"
NO_COLOUR = re.compile(
    r"depth|segment|(\b|_)(seg|mask|xyzw?)(\b|_)|point_?cloud|normal(\b|_)", re.I
)
# Frames after a step, which only robomimic's layout has a place for, and cameras' matrices.
NO_CAMERA = re.compile(rf"^(?!{NEXT})(next|final)[_./]|(sensor|camera)_param", re.I)
NOT_COLOUR = "it is no 8-bit colour or grey image, and tables hold only those"
BLOCK_BYTES = 32 * 2**20


def leading_axes(name: str, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...] | None:
    """The axes along which an array lists pictures, or None if it holds something else."""
    if NO_COLOUR.search(name) or not shape:
        return None
    if dtype.kind in "OSV" or (dtype == np.uint8 and len(shape) == 2):  # PNG or JPEG files
        return shape[:1]
    if len(shape) == 3:
        return shape[:1] if dtype == np.uint8 and shape[2] > 4 else None
    channels = {shape[-1], shape[-3]} if len(shape) in (4, 5) else set()
    is_colour = channels & ({1, 3, 4} if dtype == np.uint8 else {3})
    return shape[:-3] if is_colour and dtype.kind in "iuf" else None


@dataclass
class ImageArray:
    """Pictures along the `axes` of an array, which is opened when the first is read."""

    open: Callable[[], Any]
    axes: tuple[int, ...]

    @cached_property
    def _array(self) -> Any:
        return self.open()

    @cached_property
    def _scale(self) -> int:
        """Floats run to 1 or to 255. A dark first frame does not tell which."""
        places = np.linspace(0, self.axes[0] - 1, 5).astype(int).tolist()
        is_float = self._array.dtype.kind == "f"
        return 255 if is_float and max(self._array[at].max() for at in places) <= 1 else 1

    def read(self, places: np.ndarray) -> Iterator[np.ndarray]:
        """The frames at these flat places, as (height, width, 3) uint8."""
        shape = self._array.shape[len(self.axes) :]
        if max(shape, default=0) > MAX_SIDE and len(shape) > 1:
            raise ValueError(f"its sides exceed {MAX_SIDE:,} pixels")
        count = max(1, min(64, BLOCK_BYTES // (self._array.dtype.itemsize * math.prod(shape))))
        for start in range(0, len(places), count):
            # An episode's frames are evenly spaced, so the box around some holds no others.
            at = np.array(np.unravel_index(places[start : start + count], self.axes))
            low, high = at.min(axis=1), at.max(axis=1)
            steps = np.gcd.reduce(at - low[:, None], axis=1).clip(1)
            box = self._array[tuple(map(slice, low.tolist(), (high + 1).tolist(), steps.tolist()))]
            for place in (at.T - low) // steps:
                yield self._as_rgb(box[tuple(place)])

    def _as_rgb(self, value: Any) -> np.ndarray:
        if not isinstance(value, np.ndarray) or value.ndim < 2:
            value = _decoded(value.tobytes() if isinstance(value, np.void | np.ndarray) else value)
        if value.dtype != np.uint8:
            value = np.rint(value * self._scale)
            if not (value.min() >= 0 and value.max() <= 255):
                raise ValueError("its values lie neither from 0 to 1 nor from 0 to 255")
        image = np.atleast_3d(value.astype(np.uint8, copy=False))
        image = image if image.shape[2] in (1, 3, 4) else np.moveaxis(image, 0, 2)
        if image.shape[2] not in (1, 3, 4) or (image[..., 3:] != 255).any():
            raise ValueError(NOT_COLOUR)
        return np.broadcast_to(image[..., :3], (*image.shape[:2], 3))


def _decoded(content: Any) -> np.ndarray:
    try:
        image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG"))
    except (OSError, TypeError):
        raise ValueError("it holds a value that is no PNG or JPEG file") from None
    if max(image.size) > MAX_SIDE:
        raise ValueError(f"its sides exceed {MAX_SIDE:,} pixels")
    if image.mode not in ("RGB", "RGBA", "L", "P"):
        raise ValueError(NOT_COLOUR)
    return np.asarray(image.convert("RGBA" if image.mode == "RGBA" else "RGB"))


@dataclass
class FrameCounter:
    """Numbers the frames of one reading of a file, in the same way each time."""

    # Is given a camera's name, the number of an array's first frame, and the array.
    sink: Callable[[str, int, ImageArray], None] | None = None
    count: int = 0

    def number(self, name: str, images: ImageArray) -> np.ndarray:
        first, self.count = self.count, self.count + math.prod(images.axes)
        if self.sink is not None:
            self.sink(name, first, images)
        return np.arange(first, self.count, dtype=np.float64).reshape(images.axes)
