"""Statistics, and `compare` on projects whose results are written by hand."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import edit_params, run
from hypothesis import given
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.reporting import statistics
from demograft.rollouts.success import demonstrated_rates
from demograft.trajectories.reader import Table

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


@pytest.mark.slow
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


def with_success(folder, **rates):
    """Give each seed of each experiment these (at any step, at the end) rates, and a curve."""
    for name, seeds in rates.items():
        for seed, pair in enumerate(seeds):
            own = dict(zip(("success_rate_any_step", "success_rate"), pair))
            curve = [
                {"simulator_steps": 30, "return": 0},
                {"simulator_steps": 70, "return": 1, **own},
            ]
            for path, more in (
                (folder / f"data/evaluations/{name}-{seed}/_metrics.json", own),
                (folder / f"data/policies/{name}-{seed}/training.json", {"curve": curve}),
            ):
                path.write_text(json.dumps(json.loads(path.read_text()) | more))
    return folder


@pytest.mark.slow
def test_both_success_rates_lead_the_results(tmp_path):
    door = finished(tmp_path / "a", "Door-v1", ours=[5.0, 7.0], silent=[0.0, 0.0])
    with_success(door, ours=[(1, 0.5), (0.8, 0.3)], silent=[(), ()])
    demograft.report(door)
    metrics = json.loads((door / "data/report/metrics.json").read_text())
    assert [*metrics["ours"].items()][:3] == [
        ("success_rate", 0.4),
        ("success_rate_any_step", 0.9),
        ("iqm_return", 6),
    ]
    assert metrics["silent"]["success_rate_any_step"] == 0
    curves = (door / "data/report/curves.csv").read_text().splitlines()
    assert curves[0].startswith("experiment,steps,success_rate,success_rate_any_step,mean_return")
    assert curves[1].startswith("ours,30,0.0000,0.0000,0.00")
    assert curves[2].startswith("ours,70,0.4000,0.9000,1.00")
    page = (door / "data/report/index.html").read_text()
    headings = re.findall("<th>([^<]*)", page.partition("</thead>")[0])
    assert headings[2:6] == ["Success at the end", "Success at any step", "By seed", "Return"]
    assert all(f"<b>{each}:</b>" in page for each in headings[1:])
    assert re.findall('alt="(\\w+)', page) == ["Success", "Return"]

    hopper = finished(tmp_path / "b", "Hopper-v5", ours=[200.0])
    demograft.compare([hopper, door], out=tmp_path / "out")
    lines = (tmp_path / "out/table.md").read_text().splitlines()
    cells = [[cell.strip() for cell in line.split("|")[3:-1]] for line in lines]
    assert cells[0][:2] == ["Hopper-v5", "Door-v1: success at the end"]
    assert cells[2] == ["200", "40%", "90%", "6.0 [5.0, 7.0]"]
    assert list(pd.read_csv(tmp_path / "out/table.csv"))[3] == "success_rate"


@pytest.mark.slow
def test_repeated_and_demonstrated_starts_are_shown_with_the_rates(tmp_path):
    project = finished(tmp_path / "a", "Reach-v3", ours=[5.0, 7.0], alone=[1.0, 2.0])
    with_success(project, ours=[(1, 0.5), (0.8, 0.3)], alone=[(0, 0), (0, 0)])

    def counts(seen):
        for path in project.glob("data/evaluations/*/_metrics.json"):
            more = {"distinct_starts": 20 - seen}
            more |= {"seen_starts": seen} if path.parent.name.startswith("ours") else {}
            path.write_text(json.dumps(json.loads(path.read_text()) | more))
        return demograft.report(project), (project / "data/report/index.html").read_text()

    assert "40% of 20 new scenes" in counts(0)[1]
    metrics, page = counts(8)
    assert {"episodes": 20, "distinct_starts": 12, "seen_starts": 8}.items() <= metrics[
        "ours"
    ].items()
    assert "seen_starts" not in metrics["alone"]
    assert "new scenes" not in page
    assert (
        "were new.</b> Each seed of ours had 12 distinct starts in 20 episodes, of which 8" in page
    )
    assert "Each seed of alone had 12 distinct starts in 20 episodes.</p>" in page
    demograft.compare([project], out=tmp_path / "out")
    row = (tmp_path / "out/table.md").read_text().splitlines()[2]
    assert [cell.strip() for cell in row.split("|")[3:6]] == [
        "40%",
        "90%",
        "20 in all, 12 distinct, 8 seen",
    ]


def test_the_report_says_which_results_are_only_a_clones(tmp_path):
    project = finished(tmp_path, "Hopper-v5", ours=[5.0, 6.0], other=[1.0, 2.0])
    path = project / "data/policies/ours-1/training.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"saved": "clone"}))
    demograft.report(project)
    page = (project / "data/report/index.html").read_text()
    assert re.findall(r"\w+ saved its clone in . of . seeds", page) == [
        "ours saved its clone in 1 of 2 seeds"
    ]


def test_results_that_were_stored_with_one_rate_do_not_get_the_other(tmp_path):
    project = finished(tmp_path, "Door-v1", ours=[5.0])
    path = project / "data/evaluations/ours-0/_metrics.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"success_rate": 0.5}))
    assert [*demograft.report(project)["ours"]][:2] == ["success_rate", "iqm_return"]


def test_the_demonstrations_rates_are_those_of_their_episodes(maze):
    episodes = pd.read_parquet(maze / "demos").groupby("episode_id")["success"]
    found = demonstrated_rates(Table(maze / "demos"))
    assert [*found.values()] == [episodes.max().mean(), episodes.last().mean()]


def test_the_report_lists_what_the_audit_found_of_each_episode(maze, tmp_path):
    project = finished(tmp_path, "PointMaze_UMaze-v3", ours=[1.0])
    edit_params(project, lambda params: params["stages"].update(load=["demos"]))
    shutil.copytree(maze / "demos", demos := project / "data/prepared/demos")
    names = "episode", "rows", "state_from", "drift", "exact_rows", "success", "success_step"
    episodes = [(0, 1200, "seed", 0.0312, 1200, True, 0), (1, 9, None, None, 0, None, None)]
    file = {"file": "a", "format": "CSV", "rows": 1209, "findings": []}
    file["episode_reports"] = [dict(zip(names, each)) for each in episodes]
    (demos / "_audit.json").write_text(json.dumps({"format_version": 1, "files": [file]}))
    demograft.report(project)
    table = (project / "data/report/index.html").read_text().partition("Its episodes")[2]
    assert re.findall("<td[^>]*>([^<]*)", table) == [
        *("0", "1,200", "seed", "0.031", "1,200", "yes, at step 0"),
        *("1", "9", "none", "", "0", ""),
    ]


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
