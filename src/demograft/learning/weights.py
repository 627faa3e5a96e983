"""How much each demonstration row, and each row of a rollout from it, counts."""

import numpy as np

from demograft.base.settings import Settings, Share
from demograft.learning.run import Run
from demograft.trajectories.sidecars import read_starts


class WeightSettings(Settings):
    weight_floor: Share = 0.002  # added to each confidence, so that no state is left without a row
    filtered: bool = False  # a confidence counts as 1 above 0.5 and as 0 otherwise
    distinct: bool = False  # a repeated row counts once


def row_weights(run: Run, settings: WeightSettings) -> np.ndarray:
    """count × (confidence + floor), for each demonstration row."""
    assert run.demos is not None
    count = run.demos.read(["count"])["count"]
    weights = np.ones(len(count)) if settings.distinct else count.astype(np.float64)
    if run.confidence is None:
        return weights
    confidence = run.confidence
    if settings.filtered:
        confidence = (confidence > 0.5) | (confidence == confidence.max())
    return weights * (confidence + settings.weight_floor)


def rollout_weights(run: Run, weights: np.ndarray) -> np.ndarray:
    """(start states, rollouts from each): the `weights` of the rows that they branch from."""
    assert run.demos is not None
    assert run.augmentations is not None
    rows = read_starts(run.augmentations, run.demos)["row"]
    return np.repeat(weights[rows, None], run.augmentations.metadata.settings["rollouts"], axis=1)


def merits(returns: np.ndarray, filtered: bool) -> np.ndarray:
    """Each rollout's share among those (axis 1) from its state, which are each other's baseline.

    That is a softmax of their standardised returns or, if `filtered`, all for the best.
    """
    behind = returns - returns.max(axis=1, keepdims=True)
    spread = returns.std(axis=1, keepdims=True) + 1e-8
    merit = behind == 0 if filtered else np.exp(behind / spread)
    return merit / merit.sum(axis=1, keepdims=True)


def mix(demos: np.ndarray, rollouts: np.ndarray, share: float) -> np.ndarray:
    """The weights of both kinds of rows in one array, of which the rollouts hold `share`."""
    total = rollouts.sum() or 1.0  # with no floor, every start state may weigh nothing
    return np.concatenate([(1 - share) * demos / demos.sum(), share * rollouts / total])
