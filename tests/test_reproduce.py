import json
import shutil

import pandas as pd
import pytest
from helpers import ROOT, contents, edit_params, run
from typer.testing import CliRunner

import demograft
from demograft import DemograftError
from demograft.cli import app
from demograft.project.comparison import first_difference, outside_tolerance
from demograft.project.git import commit_all
from demograft.project.reproduce import Output, _conclude, _tolerated

TRAIN = "src/demograft/learning/train.py"
UNSEEDED = """
def train(*given, seed, seeded=train, **more):
    return seeded(*given, seed=__import__("secrets").randbits(40), **more)
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A finished project that, like this repository, has the library in src/."""
    demograft.init(folder := tmp_path_factory.mktemp("checkout"), recipe="scratch", env="Hopper-v5")
    quick = {"algorithm": "ppo", "given": "task", "steps": 64, "simulations": 2, "curve_points": 0}
    edit_params(folder, lambda params: params.update(seeds=[0], experiments={"ppo": quick}))
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    # Another library's stages each start a new interpreter, so this graph ends with the training.
    graph = (ROOT / "dvc.yaml").read_text().partition("\n  evaluate:\n")[0]
    (folder / "dvc.yaml").write_text(graph)
    demograft.run(folder)
    commit_all(folder, "Run")
    return folder


@pytest.mark.slow
def test_a_commits_randomness_is_caught_whatever_is_installed(checkout, tmp_path, monkeypatch):
    """test_flows.py reproduces a sound commit."""
    monkeypatch.chdir(copy := shutil.copytree(checkout, tmp_path / "copy"))
    sound, pins = (copy / TRAIN).read_text(), copy / "constraints.txt"
    (copy / TRAIN).write_text(sound + UNSEEDED)
    pins.write_text(pins.read_text().replace("\nnumpy==", "\nnumpy==0."))
    commit_all(copy, "Forget a seed")
    (copy / TRAIN).write_text(sound)
    before = contents(copy / "data"), (copy / "dvc.lock").read_bytes()

    done = CliRunner().invoke(app, ["reproduce", "HEAD", "--json"], catch_exceptions=False)
    result = json.loads(done.stdout)
    assert (done.exit_code, result["origins"]) == (1, ["train@ppo-0"])
    verdicts = {each["stage"]: each["verdict"] for each in result["outputs"]}
    assert (verdicts["plan@ppo"], verdicts["train@ppo-0"]) == ("same bytes", "different")
    assert "older than this commit's src/demograft" in result["notes"][0]
    assert "(pinned: 0." in result["notes"][1]
    assert len(result["notes"]) == 2
    assert (contents(copy / "data"), (copy / "dvc.lock").read_bytes()) == before
    assert len(run("git", "worktree", "list", cwd=copy).stdout.splitlines()) == 1


@pytest.mark.slow
def test_revisions_that_cannot_be_reproduced_are_refused(checkout):
    for revision, message in {
        "nowhere": "is no commit",
        "--help": "is no commit",
        "HEAD~1": "has no dvc.lock",
    }.items():
        with pytest.raises(DemograftError, match=message):
            demograft.reproduce(revision, project=checkout)


def test_contents_are_compared_apart_from_their_encoding(tmp_path):
    table = pd.DataFrame({"x": [1.0, None]})
    for name, rows, compression in (
        ("a", table, "zstd"),
        ("b", table, "gzip"),
        ("c", table + 1e-9, "zstd"),
    ):
        (tmp_path / name).mkdir()
        rows.to_parquet(tmp_path / name / "part.parquet", compression=compression)
        (tmp_path / name / "about.json").write_text(
            json.dumps({"seed": 1, "inputs": {"demos": name}})
        )
    assert first_difference(tmp_path / "a", tmp_path / "b") is None
    assert first_difference(tmp_path / "a", tmp_path / "c") == "part.parquet differs"


RECORDED = {
    "success_rate": 0.97,
    "success_rate_any_step": 0.02,
    "iqm_return": 3000.0,
    "min_return": 100.0,
    "imitation_error": 0.004,
    "variant_returns": {"extreme": -30.0},
    "improvement_over": {"bc": 1.0},
    "seeds": 30,
    "training_steps": 100_000,
    "given": "demonstrations",
}


@pytest.mark.parametrize(
    ("key", "near", "far"),
    [
        ("success_rate", 0.92, 0.0),
        ("success_rate", 1, 0.91),
        ("success_rate_any_step", 0.0, 0.08),
        ("iqm_return", 2900.0, 2800.0),
        ("iqm_return", 3100.0, float("nan")),
        ("min_return", 104.0, 0.0),
        ("imitation_error", 0.0041, 0.005),
        ("variant_returns", {"extreme": -31.0}, {"extreme": -40.0}),
        ("improvement_over", {"bc": 0.889}, {"bc": 0.5}),
        ("seeds", 30, 29),
        ("training_steps", 102_000, 120_000),
        ("given", "demonstrations", None),
    ],
)
def test_each_metric_has_a_tolerance_of_its_own(key, near, far, tmp_path):
    def moved_to(value):
        for name, metrics in {"old": RECORDED, "new": RECORDED | {key: value}}.items():
            (tmp_path / name).write_text(json.dumps({"seeds_study": metrics}))
        return outside_tolerance(tmp_path / "old", tmp_path / "new")

    assert moved_to(near) is None
    assert moved_to(far).startswith(f"seeds_study.{key}")


GRAPH = {"load": [], "teacher": ["load"], "augment": ["teacher"], "render@frames": ["augment"]}
GRAPH |= {"train@td3": ["load"], "train@student": ["load"], "evaluate@student": ["train@student"]}
GRAPH |= {"report": ["evaluate@student", "train@td3"]}
CPU, PACKAGE, NO_AVX2 = ({name: ("a", "b")} for name in ("CPU model", "numpy", "CPU avx2"))


@pytest.mark.parametrize(
    ("machine", "stage", "metrics", "reproduced"),
    [
        (CPU, "train@student", "metrics within tolerance", True),
        (CPU, "render@frames", "metrics within tolerance", True),
        (CPU, "train@student", "different", False),
        (CPU, "train@td3", "metrics within tolerance", False),
        (CPU, "augment", "same bytes", False),
        (CPU | PACKAGE, "augment", "metrics within tolerance", True),
        (NO_AVX2, "teacher", "metrics within tolerance", True),
        ({}, "train@student", "metrics within tolerance", False),
    ],
)
def test_another_cpu_excuses_only_torch_and_drawing(
    machine, stage, metrics, reproduced, tmp_path, monkeypatch
):
    monkeypatch.setattr("demograft.project.reproduce.has_avx2", lambda: True)
    for name in ("teacher", "train@td3", "train@student"):
        (tmp_path / name).mkdir()
        about = json.dumps({"uses_torch": "student" in name})
        (tmp_path / name / "training.json").write_text(about)
    tolerated = _tolerated(GRAPH, {k: Output(k, "", False) for k in GRAPH}, machine, tmp_path)
    outputs = [
        {"stage": stage, "path": "output", "verdict": "different"},
        {"stage": "report", "path": "metrics", "verdict": metrics},
    ]
    result = _conclude(outputs, GRAPH, {"metrics"}, tolerated)
    assert (result["reproduced"], result["origins"][0]) == (reproduced, stage)
    if machine == CPU:
        named = "render@frames, train@student, evaluate@student, report"
        assert ", ".join(result["by_tolerance"]) == named
        assert f"every stage but {named}, which" in result["summary"]
