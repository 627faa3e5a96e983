"""Jobs killed with SIGKILL at random moments."""

import multiprocessing
import shutil
import time

import numpy as np
import pytest
from helpers import contents

import demograft
from demograft import DemograftError
from demograft.augmentation import shards
from demograft.learning import run as runs
from demograft.trajectories.reader import Table


def augment(hopper, out, rollouts=3):
    shards.SHARD_STEPS, before = 400, shards.SHARD_STEPS
    try:
        size = {"horizon": 20, "rollouts": rollouts, "stride": 2}
        demograft.augment(hopper / "demos", policy=hopper / "policy", out=out, **size)
    finally:
        shards.SHARD_STEPS = before


def train(hopper, out):
    runs.SECONDS_BETWEEN_CHECKPOINTS = 0.02
    settings = {"steps": 3500, "simulations": 8, "clone_steps": 250, "curve_points": 3}
    demograft.train(
        "graft",
        env="Hopper-v5",
        demos=hopper / "demos",
        scores=hopper / "scores",
        out=out,
        **settings,
    )


@pytest.mark.parametrize("job", [augment, train])
def test_twenty_kills_lose_nothing(job, hopper, tmp_path):
    # Forks of a process that has done the imports, so that the kills fall in the work.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "demograft.learning.train",
            "demograft.augmentation.augment",
            "distributed",
            "pytest",
            "pandas",
        ]
    )

    def attempt(out, seconds=None):
        process, start = context.Process(target=job, args=(hopper, out)), time.monotonic()
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        return time.monotonic() - start

    attempt(tmp_path / "whole")
    duration, whole = attempt(tmp_path / "whole"), contents(tmp_path / "whole")
    out, draft, rng = tmp_path / "out", tmp_path / ".out.partial/draft", np.random.default_rng(0)
    kills, finished = 0, set()
    while kills < 20:
        attempt(out, rng.uniform(0, duration / 3))
        if out.exists():
            assert contents(out) == whole
            shutil.rmtree(out)
            finished = set()
            continue
        kills += 1
        now = {(each.name, each.stat().st_mtime_ns) for each in draft.glob("part-*")}
        assert now >= finished, "a finished shard was lost or made again"
        finished = now
        if 0 < len(now) < len(whole) - 2:
            with pytest.raises(DemograftError, match="of its"):
                Table(draft)
    attempt(out)
    assert contents(out) == whole
    assert sorted(each.name for each in tmp_path.iterdir()) == ["out", "whole"]
