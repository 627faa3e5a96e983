"""`demograft run` and `dvc repro`, on a project that takes seconds and that the tests share."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import contents, edit_params, random_policy, repro, run, stages_run, tiny_project
from manual import follow

import demograft
from demograft import DemograftError
from demograft.project.git import commit_all
from demograft.project.graph import open_repo

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tiny_project(tmp_path_factory.mktemp("pipeline"))
    assert len(repro(folder)) == 17
    commit_all(folder, "Run")
    return folder


@pytest.fixture
def copy(project, tmp_path):
    return shutil.copytree(project, tmp_path / "copy")


def status(project):
    """The stages and `.dvc` files that `dvc status` lists."""
    with open_repo(project) as repo:
        return [Path(each).name for each in repo.status()]


def test_a_second_run_does_nothing(project):
    assert not repro(project)
    assert "up to date" in run("dvc", "repro", cwd=project).stdout
    assert not run("git", "status", "--porcelain", cwd=project).stdout


def test_the_report_agrees_with_the_stored_episodes(project):
    metrics = json.loads((project / "data/report/metrics.json").read_text())
    for name in ("bc", "graft", "ppo"):
        returns = (
            pd.read_parquet(project / f"data/evaluations/{name}-0")
            .groupby("episode_id")["reward"]
            .sum()
        )
        assert metrics[name]["iqm_return"] == pytest.approx(returns.mean(), abs=0.01)
    assert [each["augmentation_steps"] for each in metrics.values()] == [0, 100 * 2 * 5, 0]
    assert metrics["graft"]["given"] == "demonstrations, task reward, cloned teacher"
    ahead = metrics["graft"]["iqm_return"] > metrics["ppo"]["iqm_return"]
    assert metrics["graft"]["improvement_over"]["ppo"] == ahead
    page = (project / "data/report/index.html").read_text()
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(links) > 6
    assert all(link.startswith("data:") for link in links)
    assert "The rows are consecutive" in page


def test_users_text_stays_text_in_the_page(copy):
    audit = copy / "data/prepared/demos/_audit.json"
    audit.write_text(audit.read_text().replace("swimmer_mixture", "<script>"))
    demograft.report(copy)
    page = (copy / "data/report/index.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_a_setting_reruns_only_what_depends_on_it(copy):
    edit_params(copy, lambda params: params["augment"].update(rollouts=3))
    assert repro(copy) == {
        "check", "augment@demos", "score@demos", "plan@graft", "train@graft-0", "evaluate@graft-0",
        "report",
    }  # fmt: skip
    assert "graft.augmentation_steps" in run("dvc", "metrics", "diff", cwd=copy).stdout
    run("dvc", "plots", "diff", cwd=copy)
    plots = (copy / "dvc_plots/index.html").read_text()
    assert '"experiment": "graft"' in plots
    assert "comparison.png" in plots


def test_an_experiment_takes_an_override(copy, monkeypatch):
    monkeypatch.chdir(copy)
    identity = {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    done = run("dvc", "exp", "run", "-S", "experiments.ppo.steps=768", cwd=copy, **identity)
    assert stages_run(done.stdout) == {
        "check",
        "plan@ppo",
        "train@ppo-0",
        "evaluate@ppo-0",
        "report",
    }
    assert (
        json.loads((copy / "data/report/metrics.json").read_text())["ppo"]["training_steps"] == 768
    )
    _, head, tried = demograft.experiments(copy)
    assert [each["params"] for each in (head, tried)] == [
        {"experiments.ppo.steps": steps} for steps in (512, 768)
    ]
    same = [key for key, value in head["results"].items() if tried["results"][key] == value]
    assert same == ["bc.iqm_return", "graft.iqm_return"]
    table = follow("demograft experiments").splitlines()
    assert table[0].split() == ["run", "experiments.ppo.steps", *head["results"]]
    assert table[3].split()[:2] == [tried["name"], "768"]

    # What DVC has made, one process at a time, is what one worker or several make from forks.
    made = contents(copy / "data")
    assert len(repro(copy, "evaluate@ppo-0", force=True, workers=1)) == 4
    assert contents(copy / "data") == made


@pytest.mark.parametrize(
    ("mistake", "named"), [("setting", r"ppo\.steps"), ("file", r"swimmer_mixture\.parquet")]
)
def test_a_mistake_stops_the_pipeline_and_leaves_its_outputs(copy, mistake, named):
    if mistake == "setting":
        edit_params(copy, lambda params: params["experiments"]["ppo"].update(steps="many"))
    else:
        (copy / "data/raw/swimmer_mixture.parquet").write_text("obs_0,action_0\n1,2\n")
    before = contents(copy / "data")
    with pytest.raises(DemograftError, match=named):
        repro(copy, echo=(lines := []).append)
    assert not [line for line in lines if "error: " in line or "Traceback" in line]
    assert contents(copy / "data") == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seeds": 3}, "seeds: input should be a valid list"),
        ({"experiments": "bc"}, "experiments: input should be a valid dict"),
        ({"stages": {"load": "demos"}}, "stages.load: input should be a valid list"),
        ({"select": 4}, "select: input should be a valid dict"),
        ({"library": "a"}, "library: unknown setting"),
        ({"stages.record": ["demos"]}, "stages: demonstrations come from load or record"),
        ({"experiments.new": {"algorithm": "bc"}}, "experiments.new.given: None does not suit"),
        ({"experiments.bc.given": ""}, "experiments.bc.given: '' does not suit"),
        ({"experiments.bc.given": [1]}, "experiments.bc.given: .1. does not suit"),
        ({"experiments.bc.stepz": 1}, "experiments.bc.stepz: unknown setting"),
        ({"experiments.cb.steps": 1}, "experiments.cb.steps: params.yaml has no section 'cb'"),
        ({"seeds.0": 1}, "seeds.0: params.yaml has no section 'seeds'"),
        ({"augment.stride": 1, "stages.augment": []}, "augment.stride: would change nothing"),
    ],
)
def test_a_wrong_override_is_named_even_if_dvc_cannot_expand_it(overrides, message, project):
    with demograft.Worktree(project, "HEAD") as tree:  # noqa: SIM117
        with pytest.raises(DemograftError, match=f"^(params.yaml: )?{message}"):  # noqa: PT012
            tree.override(overrides)
            demograft.run(tree.root)


def test_a_stage_logs_once_though_its_simulator_sets_up_logging(copy):
    script = "import logging, stages\nlogging.basicConfig()\nwith stages.stage():\n    {}"
    (copy / "stages/load.py").write_text(script.format("logging.getLogger('demograft').info('Hi')"))
    repro(copy, "load", echo=(lines := []).append)
    assert [each for each in lines if "Hi" in each] == ["load@demos: Hi"]


def test_a_failed_stage_is_not_recorded_and_the_finished_ones_are(copy):
    script = copy / "stages/train.py"
    sound = script.read_text()
    edit_params(copy, lambda params: params["experiments"]["ppo"].update(steps=768))
    script.write_text("raise MemoryError\n" + sound)
    with pytest.raises(DemograftError, match=r"train@ppo-0: .* failed: MemoryError"):
        repro(copy, "train@ppo-0")
    script.write_text(sound)
    assert repro(copy, "train@ppo-0") == {"train@ppo-0"}
    with pytest.raises(DemograftError, match=r"trian: is no stage here\. Choose from check, "):
        repro(copy, "trian")


def test_a_stage_that_failed_is_run_again_by_the_same_pipeline(copy):
    """`check` keeps its old outputs, which must not pass for those of the new settings."""
    edit_params(copy, lambda params: params["evaluate"].update(episodes=0))
    with demograft.Pipeline(copy) as pipeline:
        for _ in range(2):
            with pytest.raises(DemograftError, match=r"evaluate\.episodes"):
                pipeline.run("check")
    assert any(each.endswith("check") for each in status(copy))


def test_data_that_dvc_keeps_is_brought_up_to_date(copy):
    run("git", "rm", "-r", "--cached", "data/raw", cwd=copy)
    with open_repo(copy) as repo:
        repo.add(str(copy / "data/raw"))
    (copy / "data/raw/notes.txt").write_text("new")
    assert repro(copy, "check") == {"check"}
    assert "nfiles: 2" in (copy / "data/raw.dvc").read_text()
    assert "raw.dvc" not in status(copy)


def test_a_worktree_leaves_no_database_of_dvcs_behind(project, monkeypatch):
    monkeypatch.delenv("DVC_SITE_CACHE_DIR", raising=False)
    with demograft.Worktree(project, "HEAD") as tree, open_repo(tree.root) as repo:
        site = Path(repo.site_cache_dir)
        assert site.is_dir()
    assert not site.exists()


def test_results_are_shared_through_a_remote_without_a_rerun(copy, tmp_path):
    with open_repo(copy) as repo, repo.config.edit() as config:
        config["core"]["remote"] = "shared"
        config["remote"]["shared"] = {"url": str(tmp_path / "remote")}
    commit_all(copy, "Add a remote")
    with open_repo(copy) as repo:
        repo.push()
    run("git", "clone", copy, tmp_path / "clone")
    run("dvc", "pull", cwd=tmp_path / "clone")
    assert not repro(tmp_path / "clone")
    assert contents(tmp_path / "clone/data") == contents(copy / "data")


def test_demonstrations_can_be_recorded_and_the_teacher_read_from_a_file(copy):
    policy = "data/raw/policy.safetensors"
    random_policy("Swimmer-v5", copy / policy)

    def change(params):
        params["stages"].update(load=[], record=["demos"])
        params["record"] = {"policies": [policy], "episodes": 2}
        params["teacher"].update(source="file", policy=policy)

    edit_params(copy, change)
    assert repro(copy, "score_recorded") == {
        "check",
        "record@demos",
        "teacher@demos",
        "augment@demos",
        "score_recorded@demos",
    }
    assert len(pd.read_parquet(copy / "data/prepared/scores")) == 80
    edit_params(
        copy,
        lambda params: params["teacher"].update(
            source="ppo", policy=None, ppo={"steps": 1, "simulations": 2}
        ),
    )
    assert repro(copy, "teacher") == {"check", "teacher@demos"}
    assert (
        json.loads((copy / "data/prepared/teacher/training.json").read_text())["algorithm"] == "ppo"
    )
