"""Meshes with the fewest triangles that still look the same at a given size of pixel."""

import fast_simplification
import mujoco
import numpy as np
from scipy.ndimage import binary_closing
from scipy.spatial import KDTree

FEWEST_TRIANGLES = 16
SHRINKING = 0.7  # of the triangles, in each attempt
FIRST_ATTEMPT = 256  # the most triangles that are tried before any more
LEAST_BREADTH = 5  # A small or thin mesh keeps the detail that it would show at so many pixels.
OUTLINE_CELLS = 48  # along each side of the grid on which that breadth is measured
CELLS = (1.5, 1.0, 0.5, 0.01)  # the grids that points are welded on, in pixels, coarsest first
# In pixels, how far a surface may be from the true one, and how far a share of its points may.
TOLERANCE, FURTHEST, OUTLIERS = 1.25, 3.0, 0.04
LEAST_AREA = 0.5  # of the true area. A rod that is thinner than a pixel could otherwise vanish.
TRIED_POINTS, MOST_POINTS = 400, 20_000
# The largest mean area of a triangle, in pixels. That of a textured mesh gets a single colour.
LARGEST, LARGEST_TEXTURED = 64, 8
PLACES = np.array([1, 2**21, 2**42])  # make one number of three

Surface = tuple[np.ndarray, np.ndarray]  # points (n, 3), and the points of each triangle (m, 3)


def simplify(model: mujoco.MjModel, mesh: int, pixel: float) -> None:
    """Edit a model that is only to be drawn. A `pixel` is this wide where the mesh is."""
    first, count = model.mesh_faceadr[mesh], model.mesh_facenum[mesh]
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    true = vertices.astype(np.float64), model.mesh_face[first : first + count].copy()
    if count <= FEWEST_TRIANGLES:
        return
    pixel = min(pixel, _breadth(true) / LEAST_BREADTH)
    is_textured = model.mesh_texcoordadr[mesh] >= 0
    largest = (LARGEST_TEXTURED if is_textured else LARGEST) * pixel**2
    fewest = max(FEWEST_TRIANGLES, _areas(true).sum() / largest)
    if count <= fewest:
        return
    points, faces = _coarsest(true, pixel, fewest)
    if len(faces) >= count or len(points) > model.mesh_normalnum[mesh]:
        return
    own = slice(first, first + len(faces))
    if is_textured:
        nearest = KDTree(true[0][true[1]].mean(axis=1)).query(points[faces].mean(axis=1))[1]
        model.mesh_facetexcoord[own] = model.mesh_facetexcoord[first + nearest, :1]
    normals = np.zeros_like(points)
    np.add.at(normals, faces, _crosses((points, faces))[:, None])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
    model.mesh_normal[model.mesh_normaladr[mesh] :][: len(points)] = normals
    vertices[: len(points)], model.mesh_facenum[mesh] = points, len(faces)
    model.mesh_face[own] = model.mesh_facenormal[own] = faces


def _breadth(surface: Surface) -> float:
    """Twice the area of its largest outline over that outline's length: for a rod or a ring, the
    thickness. MuJoCo has turned the mesh to its principal axes."""
    points = _samples(surface, MOST_POINTS // 2)
    cell = np.ptp(points, axis=0).max() / OUTLINE_CELLS
    cells = ((points - points.min(axis=0)) / cell).astype(int) + 1
    solid = np.zeros((OUTLINE_CELLS + 3,) * 3, bool)
    solid[*cells.T] = True
    outline = max(
        (binary_closing(np.pad(solid.any(axis=each), 1)) for each in range(3)), key=np.sum
    )
    length = sum(np.diff(outline, axis=each).sum() for each in range(2))
    return float(2 * cell * outline.sum() / length)


def _coarsest(true: Surface, pixel: float, fewest: float) -> Surface:
    """Welding can drop a rod, and collapsing edges can tear off a leg or fill a hole. So each
    result is checked against the true surface."""
    near, area = _tree(true, pixel), _areas(true).sum()
    corners = true[0][np.unique(true[1])]  # which even the thinnest part has
    tried = np.vstack([_samples(true, TRIED_POINTS), corners[:: 1 + len(corners) // TRIED_POINTS]])

    def is_faithful(surface: Surface) -> bool:
        if _areas(surface).sum() <= LEAST_AREA * area:
            return False
        lost = _tree(surface, pixel).query(tried)[0]
        errors = np.append(lost, near.query(_samples(surface, TRIED_POINTS))[0]) / pixel
        return errors.max() <= FURTHEST and np.mean(errors > TOLERANCE) <= OUTLIERS

    welds = (_welded(true, cell * pixel) for cell in CELLS)
    best = welded = next(filter(is_faithful, welds), true)
    target = min(SHRINKING * len(best[1]), max(FIRST_ATTEMPT, fewest))
    while fewest <= target < len(best[1]):
        coarser = fast_simplification.simplify(*best, target_count=int(target), agg=4)
        if is_faithful(coarser):
            best, target = coarser, SHRINKING * min(target, len(coarser[1]))
        elif best is welded:
            target *= 2
        else:
            break
    return best


def _welded(surface: Surface, cell: float) -> Surface:
    """With one point for each cell of a grid. This joins the loose parts of a CAD model, which
    edges could not be collapsed across, and drops its screws and seams."""
    points, faces = surface
    cells = np.round((points - points.min(axis=0)) / cell).astype(np.int64) @ PLACES
    _, merged, counts = np.unique(cells, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(merged, each) for each in points.T]) / counts[:, None]
    faces = merged[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    faces = np.take_along_axis(faces, (faces.argmin(axis=1)[:, None] + np.arange(3)) % 3, axis=1)
    return means, faces[np.unique(faces @ PLACES, return_index=True)[1]]


def _crosses(surface: Surface) -> np.ndarray:
    corners = surface[0][surface[1]]
    return np.asarray(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))


def _areas(surface: Surface) -> np.ndarray:
    return np.asarray(np.linalg.norm(_crosses(surface), axis=1) / 2)


def _samples(surface: Surface, count: int) -> np.ndarray:
    """Points that are spread evenly over it."""
    ends = np.cumsum(_areas(surface))
    faces = surface[1][np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])]
    weights = np.random.default_rng(0).dirichlet(np.ones(3), count)
    return np.asarray((surface[0][faces] * weights[:, :, None]).sum(axis=1))


def _tree(surface: Surface, pixel: float) -> KDTree:
    count = min(MOST_POINTS, TRIED_POINTS + 2 * int(_areas(surface).sum() / pixel**2))
    return KDTree(_samples(surface, count), balanced_tree=False)
