"""The default study, cut down to seconds, on a machine that has neither OpenGL nor ffmpeg."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, edit_params, repro

import demograft
from demograft import DemograftError
from demograft.base.jobs import files_under
from demograft.base.params_file import read_params
from demograft.trajectories.frames import Frames

STUDENTS = {
    f"{stage}@{name}" for stage in ("train", "evaluate") for name in ("student-0", "demo_only-0")
}
SEEING = {"algorithm": "bc", "cameras": ["render"]}


def shrink(params):
    params["seeds"] = [0]
    params["evaluate"].update(episodes=2, quality="fast")  # which is nothing to the teacher
    params["teacher"]["graft"].update(steps=200, clone_steps=20, simulations=4, curve_points=0)
    params["augment"].update(scenes=3, stride=68)  # The last row is a step away from the pocket.
    params["profile"].update(rollouts=1, stride=100)
    params["render"]["size"] = 16
    params["video"].update(episodes=1, width=64, seconds=0.2)
    for each in params["experiments"].values():
        each.update(steps=3, batch_size=8, hidden=[8])


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    demograft.init(folder := tmp_path_factory.mktemp("study"))
    edit_params(folder, shrink)
    return folder


@pytest.fixture(scope="module")
def runs(fresh, tmp_path_factory):
    """The finished study, the error that first stopped it, and the stages that ran after that."""
    project, programs = tmp_path_factory.mktemp("run") / "study", tmp_path_factory.mktemp("bin")
    shutil.copytree(fresh, project)
    (programs / "git").symlink_to(shutil.which("git"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{programs}:{Path(sys.executable).parent}")
        with pytest.raises(DemograftError) as stop:
            repro(project, "train@student-0")
        edit_params(project, lambda params: params["augment"].update(min_success=0))
        return project, str(stop.value), repro(project)


@pytest.mark.slow
def test_a_failing_teacher_stops_the_study_and_is_not_retrained_to_go_on(runs):
    _, error, ran = runs
    assert "0 of 3" in error
    assert "min_success" in error
    assert "teacher@demos" not in ran
    assert ran > {"augment@demos", "render@frames-demos", "report", *STUDENTS}


@pytest.mark.slow
def test_every_stage_leaves_its_result(runs):
    data = runs[0] / "data"
    teacher = json.loads((data / "prepared/teacher/training.json").read_text())
    assert (teacher["algorithm"], teacher["settings"]["objective"]) == ("graft", "success")
    assert json.loads((data / "evaluations/_teacher/_metrics.json").read_text())["episodes"] == 2
    rows = pd.read_parquet(data / "prepared/rendered")
    assert rows.groupby("episode_id")["source_step"].first().isna().tolist() == [0, 0, 0, 1, 1, 1]
    assert "teacher_action" in rows
    assert len(pd.read_parquet(data / "prepared/scores")) == 137
    assert len(list(data.glob("evaluations/_videos/*/video.mp4"))) == 3
    student, control = (
        json.loads((data / f"policies/{name}-0/training.json").read_text())
        for name in ("student", "demo_only")
    )
    assert student["settings"] == control["settings"]
    assert student["settings"]["cameras"] == ["render"]
    assert student["inputs"].keys() - control["inputs"].keys() == {"augmentations"}
    sent = json.loads((data / "plans/student.json").read_text())["train_reads"]  # to a cluster
    videos = [name for name in files_under(runs[0], sent) if name.endswith(".mp4")]
    assert {Path(name).parts[2] for name in videos} == {"rendered_demos", "rendered"}
    assert "<aside>" in (data / "report/index.html").read_text()


@pytest.mark.slow
def test_other_frames_retrain_the_students_and_nothing_before_them(runs, tmp_path):
    project = shutil.copytree(runs[0], tmp_path / "copy")
    edit_params(project, lambda params: params["render"].update(size=24))
    assert repro(project, "train") == {
        "check", "render_demos@frames", "render@frames-demos", "plan@student", "plan@demo_only",
        "train@student-0", "train@demo_only-0",
    }  # fmt: skip
    assert Frames(project / "data/prepared/rendered").cameras == {"render": (24, 24)}


def test_the_control_does_not_wait_for_the_teacher(fresh):
    stages, needed = demograft.Pipeline(fresh).stages, {"evaluate@demo_only-0"}
    for name in reversed(stages):
        needed.update(stages[name] if name in needed else ())
    assert {name.partition("@")[0] for name in needed} == {
        "check", "load", "render_demos", "plan", "train", "evaluate",
    }  # fmt: skip


def test_the_teachers_control_can_be_uncommented(fresh, tmp_path):
    project = shutil.copytree(fresh, tmp_path / "copy")
    before, control = (ROOT / "params.yaml").read_text().split("  # from_resets")
    (project / "params.yaml").write_text(
        before + "  from_resets" + control.replace("\n  #  ", "\n   ")
    )
    assert read_params(project)["experiments"]["from_resets"]["reset_share"] == 1
    assert demograft.check(project)["inputs"]["from_resets"] == ["demos"]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("render.cameras", ["abov"], "render.cameras: .*abov"),
        ("render.cameras", ["above"], "render.cameras: .*OpenGL"),
        ("render.sise", 32, "render.sise: unknown setting"),
        ("stages.render", [], "student.given: .* switch stages.render on"),
        ("stages.augment", [], "student.given: .* Choose from demos, rendered_demos"),
        ("experiments.student.cameras", ["above"], "student.cameras: 'above' is not rendered"),
        ("experiments.student.state", [4], "student.state: has column 4"),
        ("experiments.a", SEEING | {"given": "augmentations"}, "a.cameras: .* `given: rendered`"),
        ("experiments.a", SEEING | {"given": "demos"}, "a.cameras: .* `given: rendered_demos`"),
        ("teacher.graft.stepz", 1, "teacher.graft.stepz: unknown setting"),
        ("teacher", {"source": "bc", "bc": {"cameras": ["render"]}}, "bc.cameras: the teacher"),
    ],
)  # fmt: skip
def test_mistakes_are_named_before_any_work(key, value, message, fresh):
    params = place = read_params(fresh)
    *sections, name = key.split(".")
    for section in sections:
        place = place[section]
    place[name] = value
    with pytest.raises(DemograftError, match=message):
        demograft.check(fresh, params)


def test_scenes_alone_give_no_scores(fresh):
    params = read_params(fresh)
    params["augment"]["rollouts"] = 0
    assert demograft.check(fresh, params)["inputs"]["student"] == ["demos", "augmentations"]
    params["experiments"]["student"]["given"] = "scores"
    with pytest.raises(DemograftError, match=r"Without augment\.rollouts"):
        demograft.check(fresh, params)
