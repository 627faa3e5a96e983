"""Goal-conditioned cloning, on demonstrations that are relabelled as in hindsight replay."""

import numpy as np

from demograft.base.settings import Count, Widths
from demograft.learning.buffers.replay import ReplayBuffer
from demograft.learning.buffers.tables import read_episodes
from demograft.learning.hindsight.sampler import Relabeller
from demograft.learning.hindsight.settings import LEAST_STD, RelabelSettings
from demograft.learning.inputs import WeightedRows
from demograft.learning.networks.actor import Actor
from demograft.learning.networks.autograd import Tensor
from demograft.learning.offline import OfflineSettings, clone
from demograft.learning.run import Run
from demograft.learning.settings import CurvePoints
from demograft.policies.policy import Policy


class GoalBCSettings(RelabelSettings, OfflineSettings):
    """Cloning on relabelled demonstrations."""

    steps: Count = 500  # gradient steps; with more, it learns a few demonstrations' noise by heart
    hidden: Widths = [128, 128]
    curve_points: CurvePoints = 1


def learn(run: Run, settings: GoalBCSettings) -> Policy:
    """The policy has the form of TD3's, so that `her` can continue from it."""
    spec, form = run.task.spec, {"activation": "relu", "bounding": "tanh_mean"}
    policy = Policy.new(spec, settings.hidden, -0.5, run.rng, **form, **settings.goal_inputs())
    stored, ages, kept = read_episodes(run.inputs.required_demos, None, policy)
    buffer = ReplayBuffer(spec.observation_size, spec.action_size, len(ages))
    goals = Relabeller(buffer, spec, settings)
    chooser = WeightedRows(run.inputs.row_weights(settings)[kept])
    every = goals.transitions(goals.choose(buffer.add_episodes(stored, ages), run.rng))
    seen = policy.as_seen(every.observation)
    policy.set_statistics(seen.mean(0, np.float64), seen.std(0, np.float64).clip(LEAST_STD))
    actor = Actor(policy, settings.torch_device)

    def batch_loss() -> Tensor:
        rows = goals.transitions(goals.choose(chooser.draw(run.rng, settings.batch_size), run.rng))
        return actor.cloning_loss(*actor.cloning_batch(rows._asdict()))

    clone(run, settings, actor, batch_loss)
    return policy
