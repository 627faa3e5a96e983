"""Other releases of MuJoCo, life without mjbatch, and the simulators that come as packages."""

import ctypes
import json
import os
import re
import sys
from importlib.metadata import version

import gymnasium
import numpy as np
import pytest
from helpers import ROOT, run

import demograft
from demograft import DemograftError
from demograft.base.printing import diverted, quiet
from demograft.simulation import packages
from demograft.simulation.batched import physics
from demograft.simulation.tasks import make_task, task_of
from demograft.simulation.user_code import blaming
from demograft.simulation.variants import Variant


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package of one module, ahead of any real one."""

    def installed(name, code, *requirements):
        (tmp_path / f"{name}.py").write_text(code)
        (info := tmp_path / f"{name}-7.0.dist-info").mkdir()
        needs = "".join(f"Requires-Dist: {each}\n" for each in requirements)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 7.0\n{needs}")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setitem(sys.modules, name, None)  # so that the test's module is forgotten
        del sys.modules[name]
        physics.has_mjbatch.cache_clear()

    yield installed
    physics.has_mjbatch.cache_clear()


@pytest.mark.oldest
def test_an_mjbatch_for_another_mujoco_is_never_imported(install, caplog):
    install("mjbatch", "raise SystemExit('it would abort')", "mujoco==3.0.0")
    found = demograft.check_env("Hopper-v5", steps=100)
    assert (found["path"], found["stepped_by"]) == ("batched", "a Python loop")
    with caplog.at_level("INFO", "demograft"):
        make_task("Hopper-v5").announce()
    assert f"in a Python loop, with no mjbatch for MuJoCo {version('mujoco')}" in caplog.text


@pytest.mark.simulator("mjbatch")
@pytest.mark.parametrize("env", ["Walker2d-v5", "FetchPush-v4", "PointMaze_UMaze-v3"])
def test_the_loop_gives_the_bits_of_mjbatch(env, monkeypatch):
    """So a result does not depend on whether mjbatch is installed."""

    def played():
        simulator, ids, rng = task.simulator(3, 2), np.arange(3), np.random.default_rng(0)
        simulator.vary([Variant(), Variant(mass=0.7), Variant(mass=1.5)])
        simulator.reset(ids, [0, 1, 2])
        seen = [simulator.observation.copy()]
        for action in rng.uniform(-1, 1, (10, 3, task.spec.action_size)):
            seen.append(simulator.step(ids, action.astype(np.float32)).observation)
        return type(simulator.physics), np.hstack([*seen, simulator.physics.state])

    task = make_task(env)
    first_kind, first = played()
    monkeypatch.setattr(physics, "has_mjbatch", lambda: False)
    second_kind, second = played()
    assert (first_kind, second_kind) == (physics.BatchedPhysics, physics.LoopPhysics)
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("name", "requirements", "due"),
    [
        ("sim", ["numpy", "mujoco<3; python_version > '3'"], "mujoco<3"),
        ("sim", ["absent>1", "numpy<1; extra == 'old'"], None),
        ("dm_control", ["mujoco>=3.1.0"], "mujoco==3.1.0"),
        ("sim", ["numpy>=99"], "numpy>=99"),
    ],
)
def test_a_failure_names_the_version_that_its_package_needs(name, requirements, due, install):
    install(name, "def step():\n    return 1 / 0", *requirements)
    with pytest.raises(DemograftError, match="ZeroDivisionError") as failure, blaming("Sim-v0"):
        packages.load(name).step()
    fix = "Check its code and its arguments."
    if due:
        needed = re.match(r"\w+", due)[0]
        fix = f"{name} 7.0 needs {due}, and {needed} {version(needed)} is installed. "
        fix += f'Run `pip install "{due}"`.'
    assert str(failure.value).endswith(fix)


@pytest.mark.parametrize(("module", "named"), [("sim", True), ("sim.other", False)])
def test_a_limit_that_is_not_declared_holds_for_its_module(module, named, install, monkeypatch):
    install("sim", "raise AssertionError", "mujoco>=3")
    monkeypatch.setitem(packages.UNDECLARED, module, "mujoco<3.2")
    with pytest.raises(DemograftError, match="sim: cannot be imported") as failure:
        packages.load("sim")
    assert ('pip install "mujoco<3.2"' in str(failure.value)) == named


@pytest.mark.parametrize("env", ["PandaAbsent-v3", "panda_gym:PandaAbsent-v3", "wraps_panda:A-v0"])
def test_a_missing_simulator_gets_its_command(env, install, monkeypatch):
    install("wraps_panda", "import panda_gym")
    monkeypatch.setitem(sys.modules, "panda_gym", None)
    with pytest.raises(DemograftError, match=r"Run `pip install panda-gym==[\d.]+`\.$"):
        make_task(env)


def test_an_import_leaves_no_banner_and_does_not_choose_opengl(install, capfd, monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    install("sim", "import os\nos.environ['MUJOCO_GL'] = 'egl'\nprint('Hi')\nos.write(2, b'Hi')")
    packages.load("sim")
    assert (*capfd.readouterr(), os.environ.get("MUJOCO_GL")) == ("", "", None)


@pytest.mark.parametrize(("context", "shown"), [(diverted, "Python, C"), (quiet, "")])
def test_what_c_has_buffered_stays_off_standard_output(context, shown, capfd):
    with context():
        print("Python, ", end="", flush=True)
        ctypes.CDLL(None).printf(b"C")
    ctypes.CDLL(None).fflush(None)
    os.write(1, b"result")
    assert tuple(capfd.readouterr()) == ("result", shown)


@pytest.mark.parametrize("argument", ["xml_file", "controller_config_path", "env_id"])
def test_a_file_cannot_choose_an_argument_that_names_a_file_or_code(argument, tmp_path):
    spec = make_task("Pendulum-v1").spec.model_copy(update={"env_args": {argument: "mine"}})
    with pytest.raises(DemograftError, match="a file may not choose"):
        task_of(spec, tmp_path)


@pytest.mark.slow
@pytest.mark.simulator("panda_gym")
def test_pybullets_banners_reach_neither_stream():
    done = run("demograft", "check-env", "--env", "PandaReach-v3", "--json")
    assert json.loads(done.stdout)["path"] == "gymnasium"
    assert not re.search("argv|pybullet build", done.stderr)


@pytest.mark.simulator("dm_control")
@pytest.mark.parametrize("module", ["", "dm_control:", "shimmy:"])
def test_an_id_works_with_or_without_its_module(module):
    task = make_task(f"{module}dm_control/cartpole-swingup-v0")
    assert task.source is gymnasium.registry["dm_control/cartpole-swingup-v0"]


def test_the_manual_gives_the_commands_that_the_errors_give():
    page = (ROOT / "docs/simulators.md").read_text()
    assert [each.install for each in packages.PACKAGES if f"`{each.install}`" not in page] == []
