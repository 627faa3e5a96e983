"""The first policy: a clone of a few demonstrations that also works a little way off them."""

import numpy as np

from demograft.base.scaling import SMALLEST_STD
from demograft.learning import offline
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.inputs import WeightedRows
from demograft.learning.networks.autograd import Tensor
from demograft.learning.run import Run
from demograft.learning.starts import reset
from demograft.learning.success.agent import FeatureActor
from demograft.learning.success.offsets import Offsets
from demograft.learning.success.positions import find_pairs
from demograft.policies.policy import Policy
from demograft.simulation.simulator import Simulator

SAMPLED_RESETS = 64
LEAST_SPREAD = 0.25  # of an observation's column, as a share of the median spread
INPUT_NOISE = 0.15  # in spreads; it teaches the clone to act alike in states that are alike
FAILED_WEIGHT = 0.3  # of a failed episode's row
BATCH_SIZE = 128


def blank_policy(
    run: Run, hidden: list[int], demos: SuccessfulDemos, simulator: Simulator
) -> tuple[Policy, Offsets]:
    """Return an untrained policy with its observation statistics, and its network's inputs.

    One demonstration shows one scene, so the spread of a column is at least that of the resets.
    A column that hardly varies is not magnified, since its rounding would then steer the policy.
    """
    seen, firsts = demos.rows["observation"].astype(np.float64), []
    for _, ids in simulator.turns(SAMPLED_RESETS):
        reset(simulator, ids, run.rng)
        firsts.append(simulator.observation[ids])
    offsets = np.vstack(firsts) - seen[demos.rows["step"] == 0].mean(0)
    spread = np.maximum(seen.std(0), np.sqrt(np.square(offsets).mean(0)))
    if (varies := spread > SMALLEST_STD).any():
        # The largest value keeps a column in small units from being taken for a quiet one.
        least = np.minimum(LEAST_SPREAD * np.median(spread[varies]), 100 * spread)
        spread = np.where(varies, np.maximum(spread, least), spread)
    policy = Policy.new(run.task.spec, hidden, 0.0, run.rng)
    policy.set_statistics(seen.mean(0), spread)
    paths = [seen[end - length : end] for end, length in zip(demos.ends, demos.lengths)]
    # One-hot inputs would move the columns.
    pairs = [] if policy.architecture.one_hot else find_pairs(paths, np.vstack(firsts))
    return policy, Offsets(policy, pairs)


def fit_clone(
    run: Run, demos: SuccessfulDemos, actor: FeatureActor, steps: int, look_ahead: int
) -> None:
    """Teach `actor` the action that the demonstrator took `look_ahead` steps later.

    Where actions are target positions, that makes the clone faster than its demonstrator.
    """
    later = np.minimum(np.arange(len(demos.last_row)) + look_ahead, demos.last_row)
    inputs = actor.offsets(demos.rows["observation"])
    targets = actor.normalizer.encode(demos.rows["action"][later])
    scores = 1 if demos.weights is None else demos.weights
    chooser = WeightedRows(np.where(demos.on_path, 1, FAILED_WEIGHT) * scores)

    def batch_loss() -> Tensor:
        batch = chooser.draw(run.rng, BATCH_SIZE)
        noise = INPUT_NOISE * run.rng.standard_normal((BATCH_SIZE, inputs.shape[1]), np.float32)
        output = actor.outputs(actor.tensor(inputs[batch] + noise))
        return ((output - actor.tensor(targets[batch])) ** 2).mean()

    settings = offline.OfflineSettings.model_construct(steps=steps, curve_points=0)
    phase = f"cloning {look_ahead} steps ahead" if look_ahead else "cloning"
    offline.clone(run, settings, actor, batch_loss, phase)
