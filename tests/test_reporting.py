"""Statistics, and `compare` on projects whose results are written by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import run
from hypothesis import given
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.reporting import statistics

RETURNS = st.lists(st.integers(-50, 50), min_size=2, max_size=8).map(np.array)


def finished(folder, env, **returns):
    seeds = list(range(len(next(iter(returns.values())))))
    stages = {"load": [], "record": [], "augment": []}
    files = {"params.yaml": {"seeds": seeds, "experiments": returns, "stages": stages}}
    training = {"env": env, "env_args": {}, "given": ["task reward"], "curve": []}
    training |= {"simulator_steps": 70, "augmentation_steps": 0}
    for name, values in returns.items():
        for seed, value in enumerate(values):
            files[f"data/policies/{name}-{seed}/training.json"] = training
            metrics = {"mean_return": value, "episodes": 20}
            files[f"data/evaluations/{name}-{seed}/_metrics.json"] = metrics
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"format_version": 1, **content}))
    return folder


def test_statistics_by_hand():
    assert statistics.iqm(np.array([1000, 1, 2, 6, -1000])) == 3
    assert statistics.interval(np.array([4.0])) is None
    assert statistics.interval(np.array([0.0, 10.0])) == (0, 10)
    first, second = np.array([1, 3]), np.array([1, 2])
    assert statistics.improvement([(first, second)]) == 2.5 / 4
    assert statistics.improvement([(first, second), (first, first + 9)]) == 2.5 / 8
    assert statistics.d4rl_score("Hopper-v5", {}, 3234.3) == pytest.approx(100)
    assert statistics.d4rl_score("Swimmer-v5", {}, 300) is None
    assert statistics.d4rl_score("Hopper-v5", {"max_episode_steps": 50}, 300) is None


@given(RETURNS, RETURNS)
def test_intervals_hold_the_estimate_and_chances_add_up(first, second):
    low, high = statistics.interval(first)
    assert first.min() <= low <= statistics.iqm(first) <= high <= first.max()
    assert statistics.interval(first[::-1]) == (low, high)
    both = statistics.improvement([(first, second)]) + statistics.improvement([(second, first)])
    assert both == pytest.approx(1)


def test_compare_makes_one_table_of_projects_with_different_experiments(tmp_path):
    finished(tmp_path / "a", "Hopper-v5", ours=[3234.3] * 3, theirs=[100.0, 200.0, 300.0])
    finished(tmp_path / "b", "Swimmer-v5", ours=[10.0], theirs=[20.0], extra=[30.0])
    lines = run("demograft", "compare", "a", "b", cwd=tmp_path).stdout.splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert cells[0] == ["Experiment", "Given", "Hopper-v5", "Swimmer-v5"]
    assert cells[3] == ["theirs", "task reward", "200 [100, 300]", "20.0"]
    assert cells[4] == ["extra", "task reward", "", "30.0"]
    sheet = pd.read_csv(tmp_path / "comparison/table.csv")
    assert sheet["d4rl_score"][0] == 100
    assert sheet["d4rl_score"][2:].isna().all()
    assert ">0.50<" in (tmp_path / "comparison/index.html").read_text()


def test_projects_of_one_task_go_by_their_names_which_stay_text(tmp_path):
    names = ["=1+1", "<b>|$x"]
    projects = [finished(tmp_path / name, "Hopper-v5", ours=[1.0]) for name in names]
    assert list(demograft.compare(projects, out=tmp_path / "out")) == names
    assert "<b>|" not in (tmp_path / "out/index.html").read_text()
    assert r"\<b\>\|$x" in (tmp_path / "out/table.md").read_text()
    assert pd.read_csv(tmp_path / "out/table.csv")["project"][0] == "'=1+1"


def test_compare_refuses_what_it_cannot_use_and_writes_nothing(tmp_path):
    project, out = finished(tmp_path / "a", "Hopper-v5", ours=[1.0]), tmp_path / "out"
    with pytest.raises(DemograftError, match="listed twice"):
        demograft.compare([project, tmp_path / "a/../a"], out=out)
    with pytest.raises(DemograftError, match="did not make"):
        demograft.compare([project], out=project)
    (project / "data/evaluations/ours-0/_metrics.json").unlink()
    with pytest.raises(DemograftError, match="Run `dvc repro` first"):
        demograft.compare([project], out=out)
    assert not out.exists()
