"""Lights, colours and camera poses that differ from one episode to the next."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import mujoco
import numpy as np

from demograft.rendering.lenses import Lens
from demograft.rendering.puppet import Puppet
from demograft.rendering.settings import RenderSettings
from demograft.trajectories.schema import Rows

# The most by which each differs either way, at a setting of 1.
BRIGHTNESS, TINT, COLOR = 0.3, 0.1, 0.4  # of each of red, green and blue
LIGHT_DEGREES, CAMERA_DEGREES = 30.0, 5.0  # about each axis
SHIFT, RIDING_SHIFT = 0.03, 0.005  # of the model's extent, along each axis
UNSET = (0.5, 0.5, 0.5, 1.0)  # A geom of this colour takes its material's.


class Looks:
    """Until one is chosen, things look as the model has them."""

    def __init__(self, puppet: Puppet, lenses: Mapping[str, Lens]) -> None:
        self._puppet, self._lenses, self._episode = puppet, lenses, -1
        self._changes: list[tuple[np.ndarray, np.ndarray]] = []  # colours, and what to add to them
        self._turns: np.ndarray | None = None  # of the lights

    def choose(self, options: RenderSettings, episode: int) -> None:
        """The look depends on nothing but the settings, the episode's id and a camera's name."""
        if episode == self._episode:
            return
        model, self._episode = self._puppet.model, episode
        rng = np.random.default_rng([options.seed, episode])
        self._changes = [
            (each[:, :3], options.random_colors * rng.uniform(-COLOR, COLOR, (len(each), 3)))
            for each in (model.mat_rgba, model.geom_rgba)
        ]
        self._changes[1][1][(model.geom_matid >= 0) & (model.geom_rgba == UNSET).all(axis=1)] = 0
        for lights in (model.light_diffuse, model.vis.headlight.diffuse[None]):
            change = rng.uniform(-BRIGHTNESS, BRIGHTNESS, (len(lights), 1))
            change = change + rng.uniform(-TINT, TINT, lights.shape)
            self._changes.append((lights, options.random_lights * change))
        turns = [_turn(rng, options.random_lights * LIGHT_DEGREES) for _ in range(model.nlight)]
        self._turns = np.reshape(turns, (-1, 3, 3))
        for name, lens in self._lenses.items() if options.random_cameras else ():
            rng = np.random.default_rng([options.seed, episode, zlib.crc32(name.encode())])
            most = (
                options.random_cameras * model.stat.extent * (RIDING_SHIFT if lens.rides else SHIFT)
            )
            turn = _turn(rng, options.random_cameras * CAMERA_DEGREES)
            lens.nudge = rng.uniform(-most, most, 3), turn

    @contextmanager
    def posed(self, row: Rows) -> Iterator[None]:
        """The puppet in the row's pose and this look. The row may set colours too."""
        self._puppet.pose(row)
        self._puppet.scenery += b"%d" % self._episode
        before = [colors.copy() for colors, _ in self._changes]
        for colors, change in self._changes:
            colors[:] = np.where(change, (colors + change).clip(0, 1), colors)
        if self._turns is not None:
            directions = self._puppet.data.light_xdir
            directions[:] = (self._turns * directions[:, None]).sum(axis=2)
        yield
        for (colors, _), own in zip(self._changes, before):
            colors[:] = own


def _turn(rng: np.random.Generator, degrees: float) -> np.ndarray:
    quaternion, matrix = np.empty(4), np.empty(9)
    mujoco.mju_euler2Quat(quaternion, np.radians(degrees * rng.uniform(-1, 1, 3)), "xyz")
    mujoco.mju_quat2Mat(matrix, quaternion)
    return matrix.reshape(3, 3)
