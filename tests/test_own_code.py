"""A study with the user's own reward and learner, run through its stages."""

import json
import runpy
from contextlib import nullcontext

import pandas as pd
import pytest
from helpers import edit_params, tiny_project
from networkx import topological_sort

import demograft
from demograft import DemograftError
from demograft.base.params_file import read_params
from demograft.project.graph import open_repo

MODULE = """
import json, pathlib, torch

def still(observation, action, next_observation):
    return -abs(action).sum(axis=1)

def total(observation, action, next_observation):
    return action.sum()

def learn(job):
    seen = {"settings": job.settings, "demos": bool(job.demos), "scores": bool(job.scores)}
    pathlib.Path("job.json").write_text(json.dumps(seen))
    return torch.nn.Sequential(torch.nn.Linear(8, 2))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    def change(params):
        params["augment"]["reward"] = params["experiments"]["graft"]["reward"] = "own_code:still"
        params["experiments"]["mine"] = {"algorithm": "own_code:learn", "given": "demos", "k": [1]}

    folder = tiny_project(tmp_path_factory.mktemp("own_code"), ["graft"])
    (folder / "envs/own_code.py").write_text(MODULE)
    edit_params(folder, change)
    return folder


def run_stages(project, monkeypatch):
    """Each stage's script in the graph's order, but in this process, which is much quicker."""
    monkeypatch.chdir(project)
    monkeypatch.setattr("stages.stage", nullcontext)
    with open_repo(project) as repo:
        commands = [stage.cmd for stage in reversed(list(topological_sort(repo.index.graph)))]
    steps = (step.split() for command in commands for step in command.split("&&"))
    for _, _, module, *arguments in steps:
        monkeypatch.setattr("sys.argv", [module, *arguments])
        runpy.run_path(f"{module.replace('.', '/')}.py")
    return json.loads((project / "data/report/metrics.json").read_text())


@pytest.mark.slow
def test_a_study_trains_and_scores_with_the_users_code(project, monkeypatch, caplog):
    metrics = run_stages(project, monkeypatch)
    assert "left unused" not in caplog.text
    assert metrics["graft"]["given"] == "demonstrations, own reward, cloned teacher"
    job = json.loads((project / "job.json").read_text())
    assert job == {"settings": {"k": [1]}, "demos": True, "scores": False}
    rollouts = demograft.transitions("data/prepared/augmentations")
    assert rollouts["rewards"] == pytest.approx(-abs(rollouts["actions"]).sum(axis=1))
    episodes = pd.read_parquet("data/evaluations/mine-0").groupby("episode_id")["reward"].sum()
    assert metrics["mine"]["iqm_return"] == pytest.approx(episodes.mean(), abs=0.01)


def test_the_stages_that_run_the_users_code_depend_on_it(project):
    with open_repo(project) as repo:
        deps = {each.addressing.split(":")[-1]: each.deps for each in repo.index.stages}
    for name in ("check", "augment@demos", "profile@demos", "train@graft-0", "train@mine-0"):
        assert "envs" in [each.def_path for each in deps[name]]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("augment.reward", "own_code:total", r"augment.reward: own_code:total: gave shape \(\)"),
        ("profile.reward", "own_code:absent", "profile.reward: .*no such function"),
        ("experiments.graft.reward", "own_code:total", "graft.reward: own_code:total: gave shape"),
        ("experiments.mine.algorithm", "absent:learn", "mine.algorithm: .*no module 'absent'"),
        ("experiments.mine.algorithm", "stray:learn", "stray.py is outside envs"),
        ("augment.reward", "stray:still", "stray.py is outside envs"),
        ("experiments.mine", {"algorithm": "sac", "given": "scores"}, "those of augment.reward"),
    ],
)
def test_mistakes_in_the_users_code_are_found_before_any_work(key, value, message, project):
    (project / "stray.py").write_text(MODULE)
    section = params = read_params(project)
    *path, last = key.split(".")
    for each in path:
        section = section[each]
    section[last] = value
    with pytest.raises(DemograftError, match=message):
        demograft.check(project, params)


@pytest.mark.slow
def test_the_own_learner_recipe_runs_another_librarys_sac(tmp_path, monkeypatch):
    def shrink(params):
        params["experiments"]["sb3_sac"].update(steps=110)
        params["experiments"]["sac"].update(steps=64, curve_points=1, curve_episodes=1)
        params["evaluate"]["episodes"] = 1

    demograft.init(tmp_path, recipe="own_learner")
    edit_params(tmp_path, shrink)
    metrics = run_stages(tmp_path, monkeypatch)
    assert [each["training_steps"] for each in metrics.values()] == [110, 64]
    assert demograft.load_policy("data/policies/sb3_sac-0").architecture.hidden == [64, 64]
