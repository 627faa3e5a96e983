"""Projects, without running their long stages."""

import itertools
import json
import runpy
import shutil
from contextlib import nullcontext

import h5py
import numpy as np
import pytest
import writers
from helpers import ROOT, contents, edit_params, flat, random_policy, run
from hypothesis import example, given
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.base.params_file import read_params
from demograft.project import init, sizing, template
from demograft.simulation.tasks import make_task


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    demograft.init(folder := tmp_path_factory.mktemp("fresh"), recipe="swimmer")
    return folder


@pytest.fixture
def project(fresh, tmp_path):
    return shutil.copytree(fresh, tmp_path / "project")


def test_a_new_project_is_its_recipe_committed(fresh):
    assert (fresh / "params.yaml").read_text() == (ROOT / "recipes/swimmer/params.yaml").read_text()
    assert not run("git", "status", "--porcelain", "--ignored", cwd=fresh).stdout
    assert demograft.check(fresh)["task"] == {"env": "Swimmer-v5", "env_args": {}}
    assert sum(map(len, contents(fresh / "data/raw").values())) < 10**6


@pytest.mark.slow
def test_own_files_are_copied_in_and_a_long_one_is_strided(hopper_episodes, tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "MOST_STARTS", 100)
    monkeypatch.setattr(init, "MOST_BYTES_IN_GIT", 1000)
    files = [
        writers.d4rl(hopper_episodes[:3], tmp_path / "my: $(file).h5"),
        writers.minari(hopper_episodes[3:], tmp_path / "set") / "data",
    ]
    demograft.init(tmp_path / "p", demos=files, env="Hopper-v5")
    params = read_params(tmp_path / "p")
    assert params["load"]["files"] == ["data/raw/my: $(file).h5", "data/raw/set"]
    assert params["augment"]["stride"] == 2
    assert "data/raw.dvc" in run("git", "ls-files", cwd=tmp_path / "p").stdout.split()
    demograft.run(tmp_path / "p", stages="load")
    assert (tmp_path / "p/data/prepared/demos/_audit.json").exists()


def test_a_file_brings_the_one_that_describes_its_episodes(tmp_path):
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["traj_0/obs"], file["traj_0/actions"] = np.arange(8.0).reshape(4, 2), np.eye(3)
    about = {"env_info": {}, "episodes": [{"episode_id": 0, "success": True}]}
    for name in ("runs.json", "other.json"):
        (tmp_path / name).write_text(json.dumps(about))
    demograft.init(tmp_path / "p", demos=tmp_path / "runs.h5")
    assert contents(tmp_path / "p/data/raw").keys() == {"runs.h5", "runs.json"}


