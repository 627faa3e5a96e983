"""docs/environments.md, followed as it is written, outside the checkout."""

import json
import re

import pandas as pd
from helpers import ROOT, run


def test_the_guide_gives_a_study_that_depends_on_the_module(tmp_path):
    guide = (ROOT / "docs/environments.md").read_text()
    module, commands = (
        re.search(f"```{kind}\n(.*?)```", guide, re.S)[1] for kind in ("python", "sh")
    )
    (tmp_path / "courier.py").write_text(module)
    done = run("bash", "-ec", commands, cwd=tmp_path)
    assert "restores: from simulator_state" in done.stdout

    study = tmp_path / "study"
    metrics = json.loads((study / "data/report/metrics.json").read_text())
    demonstrator = pd.read_parquet(tmp_path / "demos").groupby("episode_id").last()["success"]
    assert metrics["graft"]["success_rate"] > demonstrator.mean() + 0.1
    assert (study / "data/report/plots/entropy.png").exists()
    (study / "envs/courier.py").write_text(module.replace("-0.1", "-0.2"))
    stale = json.loads(run("dvc", "status", "--json", cwd=study).stdout)
    assert {"check", "augment@demos", "train@graft-0", "evaluate@graft-0"} <= stale.keys()
