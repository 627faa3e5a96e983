"""Confidence for the rows that have none of their own, from the nearest rows that do."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from demograft.base.progress import progress
from demograft.trajectories.reader import Table

NEIGHBOURS = 5
MOST_REFERENCES = 10_000  # keeps the time in proportion to the rows


def fill_in(demos: Table, confidence: np.ndarray) -> np.ndarray:
    """Replace each NaN by the distance-weighted mean over standardised (observation, action)."""
    known = np.flatnonzero(~np.isnan(confidence))
    if len(known) == len(confidence):
        return confidence
    known = known[:: math.ceil(len(known) / MOST_REFERENCES)]
    references = np.concatenate([points[np.isin(rows, known)] for rows, points in _points(demos)])
    scale = np.where(references.std(axis=0) > 1e-6, references.std(axis=0), 1)
    tree, filled = KDTree(references / scale), confidence.copy()
    nearest = list(range(1, min(NEIGHBOURS, len(known)) + 1))
    with progress("Scoring (rows)", demos.rows) as advance:
        for rows, points in _points(demos):
            missing = np.isnan(confidence[rows])
            distances, places = tree.query(points[missing] / scale, nearest)
            weights = 1 / (distances + 1e-9)
            filled[rows[missing]] = (weights * confidence[known][places]).sum(1) / weights.sum(1)
            advance(len(rows))
    return filled.clip(0, 1)


def _points(demos: Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for batch in demos.batches(["observation", "action"], numbered=True):
        yield batch["row"], np.hstack([batch["observation"], batch["action"]], dtype=np.float64)
