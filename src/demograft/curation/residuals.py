"""How far each row lies from three linear models, which are fitted on all the episodes."""

from collections.abc import Iterator

import numpy as np

from demograft.curation.features import Block, Features, size

HISTORY = 2  # earlier rows of the same episode that the models need
RIDGE = 1e-4
KEPT_SHARE = 0.7  # of the rows, with the least error, on which a model is fitted again
SMALLEST_ERROR = 0.3  # of the median column's; a column that is predicted exactly counts as this


def problems(block: Block) -> Iterator[tuple[str, list[np.ndarray], np.ndarray]]:
    """Each model's name, inputs and targets."""
    now, before = block.observation(), block.observation(1)
    change, acted = now - before, block.action(1)
    # Does the action follow from the state and the last actions?
    yield "jitter", [now, acted, acted - block.action(2)], block.action()
    # Does the last action explain the change of state?
    yield "mismatch", [before, change], acted
    # Does the state go on as it was moving?
    yield "jumps", [before, before - block.observation(2), acted], change


class Regression:
    """Ridge regression that leaves out the rows which it fits worst."""

    def __init__(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        inputs, kept = inputs.astype(np.float64), np.ones(len(inputs), bool)
        for _ in range(2):
            x, y = inputs[kept], targets[kept]
            mean, gram = x.mean(axis=0), np.atleast_2d(np.cov(x.T, bias=True))
            # With few rows for its inputs, a model could learn each by heart.
            ridge = max(RIDGE, (x.shape[1] / len(x)) ** 2) * np.diag(gram) + 1e-10
            weights = np.linalg.solve(gram + np.diag(ridge), (x - mean).T @ y / len(x))
            bias = y.mean(axis=0) - mean @ weights
            errors = targets - inputs @ weights - bias
            spread = errors[kept].std(axis=0)
            spread = np.maximum(
                spread, max(SMALLEST_ERROR * np.median(spread), 0.1 * spread.mean(), 1e-4)
            )
            sizes = size(errors / spread)
            kept = sizes <= np.quantile(sizes, KEPT_SHARE)
        self._weights, self._bias, self._spread = map(np.float32, (weights, bias, spread))

    def error(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return size((targets - inputs @ self._weights - self._bias) / self._spread)


def residuals(features: Features, usable: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's error under each model. It is NaN unless the row is `usable` and has a history.

    The models are fitted on the sampled ones of those rows. If they are too few, there are none.
    """
    usable = usable & (features.spans.step >= HISTORY)
    if (chosen := features.sampled & usable).sum() < 10:
        return {}
    found: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    for block in features.blocks():
        at = chosen[block.rows]
        for name, inputs, targets in problems(block):
            found.setdefault(name, []).append((np.hstack([x[at] for x in inputs]), targets[at]))
    models = {name: Regression(*map(np.concatenate, zip(*parts))) for name, parts in found.items()}

    errors = {name: np.empty(len(usable), np.float32) for name in models}
    for block in features.blocks():
        for name, inputs, targets in problems(block):
            errors[name][block.rows] = models[name].error(np.hstack(inputs), targets)
    return {name: np.where(usable, each, np.nan) for name, each in errors.items()}
