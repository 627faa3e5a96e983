"""Drawing a posed model with MuJoCo's renderer. Use it on one `GraphicsThread`."""

import copy
from collections.abc import Mapping

import mujoco
import numpy as np

from demograft.rendering.coarse import coarsen
from demograft.rendering.lenses import Lens
from demograft.rendering.opengl import new_context
from demograft.rendering.puppet import Puppet
from demograft.rendering.view import Quality, Shape

SPARE_GEOMS = 1000  # in a scene, for tendons and whatever else is not a geom or a site
EVERYTHING = int(mujoco.mjtCatBit.mjCAT_ALL)
COSTLY = [int(mujoco.mjtRndFlag.mjRND_SHADOW), int(mujoco.mjtRndFlag.mjRND_REFLECTION)]


class Canvas:
    """`flags` are the environment's own changes to MuJoCo's visual options."""

    def __init__(
        self, puppet: Puppet, shape: Shape, quality: Quality, flags: Mapping[int, bool]
    ) -> None:
        self._puppet, self._graphics = puppet, new_context(threads=quality == "full")
        model = copy.copy(puppet.model)
        model.vis.global_.offheight, model.vis.global_.offwidth = shape
        self._scene = mujoco.MjvScene(model, model.ngeom + model.nsite + SPARE_GEOMS)
        self._option, self._viewport = mujoco.MjvOption(), mujoco.MjrRect(0, 0, *shape[::-1])
        for flag, value in flags.items():
            self._option.flags[flag] = value
        if quality == "fast":
            coarsen(model, max(shape))
            self._scene.flags[COSTLY] = False
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._pixels = np.empty((*shape, 3), np.uint8)

    def draw(self, lens: Lens) -> np.ndarray:
        """The puppet as it is posed. The next call overwrites the picture."""
        lens.update(self._puppet.data, self._option, self._scene, EVERYTHING)
        mujoco.mjr_render(self._viewport, self._scene, self._context)
        mujoco.mjr_readPixels(self._pixels, None, self._viewport, self._context)
        return self._pixels[::-1]

    def close(self) -> None:
        self._context.free()
        del self._graphics
