"""The first policy: a clone of a few demonstrations that also works a little way off them."""

import numpy as np
import torch

from demograft.base.scaling import SMALLEST_STD
from demograft.learning.inputs import WeightedRows
from demograft.learning.networks.network import Network
from demograft.learning.run import Run
from demograft.learning.starts import reset
from demograft.learning.success.features import ActionFeatures
from demograft.learning.success.paths import Paths
from demograft.learning.success.settings import Plan
from demograft.policies.network import mlp, new_mlp
from demograft.policies.policy import Policy
from demograft.simulation.simulator import Simulator

SAMPLED_RESETS = 64
LEAST_SPREAD = 0.25  # of an observation's column, as a share of the median spread
INPUT_NOISE = 0.15  # in spreads; it teaches the clone to act alike in states that are alike
BATCH_SIZE, LEARNING_RATE = 128, 3e-3
LOOK_AHEADS = (0.0, 0.04, 0.08, 0.16)  # as shares of the task's duration


def blank_policy(run: Run, plan: Plan, paths: Paths, simulator: Simulator) -> Policy:
    """Return an untrained policy with its observation statistics.

    One demonstration shows one scene, so the spread of a column is at least that of the resets.
    A column that hardly varies is not magnified, since its rounding would then steer the policy.
    """
    seen, firsts = paths.rows["observation"].astype(np.float64), []
    for _, ids in simulator.turns(SAMPLED_RESETS):
        reset(simulator, ids, run.rng)
        firsts.append(simulator.observation[ids])
    offsets = np.vstack(firsts) - seen[paths.rows["step"] == 0].mean(0)
    spread = np.maximum(seen.std(0), np.sqrt(np.square(offsets).mean(0)))
    if (varies := spread > SMALLEST_STD).any():
        # The largest value keeps a column in small units from being taken for a quiet one.
        least = np.minimum(LEAST_SPREAD * np.median(spread[varies]), 100 * spread)
        spread = np.where(varies, np.maximum(spread, least), spread)
    policy = Policy.new(run.task.spec, plan.hidden, 0.0, run.rng)
    policy.set_statistics(seen.mean(0), spread)
    return policy


def fit_clone(
    run: Run, plan: Plan, paths: Paths, blank: Policy, features: ActionFeatures, look_ahead: int
) -> dict[str, np.ndarray]:
    """Return the layers of a network that gives the features of the action `look_ahead` steps on.

    Where actions are target positions, that makes the clone faster than its demonstrator.
    """
    sizes = [blank.input_size, *plan.hidden, features.size]
    network, rows = Network(new_mlp(sizes, run.rng, 0.1), plan.device), paths.rows
    inputs, chooser = blank.normalise(rows["observation"]), WeightedRows(paths.clone_weights)
    targets = features.encode(paths.actions_ahead(look_ahead))
    for step in range(plan.clone_steps):
        batch = chooser.draw(run.rng, BATCH_SIZE)
        noise = INPUT_NOISE * run.rng.standard_normal((BATCH_SIZE, sizes[0]), np.float32)
        output = mlp(network.weights, network.tensor(inputs[batch] + noise), "tanh", torch)
        loss = (output - network.tensor(targets[batch])).square().mean()
        network.optimiser_step(loss, LEARNING_RATE * (1 - step / plan.clone_steps))
    return network.arrays()
