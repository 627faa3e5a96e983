"""The known answers for the public files."""

import json
import pickle
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import loaded, matrix, random_policy

import demograft
from demograft import DemograftError
from demograft.simulation.tasks import make_task

pytestmark = pytest.mark.slow


def audited(files, out, env, **options):
    """The table, and the audit that `load` makes on the way."""
    report = demograft.load(files, env=env, out=out, **options)
    return pd.read_parquet(out), report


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
    table, report = audited(
        file, tmp_path / "out", env, confidence=file.with_stem(f"{file.stem}_conf")
    )
    assert [
        report[key] for key in ("rows", "distinct_rows", "out_of_bounds_rows", "clipped_rows")
    ] == counts
    assert (report["ordering"], report["action_shift"]) == ("unordered", 0)
    assert [table["count"].sum(), len(table)] == counts[:2]
    good = table.query("confidence > 0.5")
    assert 1000 * np.average(good["reward"], weights=good["count"]) == pytest.approx(best, abs=1)


def test_vild_expert(public, tmp_path):
    file, env = public / "vild/HalfCheetah-v2_TRAJ-N10000_normal0.00.h5", "HalfCheetah-v5"
    table, report = audited(file, tmp_path / "out", env, shift_actions=1)
    assert (report["episodes"], report["ordering"], report["action_shift"]) == (
        10,
        "consecutive",
        1,
    )
    with pytest.raises(DemograftError, match="--shift-actions 1"):
        loaded(file, tmp_path / "refused", env)
    assert np.mean(returns(table)) == pytest.approx(4_129, abs=1)
    assert demograft.audit(tmp_path / "out", env=env)["action_shift"] == 0


def test_vild_noisy(public, tmp_path):
    files = sorted(public.glob("vild/*N1000_*"))
    table, report = audited(files, tmp_path / "out", "HalfCheetah-v5")
    assert returns(table) == pytest.approx([4_020, 1_853, 1_090, 568, -46, -178], abs=1)
    assert (table["terminated"].sum(), table["truncated"].sum()) == (0, 6)
    assert report["replay_error"] < 0.03


@pytest.mark.parametrize(
    ("name", "expected", "better"),
    [("HalfCheetah", [4_068, 4_002], None), ("Walker2d", [5_329, 5_437], "Walker2d-v4")],
)
def test_cs285(public, tmp_path, name, expected, better):
    file, env = public / f"cs285/expert_data_{name}-v4.pkl", f"{name}-v4"
    table, report = audited(file, tmp_path / "out", env)
    assert returns(table) == pytest.approx(expected, abs=1)
    assert (table["terminated"].sum(), table["truncated"].sum()) == (0, 2)
    assert report["replay_error"] < 1e-11
    assert report["better_env"] == demograft.audit(file, env=f"{name}-v5")["better_env"] == better


@pytest.mark.parametrize(
    ("name", "env", "lengths", "expected"),
    [
        ("hopper", "Hopper-v5", [470, 441], [1_465, 1_413]),
        ("ant", "Ant-v5", [1000] * 2, [3_972, 3_565]),
    ],
)
def test_d4rl_locomotion(public, tmp_path, name, env, lengths, expected):
    table = loaded(public / f"d4rl/{name}_medium-v2.hdf5", tmp_path / "out", env)
    assert list(table.groupby("episode_id").size()) == lengths
    assert returns(table) == pytest.approx(expected, abs=1)
    assert table["terminated"].sum() == (2 if name == "hopper" else 0)
    assert table["state_exact"].all()


def test_the_ant_of_the_mazes_is_of_other_physics(public, tmp_path):
    file = public / "d4rl/antmaze-umaze-v0.hdf5"
    arguments = {
        "exclude_current_positions_from_observation": False,
        "include_cfrc_ext_in_observation": False,
    }
    with pytest.raises(DemograftError, match=r"other physics.*--accept-mismatch"):
        loaded(file, tmp_path / "out", "Ant-v5", env_args=arguments)


def first_successes(report):
    episodes = report["files"][0]["episode_reports"]
    return {each["episode"]: each["success_step"] for each in episodes if each["success"]}


