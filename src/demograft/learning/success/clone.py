"""The first policy: a clone of a few demonstrations that also works a little way off them."""

import numpy as np

from demograft.base.scaling import SMALLEST_STD
from demograft.learning import offline
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.guide.trials import Guidance
from demograft.learning.inputs import WeightedRows
from demograft.learning.networks.autograd import Tensor
from demograft.learning.run import Run
from demograft.learning.starts import reset
from demograft.learning.success.agent import FeatureActor
from demograft.learning.success.prize import lessons
from demograft.learning.success.rest import Rest
from demograft.policies.policy import Policy
from demograft.simulation.simulator import Simulator

SAMPLED_RESETS = 64
LEAST_SPREAD = 0.25  # of an observation's column, as a share of the median spread
CLONE_STEPS = 1500
INPUT_NOISE = 0.15  # in spreads; it teaches the clone to act alike in states that are alike
# Plenty of guided episodes teach that themselves, and are fitted more closely.
STEPS_ON_PLENTY, NOISE_ON_PLENTY = 30_000, 0.04
FAILED_WEIGHT = 0.3  # of a failed episode's row
BATCH_SIZE = 128


def sample_resets(run: Run, simulator: Simulator) -> np.ndarray:
    """Return the first observations of some new scenes."""
    firsts = []
    for _, ids in simulator.turns(SAMPLED_RESETS):
        reset(simulator, ids, run.rng)
        firsts.append(simulator.observation[ids])
    simulator.steps_left[:] = 0
    return np.vstack(firsts)


def blank_policy(run: Run, hidden: list[int], demos: SuccessfulDemos, resets: np.ndarray) -> Policy:
    """Return an untrained policy with its observation statistics.

    One demonstration shows one scene, so the spread of a column is at least that of the `resets`.
    A column that hardly varies is not magnified, since its rounding would then steer the policy.
    """
    seen = demos.rows["observation"].astype(np.float64)
    offsets = resets - seen[demos.rows["step"] == 0].mean(0)
    spread = np.maximum(seen.std(0), np.sqrt(np.square(offsets).mean(0)))
    if (varies := spread > SMALLEST_STD).any():
        # The largest value keeps a column in small units from being taken for a quiet one.
        least = np.minimum(LEAST_SPREAD * np.median(spread[varies]), 100 * spread)
        spread = np.where(varies, np.maximum(spread, least), spread)
    policy = Policy.new(run.task.spec, hidden, 0.0, run.rng)
    policy.set_statistics(seen.mean(0), spread)
    return policy


def steps_of_cloning(given: int | None, guidance: Guidance) -> int:
    usual = STEPS_ON_PLENTY if guidance.is_plentiful else CLONE_STEPS
    return usual if given is None else given


def fit_clone(
    run: Run,
    demos: SuccessfulDemos,
    guidance: Guidance,
    rest: Rest | None,
    actor: FeatureActor,
    steps: int,
    look_ahead: int,
) -> None:
    """Teach `actor` the action that the demonstrator took `look_ahead` steps later.

    Where actions are target positions, that makes the clone faster than its demonstrator.
    """
    later = np.minimum(np.arange(len(demos.last_row)) + look_ahead, demos.last_row)
    seen, actions = [demos.rows["observation"]], [demos.rows["action"][later]]
    for episode in guidance.episodes:
        cloned, shown = lessons(episode, episode.meant, rest, demos.signal.stages)
        seen.append(episode.observation[cloned])
        actions.append(shown[cloned])
    inputs, targets = actor.offsets(np.vstack(seen)), actor.normalizer.encode(np.vstack(actions))
    weights = np.ones(len(inputs))
    scores = 1 if demos.weights is None else demos.weights / demos.weights.mean()
    weights[: len(later)] = np.where(demos.on_path, 1, FAILED_WEIGHT) * scores
    chooser = WeightedRows(weights)
    spread = NOISE_ON_PLENTY if guidance.is_plentiful else INPUT_NOISE

    def batch_loss() -> Tensor:
        batch = chooser.draw(run.rng, BATCH_SIZE)
        noise = spread * run.rng.standard_normal((BATCH_SIZE, inputs.shape[1]), np.float32)
        output = actor.outputs(actor.tensor(inputs[batch] + noise))
        return ((output - actor.tensor(targets[batch])) ** 2).mean()

    settings = offline.OfflineSettings.model_construct(steps=steps, curve_points=0)
    phase = f"cloning {look_ahead} steps ahead" if look_ahead else "cloning"
    offline.clone(run, settings, actor, batch_loss, phase)
