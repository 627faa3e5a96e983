"""A task's cameras. This one class draws tables, evaluations and `make_env`, so that a policy is
tested on the very pictures that it was trained on."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.images import Shape, observed_cameras
from demograft.rendering.canvas import Canvas
from demograft.rendering.fast_canvas import FastCanvas
from demograft.rendering.habits import habits
from demograft.rendering.lenses import Lens, camera_names, unknown_camera
from demograft.rendering.looks import Looks
from demograft.rendering.own_render import OwnRender
from demograft.rendering.puppet import Puppet
from demograft.rendering.settings import RenderSettings
from demograft.rendering.view import OWN, Camera, Quality, View
from demograft.simulation.opengl import GraphicsThread, new_context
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


def observed_in(task: Task, view: View) -> list[str]:
    """Those of the cameras whose frames are the environment's own observed images."""
    names = observed_cameras(task.spec.observations).keys() & set(view.cameras)
    if names and (view.quality == "fast" or _randomized(view)):
        names -= habits(task).images.keys()
    return sorted(names)


def _randomized(view: View) -> RenderSettings | None:
    return view if isinstance(view, RenderSettings) and view.randomizes else None


class Cameras:
    """It closes at the end of a `with` block, or when it is collected."""

    def __init__(self, task: Task, view: View, shape: Shape) -> None:
        self.names, self._shape, env = view.names, shape, task.spec.env
        random, usual, asked = _randomized(view), habits(task), observed_in(task, view)
        # What only shows its model is drawn in its place, unless its very own frames are wanted.
        by_us = view.quality == "fast" or random or not (task.pool and usual.renders)
        if OWN in self.names and OWN not in asked and not (usual.is_stock and by_us):
            asked.append(OWN)
        if random and asked:
            raise DemograftError(
                f"cameras: {env} draws the camera {asked[0]} itself, so that cannot be randomised. "
                "Use a MuJoCo camera, or leave the random settings out."
            )
        drawn = [each for each in map(Camera.parse, view.cameras) if each.name not in asked]
        known = [*camera_names(task.model), *usual.images, OWN]
        for each in drawn:
            if task.model is None or not (each.pos or each.name in known):
                images = observed_cameras(task.spec.observations)
                raise unknown_camera(each.name, task.model, env, images)
        self._parts: list[tuple[GraphicsThread, Studio | OwnRender]] = []
        self.close = weakref.finalize(self, _close, self._parts)
        # Whether rows need their `route`, since their states do not give the picture.
        self.by_route = False
        if drawn:
            thread, studio = GraphicsThread(), Studio(task, drawn, random)
            thread.call(studio.start, shape, view.quality)
            self._parts.append((thread, studio))
        if asked:
            thread = GraphicsThread()
            self._parts.append((thread, own := thread.call(OwnRender, task, asked, shape)))
            self.by_route = own.by_route

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def draw(self, rows: Rows) -> Pixels:
        """The frames of rows that have the task's state columns and `observation`."""
        shape = (len(rows["observation"]), *self._shape, 3)
        pixels = {name: np.empty(shape, np.uint8) for name in self.names}
        for thread, part in self._parts:
            thread.call(_draw, part, rows, pixels)
        return pixels

    def __call__(self, simulator: Simulator, ids: np.ndarray) -> Pixels:
        """As a `Sensor`: the frames of these running simulations, as their rows would get them."""
        rows = {"observation": simulator.observation[ids].astype(np.float32), "simulation": ids}
        rows |= {"route": simulator.routes(ids)} if self.by_route else {}
        return self.draw(rows | simulator.states(ids))


class Studio:
    """The cameras that MuJoCo draws for us."""

    def __init__(self, task: Task, cameras: list[Camera], random: RenderSettings | None) -> None:
        self._puppet, self._habits, self._random = Puppet(task), habits(task), random
        model, own = self._puppet.model, self._habits.camera
        self._lenses: dict[str, Lens] = {}
        for each in cameras:
            in_model = each._replace(name=self._habits.images.get(each.name, each.name))
            self._lenses[each.name] = Lens(model, in_model, task.spec.env, own)
        self._looks = Looks(self._puppet, self._lenses)
        self._canvases: list[Canvas | FastCanvas] = []
        self._draws: dict[str, Callable[[], np.ndarray]] = {}

    def start(self, shape: Shape, quality: Quality) -> None:
        self._context = new_context(threads=quality == "full")
        puppet, flags, lenses = self._puppet, self._habits.flags, self._lenses.items()
        if quality == "full":
            self._canvases.append(full := Canvas(puppet, shape, flags))
            self._draws = {name: partial(full.draw, lens) for name, lens in lenses}
            return
        for name, lens in lenses:
            self._canvases.append(fast := FastCanvas(puppet, lens, shape, flags))
            self._draws[name] = fast.draw

    def draw(self, row: Rows, frames: Pixels) -> None:
        """Fill in the `frames` of its cameras."""
        if self._random:
            self._looks.choose(self._random, int(row["episode_id"]))
        with self._looks.posed(row):
            for name, draw in self._draws.items():
                frames[name][:] = draw()

    def close(self) -> None:
        for each in self._canvases:
            each.close()
        del self._context


def _draw(part: Studio | OwnRender, rows: Rows, pixels: Pixels) -> None:
    for place in range(len(rows["observation"])):
        part.draw(row_of(rows, place), row_of(pixels, place))


def _close(parts: list[tuple[GraphicsThread, Studio | OwnRender]]) -> None:
    for thread, part in parts:
        thread.close(part.close)