@given(st.integers(2, 2000), st.integers(20, 1000), st.integers(30, 300))
@example(least=1000, length=1000, starts=60)
@example(least=100, length=50, starts=30)
def test_a_stride_picks_rows_from_all_along_the_episodes(least, length, starts):
    rows = least * starts
    stride = sizing.spread_stride(least, rows, {length})
    assert least <= stride <= 1.5 * least + 2
    steps = np.arange(0, rows, stride) % length
    assert rows < length or set(steps * 4 // length) == {0, 1, 2, 3}


@pytest.mark.parametrize("speed", [300, 3000, 10_000, 50_000])
def test_a_study_shrinks_only_as_far_as_its_tasks_speed_demands(speed):
    params = read_params(ROOT / "recipes/own_data")
    sizing.fit_to_speed(params, 6000, 200, speed)
    augment, runs = params["augment"], params["experiments"]
    steps = 6000 // augment["stride"] * augment["rollouts"] * augment["horizon"]
    steps += len(params["seeds"]) * (runs["graft"]["steps"] + runs["ppo"]["steps"])
    if speed == 50_000:
        assert params == read_params(ROOT / "recipes/own_data")
    else:
        assert 0.7 < steps / speed / sizing.STUDY_SECONDS < 1.05


@pytest.mark.parametrize(("env", "gamma"), [("PointMaze_UMaze-v3", 0.996), ("Hopper-v5", 0.99)])
def test_a_success_task_is_scored_over_whole_demonstrations(env, gamma):
    params, counts = read_params(ROOT / "recipes/own_data"), {"rows": 5000, "episodes": 20}
    sizing.fit_sizes(params, make_task(env), {"distinct_rows": 5000, "files": [counts], **counts})
    assert params["score"]["gamma"] == gamma
    assert ("curve_episodes" in params["experiments"]["graft"]) == (gamma > 0.99)


@pytest.mark.parametrize("accepted", [False, True])
def test_a_mismatch_is_foreseen_or_accepted(accepted, hopper_episodes, tmp_path, caplog):
    scaled = [each | {"action": -each["action"]} for each in hopper_episodes]
    file = writers.d4rl(scaled, tmp_path / "file.hdf5")
    demograft.init(tmp_path / "p", demos=file, env="Hopper-v5", accept_mismatch=accepted)
    assert read_params(tmp_path / "p")["load"]["accept_mismatch"] is accepted
    assert ("The pipeline will stop" in caplog.text) is not accepted


def test_recording_on_the_evaluations_own_resets_earns_a_warning(project, caplog):
    random_policy("Swimmer-v5", project / "data/raw/policy")
    params = read_params(project)
    params["stages"].update(load=[], record=["demos"])
    params["record"] = {"policies": ["data/raw/policy"], "episodes": 8}
    demograft.check(project, params)
    assert "start as a demonstration does" not in caplog.text
    params["record"]["seed"] = 7
    demograft.check(project, params)
    assert "3 of the evaluation's episodes start as a demonstration does" in caplog.text


@pytest.mark.parametrize("recipe", ["own_data", "quick"])
def test_recipes_for_own_files_are_valid(recipe, hopper, tmp_path):
    demograft.init(tmp_path / "p", recipe=recipe, demos=hopper / "demos", env="Hopper-v5")
    assert demograft.check(tmp_path / "p")["task"]["env"] == "Hopper-v5"
    params = read_params(tmp_path / "p")
    settings = params["experiments"]["graft"]
    del settings["algorithm"], settings["given"]
    stages = {"augment": demograft.AugmentSettings, "score": demograft.ScoreSettings}
    found = [(demograft.GraftSettings, settings), *((m, params[k]) for k, m in stages.items())]
    assert all(model(**given) == model() for model, given in found) == (recipe == "own_data")


DICE = """
import os, gymnasium, numpy

class Dice(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        return numpy.zeros(1, "f"), {}

    def step(self, action):
        thrown = os.urandom(1)[0] / 256
        return numpy.float32([thrown]), thrown, False, False, {}

gymnasium.register("Dice-v0", Dice, max_episode_steps=9)
"""


@pytest.mark.slow
def test_a_task_that_cannot_be_restored_gets_a_project_without_augmentation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dice.py").write_text(DICE)
    path = writers.npz(tmp_path / "rows.npz", obs=np.zeros((3, 1)), acts=np.arange(3) / 3)
    demograft.init(tmp_path / "p", demos=path, env="dice:Dice-v0")
    assert list(read_params(tmp_path / "p")["experiments"]) == ["bc", "graft", "ppo"]
    assert demograft.check(tmp_path / "p")["task"]["env"] == "dice:Dice-v0"
    assert not any("augment" in name for name in demograft.Pipeline(tmp_path / "p").stages)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rollouts: 10", "rolouts: 10", "augment.rolouts: unknown setting. Did you mean rollouts"),
        ("rollouts: 10", "rollouts: ten", "augment.rollouts: input should be a valid integer"),
        ("rollouts: 10", "rollouts: 1,000", "augment.rollouts: input should be a valid integer"),
        ("  horizon: 50 ", "  rollouts: 50 ", "line 31: found duplicate key"),
        ("env: Swimmer-v5", "env: Swimer-v5", "unknown environment"),
        ("device: cpu", "device: gpu", "device: input should be 'cpu' or 'cuda'"),
        ("[0, 1, 2]", "[0, 1, 1]", "seeds: a seed is listed twice"),
        ("steps: 300000    ", "stepz: 300000    ", "experiments.graft.stepz: unknown setting"),
        ("algorithm: ppo", "algorithm: trpo", "experiments.ppo.algorithm: 'trpo' is unknown"),
        ("given: task", "given: films", "experiments.ppo.given: .* Choose from task"),
        ("augment: [demos]", "augment: []", "experiments.weighted_bc.given: .* Choose from demos"),
        ("load: [demos]", "load: []", "augment needs demonstrations"),
        ("  weighted_bc:", "  a; touch ran:", "start the name with a letter"),
        ("noise: 0.3", "noise: loud", "teacher.bc.noise: input should be a valid number"),
        ("source: bc ", "source: file ", "teacher.policy and `source: file` go together"),
        ("swimmer_mixture", "absent", "load.files: data/raw/absent.parquet: no such file"),
        ("data/raw/swimmer_mixture.parquet", "dvc.yaml", "dvc.yaml is outside data/raw"),
        ("format_version: 1", "format_version: 2", "format_version: input should be 1"),
    ],
)
def test_mistakes_in_params_are_named(old, new, message, project):
    text = (project / "params.yaml").read_text()
    (project / "params.yaml").write_text(text.replace(old, new, 1))
    with pytest.raises(DemograftError, match=message.replace("31", r"\d+")):
        demograft.check(project)


