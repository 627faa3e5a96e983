"""The versions of the packages that simulate are among a stage's inputs."""

import os
import shutil

import pytest
from helpers import ROOT, edit_params, repro, run

import demograft
from demograft.base.params_file import parse_yaml

SIMULATOR = """
import gymnasium
from gymnasium.envs.classic_control import PendulumEnv

class Swing(PendulumEnv):
    pass

gymnasium.register("Swing-v0", f"{__name__}:Swing", max_episode_steps=5)
"""


def install(site, name, version, requires=None):
    for old in site.glob(f"{name}-*.dist-info"):
        shutil.rmtree(old)
    (about := site / f"{name}-{version}.dist-info").mkdir(parents=True)
    fields = f"Name: {name}\nVersion: {version}\n" + f"Requires-Dist: {requires}\n" * bool(requires)
    (about / "METADATA").write_text("Metadata-Version: 2.1\n" + fields)
    (about / "top_level.txt").write_text(name)
    os.utime(site, (0, site.stat().st_mtime + 2))  # Python lists a folder anew only if this moves.


@pytest.mark.slow
def test_an_upgraded_simulator_reruns_the_stages_or_stops_dvc(tmp_path, monkeypatch):
    site, project = tmp_path / "site", tmp_path / "p"
    install(site, "swingsim", "1.0", requires="swingphysics>=1")
    install(site, "swingphysics", "1.0")
    install(site, "unrelated", "1.0")
    (site / "swingsim.py").write_text(SIMULATOR)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    demograft.init(project, recipe="scratch", env="Pendulum-v1")
    (project / "envs/mine.py").write_text("import swingsim")
    quick = {"algorithm": "ppo", "given": "task", "steps": 64, "simulations": 2, "curve_points": 0}
    study = {"env": "mine:Swing-v0", "seeds": [0], "experiments": {"ppo": quick}}
    edit_params(project, lambda params: params.update(study))
    assert "train@ppo-0" in repro(project, "train")

    install(site, "unrelated", "2.0")
    assert not repro(project, "train")
    install(site, "swingsim", "1.1", requires="swingphysics>=1")
    assert "train@ppo-0" in repro(project, "train")
    assert not repro(project, "train")

    install(site, "swingphysics", "2.0")
    refusal = run("python", "-m", "stages.evaluate", "ppo-0", cwd=project, status=2).stderr
    assert refusal.startswith("error: swingphysics: is 2.0, and the earlier stages ran with 1.0.")
    assert "train@ppo-0" in repro(project, "train")


@pytest.mark.parametrize(
    ("env", "package"), [("Hopper-v5", "mujoco"), ("FetchReach-v4", "gymnasium-robotics")]
)
def test_an_installed_environments_package_is_recorded(env, package, tmp_path):
    demograft.init(tmp_path, recipe="scratch", env=env)
    recorded = demograft.check(tmp_path)["versions"]["packages"]
    assert recorded.keys() >= {package, "gymnasium", "numpy"}
    assert recorded["demograft"] == demograft.__version__


def test_each_stage_that_calls_the_library_depends_on_its_version():
    due = {"check": "${library}", "report": "data/environment.json"}
    for name, stage in parse_yaml((ROOT / "dvc.yaml").read_text(), "dvc.yaml")["stages"].items():
        stage = stage.get("do", stage)
        script = f"{stage['cmd'].split()[2].replace('.', '/')}.py"
        assert script in stage["deps"]
        if "import demograft" in (ROOT / script).read_text():
            assert due.get(name, "${versions}") in stage["deps"], name
