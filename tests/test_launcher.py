"""Commands that are forked from one server behave as those of a shell do."""

import gzip
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from helpers import environment, wait_for

from demograft import DemograftError
from demograft.base.environment import model_in
from demograft.base.launcher import Launcher


@pytest.fixture
def launch(tmp_path):
    def run(line, script="", echo=None):
        (tmp_path / "script.py").write_text(script)
        launcher.run_line(line, echo or (lines := []).append)
        return None if echo else lines

    with Launcher(tmp_path, {"COLOUR": "red"}) as launcher:
        run.launcher = launcher
        yield run


@pytest.mark.parametrize("forked", [True, False])
def test_a_module_sees_its_arguments_folder_and_variables(forked, launch, tmp_path):
    script = """
import atexit, json, os, sys
atexit.register(print, "ended")
seen = [__name__, sys.argv[1:], os.getcwd(), os.environ["COLOUR"], sys.stdin.read()]
print(json.dumps([*seen, "demograft.learning.train" in sys.modules]))
"""
    first, last = launch(f"python -m script a=1 {'b' if forked else '$(echo b)'}", script)
    assert json.loads(first) == ["__main__", ["a=1", "b"], str(tmp_path), "red", "", forked]
    assert last == "ended"


def test_a_file_that_a_module_leaves_open_is_written_whole(launch, tmp_path):
    (tmp_path / "logger.py").write_text("import gzip; log = gzip.open('log.gz', 'wt')")
    launch("python -m script", "import logger; logger.log.write('all of it')")
    assert gzip.decompress((tmp_path / "log.gz").read_bytes()) == b"all of it"


def test_forks_draw_their_own_unseeded_numbers(launch):
    script = "import numpy, random, torch; print(numpy.random.rand()); print(random.random())"
    drawn = launch("python -m script && python -m script", script + "; print(torch.rand(3))")
    assert len(set(drawn)) == 6


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ("print('error: a.csv: is empty.'); raise SystemExit(2)", DemograftError, "^a.csv: is em"),
        ("1 / 0", ChildProcessError, "script failed: ZeroDivisionError"),
        ("import os; os.kill(os.getpid(), 9)", ChildProcessError, "script failed: Killed"),
        ("raise SystemExit(3)", ChildProcessError, "script failed: status 3"),
    ],
)
def test_a_failure_names_its_cause_and_ends_the_line(script, error, message, launch, tmp_path):
    (tmp_path / "second.py").write_text("open('ran', 'w')")
    with pytest.raises(error, match=message):
        launch("python -m script && python -m second", script)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("stopped", [True, False])
def test_a_commands_descendants_end_with_it(stopped, launch):
    script = "import subprocess; child = subprocess.Popen(['sleep', '999']); print(child.pid)"
    seen = []
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(
            launch, "python -m script", script + "; child.wait()" * stopped, seen.append
        )
        wait_for(lambda: seen, 60)
        if stopped:
            launch.launcher.stop()
        assert ("was cancelled" in str(job.exception())) == stopped
    child = int(seen[0])
    wait_for(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie", 60)


def test_a_command_has_a_new_interpreter_once_the_server_is_out_of_date(
    launch, tmp_path, monkeypatch
):
    (tmp_path / "script.py").write_text("import sys; print('torch' in sys.modules)")
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    with Launcher(tmp_path, {}) as later:
        later.run_line("python -m script", (lines := []).append)
    assert lines == ["False"]


def test_functions_share_a_process_until_one_ends_it(launch):
    first, second = (launch.launcher.call("pid", os.getpid, print) for _ in range(2))
    assert first == second != os.getpid()
    with pytest.raises(ChildProcessError, match="crash failed: Abort"):
        launch.launcher.call("crash", os.abort, print)
    assert launch.launcher.call("pid", os.getpid, print) != first


UNGUARDED = """
import multiprocessing, pathlib
from demograft.base.launcher import Launcher
print("started", flush=True)
multiprocessing.current_process().daemon = True
Launcher(pathlib.Path.cwd(), {}).run_line("python -m stage", lambda line: print(line, flush=True))
"""


@pytest.mark.slow
def test_a_script_needs_no_guard_and_its_stage_ends_when_it_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    (tmp_path / "stage.py").write_text("import os, time; print(os.getpid()); time.sleep(999)")
    (long := tmp_path / ("t" * 100)).mkdir()
    env, command = environment(TMPDIR=str(long)), [sys.executable, "script.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as script:
        assert script.stdout.readline() == b"started\n"
        assert int(script.stdout.readline()) != script.pid
        started = psutil.Process(script.pid).children(recursive=True)
        script.kill()
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in started), 60)


def test_a_command_logs_once_though_its_simulator_sets_up_logging(launch):
    script = "from demograft.base.progress import *; show_log(); logging.basicConfig(); log.info(1)"
    assert launch("python -m script", script) == ["1"]


def test_a_cpus_model_is_told_on_arm_too():
    def arm(*parts):
        core = "processor\t: {}\nBogoMIPS\t: 50.00\nCPU implementer\t: 0x41\nCPU part\t: {}\n"
        return model_in("\n".join(core.format(*each) for each in enumerate(parts)))

    assert arm("0xd0c", "0xd0c") == arm("0xd0c") == "0x41 0xd0c"
    assert arm("0xd40", "0xd05") == "0x41 0xd05, 0x41 0xd40"
    x86 = "cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: EPYC\ncpu MHz\t\t: 2445.4\n\n"
    assert model_in(x86 * 2) == "EPYC 25 1"
