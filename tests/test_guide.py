"""docs/environments.md, followed outside the checkout, with a shorter study."""

import json
import re

import pandas as pd
import pytest
from helpers import ROOT, edit_params, run
from manual import follow


def shorten(params):
    graft = params["experiments"]["graft"]
    assert (graft["steps"], graft["simulations"]) == (80000, 8)  # the guide's edit took effect
    graft.update(steps=6000, critic_rounds=4, clone_steps=400, curve_points=2)
    params["experiments"] = {"graft": graft}
    params["teacher"]["bc"]["steps"] = 100
    params["evaluate"]["episodes"] = 100


@pytest.mark.slow
def test_the_guide_gives_a_study_that_depends_on_the_module(tmp_path, monkeypatch):
    guide = (ROOT / "docs/environments.md").read_text()
    module, commands = (
        re.search(f"```{kind}\n(.*?)```", guide, re.S)[1] for kind in ("python", "sh")
    )
    (tmp_path / "courier.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    preparation, running = commands.rstrip().rsplit("\n", 1)
    assert "restores: from simulator_state" in follow(preparation)
    edit_params(study := tmp_path / "study", shorten)
    follow(running)

    metrics = json.loads((study / "data/report/metrics.json").read_text())
    demonstrator = pd.read_parquet(tmp_path / "demos").groupby("episode_id").last()["success"]
    assert metrics["graft"]["success_rate"] > demonstrator.mean() + 0.1
    assert (study / "data/report/plots/entropy.png").exists()
    (study / "envs/courier.py").write_text(module.replace("-0.1", "-0.2"))
    stale = json.loads(run("dvc", "status", "--json", cwd=study).stdout)
    assert {"check", "augment@demos", "train@graft-0", "evaluate@graft-0"} <= stale.keys()
