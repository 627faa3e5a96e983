"""What a file recorded is never lost, and no row or episode is changed on a guess."""

import h5py
import numpy as np
import pandas as pd
import pytest
import writers
from helpers import flat, loaded, make_episodes, matrix, warnings_of
from hypothesis import given, settings
from hypothesis import strategies as st
from loggers import LIMITS, assert_holds, joined, play

import demograft
from demograft import DemograftError
from demograft.trajectories.reader import Table

CHEETAH = "HalfCheetah-v5"
JOINTS = ["pan", "lift", "elbow", "wrist"]


def reach(seed, rows=60, rest=0, back=False):
    """A four-joint arm that moves smoothly from its home to a goal, and perhaps home again."""
    rng = np.random.default_rng(seed)
    home, goal = np.array([0.2, -0.7, 0.9, 0.1]), np.array([1, 0.3, -0.2, 0.8])
    progress = (1 - np.cos(np.linspace(0, np.pi * (1 + back), rows + 1)))[:, None] / 2
    path = home + (goal + rng.normal(0, 0.1, 4) - home) * progress ** rng.uniform(1, 1.5, 4)
    path = np.vstack([path, np.tile(path[-1], (rest, 1))]) + (not back) * rng.normal(0, 0.01, 4)
    return {"obs": path[:-1], "action": path[1:], "next_obs": path[1:]}


def numbered(episodes, *without, numbers=None):
    rows = {name: values for name, values in joined(episodes).items() if name not in without}
    sizes = [len(each["obs"]) for each in episodes]
    return rows | {"episode": np.repeat(numbers or range(len(sizes)), sizes)}


def lengths(rows, folder, env=None, **options):
    table = loaded(writers.npz(folder / "file", **rows), folder / "out", env, **options)
    return list(table.groupby("episode_id").size())


@st.composite
def sound_episodes(draw):
    """Episodes with what the repairs once took for a logger's fault."""
    seeds = draw(st.lists(st.integers(0, 99), min_size=1, max_size=4))
    habits = draw(
        st.sets(st.sampled_from(["rests", "origin", "wraps", "stops", "returns", "pops"]))
    )
    episodes = []
    for seed in seeds:
        episode = reach(seed, 30 + seed % 20, 7 * ("rests" in habits), "returns" in habits)
        seen = np.vstack([episode["obs"], episode["next_obs"][-1:]])
        action = np.diff(seen, axis=0)
        if "origin" in habits:
            seen -= seen[-1]
        if "wraps" in habits:
            seen[:, 0] = (8 * seen[:, 0] + np.pi) % (2 * np.pi) - np.pi
        if "pops" in habits:
            seen[0, 3] += 5
        if "stops" in habits:
            action[-1] = 0
        last = np.arange(len(action)) == len(action) - 1
        reward = draw(st.sampled_from([last, last - 1.0, seen[1:, 1]]))
        episodes.append(
            {"observations": seen[:-1], "actions": action, "next_observations": seen[1:]}
            | {"rewards": 1.0 * reward, "terminals": last & (seed % 2 == 0)}
            | {"timeouts": last & (seed % 2 == 1)}
        )
    return episodes


@given(episodes=sound_episodes(), with_next=st.booleans(), with_names=st.booleans())
def test_load_and_export_keep_every_value_of_a_sound_file(
    tmp_path_factory, episodes, with_next, with_names
):
    folder, rows = tmp_path_factory.mktemp("sound"), joined(episodes)
    if not with_next:
        del rows["next_observations"]
    sizes = [len(each["actions"]) for each in episodes]
    names = {"episode": np.repeat(range(len(sizes)), sizes)} if with_names else {}
    demograft.load(writers.hdf5(folder / "file", **rows, **names), out=folder / "table")
    demograft.export(folder / "table", format="d4rl", out=folder / "back")
    with h5py.File(folder / "back") as back:
        for name, values in rows.items():
            np.testing.assert_array_equal(back[name][:], np.float32(values), name)


@settings(max_examples=6)
@given(seed=st.integers(0, 999), scale=st.floats(1.2, 2))
def test_they_keep_them_where_learners_get_other_values(tmp_path_factory, seed, scale):
    folder, episodes = tmp_path_factory.mktemp("other"), make_episodes(CHEETAH, 2, 15, seed, scale)
    rows = flat(episodes)
    recorded = {"actions": rows["action"], "rewards": rows["reward"] + 3}
    table = loaded(writers.d4rl(episodes, folder / "file", **recorded), folder / "table", CHEETAH)
    assert table["reward_simulated"].all()
    assert np.abs(matrix(table["action"])).max() == 1
    demograft.export(folder / "table", format="d4rl", out=folder / "back")
    with h5py.File(folder / "back") as back:
        for name, values in (recorded | {"observations": rows["observation"]}).items():
            np.testing.assert_array_equal(back[name][:], np.float32(values), name)


