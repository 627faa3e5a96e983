"""Drawing a posed model with MuJoCo's renderer. Use it on one `GraphicsThread`."""

from collections.abc import Mapping

import mujoco
import numpy as np

from demograft.base.images import Shape
from demograft.rendering.lenses import Lens
from demograft.rendering.puppet import Puppet

SPARE_GEOMS = 1000  # in a scene, for tendons and whatever else is not a geom or a site
EVERYTHING = int(mujoco.mjtCatBit.mjCAT_ALL)


def new_scene(model: mujoco.MjModel) -> mujoco.MjvScene:
    return mujoco.MjvScene(model, model.ngeom + model.nsite + SPARE_GEOMS)


def new_option(flags: Mapping[int, bool]) -> mujoco.MjvOption:
    """`flags` are the environment's own changes to MuJoCo's visual options."""
    option = mujoco.MjvOption()
    for flag, value in flags.items():
        option.flags[flag] = value
    return option


def upload(model: mujoco.MjModel, shape: Shape) -> mujoco.MjrContext:
    """The model's shapes and textures, with a buffer of `shape` to draw in."""
    model.vis.global_.offheight, model.vis.global_.offwidth = shape
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    return context


class Canvas:
    """The full quality, which is Gymnasium's. One serves all cameras, as its shadows are large."""

    def __init__(self, puppet: Puppet, shape: Shape, flags: Mapping[int, bool]) -> None:
        self._data = puppet.data
        self._scene, self._option = new_scene(puppet.model), new_option(flags)
        self._context = upload(puppet.model, shape)
        self._viewport = mujoco.MjrRect(0, 0, *shape[::-1])
        self._pixels = np.empty((*shape, 3), np.uint8)

    def draw(self, lens: Lens) -> np.ndarray:
        """The puppet as it is posed. The next call overwrites the picture."""
        lens.update(self._data, self._option, self._scene, EVERYTHING)
        mujoco.mjr_render(self._viewport, self._scene, self._context)
        mujoco.mjr_readPixels(self._pixels, None, self._viewport, self._context)
        return self._pixels[::-1]

    def close(self) -> None:
        self._context.free()
