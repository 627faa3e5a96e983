"""Small jobs with many shards or checkpoints, and killing them in the middle of their work."""

import os
import signal
import sys
from unittest import mock

import demograft
from demograft.augmentation import shards
from demograft.learning import run


def augment(hopper, out, **settings):
    settings = {"horizon": 20, "rollouts": 4, "stride": 4, "workers": 1} | settings
    with mock.patch.object(shards, "SHARD_STEPS", 400):
        demograft.augment(hopper / "demos", policy=hopper / "policy", out=out, **settings)


def train(hopper, out):
    run.SECONDS_BETWEEN_CHECKPOINTS = run.WORK_PER_CHECKPOINT = 0  # one after every round
    inputs = {"demos": hopper / "demos", "scores": hopper / "scores", "workers": 1}
    settings = {"steps": 6000, "simulations": 4, "round_steps": 32, "clone_steps": 250}
    settings |= {"objective": "return", "curve_points": 2, "curve_episodes": 1}
    demograft.train("graft", env="Hopper-v5", out=out, **inputs, **settings)


def renames_of(job, hopper, out, fatal=None):
    """Run a job, and return how many files it put in place. SIGKILL comes just before the rename of
    the number `fatal`, when a shard or a checkpoint is written and not yet in its place."""
    count = 0

    def on_event(event, arguments):
        nonlocal count
        if event == "os.rename" and str(arguments[1]).startswith(str(out.parent)):
            count += 1
            if count == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(on_event)
    job(hopper, out)
    return count
