"""A task's cameras. This one class draws tables, evaluations and `make_env`, so that a policy is
tested on the very pictures that it was trained on."""

import weakref
from collections.abc import Sequence
from typing import Self

import numpy as np

from demograft.base.errors import DemograftError
from demograft.rendering.canvas import Canvas
from demograft.rendering.habits import habits
from demograft.rendering.lenses import Lens, unknown_camera
from demograft.rendering.looks import Looks
from demograft.rendering.opengl import GraphicsThread
from demograft.rendering.own_render import OwnRender
from demograft.rendering.puppet import Puppet
from demograft.rendering.settings import RenderSettings
from demograft.rendering.view import OWN, Camera, Shape, View
from demograft.simulation.simulator import Simulator
from demograft.simulation.steps import row_of
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows

Pixels = dict[str, np.ndarray]  # a camera's name → (rows, height, width, 3) uint8


def open_cameras(task: Task, view: View, shape: Shape | None = None) -> "Cameras":
    """Start the cameras, or say which does not exist or what is missing. `shape` takes the place
    of the view's size, for frames that are not square."""
    task.require_installed()
    return Cameras(task, view, shape or (view.size, view.size))


class Cameras:
    """It closes at the end of a `with` block, or when it is collected."""

    by_route = False  # whether rows need their `route`, since their states do not give the picture

    def __init__(self, task: Task, view: View, shape: Shape) -> None:
        self.names, self._shape = view.names, shape
        cameras = [Camera.parse(each) for each in view.cameras]
        self._random = view if isinstance(view, RenderSettings) and view.randomizes else None
        if self._random and OWN in self.names and not habits(task).is_stock:
            raise DemograftError(
                f"cameras: {task.spec.env} draws the camera {OWN} itself, so that cannot be "
                "randomised. Use a MuJoCo camera, or leave the random settings out."
            )
        by_us = habits(task).is_stock and (view.quality == "fast" or self._random or not task.pool)
        drawn = [each for each in cameras if each.name != OWN or by_us]
        self._parts: list[tuple[GraphicsThread, Canvas | OwnRender]] = []
        self.close = weakref.finalize(self, _close, self._parts)
        if drawn:
            if task.model is None:
                raise unknown_camera(drawn[0].name, None, task.spec.env)
            self._puppet, own = Puppet(task), habits(task)
            self._lenses = {
                each.name: Lens(self._puppet.model, each, task.spec.env, own.camera)
                for each in drawn
            }
            self._looks, thread = Looks(self._puppet, self._lenses), GraphicsThread()
            canvas = thread.call(Canvas, self._puppet, shape, view.quality, own.flags)
            self._parts.append((thread, canvas))
        if len(drawn) < len(cameras):
            thread = GraphicsThread()
            self._parts.append((thread, own_render := thread.call(OwnRender, task, shape)))
            self.by_route = own_render.by_route

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def draw(self, rows: Rows) -> Pixels:
        """The frames of rows that have the task's state columns and `observation`."""
        each_row = [row_of(rows, place) for place in range(len(rows["observation"]))]
        shape = (len(each_row), *self._shape, 3)
        pixels = {name: np.empty(shape, np.uint8) for name in self.names}
        for thread, part in self._parts:
            thread.call(self._draw, part, each_row, pixels)
        return pixels

    def __call__(self, simulator: Simulator, ids: np.ndarray) -> Pixels:
        """As a `Sensor`: the frames of these running simulations, as their rows would get them."""
        rows = {"observation": simulator.observation[ids].astype(np.float32), "simulation": ids}
        rows |= {"route": simulator.routes(ids)} if self.by_route else {}
        return self.draw(rows | simulator.states(ids))

    def _draw(self, part: Canvas | OwnRender, rows: Sequence[Rows], pixels: Pixels) -> None:
        for place, row in enumerate(rows):
            if isinstance(part, OwnRender):
                pixels[OWN][place] = part.draw(row)
                continue
            if self._random:
                self._looks.choose(self._random, int(row["episode_id"]))
            with self._looks.posed(row):
                for name, lens in self._lenses.items():
                    pixels[name][place] = part.draw(lens)


def _close(parts: list[tuple[GraphicsThread, Canvas | OwnRender]]) -> None:
    for thread, part in parts:
        thread.close(part.close)
