"""The recipe that curates and clones without an environment. Its stages run in this process."""

import json
import re
import runpy
import shutil
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, edit_params, flat, matrix
from test_curation import reach

import demograft
from benchmarks.spoil import spoil
from demograft import DemograftError
from demograft.base.params_file import read_params


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("no_reward"), np.random.default_rng(0)
    episodes = [reach(rng) for _ in range(14)]
    episodes[10:] = [spoil("wrong last actions", each, each, rng) for each in episodes[10:]]
    rows = flat([{"observation": seen, "action": acted} for seen, acted in episodes])
    np.savez(folder / "<i>.npz", **rows)
    demograft.init(folder / "p", demos=folder / "<i>.npz")
    return folder / "p"


@pytest.fixture
def stage(fresh, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fresh, tmp_path / "p"))
    monkeypatch.setattr("stages.stage", nullcontext)

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(f"stages/{name}.py")

    return run


def test_the_graph_scores_and_selects_without_augmenting(fresh):
    stages = demograft.Pipeline(fresh).stages
    assert stages["score@demos"] == ["check", "load@demos"]
    assert stages["select@good"] == ["check", "load@demos", "score@demos"]
    assert stages["plan@selected_bc"] == ["check", "select@good"]
    assert not [name for name in stages if re.match("augment|teacher|.*2iwil", name)]


def test_the_report_shows_the_held_out_error_in_the_place_of_a_return(stage, tmp_path):
    def shrink(params):
        params["seeds"] = [0]
        for each in params["experiments"].values():
            each["steps"] = 300

    edit_params(project := tmp_path / "p", shrink)
    for command in ("check", "load", "score", "select all", "select good"):
        stage(*command.split())
    for name in ("bc", "weighted_bc", "selected_bc"):
        stage("plan", name)
        stage("train", name, "0")
        stage("evaluate", f"{name}-0")
    stage("report")
    metrics = json.loads((project / "data/report/metrics.json").read_text())
    errors = {name: each["imitation_error"] for name, each in metrics.items()}
    assert max(errors["weighted_bc"], errors["selected_bc"]) < 0.7 * errors["bc"]
    assert "iqm_return" not in metrics["bc"]

    held = pd.read_parquet(project / "data/prepared/demos.all/_held_out")
    policy = demograft.load_policy(project / "data/policies/bc-0")
    half = (policy.action_space.high - policy.action_space.low) / 2
    error = (policy.predict(matrix(held["observation"]))[0] - matrix(held["action"])) / half
    assert errors["bc"] == pytest.approx(np.sqrt((error**2).mean()), abs=1e-4)

    page = (project / "data/report/index.html").read_text()
    assert "This task has no return" in page
    assert "Final return" not in page
    assert page.count("<polygon") == 14
    assert "&lt;i&gt;.npz" in page
    assert "<i>" not in page
    with pytest.raises(DemograftError, match="has no returns to compare"):
        demograft.compare([project], out=tmp_path / "out")


def test_a_method_that_needs_rollouts_leaves_selections_to_the_reward_free_quality(stage, tmp_path):
    edit_params(project := tmp_path / "p", lambda params: params.pop("score"))
    for command in ("check", "load", "score", "select good"):
        stage(*command.split())
    assert [each.name for each in (project / "data/prepared/scores").iterdir()] == ["_none.txt"]
    assert pd.read_parquet(project / "data/prepared/demos.good")["episode_id"].max() < 10


BC = {"algorithm": "bc"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"select": {"best": 3}}, "select.best: put a selection's settings under a name"),
        ({"select": {"a; b": {}}}, "under a name of letters"),
        ({"select": {"all": {"bets": 3}}}, "select.all.bets: unknown setting. Did you mean best"),
        ({"stages": {"select": ["demos"]}}, "stages.select: remove this"),
        ({"experiments": {"a": BC | {"given": "demos.best"}}}, "Choose from .*demos.good"),
        ({"experiments": {"a": BC | {"given": "demos"}}}, "can only be judged on held-out"),
        (
            {"experiments": {"a": {"algorithm": "2iwil", "given": "scores.all"}}},
            "needs a simulator",
        ),
        ({"score": {}, "experiments": {"a": BC | {"given": "scores"}}}, "such as agreement"),
    ],
)
def test_mistakes_are_named(change, message, fresh):
    with pytest.raises(DemograftError, match=message):
        demograft.check(fresh, read_params(fresh) | change)


def test_with_an_environment_2iwil_reads_the_scores_and_no_rollouts(hopper, tmp_path):
    (ratings := tmp_path / "ratings.csv").write_text("episode,rating\n0,good\n")
    given = {"demos": hopper / "demos", "env": "Hopper-v5", "confidence": ratings}
    demograft.init(tmp_path / "p", recipe="no_reward", **given)
    assert demograft.check(tmp_path / "p")["inputs"]["2iwil"] == ["demos", "scores"]
    assert read_params(tmp_path / "p")["score"]["method"] == "labels"


def test_a_policy_with_a_memory_is_judged_on_the_demonstrated_history():
    released = ROOT / "tests/released/1"
    policy, rows = demograft.load_policy(released / "window.safetensors"), []
    state = None
    for each in pd.read_parquet(released / "demos").itertuples():
        action, state = policy.predict(each.observation, state, each.step == 0)
        rows.append(action - each.action)
    found = demograft.evaluate(
        released / "window.safetensors", env=None, held_out=released / "demos"
    )
    assert found["imitation_error"] == pytest.approx(np.sqrt(np.mean(np.square(rows))), rel=1e-4)
