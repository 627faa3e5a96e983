"""Exporting and curating tables with scenes, of which some fail."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import loaded, matrix

import demograft
from demograft import DemograftError
from demograft.trajectories.reader import Table
from demograft.trajectories.writer import write_table

FAILED = [0, 5]  # a branch and a scene


def judged(source, folder, failed):
    """A copy of a table, in which all but the `failed` episodes end in success."""
    table = Table(source)
    rows = table.read([name for name in table.columns if name != "success"])
    rows["success"] = (rows["terminated"] | rows["truncated"]) & ~np.isin(
        rows["episode_id"], failed
    )
    write_table(folder, [rows], table.metadata)
    return folder


@pytest.fixture(scope="module")
def made(tmp_path_factory, hopper):
    """Four branches and then three scenes."""
    folder, given = tmp_path_factory.mktemp("scenes"), {"policy": hopper / "policy", "noise": 0.3}
    options = {"scenes": 3, "horizon": 5, "stride": 1000, "workers": 1, **given}
    demograft.augment(hopper / "demos", out=folder / "both", rollouts=4, **options)
    demograft.augment(hopper / "demos", out=folder / "scenes", rollouts=0, **options)
    judged(folder / "both", folder / "judged", FAILED)
    return folder


@pytest.mark.parametrize("format", ["lerobot", "robomimic", "minari", "d4rl", "csv"])
def test_failures_are_left_out_and_a_label_is_the_teachers(format, made, tmp_path, caplog):
    rows, imitates = pd.read_parquet(made / "judged"), format in ("lerobot", "robomimic")
    assert rows.groupby("episode_id")["source_step"].first().isna().tolist() == [0] * 4 + [1] * 3
    kept = rows[~rows["episode_id"].isin(FAILED if imitates else FAILED[1:])]
    demograft.export(made / "judged", format=format, out=tmp_path / "out")
    assert ("2 failed episodes" if imitates else "1 failed scene,") in caplog.text
    demograft.export(made / "judged", format=format, out=tmp_path / "all", keep_failed=True)
    action, beside = ("teacher_action", "action") if imitates else ("action", "teacher_action")
    for name, due in (("out", kept), ("all", rows)):
        found = loaded(tmp_path / name, tmp_path / "table", None, shift_actions=0)
        np.testing.assert_array_equal(matrix(found["observation"]), matrix(due["observation"]))
        np.testing.assert_array_equal(matrix(found["action"]), matrix(due[action]))
    key = "infos/" * (format in ("minari", "d4rl")) + ("executed_action" if imitates else beside)
    found = loaded(
        tmp_path / "out", tmp_path / "table", None, keys={"action": key}, shift_actions=0
    )
    np.testing.assert_array_equal(matrix(found["action"]), matrix(kept[beside]))


def test_an_export_of_only_failures_is_refused(made, tmp_path):
    judged(made / "scenes", tmp_path / "table", range(3))
    for format in ("lerobot", "csv"):
        with pytest.raises(DemograftError, match=r"none of its 3 \w+ ends in success"):
            demograft.export(tmp_path / "table", format=format, out=tmp_path / "out")


def test_the_state_hides_the_rest_from_lerobot_and_robomimic_has_the_states(made, tmp_path):
    rows = pd.read_parquet(made / "both")
    demograft.export(made / "both", format="lerobot", out=tmp_path / "lerobot", state=[4, 1])
    features = json.loads((tmp_path / "lerobot/meta/info.json").read_text())["features"]
    inputs = {k: v["shape"] for k, v in features.items() if k.startswith(("observation", "action"))}
    assert inputs == {"observation.state": [2], "observation.environment_state": [2], "action": [3]}
    demograft.export(made / "both", format="robomimic", out=tmp_path / "robomimic")
    with h5py.File(tmp_path / "robomimic") as file:
        states = np.vstack([file[f"data/demo_{number}/states"] for number in range(7)])
    due = np.hstack([matrix(rows["qpos"]), matrix(rows["qvel"])])
    np.testing.assert_array_equal(states[:, 1:], due)


def test_what_needs_branches_takes_them_or_refuses(made, hopper, tmp_path, caplog):
    demograft.export(made / "both", format="npz-per-state", out=tmp_path / "npz")
    assert len(list((tmp_path / "npz").glob("all_teacher_actions_*"))) == 1
    assert "Left out: 3 scenes" in caplog.text
    demograft.score(hopper / "demos", augmentations=made / "both", out=tmp_path / "scores")
    with pytest.raises(DemograftError, match="has only scenes"):
        demograft.export(made / "scenes", format="npz-per-state", out=tmp_path / "no")
    with pytest.raises(DemograftError, match="has only scenes"):
        demograft.score(hopper / "demos", augmentations=made / "scenes", out=tmp_path / "no")
    with pytest.raises(DemograftError, match="holds rollouts, not demonstrations"):
        demograft.select(made / "scenes", out=tmp_path / "no")
    listed = demograft.episodes(made / "judged")
    assert [each["episode_id"] for each in listed if not each["success"]] == FAILED
