"""Episodes that repeat an earlier one, exactly or up to rounding."""

import numpy as np
from scipy.spatial import KDTree

from demograft.curation.features import Features

SKETCH = 12  # numbers for each episode's observations, and as many for its actions
PERIOD = 4099  # steps after which a sketch's signs repeat
TOLERANCE = 2e-3  # of the rows' root mean square difference, in standard deviations


def find_duplicates(features: Features) -> np.ndarray:
    """For each episode, the place of the first one that it repeats, or -1."""
    spans, original = features.spans, np.full(len(features.spans), -1)
    places = np.flatnonzero(spans.length > 1)  # repeats of a single row are its `count`
    if len(places) < 2:
        return original
    points = np.column_stack([spans.length, _sketches(features)])[places]
    # Rounding joins most exact copies, of which a tree cannot hold many.
    _, firsts, same = np.unique(points.round(5), axis=0, return_index=True, return_inverse=True)
    tree, leader = KDTree(points[firsts]), np.full(len(firsts), -1)
    has_twin = np.isfinite(tree.query(tree.data, [2], distance_upper_bound=TOLERANCE)[0][:, 0])
    for each in sorted(np.flatnonzero(has_twin), key=firsts.__getitem__):
        if leader[each] < 0:
            near = np.array(tree.query_ball_point(tree.data[each], TOLERANCE))
            leader[near[leader[near] < 0]] = firsts[each]
    found = places[np.where(leader < 0, firsts, leader)[same]]
    original[places] = np.where(found == places, -1, found)
    return original


def _sketches(features: Features) -> np.ndarray:
    """A random projection of each episode. The distance between two is about that of their rows."""
    spans, rng = features.spans, np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], (PERIOD, 2 * SKETCH))
    widths = (each.shape[1] for each in (features.observations, features.actions))
    directions = [rng.standard_normal((n, SKETCH)) / np.sqrt(n * SKETCH) for n in widths]
    sums = np.zeros((len(spans), 2 * SKETCH))
    for block in features.blocks():
        projected = np.hstack([block.observation() @ directions[0], block.action() @ directions[1]])
        places, starts = np.unique(spans.episode[block.rows], return_index=True)
        sums[places] += np.add.reduceat(projected * signs[spans.step[block.rows] % PERIOD], starts)
    return sums / np.sqrt(spans.length)[:, None]
