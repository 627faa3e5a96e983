"""A real Dask scheduler and workers on loopback, each in a folder of its own.

The tests share them. The first one starts the workers, and the last one kills the scheduler.
"""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import distributed
import psutil
import pytest
from helpers import (
    BIN,
    contents,
    edit_params,
    environment,
    free_port,
    random_policy,
    repro,
    run,
    wait_for,
)
from interrupted import augment

import demograft
from demograft import DemograftError
from demograft.base import cluster

pytestmark = pytest.mark.slow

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

    def add_worker(self, threads=1, **env):
        name = f"w{len(self.workers)}"
        command = ["worker", self.address, "--name", name, f"--nthreads={threads}", "--no-nanny"]
        self.workers[name] = self.start(name, command, env)
        alive = sum(each.poll() is None for each in self.workers.values())
        with distributed.Client(self.address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(alive, timeout=120)

    def keep(self, workers):
        while sum(each.poll() is None for each in self.workers.values()) < workers:
            self.add_worker()


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    dask = Dask(tmp_path_factory.mktemp("dask"))
    try:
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
        params["experiments"] = {
            "graft": graft | {"algorithm": "graft", "given": "scores", "objective": "return"}
        }
        params["teacher"]["bc"].update(steps=50, **quick)
        params["augment"].update(rollouts=1, horizon=5, stride=30, reward="pay:still")
        params["seeds"], params["evaluate"]["episodes"] = [0], 2

    demograft.init(folder := tmp_path_factory.mktemp("study"), recipe="turret")
    (folder / "envs/pay.py").write_text("def still(o, a, n):\n    return -abs(a).sum(1)\n")
    edit_params(folder, shrink)
    repro(folder, "plan")
    return folder


MEETING = """
import os, pathlib, time

def reward(observation, action, following):
    while place := os.environ.get("MEETING"):  # which only the workers have
        (pathlib.Path(place) / str(os.getpid())).touch()
        if len(os.listdir(place)) >= 5:
            break
        time.sleep(0.05)
    return action.sum(1)
"""


def test_an_empty_cluster_is_asked_for_workers_and_late_ones_get_shards(
    dask, hopper, tmp_path, monkeypatch, caplog
):
    """No shard ends before five run at once, and the first worker has one thread."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "meeting.py").write_text(MEETING)
    (place := dask.folder / "meeting").mkdir()
    augment(hopper, tmp_path / "local", reward="meeting:reward")
    with distributed.Client(dask.address, timeout=120, set_as_default=False) as client:
        assert client.sync(client.scheduler.adaptive_target) == 0
        sent = {"reward": "meeting:reward", "scheduler": dask.address}
        job = ThreadPoolExecutor(1).submit(augment, hopper, tmp_path / "spread", **sent)
        wait_for(lambda: job.done() or client.sync(client.scheduler.adaptive_target), 60)
    dask.add_worker(MEETING=str(place))
    wait_for(lambda: job.done() or any(place.iterdir()))
    dask.add_worker(4, MEETING=str(place), ATEN_CPU_CAPABILITY="default")
    job.result(300)
    assert contents(tmp_path / "spread") == contents(tmp_path / "local")
    assert caplog.text.count("differs, so its results' bytes may too: CPU ATEN_CPU") == 1


def test_a_study_has_the_local_bytes_even_if_a_worker_dies_in_training(dask, study, tmp_path):
    local, spread = (shutil.copytree(study, tmp_path / name) for name in ("local", "spread"))
    repro(local, "evaluate")
    dask.keep(2)
    lines, orphans = [], []

    def echo(line):
        lines.append(line)
        if line.startswith("train@") and "runs on the" in line and not orphans:
            name = [each for each in lines if "on the worker" in each][-1].split()[-1].rstrip(".")
            orphans.extend(psutil.Process(dask.workers[name].pid).children(recursive=True))
            dask.workers[name].kill()
            dask.workers[name].wait()

    assert len(repro(spread, "evaluate", scheduler=dask.address, force=True, echo=echo)) == 8
    places = [each.partition(":")[0] for each in lines if "Running on the worker" in each]
    assert places == ["teacher@demos", "train@graft-0", "train@graft-0", "evaluate@graft-0"]
    assert contents(spread / "data") == contents(local / "data")
    assert "up to date" in run("dvc", "status", "evaluate", cwd=spread).stdout
    assert orphans
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in orphans), 60)


def test_a_workers_refusal_is_the_runs_and_a_cancelled_job_ends(dask, study, tmp_path):
    project = shutil.copytree(study, tmp_path / "study")
    dask.keep(1)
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


def test_a_worker_with_another_library_leaves_its_jobs_here(
    dask, study, hopper, tmp_path, monkeypatch, caplog
):
    project, lines = shutil.copytree(study, tmp_path / "study"), []
    dask.keep(1)
    monkeypatch.setattr(cluster, "library_hash", lambda _: "another")
    assert repro(project, "train", scheduler=dask.address, echo=lines.append) == {"train@graft-0"}
    assert not any("on the worker" in each for each in lines)
    for name, scheduler in {"local": None, "sent": dask.address}.items():
        augment(hopper, tmp_path / name, rollouts=1, scheduler=scheduler)
    assert contents(tmp_path / "sent") == contents(tmp_path / "local")
    assert caplog.text.count("has another demograft than this project, so its jobs run here") == 2


OWN_STAGE = """
  mine:
    wdir: sub
    cmd: mkdir -p out/empty && cat in/.hidden >> out/.log && cp in/.hidden last
    meta: {cluster: none}
    deps: [in]
    outs:
      - out: {persist: true}
      - last: {persist: true}

metrics:"""


def test_a_stages_wdir_hidden_files_and_persisting_outputs_are_as_here(dask, study, tmp_path):
    project, lines = shutil.copytree(study, tmp_path / "study"), []
    dask.keep(1)
    graph = project / "dvc.yaml"
    graph.write_text(graph.read_text().replace("\nmetrics:", OWN_STAGE))
    (project / "sub/in").mkdir(parents=True)
    for text in ("first ", "second"):
        (project / "sub/in/.hidden").write_text(text)
        assert repro(project, "mine", scheduler=dask.address, echo=lines.append) == {"mine"}
    assert sum("Running on the worker" in each for each in lines) == 2
    assert contents(project / "sub/out") == {".log": b"first second"}
    assert (project / "sub/last").read_text() == "second"
    assert (project / "sub/out/empty").is_dir()


def test_the_cluster_renders_the_same_bytes(dask, tmp_path, monkeypatch):
    dask.keep(1)
    env, demos = "drawn_envs:DrawnDot-v0", tmp_path / "demos"
    demograft.record(random_policy(env, tmp_path / "policy"), env=env, episodes=2, out=demos)
    demograft.render(demos, out=tmp_path / "here", cameras=["render"], workers=1)
    monkeypatch.setattr("demograft.rendering.shards.Painter.paint", None)
    demograft.render(demos, out=tmp_path / "there", cameras=["render"], scheduler=dask.address)
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_shards_are_kept_when_the_scheduler_is_lost(dask, hopper, tmp_path, monkeypatch, caplog):
    dask.keep(1)
    augment(hopper, tmp_path / "local")
    monkeypatch.setenv("DEMOGRAFT_SCHEDULER", dask.address)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(augment, hopper, tmp_path / "resumed")
        wait_for(lambda: job.done() or any(tmp_path.glob(".resumed.partial/draft/part-*")), 120)
        dask.scheduler.kill()
        with pytest.raises(DemograftError, match="lost the job"):
            job.result()
    with pytest.raises(DemograftError, match="no Dask scheduler answers"):
        augment(hopper, tmp_path / "resumed")
    monkeypatch.delenv("DEMOGRAFT_SCHEDULER")
    with caplog.at_level("INFO", "demograft"):
        augment(hopper, tmp_path / "resumed")
    assert "Resuming" in caplog.text
    assert contents(tmp_path / "resumed") == contents(tmp_path / "local")
