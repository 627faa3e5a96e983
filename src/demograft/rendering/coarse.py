"""A model with no more detail than a small picture can show."""

import fast_simplification
import mujoco
import numpy as np


def coarsen(model: mujoco.MjModel, size: int) -> None:
    """Edit a model that is only to be drawn, in pictures whose longer side has `size` pixels."""
    quality = model.vis.quality
    quality.shadowsize = quality.offsamples = 0
    quality.numslices, quality.numstacks, quality.numquads = 10, 4, 1
    for mesh in range(model.nmesh):
        _simplify(model, mesh, 2 * size)


def _simplify(model: mujoco.MjModel, mesh: int, triangles: int) -> None:
    if model.mesh_facenum[mesh] <= triangles or model.mesh_texcoordadr[mesh] >= 0:
        return
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    own = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
    points, faces = fast_simplification.simplify(
        vertices.astype(np.float64), model.mesh_face[own], target_count=triangles
    )
    vertices[: len(points)], model.mesh_face[own][: len(faces)] = points, faces
    model.mesh_facenum[mesh] = len(faces)
    model.mesh_normal[model.mesh_normaladr[mesh] :][: model.mesh_normalnum[mesh]] = 0
