import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import writers
from helpers import ROOT, contents, run

import demograft
from demograft.cli import main


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run a command line in this process, in a temporary folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("demograft.cli.show_log", lambda: None)

    def call(line, status=0):
        monkeypatch.setattr("sys.argv", ["demograft", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output

    return call


def test_the_commands_chain(cli, hopper_episodes, tmp_path):
    writers.pandas_csv(hopper_episodes, tmp_path / "rows.csv")
    env = "--env Hopper-v5 --env-arg healthy_z_range=(0.7,inf)"
    report = json.loads(cli(f"audit rows.csv {env} --json").out)
    assert (report["episodes"], report["ordering"]) == (6, "consecutive")
    assert "The rows are consecutive" in cli(f"audit rows.csv {env}").out
    cli(f"load rows.csv {env} --out demos --shift-actions 0")
    cli(f"train bc {env} --demos demos --out bc --steps 20 --set hidden=[8] --set noise=1e-1")
    assert demograft.load_policy("bc/policy.safetensors").architecture.hidden == [8]
    cli("augment demos --policy bc --out rollouts --rollouts 2 --horizon 3 --stride 4")
    assert pd.read_parquet("rollouts")["step"].max() == 2
    cli("score demos --augmentations rollouts --out scores.parquet")
    inputs = "--demos demos --augmentations rollouts --scores scores.parquet"
    cli(f"train graft {env} {inputs} --out graft --steps 1 --set simulations=4 --set clone_steps=9")
    metrics = json.loads(cli(f"evaluate graft/policy.safetensors {env} --episodes 3 --json").out)
    assert metrics["mean_return"] == pytest.approx(np.mean(metrics["returns"]))
    cli(f"record graft/policy.safetensors bc {env} --episodes 3 --seed 0 --out recorded")
    returns = pd.read_parquet("recorded").groupby("episode_id")["reward"].sum()
    assert len(returns) == 6
    assert list(returns[:3]) == pytest.approx(metrics["returns"], rel=1e-5)
    cli("export recorded --format csv --out recorded.csv")
    assert pd.read_csv("recorded.csv")["episode"].nunique() == 6


def test_a_walker_is_trained_and_evaluated(cli):
    settings = "--steps 64 --set warmup_steps=0 --set curve_points=0 --set rewards=[r_d,symmetry]"
    cli(f"train atd3 --env Walker2d-v5 --out run {settings}")
    noise = "--observation-noise 0.3 --observation-noise 0.1"
    lines = cli(f"evaluate run --env Walker2d-v5 --episodes 1 {noise}").out.splitlines()
    assert lines[1].startswith("1 distinct")
    assert [line.split(":")[0] for line in lines[2:]] == [
        "with noise 0.1",
        "with noise 0.3",
        "gait",
    ]
    refused = cli("evaluate run --env Hopper-v5 --gait-reference human.csv", 2)
    assert "gait_reference: needs Walker2d" in refused.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("load absent.npy --env Hopper-v5 --out demos", "absent.npy: no such file"),
        ("load wide.npy --env Hopper-v5 --out demos", "wrong width: 23 values.*Walker2d-v5"),
        (
            "load nan.npy --env Hopper-v5 --out demos",
            "nan.npy: row 0 has an observation that is NaN",
        ),
        ("load nan.npy --env Hoper-v5 --out demos", "Hoper-v5: unknown environment"),
        (
            "load nan.npy --env Hopper-v5 --out demos --shift-actions one",
            "shift_actions: should be a whole",
        ),
        ("load nan.npy --env Hopper-v5 --out demos --key obs=x", "obs is no role"),
        ("load nan.npy --env Hopper-v5 --out demos --env-arg fast", "should be KEY=VALUE"),
        (
            "augment demos --policy policy --out rollouts --rollouts 0",
            "rollouts: 0 leaves nothing to do",
        ),
        (
            "augment demos --policy policy --out rollouts --horizon long",
            "horizon: should be a whole",
        ),
        ("augment demos --policy policy --out rollouts --workers 0", "workers: should be"),
        (
            "augment demos --policy nan.npy --out rollouts",
            "nan.npy: is a NumPy array, not a policy",
        ),
        ("augment demos --policy policy --out demos", "demos: holds .* did not make"),
        ("augment demos --policy policy --out nan.npy/rollouts", "cannot be written"),
        ("augment rollouts --policy policy --out other", "holds rollouts, not demonstrations"),
        (
            "score demos --augmentations rollouts --out scores --method best",
            "method: input should be",
        ),
        ("score demos --augmentations rollouts --out scores --method labels", "has no labels"),
        ("train dqn --env Hopper-v5 --out out", "'dqn' is unknown. Choose from bc, ppo, graft"),
        ("train bc --env Hopper-v5 --out out", "needs demonstrations"),
        ("train bc --env Walker2d-v5 --demos demos --out out", "demos: was made for Hopper-v5"),
        (
            "train ppo --env Hopper-v5 --out out --set gama=0.9",
            "gama: unknown setting. Did you mean gamma",
        ),
        (
            "train ppo --env Hopper-v5 --out out --set epochs=true",
            "epochs: this is not a true-or-false",
        ),
        (
            "train ppo --env Hopper-v5 --out out --set epochs=2.5",
            "epochs: input should be a valid integer",
        ),
        ("train ppo --env Hopper-v5 --out out --set seed=2", "Use its own flag"),
        ("train ppo --env Hopper-v5 --out out --seed -1", "seed: input should be greater"),
        ("evaluate policy --env Swimmer-v5", "policy: was made for Hopper-v5, not Swimmer-v5"),
        ("export demos --format xlsx --out out", "'xlsx' is unknown"),
        ("init demos", "demos: exists and is not an empty folder"),
        ("init out --demos wide.npy", "Give --env"),
        (
            "init out --demos wide.npy nan.npy --env Walker2d-v5",
            "nan.npy: a row has the wrong width",
        ),
        ("init out --demos nan.npy --env Hopper-v5", "observation that is NaN"),
        ("init out --recipe best", "'best' is unknown"),
        ("report", "params.yaml: no such file"),
        ("upgrade", "was not made by `demograft init`"),
    ],
)
def test_a_mistake_gives_one_message_and_changes_nothing(line, message, cli, hopper, tmp_path):

    shutil.copytree(hopper, tmp_path, dirs_exist_ok=True)
    np.save("wide.npy", np.ones((5, 23)))
    np.save("nan.npy", np.full((5, 14), np.nan))
    before = contents(tmp_path)
    output = cli(line, status=2)
    assert re.fullmatch(f"error: .*{message}.*\n", output.err)
    assert not output.out
    assert contents(tmp_path) == before


def test_help_imports_neither_torch_nor_prefect():
    done = run("demograft", "--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "prefect", "dvc", "mujoco"}


def test_every_public_name_is_there_and_documented():

    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    for name in demograft.__all__:
        assert getattr(demograft, name).__name__ == name
        assert f"`{name}" in manual or f"demograft.{name}" in manual
