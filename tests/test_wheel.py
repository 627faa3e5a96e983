"""demograft as users install it: from a wheel, in an environment of its own."""

import json
import sys
import sysconfig

import pytest
from helpers import ROOT, contents, edit_params, random_policy, run

import demograft
from demograft.base.params_file import parse_yaml, read_params

pytestmark = pytest.mark.slow

# One interpreter for all recipes, which so share their imports.
INIT_AND_CHECK = """
import json, sys, demograft
for recipe, given in json.loads(sys.argv[1]).items():
    demograft.init(recipe, recipe=recipe, **given)
    demograft.check(recipe)
    assert "report" in demograft.Pipeline(recipe).stages
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment has only the wheel of its own, and borrows the dependencies from this one."""
    folder = tmp_path_factory.mktemp("wheel")
    run("python", "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    run("python", "-m", "venv", "--without-pip", folder / "env")
    python = folder / "env/bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        *folder.glob("*.whl"),
    )
    (site,) = folder.glob("env/lib/*/site-packages")
    borrowed = [each for each in sys.path if each.endswith("site-packages")]
    (site / "borrowed.pth").write_text("\n".join([sysconfig.get_path("purelib"), *borrowed]))
    imported = run(python, "-c", "import demograft; print(demograft.__file__)").stdout
    assert imported.startswith(str(site))
    return python, site / "demograft"


def test_every_recipe_passes_its_check_and_makes_a_graph(installed, hopper, tmp_path):
    door = {"env": read_params(ROOT / "recipes/door")["env"], "env_args": {"max_episode_steps": 5}}
    policy = random_policy(door["env"], tmp_path / "policy")
    demograft.record(policy, **door, episodes=1, out=tmp_path / "door_demos")
    given = {"puck": {}}
    for recipe in (each.parent for each in ROOT.glob("recipes/*/params.yaml")):
        params = read_params(recipe)
        needs_files = params["stages"]["load"] and not params["load"]["files"]
        given[recipe.name] = (
            {"demos": str(hopper / "demos"), "env": "Hopper-v5"} if needs_files else {}
        )
    given["door"] = {"demos": "door_demos", **door}
    run(installed[0], "-c", INIT_AND_CHECK, json.dumps(given), cwd=tmp_path)

    for recipe in ("puck", "turret", "own_learner"):
        demograft.init(tmp_path / "checkout" / recipe, recipe=recipe)
        files = run("git", "ls-files", cwd=tmp_path / "checkout" / recipe).stdout
        assert run("git", "ls-files", cwd=tmp_path / recipe).stdout == files
        made = contents(tmp_path / recipe), contents(tmp_path / "checkout" / recipe)
        assert [name for name in files.split() if made[0][name] != made[1][name]] == []


def test_a_study_runs_and_is_redone_as_far_as_an_upgrade_reaches(installed, tmp_path):
    def stages_run(*targets):
        command = python.with_name("demograft"), "run", *targets
        done = run(*command, cwd=tmp_path, PATH="/usr/bin:/bin")
        return {line.partition(":")[0] for line in done.stderr.splitlines() if ": > " in line}

    def upgrade(file):
        with (library / file).open("a") as source:
            source.write("# of a later release\n")

    python, library = installed
    demograft.init(tmp_path, recipe="scratch", env="Pendulum-v1")
    quick = {"algorithm": "ppo", "given": "task", "steps": 64, "simulations": 2, "curve_points": 1}
    edit_params(tmp_path, lambda params: params.update(seeds=[4, 7], experiments={"2nd": quick}))
    runs = {f"{stage}@2nd-{seed}" for stage in ("train", "evaluate") for seed in (4, 7)}
    assert stages_run() == {"check", "plan@2nd", "report", *runs}
    assert runs < parse_yaml((tmp_path / "dvc.lock").read_text(), "dvc.lock")["stages"].keys()
    metrics = json.loads((tmp_path / "data/report/metrics.json").read_text())["2nd"]
    assert metrics["min_return"] < metrics["iqm_return"] < metrics["max_return"] < 0
    upgrade("reporting/report.py")
    assert stages_run() == {"check", "report"}
    upgrade("learning/train.py")
    assert stages_run("train@2nd-4") == {"check", "train@2nd-4"}