@pytest.mark.parametrize("key", ["experiments.bc", "score.method"])
def test_missing_labels_are_found_before_any_work(key, hopper_episodes, tmp_path):
    rows = {name: flat(hopper_episodes)[name] for name in ("observation", "action")}
    file = writers.npz(tmp_path / "rows.npz", **rows)
    demograft.init(project := tmp_path / "p", demos=file, env="Hopper-v5")
    params = read_params(project)
    if key == "score.method":
        params["score"]["method"] = "classifier"
    else:
        params["experiments"]["bc"] = {"algorithm": "2iwil", "given": "demos"}
    with pytest.raises(DemograftError, match=f"{key}: needs labels"):
        demograft.check(project, params)
    writers.npz(project / "data/raw/rows.npz", **rows, confidence=np.ones(len(rows["action"])))
    assert demograft.check(project, params)["inputs"]["bc"] == ["demos"]


def test_the_robustness_recipe_is_fitted_to_another_task_or_refused(tmp_path):
    with pytest.raises(DemograftError, match="varies a MuJoCo model, and Pendulum-v1 has none"):
        demograft.init(tmp_path / "p", recipe="robustness", env="Pendulum-v1")
    demograft.init(tmp_path / "p", recipe="robustness", env="Swimmer-v5")
    assert [v["mass"] for v in demograft.check(tmp_path / "p")["variants"]["extreme"]] == [0.25, 2]


def test_a_teacher_for_another_task_is_refused(project):
    random_policy("Hopper-v5", project / "data/raw/teacher")
    edit_params(project, lambda p: p["teacher"].update(source="file", policy="data/raw/teacher"))
    with pytest.raises(DemograftError, match="made for Hopper-v5, not Swimmer-v5"):
        demograft.check(project)


def test_a_policy_to_continue_from_is_checked_and_enters_the_plan(project):
    def plan():
        run("python", "-m", "stages.plan", "ppo", cwd=project)
        return (project / "data/plans/ppo.json").read_text()

    (project / "data/plans").mkdir()
    (project / "data/plans/_cameras.json").write_text("{}")
    (project / "data/plans/_inputs.json").write_text('{"ppo": []}')
    edit_params(project, lambda p: p["experiments"]["ppo"].update(policy="data/raw/start"))
    random_policy("Hopper-v5", project / "data/raw/start")
    with pytest.raises(DemograftError, match="made for Hopper-v5"):
        demograft.check(project)
    before = plan()
    random_policy("Swimmer-v5", project / "data/raw/start")
    demograft.check(project)
    assert plan() != before


