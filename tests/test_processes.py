"""Ordinary environments in worker processes, and resuming them."""

import gc
import signal
import subprocess
import sys
from contextlib import suppress

import distributed
import gymnasium
import numpy as np
import own_envs
import psutil
import pytest
from helpers import contents, environment, free_port, random_policy, wait_for
from learning_parts import stop_after_each_checkpoint
from test_own_envs import augmented, recorded

import demograft
from demograft import DemograftError
from demograft.augmentation import shards
from demograft.simulation.gym import pool
from demograft.simulation.tasks import make_task
from demograft.simulation.variants import Variant

CRANE = "own_envs:Crane-v0"
SCRIPT = """
import gymnasium, numpy as np, os, sys, time, demograft

class Slow(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if os.getppid() == PARENT and action[0]:
            print("stepping", os.getpid())
            time.sleep(600)
        time.sleep(0.002)
        return np.zeros(1, np.float32), 0.0, False, False, {}

PARENT = os.getpid()
gymnasium.register("Slow-v0", Slow)
demograft.train("ppo", env="Slow-v0", out=sys.argv[1], simulations=2, workers=2, curve_points=0)
"""


def workers():
    gc.collect()
    children = psutil.Process().children()
    return [each for each in children if "processes import serve" in " ".join(each.cmdline())]


@pytest.fixture
def eager(monkeypatch):
    """Use workers however small the job is."""
    for name in ("SHORTEST_JOB_SECONDS", "CHEAPEST_STEP_SECONDS", "CHEAPEST_BATCH_SECONDS"):
        monkeypatch.setattr(pool, name, 0)


def played(simulator, seed, steps=12):
    """With copies that wait, end, start again and branch at different times."""
    rng, seen = np.random.default_rng(seed), []
    for _ in range(steps):
        ended = np.flatnonzero(simulator.steps_left == 0)
        simulator.reset(ended, rng.integers(2**62, size=len(ended)))
        ids = np.sort(rng.permutation(simulator.size)[1:])
        start = simulator.states(ids[:1]) | {"observation": simulator.observation[ids[:1]]}
        simulator.restore(ids[-1:], start, 3, rng)
        seen += simulator.step(ids, rng.uniform(-1, 1, (len(ids), simulator.spec.action_size)))
    return seen


@pytest.mark.parametrize("env", ["own_envs:WrappedErrands-v0", "own_envs:Drift-v0", CRANE])
def test_a_state_dict_continues_every_episode(env):
    task = make_task(env)
    first, second = task.simulator(4), task.simulator(4)
    played(first, 0)
    played(second, 1, 5)
    second.load_state_dict({name: each.copy() for name, each in first.state_dict().items()})
    np.testing.assert_equal(played(second, 2, 40), played(first, 2, 40))


@pytest.mark.slow
def test_training_resumes_to_the_same_bytes(tmp_path, monkeypatch):
    quick = {"steps": 48, "simulations": 2, "round_steps": 6, "curve_points": 0, "workers": 1}
    demograft.train("ppo", env=CRANE, out=tmp_path / "whole", **quick)
    stop_after_each_checkpoint(monkeypatch)
    stops = 0
    while not (tmp_path / "broken").exists():
        with suppress(KeyboardInterrupt):
            stops += 1
            demograft.train("ppo", env=CRANE, out=tmp_path / "broken", **quick)
    assert stops > 4
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


@pytest.mark.slow
def test_workers_change_no_step_and_a_dead_one_gives_one_clear_error(eager):
    task = make_task(CRANE)
    played(task.simulator(3), 9)  # leaves used copies for the next simulator to take
    alone, shared = task.simulator(5), task.simulator(5, 2)
    for each in (alone, shared):
        each.vary([Variant(), Variant(mass=2), Variant(damping=9)])
    np.testing.assert_equal(played(shared, 0), played(alone, 0))
    np.testing.assert_equal(shared.state_dict(), alone.state_dict())
    victim, _ = workers()
    victim.kill()
    with pytest.raises(DemograftError, match=r"Crane-v0: a worker process .* died \(Killed"):
        played(shared, 1)
    assert not workers()


@pytest.mark.slow
def test_augment_gives_the_same_bytes_here_in_processes_and_on_dask(eager, tmp_path, monkeypatch):
    monkeypatch.setenv("DEMOGRAFT_WORKERS", "1")
    recorded(tmp_path, CRANE, 2)
    monkeypatch.setattr(shards, "SHARD_STEPS", 1)
    augmented(tmp_path, "here", workers=1, stride=1)
    with monkeypatch.context() as patched:
        patched.delattr(shards, "_simulate")  # so that only another process can do it
        augmented(tmp_path, "processes", workers=2, stride=1)
        assert not workers()
        local = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": free_port()}
        with distributed.LocalCluster(
            1, threads_per_worker=1, processes=False, dashboard_address=None, **local
        ) as cluster:
            augmented(tmp_path, "dask", scheduler=cluster.scheduler_address, stride=1)
    due = contents(tmp_path / "here")
    assert len(due) > 5
    assert contents(tmp_path / "processes") == due == contents(tmp_path / "dask")
    wait_for(lambda: not workers())


@pytest.mark.slow
def test_an_environment_that_this_process_has_edited_stays_here(eager, monkeypatch, caplog):
    monkeypatch.setattr(own_envs.Crane, "XML", own_envs.Crane.XML.replace(".3 0 0", ".4 0 0"))
    task = make_task(CRANE)
    np.testing.assert_equal(played(task.simulator(3, 2), 0), played(task.simulator(3), 0))
    assert "behaves differently in a new process" in caplog.text
    assert not workers()


def test_an_environment_that_steps_on_a_global_generator_stays_here(eager, monkeypatch):
    monkeypatch.setattr(gymnasium.Env, "np_random", property(lambda _: np.random, lambda *_: None))
    simulator = make_task("own_envs:Drift-v0").simulator(4, 2)
    assert (simulator.size, workers()) == (4, [])


def test_a_short_job_starts_no_worker(tmp_path, monkeypatch):
    monkeypatch.delattr(pool, "Worker")
    policy = random_policy("Pendulum-v1", tmp_path / "policy")
    assert demograft.evaluate(policy, env="Pendulum-v1", episodes=2, workers=2)["episodes"] == 2


@pytest.mark.slow
def test_a_script_needs_no_guard_and_its_busy_workers_end_when_it_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment()) as parent:
        try:
            assert any("stepping" in line for line in parent.stderr)
            children = psutil.Process(parent.pid).children()
        finally:
            parent.send_signal(signal.SIGKILL)
    assert len(children) == 2

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(has_ended, children)))
