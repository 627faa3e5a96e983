"""Projects that earlier releases made. released_projects/ has what their `init` wrote."""

import shutil
import tarfile

import pytest
from helpers import ROOT, contents, repro, run

import demograft
from demograft import DemograftError
from demograft.base.params_file import parse_yaml
from demograft.project import template
from demograft.project.git import commit_all
from demograft.project.retired_keys import rewrite

RELEASES = ["ef8c14f", "75ceec4"]
MINE = """
  mine:
    algorithm: graft
    given: demos
    augmentation_uses: [critic]  # my reason
    epochs: 2
    steps: 2048
    clone_steps: 5
    simulations: 4
    curve_points: 0

evaluate:"""


def released(release, folder):
    with tarfile.open(ROOT / f"tests/released_projects/{release}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    shutil.copytree(ROOT / "recipes/swimmer/data", folder / "data")
    run("git", "init", cwd=folder)
    commit_all(folder, "Start")
    return folder


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_released_project_is_refused_until_it_is_upgraded_and_then_runs(release, tmp_path):
    project = released(release, tmp_path)
    edit(project / "params.yaml", "\n\nevaluate:", MINE)
    edit(project / "dvc.yaml", "desc: Plots, metrics", "desc: My plots, metrics")
    message = r"made by demograft 0\.1\.0, .* Run `demograft upgrade`"
    with pytest.raises(DemograftError, match=message):
        demograft.run(project)
    with pytest.raises(DemograftError, match=message):
        demograft.check(project)  # which is the first thing that `dvc repro` calls

    result = demograft.upgrade(project)
    assert {"params.yaml", "dvc.yaml", "stages/check.py"} < set(result["updated"])
    assert not result["kept"]
    assert "# my reason" in (project / "params.yaml").read_text()
    assert "My plots" in (project / "dvc.yaml").read_text()
    assert not (project / ".demograft/library").exists()
    stage = (
        "train@mine-0" if release == RELEASES[-1] else "check"
    )  # Their scripts are now the same.
    assert stage in repro(project, stage)
    before = contents(project / "stages"), (project / "dvc.yaml").read_bytes()
    assert demograft.upgrade(project) == {"updated": [], "kept": {}}
    assert (contents(project / "stages"), (project / "dvc.yaml").read_bytes()) == before
    with pytest.raises(DemograftError, match=r"was made with demograft 0\.1\.0\. Install that"):
        demograft.reproduce("HEAD", project=project)


@pytest.mark.slow
def test_a_project_without_the_render_switch_runs_before_and_after_its_upgrade(tmp_path):
    project = released("f6c8c78", tmp_path)
    edit(project / "params.yaml", "bc: {steps: 1500,", "bc: {steps: 5, curve_points: 0,")
    assert "teacher@demos" in repro(project, "teacher")
    policy = (project / "data/prepared/teacher/policy.safetensors").read_bytes()
    before = (project / "params.yaml").read_text()

    assert not demograft.upgrade(project)["kept"]
    assert (project / "params.yaml").read_text().replace("render: []\n  ", "") == before
    assert "teacher@demos" in repro(project, "teacher")
    assert (project / "data/prepared/teacher/policy.safetensors").read_bytes() == policy
    (project / "params.yaml").write_text(before)
    with pytest.raises(DemograftError, match=r"stages\.render: is missing\. Add `render: \[\]`"):
        demograft.run(project)


def test_edits_that_clash_are_kept_and_the_way_on_is_named(tmp_path):
    project = released(RELEASES[-1], tmp_path)
    edit(project / "dvc.yaml", "${library}/scoring\n", "${library}/scoring\n      - mine.txt\n")
    assert "-      - mine.txt" in demograft.upgrade(project)["kept"]["dvc.yaml"]
    with pytest.raises(DemograftError, match=r"dvc\.yaml: .* Move it away"):
        demograft.run(project)
    (project / "dvc.yaml").rename(project / "old.yaml")
    assert demograft.upgrade(project)["updated"] == ["dvc.yaml"]
    assert (project / "dvc.yaml").read_bytes() == template.managed_files()["dvc.yaml"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "algorithm: her\nbranch_share: 0.7  # a\n# b",
            "algorithm: her\nreset_share: 0.3  # a\n# b",
        ),
        ("algorithm: her\nbranch_share: 0\n# b\nsteps: 9", "algorithm: her\n# b\nsteps: 9"),
        ("algorithm: her\nreset_share: 1\nbranch_share: 1", "algorithm: her\nreset_share: 0"),
        ("{algorithm: her, branch_share: .25}  # a", "{algorithm: her, reset_share: 0.75}  # a"),
        ("{algorithm: bc, variants: []}", "{algorithm: bc}"),
        ("{variants: [], algorithm: bc}", "{algorithm: bc}"),
        (
            "augmentation_uses:\n  - critic\n  - cloning  # a\n# b\nalgorithm: graft",
            "# a\n# b\nalgorithm: graft",
        ),
        ("algorithm: graft\nepochs: 2", "objective: return\nalgorithm: graft\nepochs: 2"),
        ("algorithm: graft\nepochs: 4  # usual", "algorithm: graft\n# usual"),
        (
            "{algorithm: graft, objective: auto, policy: a, look_ahead: null}",
            "{algorithm: graft, objective: return, policy: a}",
        ),
        ("algorithm: graft\nobjective: return\nepochs: 4", None),
        ("algorithm: mine:learn\nbranch_share: 1\nepochs: 2", None),
    ],
)
def test_retired_keys_are_rewritten_and_all_else_stays(old, new, line_end):
    def params(settings):
        indented = "".join(f"      {line}\n" for line in settings.splitlines())
        text = f"# é\nexperiments:\n   a:\n{indented}\nseeds:   [ 0 ]  # c\n"
        return text.replace("\n", line_end)

    assert rewrite(params(old)) == params(new or old)


def test_retired_keys_are_found_behind_anchors_and_in_the_teacher():
    old = """\ufeff
teacher:
  bc:
    variants: []
experiments:
  a: &base {algorithm: her, branch_share: 0.5}
  b:
    <<: *base
    steps: 3
  c: {algorithm: graft, augmentation_uses: &uses [critic]}
"""
    found = parse_yaml(rewrite(old), "params.yaml")
    assert found["teacher"] == {"bc": {}}
    assert found["experiments"]["b"] == {"algorithm": "her", "reset_share": 0.5, "steps": 3}
    assert found["experiments"]["c"] == {"algorithm": "graft"}
