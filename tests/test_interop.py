"""What other libraries get from a table."""

import numpy as np
import pandas as pd
import pytest
import writers
from helpers import flat, matrix

import demograft
from demograft import DemograftError


def test_transitions_are_the_steps_that_gymnasium_took(hopper_episodes, tmp_path):
    file = writers.d4rl(hopper_episodes, tmp_path / "file.hdf5")
    demograft.load(file, env="Hopper-v5", out=tmp_path / "demos")
    found, true = demograft.transitions(tmp_path / "demos"), flat(hopper_episodes)
    for name in ("observation", "action", "reward", "next_observation"):
        assert found[f"{name}s"].dtype == np.float32
        np.testing.assert_allclose(found[f"{name}s"], true[name], atol=1e-4)
    np.testing.assert_array_equal(found["terminals"], true["terminated"])
    np.testing.assert_array_equal(found["timeouts"], true["truncated"])
    np.testing.assert_array_equal(found["weights"], np.ones(len(true["reward"])))


def test_weights_hold_repeats_and_confidence(hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    order = np.random.default_rng(0).integers(60, size=200)
    np.save(tmp_path / "rows.npy", np.hstack([rows["observation"], rows["action"]])[order])
    demograft.load(tmp_path / "rows.npy", env="Hopper-v5", out=tmp_path / "demos")
    table = pd.read_parquet(tmp_path / "demos")
    assert demograft.transitions(tmp_path / "demos")["weights"].sum() == 200
    scores = table[["episode_id", "step"]].assign(confidence=np.linspace(0, 1, len(table)))
    scores[::-1].to_parquet(tmp_path / "scores")
    weights = demograft.transitions(tmp_path / "demos", tmp_path / "scores")["weights"]
    np.testing.assert_allclose(weights, table["count"] * scores["confidence"], rtol=1e-6)


def test_a_rollout_weighs_as_the_row_that_it_branches_from(hopper, maze):
    rollouts, scores = pd.read_parquet(hopper / "rollouts"), pd.read_parquet(hopper / "scores")
    sources = pd.MultiIndex.from_frame(rollouts[["source_episode_id", "source_step"]])
    expected = scores.set_index(["episode_id", "step"])["confidence"].reindex(sources)
    found = demograft.transitions(hopper / "rollouts", scores=hopper / "scores")
    np.testing.assert_array_equal(found["weights"], expected)
    with pytest.raises(DemograftError, match="does not score the demonstrations"):
        demograft.transitions(hopper / "rollouts", scores=maze / "scores")


def test_a_policy_is_not_evaluated_on_the_resets_that_were_recorded(hopper, tmp_path):
    demograft.evaluate(hopper / "policy", env="Hopper-v5", episodes=4, out=tmp_path / "episodes")
    recorded, evaluated = (
        {*map(tuple, matrix(pd.read_parquet(each).query("step == 0")["observation"]))}
        for each in (hopper / "demos", tmp_path / "episodes")
    )
    assert len(recorded | evaluated) == 8
