"""Jobs killed with SIGKILL at random moments, and a Dask cluster that loses a worker."""

import multiprocessing
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pytest
from helpers import BIN, contents, environment, free_port, wait_for

import demograft
from demograft import DemograftError
from demograft.augmentation import cluster, shards
from demograft.learning import run as runs
from demograft.trajectories.reader import Table


def augment(hopper, out, rollouts=3):
    shards.SHARD_STEPS, before = 400, shards.SHARD_STEPS
    try:
        demograft.augment(
            hopper / "demos", policy=hopper / "policy", out=out, horizon=20, rollouts=rollouts
        )
    finally:
        shards.SHARD_STEPS = before


def train(hopper, out):
    runs.SECONDS_BETWEEN_CHECKPOINTS = 0.02
    settings = {"steps": 5000, "simulations": 8, "clone_steps": 400, "curve_points": 3}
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


@pytest.fixture
def dask(tmp_path):
    """A real scheduler and two single-core workers on loopback, each in a folder of its own."""
    port, processes = free_port(), []
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = f"tcp://127.0.0.1:{port}"
    worker = ["worker", address, "--nthreads", "1", "--no-nanny"]
    # The variable marks one worker as different, and changes nothing that a shard computes.
    for name, command, env in (
        ("s", ["scheduler", "--port", str(port)], {}),
        ("a", worker, {}),
        ("b", worker, {"ATEN_CPU_CAPABILITY": "default"}),
    ):
        (tmp_path / name).mkdir()
        processes.append(
            subprocess.Popen(
                [BIN / "dask", *command, *local],
                cwd=tmp_path / name,
                env=environment(**env),
                stderr=subprocess.DEVNULL,
            )
        )
    try:
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_bytes_even_when_a_worker_is_killed(
    dask, hopper, tmp_path, monkeypatch, caplog
):
    address, (scheduler, worker, _) = dask
    augment(hopper, tmp_path / "local", rollouts=7)

    def kill_midway(process, name):
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(augment, hopper, tmp_path / name, rollouts=7)
            wait_for(
                lambda: job.done() or len(list(tmp_path.glob(f".{name}.partial/draft/part-*"))) > 8,
                120,
            )
            assert not job.done()
            process.kill()
            job.result()

    monkeypatch.setenv("DEMOGRAFT_SCHEDULER", address)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 3)
    kill_midway(worker, "spread")
    assert contents(tmp_path / "spread") == contents(tmp_path / "local")
    assert caplog.text.count("differs, so its shards' bytes may too: CPU ATEN_CPU_CAPABILITY") == 1

    with pytest.raises(DemograftError, match="lost the job"):
        kill_midway(scheduler, "resumed")
    with pytest.raises(DemograftError, match="no Dask scheduler answers"):
        augment(hopper, tmp_path / "resumed", rollouts=7)
    monkeypatch.delenv("DEMOGRAFT_SCHEDULER")
    augment(hopper, tmp_path / "resumed", rollouts=7)
    assert contents(tmp_path / "resumed") == contents(tmp_path / "local")
