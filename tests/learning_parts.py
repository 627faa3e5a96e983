"""Putting a learner's parts together by hand, so that a test can look inside them."""

import numpy as np

from demograft.learning import run as runs
from demograft.learning.collector import Collector
from demograft.learning.inputs import Inputs
from demograft.learning.starts import Starts
from demograft.simulation.tasks import make_task


def make_run(env, env_args=None, *inputs):
    """A run that writes nothing. `inputs` are the demonstrations, augmentations and scores."""
    task, rng = make_task(env, env_args), np.random.default_rng(0)
    return runs.Run(task, Inputs(*inputs), 0, rng, 1, None, None, None)


class Player:
    """Steps simulations into an off-policy learner's `experience`, with no updates."""

    def __init__(self, experience):
        self.experience, policy = experience, experience.agent.policy
        self.starts = Starts(experience.run, experience.settings, policy)
        self.collector = Collector(self.starts, experience.reward, policy, 10**4)
        self.collector.every_state = bool(experience.states)
        self.collector.lump_sums = bool(experience.open)

    def play(self, ticks, policy=None):
        experience = self.experience
        for _ in range(ticks):
            step, rows = self.collector.step(policy or experience.agent.policy, experience.run.rng)
            experience.add(step, rows)
            self.collector.restart(step, rows)


def stop_after_each_checkpoint(monkeypatch):
    save = runs.save_checkpoint

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(runs, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    monkeypatch.setattr(runs, "save_checkpoint", save_and_stop)
