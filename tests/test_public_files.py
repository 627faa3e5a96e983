"""The known answers for the public files."""

import numpy as np
import pytest
from helpers import loaded, random_policy

import demograft
from demograft import DemograftError


def returns(table):
    return table.groupby("episode_id")["reward"].sum().tolist()


@pytest.mark.parametrize(
    ("name", "counts", "best"),
    [
        ("Swimmer", [11_000, 3_981, 8_300, 0], 338),
        ("Hopper", [11_014, 3_981, 7_800, 605], 3_297),
        ("Walker2d", [14_079, 4_487, 13_264, 9_459], 4_026),
    ],
)
def test_2iwil(public, tmp_path, name, counts, best):
    file, env = public / f"2iwil/{name}-v2_mixture.npy", f"{name}-v5"
    report = demograft.audit(file, env=env)
    assert [
        report[key] for key in ("rows", "distinct_rows", "out_of_bounds_rows", "clipped_rows")
    ] == counts
    assert (report["ordering"], report["action_shift"]) == ("unordered", 0)
    table = loaded(file, tmp_path / "out", env, confidence=file.with_stem(f"{file.stem}_conf"))
    assert [table["count"].sum(), len(table)] == counts[:2]
    good = table.query("confidence > 0.5")
    assert 1000 * np.average(good["reward"], weights=good["count"]) == pytest.approx(best, abs=1)


def test_vild_expert(public, tmp_path):
    file, env = public / "vild/HalfCheetah-v2_TRAJ-N10000_normal0.00.h5", "HalfCheetah-v5"
    report = demograft.audit(file, env=env)
    assert (report["episodes"], report["ordering"], report["action_shift"]) == (
        10,
        "consecutive",
        1,
    )
    with pytest.raises(DemograftError, match="--shift-actions 1"):
        loaded(file, tmp_path / "out", env)
    assert np.mean(returns(loaded(file, tmp_path / "out", env, shift_actions=1))) == pytest.approx(
        4_129, abs=1
    )
    assert demograft.audit(tmp_path / "out", env=env)["action_shift"] == 0


def test_vild_noisy(public, tmp_path):
    files = sorted(public.glob("vild/*N1000_*"))
    table = loaded(files, tmp_path / "out", "HalfCheetah-v5")
    assert returns(table) == pytest.approx([4_020, 1_853, 1_090, 568, -46, -178], abs=1)
    assert (table["terminated"].sum(), table["truncated"].sum()) == (0, 6)
    assert demograft.audit(files, env="HalfCheetah-v5")["replay_error"] < 0.03


@pytest.mark.parametrize(
    ("name", "expected", "better"),
    [("HalfCheetah", [4_068, 4_002], None), ("Walker2d", [5_329, 5_437], "Walker2d-v4")],
)
def test_cs285(public, tmp_path, name, expected, better):
    file, env = public / f"cs285/expert_data_{name}-v4.pkl", f"{name}-v4"
    table, report = loaded(file, tmp_path / "out", env), demograft.audit(file, env=env)
    assert returns(table) == pytest.approx(expected, abs=1)
    assert (table["terminated"].sum(), table["truncated"].sum()) == (0, 2)
    assert report["replay_error"] < 1e-11
    assert report["better_env"] == demograft.audit(file, env=f"{name}-v5")["better_env"] == better


def test_minari_door_clones_and_does_not_augment(public, tmp_path):
    env, demos = "AdroitHandDoor-v1", tmp_path / "demos"
    table = loaded(public / "minari/D4RL/door/human-v2", demos, env)
    assert (table["episode_id"].nunique(), len(table)) == (25, 6_729)
    curve = demograft.train(
        "bc", env=env, demos=demos, out=tmp_path / "bc", steps=200, curve_points=2
    )["curve"]
    assert curve[1]["loss"] < curve[0]["loss"]
    with pytest.raises(DemograftError, match="no qpos and qvel to restore AdroitHandDoor-v1"):
        demograft.augment(demos, policy=tmp_path / "bc", out=tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "episodes", "rows", "finals"),
    [
        ("imitation/pendulum_final.npz", 56, 11_200, 56),
        ("flat_hdf5/pendulum_v1.1.0.h5", 500, 99_500, 0),
    ],
)
def test_pendulum(public, tmp_path, name, episodes, rows, finals):
    table = loaded(public / name, tmp_path / "out", "Pendulum-v1")
    assert (table["episode_id"].nunique(), len(table)) == (episodes, rows)
    assert (table["terminated"].sum(), table["truncated"].sum()) == (0, episodes)
    assert table["final_observation"].notna().sum() == finals
    demograft.train(
        "bc", env="Pendulum-v1", demos=tmp_path / "out", out=tmp_path / "bc", steps=1000
    )
    policies = (tmp_path / "bc", random_policy("Pendulum-v1", tmp_path / "random"))
    cloned, random = (
        demograft.evaluate(each, env="Pendulum-v1")["mean_return"] for each in policies
    )
    assert cloned > random + 500


@pytest.mark.parametrize(
    ("name", "env", "expected"),
    [
        ("spinup_ppo_swimmer", "Swimmer-v5", 107),
        ("spinup_ppo_swimmer/pyt_save/model.pt", "Swimmer-v5", 107),
        ("sb3_ppo_hopper/model.zip", "Hopper-v5", 2_439),
        ("sb3_sac_swimmer", "Swimmer-v5", 335),
    ],
)
def test_imported_policies(public, tmp_path, name, env, expected):
    demograft.import_policy(public / "policies" / name, env=env, out=tmp_path / "policy")
    assert demograft.evaluate(tmp_path / "policy", env=env, episodes=10)[
        "mean_return"
    ] == pytest.approx(expected, rel=0.03)
    policy = demograft.load_policy(tmp_path / "policy")
    observations = np.tile(policy.weights["observation_mean"], (200, 1))
    assert policy.predict(observations, deterministic=False)[0].std(axis=0).max() > 0.01
