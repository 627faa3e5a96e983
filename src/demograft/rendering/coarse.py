"""A model with no more detail than a small picture can show."""

import copy

import mujoco
import numpy as np
from PIL import Image

from demograft.rendering.meshes import simplify

TEXELS = 3  # along a texture's side, for each pixel along the picture's
# MuJoCo lights only the corners of a plane's cells, which a spotlight needs enough of.
PLANE_CELLS, SPOTLIT_CELLS = 2, 16


def coarsened(model: mujoco.MjModel, size: int, pixels: np.ndarray) -> mujoco.MjModel:
    """A copy that is only to be drawn, in pictures whose longer side has `size` pixels. `pixels`
    says how wide one of those is at each geom, with infinity at those that are not shown."""
    model = copy.copy(model)
    quality = model.vis.quality
    quality.shadowsize = quality.offsamples = 0
    quality.numslices = min(quality.numslices, 2 * round(np.sqrt(size) / 2))
    quality.numstacks = min(quality.numstacks, 2 * max(2, quality.numslices // 4))
    # A spotlight is of type 0, and in older releases one that is not directional.
    is_spotlit = not (
        model.light_type if hasattr(model, "light_type") else model.light_directional
    ).all()
    quality.numquads = min(quality.numquads, 2 if is_spotlit else 1)
    for plane in np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE):
        sizes = model.geom_size[plane]
        sizes[:2] = np.where(sizes[:2], sizes[:2], 1.05 * model.vis.map.zfar * model.stat.extent)
        sizes[2] = max(sizes[2], sizes[:2].max() / (SPOTLIT_CELLS if is_spotlit else PLANE_CELLS))
    for texture in range(model.ntex):
        _shrink(model, texture, TEXELS * size)
    has_mesh = (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH) & np.isfinite(pixels)
    for mesh in np.unique(model.geom_dataid[has_mesh]):
        simplify(model, mesh, pixels[has_mesh & (model.geom_dataid == mesh)].min())
    model.mesh_graphadr[:] = -1  # the convex hulls, which would be uploaded and never shown
    return model


def _shrink(model: mujoco.MjModel, texture: int, side: int) -> None:
    """A cube's six faces stand one above another, and stay square."""
    width, height = int(model.tex_width[texture]), int(model.tex_height[texture])
    if width <= side or model.tex_nchannel[texture] != 3:
        return
    is_flat = model.tex_type[texture] == mujoco.mjtTexture.mjTEXTURE_2D
    lower = max(1, height * side // width) if is_flat else height // width * side
    data = model.tex_data[model.tex_adr[texture] :]
    image = Image.fromarray(data[: 3 * width * height].reshape(height, width, 3))
    smaller = np.asarray(image.resize((side, lower), Image.Resampling.BOX))
    data[: smaller.size] = smaller.ravel()
    model.tex_width[texture], model.tex_height[texture] = side, lower