def test_the_door_of_dapg_and_of_minari(public, tmp_path):
    env, pickled = "AdroitHandDoorSparse-v1", public / "dapg/door-v0_demos.pickle"
    episodes = pickle.loads(pickled.read_bytes())
    scenes = np.array([each["init_state_dict"]["door_body_pos"] for each in episodes])
    lengths = [len(each["actions"]) for each in episodes]
    assert (len(lengths), sum(lengths)) == (25, 6_729)
    # Without the options of its resets, the Minari set has only its observations to go by. It holds
    # the same episodes, so a few will do.
    some = [0, 7, 8, 16]
    minari = shutil.copytree(public / "minari/D4RL/door/human-v2", tmp_path / "minari")
    (main := minari / "data/main_data.hdf5").chmod(0o644)
    (about := minari / "data/metadata.json").chmod(0o644)
    about.write_text(json.dumps(json.loads(about.read_text()) | {"total_episodes": len(some)}))
    with h5py.File(main, "a") as file:
        for number in range(25):
            file[name := f"episode_{number}"].attrs.clear()
            if number in some:
                file.move(name, f"episode_{some.index(number)}")
            else:
                del file[name]
    due = {8: 187, 11: 165, 16: 210, 18: 196, 22: 183, 23: 178, 24: 165}
    place = next(each.place for each in make_task(env).state_parts if "frame" in each.name)
    for source, numbers in ((pickled, range(25)), (minari, some)):
        table, report = audited(source, tmp_path / "demos", env)
        found = {numbers[k]: v for k, v in first_successes(report).items() if k not in (10, 19)}
        assert found == pytest.approx({k: v for k, v in due.items() if k in numbers}, abs=4)
        assert list(table.groupby("episode_id").size()) == [lengths[k] for k in numbers]
        assert table["state_exact"].all()
        np.testing.assert_allclose(table["reward"], np.where(table["success"], 10, -0.1), rtol=1e-6)
        firsts = matrix(table.query("step == 0")["simulator_state"])
        np.testing.assert_allclose(firsts[:, place], scenes[numbers], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "task", "lengths", "successes"),
    [
        ("door-human-v0", "Door", [300], {}),
        ("door-human-v1", "Door", [300, 300], {}),
        ("relocate-expert-v1", "Relocate", [200, 200], {0: 62, 1: 50}),
        ("hammer-human-v1", "Hammer", [537, 399], {}),
    ],
)
def test_d4rl_adroit(public, tmp_path, name, task, lengths, successes):
    env, demos = f"AdroitHand{task}Sparse-v1", tmp_path / "demos"
    assert (
        first_successes(demograft.load(public / f"d4rl/{name}.hdf5", env=env, out=demos))
        == successes
    )
    table = pd.read_parquet(demos)
    assert list(table.groupby("episode_id").size()) == lengths
    assert set(table["reward"]) <= {np.float32(-0.1), 10}
    policy, out = random_policy(env, tmp_path / "policy"), tmp_path / "rollouts"
    demograft.augment(demos, policy=policy, out=out, rollouts=1, horizon=1, stride=37, workers=1)
    branches = pd.read_parquet(out).query("source_step < 199")
    following = table.loc[branches["source_row"] + 1, "observation"]
    np.testing.assert_allclose(matrix(branches["final_observation"]), matrix(following), atol=1e-4)


def test_the_pen_whose_replays_drift_keeps_its_own_values(public, tmp_path):
    source = public / "d4rl/pen-human-v1.hdf5"
    table = loaded(source, tmp_path / "demos", "AdroitHandPen-v1")
    assert returns(table) == pytest.approx([377, 9_849], abs=1)
    assert table["success"][~table["state_exact"]].isna().all()
    demograft.export(tmp_path / "demos", format="d4rl", out=tmp_path / "back")
    with h5py.File(source) as before, h5py.File(tmp_path / "back") as after:
        for name in ("observations", "actions", "rewards"):
            np.testing.assert_array_equal(after[name][:], before[name][:])


def require_whole_episodes(table, episodes, rows):
    assert (table["episode_id"].nunique(), len(table)) == (episodes, rows)
    assert (table["terminated"].sum(), table["truncated"].sum()) == (0, episodes)
    assert table["final_observation"].notna().sum() == episodes


def test_the_flat_pendulum(public, tmp_path):
    """All of it is read, and its last episodes are simulated."""
    report = demograft.audit(file := public / "flat_hdf5/pendulum_v1.1.0.h5")
    assert (report["episodes"], report["rows"]) == (500, 99_500)
    with h5py.File(file) as whole, h5py.File(tmp_path / "end.h5", "w") as end:
        for name, values in whole.items():
            end[name] = values[-3_980:] if values.shape else values[()]
    require_whole_episodes(loaded(tmp_path / "end.h5", tmp_path / "out", "Pendulum-v1"), 20, 3_980)


def test_the_pendulum_of_imitation_is_cloned(public, tmp_path):
    table = loaded(public / "imitation/pendulum_final.npz", tmp_path / "out", "Pendulum-v1")
    require_whole_episodes(table, 56, 11_200)
    demograft.train("bc", demos=tmp_path / "out", out=tmp_path / "bc", steps=1000, curve_points=0)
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