def test_clipped_actions_and_other_rewards_stay_in_the_table_through_another_load(tmp_path):
    episodes = make_episodes(CHEETAH, 2, 20, scale=1.1)
    rows = flat(episodes)
    path = writers.d4rl(episodes, tmp_path / "file", rewards=rows["reward"] + 1)
    clipped = (np.abs(rows["action"]) > 1).any(axis=1)
    for source, out in ((path, "first"), (tmp_path / "first", "second")):
        table = loaded(source, tmp_path / out, CHEETAH)
        np.testing.assert_array_equal(table["recorded_action"].notna(), clipped)
        np.testing.assert_array_equal(matrix(table["recorded_action"]), rows["action"][clipped])
        np.testing.assert_array_equal(table["recorded_reward"], np.float32(rows["reward"] + 1))
    accepted = loaded(path, tmp_path / "accepted", CHEETAH, accept_mismatch=True)
    np.testing.assert_array_equal(accepted["reward"], np.float32(rows["reward"] + 1))
    assert not accepted["state_exact"].any()


def test_observations_wider_than_the_tasks_are_exported_whole(tmp_path):
    episodes = make_episodes("Ant-v4", 2, 12, use_contact_forces=True)
    rows = flat(episodes)
    path = writers.d4rl(episodes, tmp_path / "file", next_observations=rows["next_observation"])
    assert matrix(loaded(path, tmp_path / "table", "Ant-v4")["observation"]).shape[1] == 27
    demograft.export(tmp_path / "table", format="d4rl", out=tmp_path / "back")
    with h5py.File(tmp_path / "back") as back:
        for name in ("observation", "next_observation"):
            np.testing.assert_array_equal(back[f"{name}s"][:], np.float32(rows[name]))
    narrow = writers.d4rl(make_episodes("Ant-v4", 1, 12), tmp_path / "narrow")
    with pytest.raises(DemograftError, match="narrow: recorded 27 observation values"):
        loaded([path, narrow], tmp_path / "both", "Ant-v4")


