"""`video`: stored episodes, or a demonstration state with its rollouts, side by side as an MP4."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import av
import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field, field_validator

from demograft.base.errors import DemograftError
from demograft.base.outputs import check_file, output_file
from demograft.base.settings import Settings
from demograft.base.wording import return_text
from demograft.rendering.film import Film
from demograft.rendering.view import MOST_CAMERAS
from demograft.simulation.tasks import task_for
from demograft.trajectories.frames import open_frames
from demograft.trajectories.naming import find_episodes, first_rows
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows

MARK = b"made by demograft"  # in the file's header, so that it may be replaced
MOST_EPISODES = 64
MOST_FRAMES_A_SECOND = 25
LONGEST_SIDE = 16_384  # pixels, beyond which H.264 has no level

Tile = tuple[str, Iterator[np.ndarray]]  # a caption, and the frames that go with it


class VideoSettings(Settings):
    """Drawing stored episodes side by side."""

    episodes: int | list[int | str] = 4  # How many episodes, or a list of their ids or names.
    # Of rollouts, the start state whose branches are drawn. Null is the middle one.
    state: Annotated[int, Field(ge=0)] | None = None
    seconds: Annotated[float, Field(gt=0, le=600)] = 5.0  # The most that is shown of an episode.
    width: Annotated[int, Field(ge=64, le=1920, multiple_of=8)] = 320  # An episode's, in pixels.
    # Spelt as for `render`, side by side. By default those of the table's frames or of its camera
    # policy, or else one that takes in the whole task.
    cameras: Annotated[list[str], Field(max_length=MOST_CAMERAS)] = []

    @field_validator("episodes")
    @classmethod
    def _few(cls, episodes: int | list[int | str]) -> int | list[int | str]:
        if not 1 <= (episodes if isinstance(episodes, int) else len(episodes)) <= MOST_EPISODES:
            raise ValueError(f"give from 1 to {MOST_EPISODES} episodes; one id is a list of one")
        return episodes


def video(
    table: Path | str,
    *,
    out: Path | str,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    **settings: Any,
) -> dict[str, int]:
    """Draw episodes of `table` to the MP4 file `out`. `settings` are those of `VideoSettings`.

    Of rollouts, they are those of one demonstration state, beside that state, or else its scenes.
    Of variants, they are the first of variants from all sets. A list in `episodes` names them
    instead. Returns the counts of `episodes` and `frames`.
    """
    options, out, stored = VideoSettings.parse(settings), Path(out), Table(table)
    if out.suffix.lower() != ".mp4":
        raise DemograftError(f"{out}: the video is an MP4, so end its name with .mp4.")
    check_file(out, _require_own)
    task, ids = task_for(stored, env, env_args, success), _chosen(stored, options)
    shape = options.width * 3 // 4, options.width
    film = Film(task, stored, ids, shape, options.cameras or _own_cameras(stored))
    seconds = film.step_seconds
    every = math.ceil(round(1 / (MOST_FRAMES_A_SECOND * seconds), 6))
    lengths = [min(len(k["step"]), math.ceil(options.seconds / seconds)) for k in film.episodes]
    steps = range(0, max(lengths), every)

    shown = []  # the caption, the place and the steps of each
    if _is_branch(first := film.episodes[0]):
        origin = f"demonstration {first['source_episode_id'][0]:.0f}"
        shown.append((f"{origin}, step {first['source_step'][0]:.0f}", 0, [0]))
    for place, (episode, length) in enumerate(zip(film.episodes, lengths)):
        caption = _caption(episode) + "\nthis replay differs from it" * bool(film.misses[place])
        shown.append((caption, place, sorted({min(each, length - 1) for each in steps})))
    tiles = [
        (caption if camera == film.cameras[0] else "", film.frames(place, camera, own))
        for caption, place, own in shown
        for camera in film.cameras
    ]
    columns = len(film.cameras) * math.ceil(math.sqrt(len(shown) / len(film.cameras)))
    if columns * options.width > LONGEST_SIDE:
        raise DemograftError("width: the video would be too wide. Lower it, or show less.")
    with output_file(out, _require_own) as temporary:
        rate = Fraction(1 / (every * seconds)).limit_denominator(1000)
        _encode(_tiled(tiles, columns, shape, len(steps)), rate, temporary)
    return {"episodes": len(ids), "frames": len(steps)}


def _own_cameras(table: Table) -> list[str]:
    """Those of its frames, or of the camera policy that it is an evaluation of."""
    if frames := open_frames(table.path):
        return list(frames.cameras)
    return list((table.metadata.settings.get("view") or {}).get("cameras", ()))


def _tiled(
    tiles: list[Tile], columns: int, shape: tuple[int, int], frames: int
) -> Iterator[Image.Image]:
    """An episode that has ended keeps its last picture."""
    height, width = shape
    whole = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height))
    for _ in range(frames):
        for place, (caption, pictures) in enumerate(tiles):
            if (pixels := next(pictures, None)) is not None:
                corner = place % columns * width, place // columns * height
                whole.paste(_captioned(pixels, caption, shape), corner)
        yield whole


def _captioned(pixels: np.ndarray, caption: str, shape: tuple[int, int]) -> Image.Image:
    image, (top, left) = Image.new("RGB", shape[::-1]), np.subtract(shape, pixels.shape[:2]) // 2
    image.paste(Image.fromarray(pixels), (left, top))
    draw, size = ImageDraw.Draw(image, "RGBA"), max(10, image.width // 24)
    if caption:
        *_, right, bottom = draw.textbbox((6, 4), caption, font_size=size)
        draw.rectangle((0, 0, right + 6, bottom + 4), fill=(0, 0, 0, 160))
        draw.text((6, 4), caption, "white", font_size=size)
    draw.rectangle((0, 0, image.width, image.height), outline="white")
    return image


def _encode(images: Iterator[Image.Image], rate: Fraction, path: Path) -> None:
    """As H.264 in the form that browsers play, with its header first."""
    with av.open(f"file:{path}", "w", "mp4", options={"movflags": "+faststart"}) as container:
        container.metadata["comment"] = MARK.decode()
        stream = container.add_stream("libx264", rate, {"preset": "veryfast"})
        stream.pix_fmt, stream.codec_context.thread_count = "yuv420p", 1
        for number, image in enumerate(images):
            if number == 0:
                stream.width, stream.height = image.size
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def _require_own(path: Path) -> None:
    with path.open("rb") as file:
        if MARK not in file.read(2**20):
            raise DemograftError(f"{path}: is another program's.")


def _chosen(table: Table, options: VideoSettings) -> np.ndarray:
    """The ids of the episodes to draw."""
    about, ids = table.metadata, first_rows(table, ["episode_id"])["episode_id"]
    if isinstance(options.episodes, list):
        if options.state is not None:
            raise DemograftError("state: cannot go with named episodes. Leave one of them out.")
        return ids[find_episodes(table, options.episodes, "episodes")]
    if about.kind == "rollouts" and (branches := len(ids) - about.settings.get("scenes", 0)):
        states = ids[:branches].reshape(-1, about.settings["rollouts"])
        if (state := len(states) // 2 if options.state is None else options.state) >= len(states):
            raise DemograftError(f"state: {table.path} has states 0 to {len(states) - 1:,}.")
        return states[state, : max(1, options.episodes - 1)]
    if options.state is not None:
        raise DemograftError(f"state: is for rollouts, and {table.path} has none. Leave it out.")
    if "variant" not in table.columns or about.kind == "rollouts":
        return ids[: options.episodes]
    firsts = ids[:: about.settings["episodes"]]
    return firsts[np.unique(np.linspace(0, len(firsts) - 1, options.episodes).round().astype(int))]


def _is_branch(episode: Rows) -> bool:
    return "source_step" in episode and not np.isnan(episode["source_step"][0])


def _caption(episode: Rows) -> str:
    kind = "rollout" if _is_branch(episode) else "scene" if "source_step" in episode else "episode"
    name = f"{kind} {episode['episode_id'][0]}"
    if "variant" in episode:
        name = "{variant_set[0]}: {variant[0]}".format(**episode).replace("×", "x")
    total = episode["reward"].sum(dtype=np.float64)
    return name if np.isnan(total) else f"{name}\nreturn {return_text(total)}"
