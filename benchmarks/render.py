"""Frames a second of `render`, against MuJoCo's stock renderer on the same states, in one run.

Meta-World is no dependency. Install it with `pip install --no-deps metaworld==3.0.0`. Times are
processor seconds of one process. `render` is timed whole: starting, drawing, encoding and writing.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "osmesa")  # which the stock renderer needs before the import
os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's threads would add to its processor time.

import meta_world
import mujoco
import numpy as np

import demograft
from demograft.rendering.cameras import open_cameras
from demograft.rendering.episodes import stored_episodes
from demograft.rendering.puppet import Puppet
from demograft.rendering.view import View
from demograft.simulation.steps import row_of
from demograft.simulation.task import Task
from demograft.simulation.tasks import task_for
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take

CAMERAS = ["corner2", "behindGripper"]
SLOW_ROWS = 20  # that the stock renderer and the full quality draw


def rate(frames: int, work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return frames / (time.process_time() - start)


def stock(task: Task, rows: Rows, size: int) -> float:
    puppet, count = Puppet(task), len(rows["row"])
    with mujoco.Renderer(puppet.model, size, size) as renderer:

        def draw(places: range) -> None:
            for place in places:
                puppet.pose(row_of(rows, place))
                for camera in CAMERAS:
                    renderer.update_scene(puppet.data, camera)
                    renderer.render()

        draw(range(1))  # which compiles its shaders
        return rate(count * len(CAMERAS), lambda: draw(range(count)))


def ours(task: Task, rows: Rows, size: int, quality: str) -> float:
    with open_cameras(task, View(cameras=CAMERAS, size=size, quality=quality)) as cameras:
        cameras.draw(take(rows, slice(1)))
        return rate(len(rows["row"]) * len(CAMERAS), lambda: cameras.draw(rows))


def main(name: str, episodes: int, size: int, folder: Path) -> None:
    named = {"env": meta_world.ENV, "env_args": {"env_name": name}}
    meta_world.write_demonstrations(name, folder / "demos.npz", episodes)
    demograft.load(folder / "demos.npz", **named, out=folder / "demos")
    table = Table(folder / "demos")
    task = task_for(table, **named)
    rows = concatenate(list(stored_episodes(task, table)))
    few = take(rows, np.linspace(0, table.rows - 1, SLOW_ROWS, dtype=int))
    view = {"cameras": CAMERAS, "size": size, "quality": "fast", "workers": 1}
    rates = {
        "MuJoCo's Renderer": stock(task, few, size),
        "full, drawing": ours(task, few, size, "full"),
        "fast, drawing": ours(task, rows, size, "fast"),
        "fast, the whole command": rate(
            table.rows * len(CAMERAS),
            lambda: demograft.render(table.path, out=folder / "drawn", **named, **view),
        ),
    }
    print(f"{name}, {table.rows:,} rows, {' and '.join(CAMERAS)} at {size} × {size}")
    for what, each in rates.items():
        times = each / rates["MuJoCo's Renderer"]
        print(f"{what}: {each:,.1f} frames a second, {times:,.1f} times the stock renderer's")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--task", default="pick-place-v3")
    options.add_argument("--episodes", type=int, default=50)
    options.add_argument("--size", type=int, default=84)
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.task, given.episodes, given.size, Path(scratch))