def test_realigned_rewards_are_exported_as_the_file_had_them(tmp_path):
    episodes = make_episodes(CHEETAH, 2, 20)
    late = np.concatenate([np.append(0, each["reward"][:-1]) for each in episodes])
    table = loaded(
        writers.d4rl(episodes, tmp_path / "file", rewards=late), tmp_path / "out", CHEETAH
    )
    np.testing.assert_allclose(table["reward"], flat(episodes)["reward"], atol=1e-4)
    demograft.export(tmp_path / "out", format="csv", out=tmp_path / "back.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "back.csv")["reward"], late, atol=1e-6)


def test_a_prize_that_the_simulator_does_not_pay_is_not_shifted_away(tmp_path):
    rows = joined(play("CartPole-v1"))
    rewards = rows["rewards"] + 9 * (rows["terminals"] | rows["timeouts"])
    path = writers.npz(tmp_path / "file", **rows | {"rewards": rewards})
    report = demograft.audit(path, env="CartPole-v1")
    assert "realign_rewards" not in [each["name"] for each in report["files"][0]["repairs"]]


def test_an_offset_that_leaves_float32_no_digits_is_refused(tmp_path):
    rows = numbered([reach(0), reach(1)], "next_obs")
    with pytest.raises(DemograftError, match=r"value 2 of its observations is near 5\.4e\+06"):
        lengths(rows | {"obs": rows["obs"] + [0, 0, 5.4e6, 0]}, tmp_path)


def test_goals_that_change_and_motions_that_repeat_do_not_cast_doubt_on_marks(tmp_path):
    rows = joined([reach(seed) for seed in range(4)])
    goals = np.repeat(np.random.default_rng(0).normal(size=(12, 2)), 20, axis=0)
    changing = {"obs": np.hstack([rows["obs"], goals]), "action": rows["action"]}
    assert lengths(changing | {"terminals": np.arange(240) % 60 == 59}, tmp_path) == [60] * 4
    rows = joined([reach(0, back=True)] * 4)
    assert lengths(rows | {"done": np.arange(240) == 239}, tmp_path) == [240]


def test_a_time_out_in_mid_motion_ends_nothing(tmp_path):
    assert lengths(reach(0) | {"timeouts": np.isin(range(60), [39, 59])}, tmp_path) == [60]


def test_a_false_final_observation_is_kept_apart(tmp_path):
    rows = joined(play(CHEETAH))
    rows["next_obs"] = np.roll(rows["obs"], -1, axis=0)
    limit = {"max_episode_steps": LIMITS[CHEETAH]}
    table = loaded(
        writers.npz(tmp_path / "file", **rows), tmp_path / "out", CHEETAH, env_args=limit
    )
    assert_holds(table, play(CHEETAH))
    np.testing.assert_array_equal(
        matrix(table["recorded_final_observation"]), np.float32(rows["next_obs"][rows["timeouts"]])
    )


@pytest.mark.parametrize("clock", [None, "runs", "stops"])
def test_rows_at_rest_are_padding_only_if_the_clock_stops(clock, tmp_path):
    rows = numbered([reach(seed, rest=20) for seed in range(3)], "next_obs")
    time = np.tile(np.arange(80).clip(max=60 if clock == "stops" else None) / 30, 3)
    rows |= {"timestamp": time} if clock else {}
    assert lengths(rows, tmp_path) == [61 if clock == "stops" else 80] * 3


def test_copies_of_a_last_row_are_padding_where_a_replay_moves_on(tmp_path):
    episodes = [
        {k: v[: 20 + n] for k, v in each.items()} for n, each in enumerate(play("Pendulum-v1"))
    ]
    arrays = {
        name: [np.pad(each[name], [(0, 30 - len(each[name])), (0, 0)], "edge") for each in episodes]
        for name in ("obs", "actions")
    }
    assert lengths(arrays, tmp_path, "Pendulum-v1") == list(range(20, 28))


def test_episodes_that_begin_where_the_last_ended_keep_their_ends(tmp_path):
    rows = joined([reach(seed, back=True) for seed in range(4)])
    assert lengths(rows | {"done": np.arange(240) % 60 == 59}, tmp_path) == [60] * 4


def test_the_reward_of_a_last_row_is_not_dropped_with_it(tmp_path):
    rows, step = joined([reach(seed) for seed in range(3)]), np.arange(180) % 60
    marks = {"is_first": step == 0, "is_last": step == 59, "reward": step == 59}
    assert lengths({"obs": rows["obs"], "action": rows["action"], **marks}, tmp_path) == [60] * 3


@pytest.mark.parametrize("marks", [{}, {"episode": np.zeros(240)}])
@pytest.mark.parametrize("back", [False, True])
def test_takes_in_one_stream_are_told_apart_or_refused(marks, back, tmp_path):
    rows = joined([reach(seed, back=back) for seed in range(4)])
    rows = {"obs": rows["obs"], "action": rows["action"], **marks}
    if bool(marks) == back:  # a clear jump ends an episode, and a marked episode may come home
        assert lengths(rows, tmp_path) == ([240] if back else [60] * 4)
        return
    with pytest.raises(DemograftError, match=r"start again at row 6\d, row 12\d, row 18\d"):
        lengths(rows, tmp_path)
    assert lengths(rows, tmp_path, accept_mismatch=True) == [240]


def test_ends_that_only_a_simulator_can_find_stop_load_without_one(tmp_path):
    rows = flat(make_episodes(CHEETAH, 10, 100))
    rows = {name: rows[name] for name in ("observation", "action", "reward")}
    with pytest.raises(DemograftError, match=r"does not mark where its episodes end.*--env"):
        lengths(rows, tmp_path)
    assert lengths(rows, tmp_path, CHEETAH) == [100] * 10


def test_a_long_stream_with_no_marks_is_not_taken_for_one_episode(tmp_path):
    short, long = ({k: reach(0, size)[k] for k in ("obs", "action")} for size in (1000, 1001))
    assert lengths(short, tmp_path) == [1000]
    with pytest.raises(DemograftError, match="1,001 rows may be several"):
        lengths(long, tmp_path)


def test_a_robot_that_mostly_rests_is_not_taken_for_repeated_rows(tmp_path):
    rows = reach(0, rest=100)
    assert lengths({name: rows[name] for name in ("obs", "action")}, tmp_path) == [160]


def test_timestamps_end_episodes_show_gaps_and_give_the_frame_rate(tmp_path):
    rows = joined([reach(seed, back=True) for seed in range(3)])
    time = np.tile(np.arange(60) / 20, 3) + np.random.default_rng(0).uniform(0, 0.004, 180)
    rows = {"obs": rows["obs"], "action": rows["action"], "timestamp": time}
    kept = {name: np.delete(values, range(80, 90), axis=0) for name, values in rows.items()}
    report = demograft.load(writers.npz(tmp_path / "file", **kept), out=tmp_path / "out")
    assert "Gaps in the timestamps, where rows may be missing: 1." in warnings_of(report)
    table = pd.read_parquet(tmp_path / "out")
    assert list(table.groupby("episode_id").size()) == [60, 50, 60]
    np.testing.assert_array_equal(table["timestamp"], kept["timestamp"])
    assert Table(tmp_path / "out").metadata.origin["fps"] == 20


def test_actions_that_copy_the_observations_are_named(tmp_path):
    rows = numbered([reach(0), reach(1)], "next_obs")
    assert not warnings_of(demograft.audit(writers.npz(tmp_path / "sound", **rows)))
    copied = writers.npz(tmp_path / "copied", **rows | {"action": rows["obs"][:, 1:]})
    assert "Every action equals" in warnings_of(demograft.audit(copied))


def test_a_files_own_episode_numbers_are_the_ids(tmp_path):
    episodes = [reach(seed) for seed in range(4)]
    path = writers.npz(tmp_path / "holes", **numbered(episodes, numbers=[1, 2, 4, 7]))
    assert list(loaded(path, tmp_path / "out", None)["episode_id"].unique()) == [1, 2, 4, 7]
    demograft.select(tmp_path / "out", drop=[4], out=tmp_path / "kept")
    assert set(pd.read_parquet(tmp_path / "kept")["source_episode"]) == {"1", "2", "7"}

    path = writers.npz(tmp_path / "unsorted", **numbered(episodes, numbers=[2, 0, 3, 1]))
    loaded(path, tmp_path / "out", None)
    with pytest.raises(DemograftError, match="as id:2 or name:2"):
        demograft.select(tmp_path / "out", drop=[2], out=tmp_path / "kept")
    for drop, left in (("id:2", "012"), ("name:2", "013")):
        demograft.select(tmp_path / "out", drop=[drop], out=tmp_path / "kept")
        assert set(pd.read_parquet(tmp_path / "kept")["source_episode"]) == set(left)


def arm_folder(path, names=JOINTS, order=slice(None), scale=1, fps=30, seed=0):
    """A LeRobot folder of two episodes."""
    rows = numbered([reach(seed), reach(seed + 1)])
    frame = pd.DataFrame({"episode_index": rows["episode"], "frame_index": np.arange(120) % 60})
    features = {name: {"dtype": "int64", "shape": [1]} for name in frame}
    for feature, role in (("observation.state", "obs"), ("action", "action")):
        frame[feature] = list(np.float32(rows[role] * scale)[:, order])
        features[feature] = {
            "dtype": "float32",
            "shape": [4],
            "names": np.array(names)[order].tolist(),
        }
    for folder in ("data/chunk-000", "meta"):
        (path / folder).mkdir(parents=True)
    frame.to_parquet(path / "data/chunk-000/file-000.parquet")
    pd.Series({"codebase_version": "v3.0", "fps": fps, "features": features}).to_json(
        path / "meta/info.json"
    )
    return path


def test_merged_files_are_aligned_by_the_names_of_their_values(tmp_path):
    first = arm_folder(tmp_path / "first")
    plain = loaded([first, arm_folder(tmp_path / "plain", seed=5)], tmp_path / "due", None)
    shuffled = arm_folder(tmp_path / "other", [*map(str.upper, JOINTS)], [2, 0, 3, 1], seed=5)
    table = loaded([first, shuffled], tmp_path / "out", None)
    for name in ("observation", "action"):
        np.testing.assert_array_equal(matrix(table[name]), matrix(plain[name]))
    assert Table(tmp_path / "out").task == Table(tmp_path / "due").task
    assert Table(tmp_path / "out").metadata.origin["value_names"]["action"] == JOINTS


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"names": [*JOINTS[:3], "gripper"]}, "has the values .*'gripper'"),
        ({"scale": 180 / np.pi}, r"[56]\d\.?\d? times as large"),
        ({"scale": 0.001}, "their units differ"),
        ({"scale": np.array([1, 1, 1, 100])}, "100 times as large"),
        ({"fps": 10}, "has 10 frames a second"),
    ],
)
def test_files_whose_columns_mean_other_things_are_not_merged(other, cause, tmp_path):
    files = [arm_folder(tmp_path / "first"), arm_folder(tmp_path / "second", seed=5, **other)]
    with pytest.raises(DemograftError, match=f"second: .*{cause}"):
        loaded(files, tmp_path / "out", None)
    assert len(loaded(files, tmp_path / "out", None, accept_mismatch=True)) == 240


def test_the_files_of_a_folder_are_held_to_the_same_units(tmp_path):
    (folder := tmp_path / "takes").mkdir()
    for seed in range(3):
        np.savez(folder / f"take_{seed}.npz", **reach(seed))
    assert len(loaded(folder, tmp_path / "out", None)) == 180
    np.savez(folder / "take_3.npz", **{k: np.degrees(v) for k, v in reach(3).items()})
    with pytest.raises(DemograftError, match=r"take_3.*: .*their units differ"):
        loaded(folder, tmp_path / "out", None)
