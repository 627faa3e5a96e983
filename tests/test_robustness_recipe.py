"""The robustness recipe, cut down to seconds, through DVC."""

import json

import pandas as pd
import pytest
from helpers import edit_params

import demograft


@pytest.mark.slow
def test_variants_hooks_contexts_and_a_missing_gl_reach_the_report(tmp_path, monkeypatch):
    def shorten(params):
        params["env_args"]["max_episode_steps"] = 10
        params["variants"]["heavy"] = [{"mass": 2}]
        params["evaluate"].update(episodes=2, variants=["training", "heavy"])
        params["experiments"]["saccm"].update(steps=640, update_ratio=0.1, curve_points=0)
        del params["experiments"]["sac"]

    demograft.init(tmp_path, recipe="robustness")
    edit_params(tmp_path, shorten)
    monkeypatch.setenv("MUJOCO_GL", "disable")
    demograft.run(tmp_path)
    variants = pd.read_parquet(tmp_path / "data/evaluations/saccm-0/_variants.parquet")
    due = variants.groupby("variant_set")["mean_return"].mean().round(2).to_dict()
    metrics = json.loads((tmp_path / "data/report/metrics.json").read_text())
    assert metrics["saccm"]["variant_returns"] == due
    demograft.compare([tmp_path], out=tmp_path / "all")
    assert pd.read_csv(tmp_path / "all/table.csv")["variant_returns.heavy"].item() == due["heavy"]
    assert "saccm, on heavy" in (tmp_path / "all/table.md").read_text()
    plots = {each.stem for each in (tmp_path / "data/report/plots").glob("*.png")}
    assert plots == {"comparison", "scenes_1", "variants", "labels", "contexts"}
    assert "apt install libosmesa6" in (tmp_path / "data/report/index.html").read_text()

    (tmp_path / "data/evaluations/_videos/saccm/video.mp4").write_bytes(b"film")
    demograft.report(tmp_path)
    assert "data:video/mp4;base64,ZmlsbQ==" in (tmp_path / "data/report/index.html").read_text()
