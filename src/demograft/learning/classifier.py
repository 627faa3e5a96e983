"""2IWIL's classifier (Wu et al., 2019): a confidence for every row, from labels on some."""

import numpy as np

from demograft.base.scaling import divisor
from demograft.learning.inputs import WeightedRows
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.functions import exp, softplus
from demograft.learning.networks.network import MLP
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_labels

HIDDEN, STEPS, BATCH_SIZE, LEARNING_RATE = (100, 100), 1500, 256, 3e-3
ROWS_AT_ONCE = 65_536


def label_weights(labels: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return weights under which the labelled rows stand for all rows. The others get 0.

    A repeated row has a label if any of its repeats had one, so such rows are labelled more often.
    """
    labelled, group = ~np.isnan(labels), np.unique(count, return_inverse=True)[1]
    share = np.bincount(group, labelled) / np.bincount(group)
    return np.divide(count, share[group], out=np.zeros(len(count)), where=labelled)


def risk(labelled: Tensor, confidence: Tensor, unlabelled: Tensor, beta: float) -> Tensor:
    """Return E_l[r·ℓ(g)] + max(0, E_l[(1 − r − β)·ℓ(−g)] + β·E_u[ℓ(−g)]), for logits g."""
    negative = ((1 - confidence - beta) * softplus(labelled)).mean()
    negative = negative + beta * softplus(unlabelled).mean()
    return (confidence * softplus(-labelled)).mean() + negative.clip(0)


def classify(demos: Table, rng: np.random.Generator, hints: np.ndarray | None = None) -> np.ndarray:
    """Return the given labels, and σ(g) for the other rows. `hints` are further inputs of g."""
    labels, rows = read_labels(demos), demos.read(["observation", "action", "count"])
    unlabelled = np.isnan(labels)
    if not unlabelled.any():
        return labels
    columns = [rows["observation"], rows["action"]] + ([] if hints is None else [hints])
    features = np.hstack(columns, dtype=np.float32)
    features -= features.mean(0, np.float64)
    features /= divisor(features.std(0))

    weights, known = label_weights(labels, rows["count"]), np.nan_to_num(labels)
    swapped = np.average(known, weights=weights) > 0.5  # the clamp suits the commoner class
    beta = float(np.average(unlabelled, weights=rows["count"]))
    # Every row is a fair sample of the unlabelled distribution, and the others alone may not be.
    samplers = WeightedRows(weights), WeightedRows(rows["count"])
    network = MLP([features.shape[1], *HIDDEN], rng, None)
    inputs, targets = network.tensor(features), network.tensor(1 - known if swapped else known)
    for step in range(STEPS):
        first, second = (each.draw(rng, BATCH_SIZE) for each in samplers)
        loss = risk(network(inputs[first]), targets[first], network(inputs[second]), beta)
        network.optimiser_step(loss, LEARNING_RATE * (1 - step / STEPS))
    parts = np.split(inputs, range(ROWS_AT_ONCE, len(inputs), ROWS_AT_ONCE))
    found = np.concatenate([network(part, network.held) for part in parts])
    return np.where(unlabelled, exp(-softplus(found if swapped else -found)), labels)
