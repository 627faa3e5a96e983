"""A table's camera frames: videos in its `_frames` folder, and an index of the rows they show.

The frame of a row is what the camera saw before that row's action.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from demograft.base.errors import DemograftError, reading
from demograft.base.hashing import hash_path
from demograft.base.outputs import write_bytes
from demograft.base.spec import require_version
from demograft.trajectories.video import MAX_SIDE, decode_video

FORMAT_VERSION = 1
FRAMES = "_frames"
INDEX = "index.json"
# Keys of a table's `origin`: each camera that it should have → its name in the file that brought
# it, and each camera that lacks frames → why.
CAMERAS, MISSING = "cameras", "missing"
# Before a camera's name, for the frames after each step that a robomimic file may bring. Those are
# kept for the export, and are no camera of the table.
NEXT = "next_obs/"
PLAIN_WORDS = re.compile(r"obs(ervations?)?|infos?|(sensor_)?data|images?|img|rgb|pixels|colou?r")

Size = tuple[int, int]  # height, width
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Clip(NamedTuple):
    """`length` rows from `row` on, which are the frames from `start` on of `_frames/file`."""

    camera: str
    row: int
    length: int
    file: str
    start: int = 0


class Index(BaseModel):
    cameras: dict[str, tuple[Side, Side]]
    view: dict[str, Any] | None = None  # how the frames were drawn; None if a file brought them
    files: dict[FileName, str]  # name → SHA-256
    clips: list[Clip]


def camera_name(name: str) -> str:
    """What a table calls a file's images: "top" for observation.images.top or obs/top_image."""
    if name.startswith(NEXT):
        return NEXT + camera_name(name.removeprefix(NEXT))
    words = re.split("[/.]", name)
    own = "_".join(word for word in words if not PLAIN_WORDS.fullmatch(word)) or words[-1]
    return re.sub("(?<=.)_(image|img|rgb)$", "", own)


def write_index(
    table: Path,
    cameras: Mapping[str, Size],
    clips: Iterable[Clip],
    view: dict[str, Any] | None = None,
) -> None:
    """Finish the frames of the table in the folder `table`, whose videos are all in place."""
    ordered = sorted(Clip(*each) for each in clips)
    names = sorted({clip.file for clip in ordered})
    files = {name: hash_path(table / FRAMES / name) for name in names}
    index = Index(cameras=dict(cameras), view=view, files=files, clips=ordered)
    values = {"format_version": FORMAT_VERSION, **index.model_dump(mode="json")}
    write_bytes(table / FRAMES / INDEX, json.dumps(values).encode())


def open_frames(table: Path | str) -> "Frames | None":
    """The frames of the table in this folder, or None if it has none."""
    return Frames(table) if (Path(table) / FRAMES).is_dir() else None


class Frames:
    """Reads frames by row. It holds no file open, so it can be forked or pickled."""

    def __init__(self, table: Path | str) -> None:
        self.table = Path(table)
        path = self.table / FRAMES / INDEX
        with reading(path, "an index of camera frames"):
            values = json.loads(path.read_bytes())
            require_version(values.pop("format_version", None), FORMAT_VERSION, path)
            index = Index.model_validate(values)
            self.clips: dict[str, list[Clip]] = {camera: [] for camera in index.cameras}
            for clip in sorted(index.clips):
                self.clips[clip.camera].append(clip)
            self._unchecked = {clip.file: index.files[clip.file] for clip in index.clips}
        self.sizes: dict[str, Size] = index.cameras
        self.cameras = {
            name: size for name, size in self.sizes.items() if not name.startswith(NEXT)
        }
        self.view = index.view
        self.rows = max((clip.row + clip.length for clip in index.clips), default=0)  # at least

    def read(self, camera: str, start: int, stop: int, size: Size | None = None) -> np.ndarray:
        """The frames of rows `start` to `stop`, as (rows, height, width, 3) uint8."""
        images = self.stream(camera, start, stop, size)
        shape = size or self.sizes[self.find(camera)]
        return np.fromiter(images, np.dtype((np.uint8, (*shape, 3))), stop - start)

    def stream(
        self, camera: str, start: int, stop: int, size: Size | None = None
    ) -> Iterator[np.ndarray]:
        """The same, one frame at a time. With `size`, the decoder resizes them."""
        self.require(camera := self.find(camera), start, stop)
        return self._decode(self.between(camera, start, stop), size or self.sizes[camera])

    def find(self, camera: str) -> str:
        """The table's name for a camera, which may be spelled as in the file that brought it."""
        for name in (camera, camera_name(camera)):
            if name in self.sizes:
                return name
        raise DemograftError(
            f"{self.table}: has no camera {camera!r}. Its cameras are "
            f"{', '.join(map(repr, self.cameras))}."
        )

    def shown(self, camera: str, start: int, stop: int) -> int:
        """How many of these rows have a frame."""
        return sum(clip.length for clip in self.between(camera, start, stop))

    def require(self, camera: str, start: int, stop: int) -> None:
        """Refuse a camera that does not show all of these rows."""
        if (shown := self.shown(self.find(camera), start, stop)) != stop - start:
            raise DemograftError(
                f"{self.table}: camera {camera!r} shows {shown:,} of rows {start:,} to "
                f"{stop - 1:,}. Load only the files that have it, or render the table."
            )

    def between(self, camera: str, start: int, stop: int) -> list[Clip]:
        """The camera's clips, cut to these rows."""
        clips, cut = self.clips[camera], []
        low = bisect_right(clips, start, key=lambda clip: clip.row + clip.length)
        high = bisect_right(clips, stop - 1, key=lambda clip: clip.row)
        for clip in clips[low:high] if start < stop else []:
            first, last = max(clip.row, start), min(clip.row + clip.length, stop)
            skipped = first - clip.row
            cut.append(clip._replace(row=first, length=last - first, start=clip.start + skipped))
        return cut

    def video(self, name: str) -> Path:
        """The path of a video, whose hash is checked once, since decoders paper over damage."""
        path = self.table / FRAMES / name
        if (due := self._unchecked.get(name)) is not None:
            if not path.is_file():
                raise DemograftError(f"{path}: is missing. Copy or make the table again.")
            with reading(path, "a video"):
                if hash_path(path) != due:
                    raise ValueError("it is not the file that the index names")
            self._unchecked.pop(name, None)  # another thread may have checked it meanwhile
        return path

    def _decode(self, clips: list[Clip], size: Size) -> Iterator[np.ndarray]:
        for clip in joined(clips):
            with reading(path := self.video(clip.file), "a video"):
                yield from decode_video(path, clip.start, clip.start + clip.length, size)


def joined(clips: Iterable[Clip]) -> list[Clip]:
    """One clip for each run of clips that follow each other in both the table and a file."""
    runs: list[Clip] = []
    for clip in clips:
        last = runs[-1] if runs else None
        if last and (clip.camera, clip.file, clip.row, clip.start) == (
            last.camera,
            last.file,
            last.row + last.length,
            last.start + last.length,
        ):
            runs[-1] = last._replace(length=last.length + clip.length)
        else:
            runs.append(clip)
    return runs