@pytest.mark.slow
def test_the_gait_recipe_reports_its_diagnostics_and_follows_its_reference(tmp_path, monkeypatch):
    def stage(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(f"stages/{name}.py")

    def shrink(params):
        for each in params["experiments"].values():
            each.update(steps=256, warmup_steps=192, value_bias_states=2, curve_points=1, gamma=0.5)
        params["experiments"]["atd3_gait"]["rewards"].append("human_likeness")
        for section in (params["experiments"]["atd3_gait"], params["evaluate"]):
            section["gait_reference"] = "data/raw/human.csv"
        params["evaluate"].update(episodes=1, observation_noise=[0.1])

    demograft.init(project := tmp_path / "p", recipe="gait")
    monkeypatch.chdir(project)
    monkeypatch.setattr("stages.stage", nullcontext)
    demograft.check()
    edit_params(project, shrink)
    with pytest.raises(DemograftError, match=r"evaluate\.gait_reference: .*no such file"):
        demograft.check()
    plans = []
    for knee in (20, 30):
        (project / "data/raw/human.csv").write_text("hip,knee,ankle\n" + f"5,{knee},1\n" * 9)
        stage("check")
        for name in ("td3", "atd3_gait"):
            stage("plan", name)
        plans.append(contents(project / "data/plans"))
    changed = {name for name in plans[0] if plans[0][name] != plans[1][name]}
    assert changed == {"_evaluate.json", "atd3_gait.json"}
    for name in ("td3", "atd3_gait"):
        stage("train", name, "0")
        stage("evaluate", f"{name}-0")
    metrics = demograft.report()["atd3_gait"]
    assert metrics["cycles"] == 0
    assert metrics["value_error"] > 0
    plots = {each.stem for each in (project / "data/report/plots").iterdir()}
    assert {"gait", "value_bias", "observation_noise"} < plots
    assert (project / "data/report/index.html").read_text().count("data:image/png") >= 5
    stored = json.loads((project / "data/evaluations/td3-0/_metrics.json").read_text())["gait"]
    assert (stored["reference"], stored["reference_angles"]["left_knee"][0]) == ("human.csv", 30)


def test_upgrade_renews_copies_and_keeps_edits(project, monkeypatch):
    newer = template.managed_files()
    for name in ("stages/load.py", "stages/score.py"):
        newer[name] += b"# newer\n"
    monkeypatch.setattr(template, "managed_files", lambda: newer)
    (project / "stages/score.py").write_text("# mine\n")

    result = demograft.upgrade(project)
    assert result["updated"] == ["stages/load.py"]
    assert "-# mine" in result["kept"]["stages/score.py"]
    assert (project / "stages/score.py").read_text() == "# mine\n"
    assert (project / "stages/load.py").read_bytes() == newer["stages/load.py"]


def test_the_default_study_is_the_repositorys_own(tmp_path):
    demograft.init(tmp_path)
    assert read_params(tmp_path) == read_params(ROOT)
    assert (tmp_path / "envs/puck.xml").read_bytes() == (ROOT / "envs/puck.xml").read_bytes()


def test_no_clock_decides_a_studys_size(monkeypatch):
    def sized():
        params, counts = read_params(ROOT / "recipes/own_data"), {"rows": 5000, "episodes": 20}
        sizing.fit_sizes(params, task, {"distinct_rows": 5000, "files": [counts], **counts})
        return params

    task = make_task("Pusher-v5")
    usual = sized()
    for clock in ("process_time", "perf_counter", "monotonic"):
        monkeypatch.setattr(f"time.{clock}", itertools.count().__next__)
    assert sized() == usual
    assert usual["seeds"] == [0]


def test_each_section_has_the_variants_that_it_names_and_mistakes_are_named(project):
    edit_params(project, lambda p: p.update(variants={"light": [{"mass": 0.5}]}))
    edit_params(project, lambda p: p["profile"].update(variants="light"))
    assert [key for key, used in demograft.check(project)["variants_in"].items() if used] == [
        "profile"
    ]
    edit_params(project, lambda p: p["teacher"]["ppo"].update(variants=[{"crippled": 9}]))
    with pytest.raises(DemograftError, match=r"teacher.ppo.variants: crippled: .* no actuator 9"):
        demograft.check(project)
    edit_params(project, lambda p: p["experiments"]["ppo"].update(variants="heavy"))
    with pytest.raises(DemograftError, match=r"experiments.ppo.variants: .* Choose from light"):
        demograft.check(project)
