"""The fast quality: coarse shapes, only those in view, and a background that is drawn once."""

from collections.abc import Mapping
from dataclasses import dataclass

import mujoco
import numpy as np

from demograft.base.images import Shape
from demograft.rendering.canvas import new_option, new_scene, upload
from demograft.rendering.coarse import coarsened
from demograft.rendering.lenses import Lens, frustum, pixel_widths
from demograft.rendering.puppet import Puppet, moving_bodies

STATIC, DYNAMIC = int(mujoco.mjtCatBit.mjCAT_STATIC), int(mujoco.mjtCatBit.mjCAT_DYNAMIC)
SKYBOX = int(mujoco.mjtRndFlag.mjRND_SKYBOX)
COSTLY = [int(mujoco.mjtRndFlag.mjRND_SHADOW), int(mujoco.mjtRndFlag.mjRND_REFLECTION)]
# Groups that MuJoCo does not show by default, which geoms are put in for a moment.
LAST, HIDDEN = 4, 5
OPAQUE = 0.995  # the alpha from which on MuJoCo does not blend
KEPT_PIXELS = 2**21  # of backgrounds, since simulations that run together take turns

Layer = tuple[np.ndarray, np.ndarray]  # colours, and depths that grow towards the camera


@dataclass
class Backdrop:
    """What holds for one camera while the scenery stays as it is."""

    groups: np.ndarray  # of the geoms, while they are in view
    radii: np.ndarray  # of the spheres around them
    normals: np.ndarray  # as `frustum` gives them
    layer: Layer | None = None  # all that does not move, if the rest can be laid over it


class FastCanvas:
    """One camera, with shapes that are as coarse as its distance from them allows."""

    def __init__(self, puppet: Puppet, lens: Lens, shape: Shape, flags: Mapping[int, bool]) -> None:
        self._puppet, self._lens, self._shape, model = puppet, lens, shape, puppet.model
        self._scene, self._option, last = new_scene(model), new_option(flags), new_option({})
        self._scene.flags[COSTLY] = model.mat_reflectance[:] = 0
        last.geomgroup, last.sitegroup = np.arange(len(last.geomgroup)) == LAST, 0 * last.sitegroup
        # What is near goes first, since a surface that is then hidden costs little.
        self._passes = (self._option, DYNAMIC), (self._option, STATIC), (last, STATIC)
        self._viewport, self._nothing = mujoco.MjrRect(0, 0, *shape[::-1]), mujoco.MjvPerturb()
        self._backdrops: dict[bytes, Backdrop] = {}  # the one that was used last comes last
        self._moves = moving_bodies(model)
        lens.update(puppet.data, self._option, self._scene, 0)
        widths = pixel_widths(lens, puppet.data, self._scene, shape[0])
        widths[~self._shown(model.geom_group)] = np.inf
        self._context = upload(coarsened(model, max(shape), widths), shape)
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        _filter_cheaply(model, self._context)

    def draw(self) -> np.ndarray:
        """The puppet as it is posed."""
        data, kept = self._puppet.data, self._backdrops
        self._lens.update(data, self._option, self._scene, 0)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        key = self._puppet.scenery
        if not self._lens.follows:  # Lights may follow the robot.
            key += data.light_xpos.tobytes() + data.light_xdir.tobytes()
        backdrop = kept.pop(key) if key in kept else self._backdrop()
        kept[key] = backdrop
        if len(kept) > max(1, KEPT_PIXELS // (self._shape[0] * self._shape[1])):
            del kept[next(iter(kept))]
        if backdrop.layer is None:
            return self._layer(backdrop, DYNAMIC | STATIC)[0][::-1]
        (front, depth), (back, back_depth) = self._layer(backdrop, DYNAMIC), backdrop.layer
        pixels, shows = back.copy(), np.flatnonzero(depth > back_depth)
        pixels.reshape(-1, 3)[shows] = front.reshape(-1, 3)[shows]
        return pixels[::-1]

    def close(self) -> None:
        self._context.free()

    def _backdrop(self) -> Backdrop:
        model = self._puppet.model
        is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        groups = LAST * (is_plane & ~self._moves[model.geom_bodyid])
        groups[~self._shown(model.geom_group)] = HIDDEN
        # An environment that resizes a geom seldom updates its radius.
        radii = np.maximum(model.geom_rbound, model.geom_size.sum(axis=1) * (model.geom_dataid < 0))
        made = Backdrop(
            groups, np.where(is_plane, np.inf, radii), frustum(self._scene, self._shape)
        )
        if not (self._lens.follows or self._blends()):
            made.layer = self._layer(made, STATIC)
        return made

    def _layer(self, backdrop: Backdrop, categories: int) -> Layer:
        model, data, scene = self._puppet.model, self._puppet.data, self._scene
        left, right = scene.camera
        (a, b, c), (x, y, z) = left.forward.tolist(), left.up.tolist()
        axes = np.array([(a, b * z - c * y, x), (b, c * x - a * z, y), (c, a * y - b * x, z)])
        beyond = (data.geom_xpos - (left.pos + right.pos) / 2) @ (axes @ backdrop.normals)
        own = model.geom_group.copy()
        model.geom_group = np.where(beyond.max(axis=1) > backdrop.radii, HIDDEN, backdrop.groups)
        scene.ngeom, scene.flags[SKYBOX] = 0, bool(categories & STATIC)
        for option, category in self._passes:
            if category & categories:
                mujoco.mjv_addGeoms(model, data, option, self._nothing, category, scene)
        model.geom_group = own
        mujoco.mjr_render(self._viewport, scene, self._context)
        pixels, depth = np.empty((*self._shape, 3), np.uint8), np.empty(self._shape, np.float32)
        is_whole = categories == STATIC | DYNAMIC
        mujoco.mjr_readPixels(pixels, None if is_whole else depth, self._viewport, self._context)
        return pixels, depth

    def _shown(self, groups: np.ndarray) -> np.ndarray:
        return np.asarray(self._option.geomgroup.take(groups, mode="clip") > 0)

    def _blends(self) -> bool:
        """Whether something that moves is transparent, and so needs what lies behind it."""
        scene = self._scene
        self._lens.update(self._puppet.data, self._option, scene, DYNAMIC)
        return any(each.rgba[3] < OPAQUE for each in scene.geoms[: scene.ngeom])


def _filter_cheaply(model: mujoco.MjModel, context: mujoco.MjrContext) -> None:
    """Read one size of each texture, where MuJoCo blends two."""
    from OpenGL import GL  # which binds itself to the back end that has been started

    for kind, name in zip(model.tex_type, context.texture):
        target = GL.GL_TEXTURE_CUBE_MAP if kind else GL.GL_TEXTURE_2D
        GL.glBindTexture(target, int(name))
        GL.glTexParameteri(target, GL.GL_TEXTURE_MIN_FILTER, GL.GL_LINEAR_MIPMAP_NEAREST)
