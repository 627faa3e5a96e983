"""The README's picture, from one demonstration to the student, of a run of students.py."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from students import TASKS, task_of

import demograft
from demograft.rendering.film import Film
from demograft.rollouts.success import succeeded
from demograft.simulation.tasks import make_task
from demograft.trajectories.frames import open_frames
from demograft.trajectories.reader import Table

SIDE, GAP, TOP, BOTTOM = 216, 28, 26, 22  # pixels
FRAMES, PAUSE, COLOURS = 20, 1200, 96  # the pause is in milliseconds


def panel(film: Film, cameras: list[str], across: int) -> list[Image.Image]:
    """A grid of each episode through each camera, in which all take as long to finish."""
    images, side = [Image.new("RGB", (SIDE, SIDE)) for _ in range(FRAMES)], SIDE // across
    tiles = [(place, camera) for place in range(len(film.episodes)) for camera in cameras]
    for tile, (place, camera) in enumerate(tiles):
        steps = np.linspace(0, len(film.episodes[place]["step"]) - 1, FRAMES, dtype=int)
        for image, pixels in zip(images, film.frames(place, camera, steps.tolist())):
            corner = tile % across * side, tile // across * side
            image.paste(Image.fromarray(pixels).resize((side - 1, side - 1)), corner)
    return images


def draw(folder: Path, name: str, out: Path, scratch: Path) -> None:
    task, rendered = make_task(**task_of(name)), Table(folder / "student-0-rendered")
    demograft.record(folder / "student-0", **task_of(name), episodes=4, out=scratch)
    good, cameras = np.flatnonzero(succeeded(rendered)), list(open_frames(rendered.path).cameras)
    shown = Film(
        task,
        Table(folder / "demos"),
        Table(folder / "demos").read(["episode_id"])["episode_id"][:1],
        (SIDE, SIDE),
    )
    (view,) = shown.cameras

    def grid(table: Table, ids: np.ndarray, across: int) -> list[Image.Image]:
        return panel(Film(task, table, ids, (SIDE // across,) * 2, [view]), [view], across)

    panels = {
        ("One demonstration", "load"): panel(shown, [view], 1),
        ("A teacher plays new scenes", "teacher, augment"): grid(rendered, good[-16:], 4),
        ("Cameras film them", "render, export"): panel(
            Film(task, rendered, good[-2:], (SIDE, SIDE), cameras), cameras, 2
        ),
        ("A camera student, in new scenes", "train, evaluate"): grid(Table(scratch), range(4), 2),
    }
    size = len(panels) * (SIDE + GAP) - GAP + 8, TOP + SIDE + BOTTOM
    frames = [Image.new("RGB", size, "white") for _ in range(FRAMES)]
    for place, ((title, stages), images) in enumerate(panels.items()):
        left, middle = place * (SIDE + GAP), TOP + SIDE // 2
        for frame, image in zip(frames, images):
            frame.paste(image, (left, TOP))
            pen = ImageDraw.Draw(frame)
            pen.text((left, 4), title, "black", font_size=15)
            pen.text((left, TOP + SIDE + 3), stages, "dimgray", font_size=13)
            if place:
                pen.regular_polygon((left - GAP // 2 - 1, middle, 9), 3, -90, "dimgray")
    palette = frames[FRAMES // 2].quantize(COLOURS)
    first, *rest = (each.quantize(palette=palette, dither=Image.Dither.NONE) for each in frames)
    first.save(out, save_all=True, append_images=rest, duration=[120] * len(rest) + [PAUSE], loop=0)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("work", type=Path, help="the folder in which students.py ran")
    options.add_argument("task", choices=TASKS)
    options.add_argument("out", type=Path, help="the GIF to write")
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        draw(args.work / args.task, args.task, args.out, Path(temporary, "episodes"))
