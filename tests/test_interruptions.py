"""Jobs that are killed again and again."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import contents
from interrupted import augment, renames_of, train

from demograft import DemograftError
from demograft.base.launcher import Launcher
from demograft.trajectories.reader import Table

REPEATED = 3  # renames that a run may repeat: of its key, and of what it writes before a checkpoint


@pytest.mark.slow
@pytest.mark.parametrize("job", [augment, train])
def test_a_job_that_is_never_left_to_finish_gets_there_with_the_same_bytes(job, hopper, tmp_path):
    """Each attempt may put only a few files in place, so one that starts over never ends."""

    def attempt(out, fatal=None):
        with Launcher(tmp_path, {"PYTHONPATH": str(Path(__file__).parent)}) as launcher:
            return launcher.call("job", partial(renames_of, job, hopper, out, fatal), print)

    whole, out = attempt(tmp_path / "whole"), tmp_path / "out"
    draft, rng = tmp_path / ".out.partial/draft", np.random.default_rng(0)
    kills, kept, shards = 0, 0, set()
    while not out.exists():
        assert kept < whole, "finished work was lost"
        fatal = int(rng.integers(REPEATED + 2, REPEATED + 6))
        try:
            attempt(out, fatal)
        except ChildProcessError as error:
            assert "Killed" in str(error)  # noqa: PT017
            kills, kept = kills + 1, kept + fatal - 1 - REPEATED
            now = {(each.name, each.stat().st_mtime_ns) for each in draft.glob("part-*")}
            assert now >= shards, "a finished shard was lost or made again"
            if (shards := now) and kills == 1:
                with pytest.raises(DemograftError, match="of its"):
                    Table(draft)
    assert kills >= 3
    assert contents(out) == contents(tmp_path / "whole")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["out", "whole"]
