"""Goal-conditioned cloning, on demonstrations that are relabelled as in hindsight replay."""

import numpy as np
from torch import Tensor

from demograft.base.goals import goal_columns
from demograft.base.settings import Count, Positive, Widths
from demograft.learning.bc import cloning_loss
from demograft.learning.hindsight.episodes import Episodes
from demograft.learning.hindsight.information import LEAST_STD
from demograft.learning.hindsight.settings import RelabelSettings
from demograft.learning.off_policy.filling import read_episodes
from demograft.learning.run import Run
from demograft.learning.sampling import WeightedRows
from demograft.learning.settings import BatchSize, CurvePoints, LearnerSettings
from demograft.learning.tensors import Actor
from demograft.learning.weights import WeightSettings, row_weights
from demograft.policies.policy import Policy
from demograft.simulation.task import Task


class GoalBCSettings(RelabelSettings, WeightSettings, LearnerSettings):
    steps: Count = 500  # more learn the noise of a few demonstrations by heart
    hidden: Widths = [128, 128]
    batch_size: BatchSize = 256
    learning_rate: Positive = 3e-3  # falls linearly to 0
    curve_points: CurvePoints = 1

    def require_suited(self, task: Task, where: str = "") -> None:
        goal_columns(task.spec)


def learn(run: Run, settings: GoalBCSettings) -> Policy:
    """The policy has the form of TD3's, so that `her` can continue from it."""
    assert run.demos is not None
    form = {"activation": "relu", "bounding": "tanh_mean", **settings.goal_inputs()}
    policy = Policy.new(run.task.spec, settings.hidden, -0.5, run.rng, **form)
    stored = read_episodes(run.demos, np.arange(run.demos.rows), row_weights(run, settings), policy)
    demos, chooser = Episodes(policy, len(stored.ages)), WeightedRows(stored.weights)
    slots = demos.add_episodes(stored.transitions, stored.ages)
    seen = policy.as_seen(demos.aimed(demos.relabel(slots, settings, run.rng)).observation)
    policy.set_statistics(seen.mean(0, np.float64), seen.std(0, np.float64).clip(LEAST_STD))
    actor = Actor(policy, settings.device)

    def update(step: int) -> Tensor:
        drawn = chooser.draw(run.rng, settings.batch_size)
        rows = demos.aimed(demos.relabel(drawn, settings, run.rng))
        inputs, samples = policy.normalise(rows.observation), policy.to_samples(rows.action)
        loss = cloning_loss(actor, actor.tensor(inputs), actor.tensor(samples), choice_noise=0)
        actor.descend(loss, settings.learning_rate * (1 - step / settings.steps))
        return loss

    run.gradient_steps("cloning", settings, actor, update, lambda: actor.memory("actor"))
    return policy
