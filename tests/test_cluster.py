"""A real Dask scheduler and one-core workers on loopback, each in a folder of its own.

The tests share them, and the last one kills the scheduler.
"""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import distributed
import psutil
import pytest
from helpers import BIN, ROOT, contents, edit_params, environment, free_port, repro, run, wait_for
from test_interruptions import augment

import demograft
from demograft import DemograftError
from demograft.base import cluster

LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Dask:
    def __init__(self, folder):
        self.folder, self.workers, port = folder, {}, free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self.start("scheduler", ["scheduler", "--port", str(port)], {})

    def start(self, name, command, env):
        (self.folder / name).mkdir()
        return subprocess.Popen(
            [BIN / "dask", *command, *LOCAL],
            cwd=self.folder / name,
            env=environment(**env),
            stderr=subprocess.DEVNULL,
        )

    def add_worker(self, **env):
        name = f"w{len(self.workers)}"
        command = ["worker", self.address, "--name", name, "--nthreads", "1", "--no-nanny"]
        self.workers[name] = self.start(name, command, env)
        alive = sum(each.poll() is None for each in self.workers.values())
        with distributed.Client(self.address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(alive, timeout=120)
        return self.workers[name]


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    dask = Dask(tmp_path_factory.mktemp("dask"))
    try:
        dask.add_worker()
        yield dask
    finally:
        for process in (dask.scheduler, *dask.workers.values()):
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study whose environment and reward are the user's own, which no worker has."""

    def shrink(params):
        quick = {"curve_points": 0}
        graft = {"steps": 3000, "clone_steps": 50, "simulations": 4, "reward": "pay:still", **quick}
        params["experiments"] = {"graft": {"algorithm": "graft", "given": "scores", **graft}}
        params["teacher"]["bc"].update(steps=50, **quick)
        params["augment"].update(rollouts=1, horizon=5, stride=30, reward="pay:still")
        params["seeds"], params["evaluate"]["episodes"] = [0], 2

    demograft.init(folder := tmp_path_factory.mktemp("study"), recipe="turret")
    (folder / "envs/pay.py").write_text("def still(o, a, n):\n    return -abs(a).sum(1)\n")
    edit_params(folder, shrink)
    repro(folder, "plan")
    return folder


def test_a_study_has_the_local_bytes_even_if_a_worker_dies_in_training(dask, study, tmp_path):
    local, spread = (shutil.copytree(study, tmp_path / name) for name in ("local", "spread"))
    repro(local, "evaluate")
    dask.add_worker()
    lines, orphans = [], []

    def echo(line):
        lines.append(line)
        if line.startswith("train@") and "runs on the" in line and not orphans:
            name = next(each for each in lines if "on the worker" in each).split()[-1].rstrip(".")
            orphans.extend(psutil.Process(dask.workers[name].pid).children(recursive=True))
            dask.workers[name].kill()
            dask.workers[name].wait()

    assert len(repro(spread, "evaluate", scheduler=dask.address, force=True, echo=echo)) == 8
    places = [each.partition(":")[0] for each in lines if "Running on the worker" in each]
    assert places == ["train@graft-0", "train@graft-0", "evaluate@graft-0"]
    assert contents(spread / "data") == contents(local / "data")
    assert "up to date" in run("dvc", "status", "evaluate", cwd=spread).stdout
    assert orphans
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in orphans), 60)


def test_a_workers_refusal_is_the_runs_and_a_cancelled_job_ends(dask, study, tmp_path):
    project = shutil.copytree(study, tmp_path / "study")
    (project / "stages/train.py").write_text("print('error: not so'); raise SystemExit(2)")
    with pytest.raises(DemograftError, match=r"^not so$"):
        repro(project, "train", scheduler=dask.address)

    (project / "stages/train.py").write_text("import os, time; print(os.getpid()); time.sleep(999)")
    running = []

    def interrupt(line):
        if (last := line.split()[-1]).isdecimal() and ">" not in line:
            running.append(psutil.Process(int(last)))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        repro(project, "train", scheduler=dask.address, echo=interrupt)
    wait_for(lambda: not running[0].is_running() or running[0].status() == "zombie", 60)


def test_a_project_with_another_library_keeps_its_jobs_here(dask, study, tmp_path, monkeypatch):
    project, lines = shutil.copytree(study, tmp_path / "study"), []
    monkeypatch.setattr("demograft.project.cluster.LIBRARY", ROOT / "tests")
    assert repro(project, "train", scheduler=dask.address, echo=lines.append) == {"train@graft-0"}
    assert any("has another demograft" in each for each in lines)


def test_shards_have_the_local_bytes_after_the_loss_of_a_worker_or_the_scheduler(
    dask, hopper, tmp_path, monkeypatch, caplog
):
    address, scheduler, worker = dask.address, dask.scheduler, dask.add_worker()
    dask.add_worker(ATEN_CPU_CAPABILITY="default")  # which changes nothing that a shard computes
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
    assert caplog.text.count("differs, so its results' bytes may too: CPU ATEN_CPU_CAPABILITY") == 1

    with pytest.raises(DemograftError, match="lost the job"):
        kill_midway(scheduler, "resumed")
    with pytest.raises(DemograftError, match="no Dask scheduler answers"):
        augment(hopper, tmp_path / "resumed", rollouts=7)
    monkeypatch.delenv("DEMOGRAFT_SCHEDULER")
    augment(hopper, tmp_path / "resumed", rollouts=7)
    assert contents(tmp_path / "resumed") == contents(tmp_path / "local")
