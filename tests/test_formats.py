"""One suite for every format. No file has a suffix: the reader is chosen from the contents."""

import re
from itertools import cycle

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import writers
from helpers import contents, flat, loaded, make_episodes, matrix
from hypothesis import given, settings
from hypothesis import strategies as st

import demograft
from demograft import DemograftError

every_format = pytest.mark.parametrize("write", writers.WRITERS)


def assert_holds(table, episodes):
    rows = flat(episodes)
    np.testing.assert_array_equal(table["episode_id"], rows["episode"])
    np.testing.assert_array_equal(table["step"], table.groupby("episode_id").cumcount())
    np.testing.assert_array_equal(matrix(table["observation"]), np.float32(rows["observation"]))
    np.testing.assert_array_equal(matrix(table["action"]), rows["action"])
    np.testing.assert_array_equal(table["reward"], np.float32(rows["reward"]))
    for flag in ("terminated", "truncated"):
        np.testing.assert_array_equal(table[flag], rows[flag])
    ends = rows["terminated"] | rows["truncated"]
    np.testing.assert_array_equal(table["final_observation"].notna(), ends)
    np.testing.assert_allclose(
        matrix(table["final_observation"]), rows["next_observation"][ends], atol=1e-3
    )
    np.testing.assert_allclose(matrix(table["qvel"]), rows["qvel"], atol=1e-6)


@every_format
@settings(max_examples=3)
@given(seed=st.integers(0, 1000), count=st.integers(2, 12), steps=st.integers(2, 30))
@pytest.mark.slow
def test_episodes_survive_the_format(write, tmp_path_factory, seed, count, steps):
    folder, episodes = (
        tmp_path_factory.mktemp("format"),
        make_episodes("Hopper-v5", count, steps, seed, 0.5),
    )
    episodes += make_episodes("Hopper-v5", 1, 1, seed + 50)
    assert_holds(loaded(write(episodes, folder / "file"), folder / "out"), episodes)


@every_format
def test_a_file_cut_short_or_emptied_is_refused(write, hopper_episodes, tmp_path):
    path, root = write(hopper_episodes, tmp_path / "file"), tmp_path / "file"
    largest = max(
        [root, *root.rglob("*")],
        key=lambda each: each.is_file() and each.suffix != ".json" and each.stat().st_size,
    )
    whole = largest.read_bytes()
    # Text cut at the end of a line is a sound, shorter file; this cut falls early in one.
    for size in (whole.rfind(b"\n", 0, len(whole) // 3) + 30, 0):
        largest.write_bytes(whole[:size])
        with pytest.raises(DemograftError, match=f"^{re.escape(str(root))}"):
            writers.read(path)


def test_a_refused_file_leaves_the_earlier_output_whole(hopper_episodes, tmp_path):
    loaded(path := writers.d4rl(hopper_episodes, tmp_path / "file"), tmp_path / "out")
    before = contents(tmp_path / "out")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DemograftError, match="cut short"):
        loaded(path, tmp_path / "out")
    assert contents(tmp_path / "out") == before


@every_format
def test_another_tasks_file_is_refused(write, hopper_episodes, tmp_path):
    with pytest.raises(DemograftError, match=r"Hopper-v\d.*[Cc]heck --env"):
        loaded(write(hopper_episodes, tmp_path / "file"), tmp_path / "out", "Swimmer-v5")


@pytest.mark.parametrize(
    ("write", "role"), [*zip(writers.WRITERS[:-2], cycle(["observation", "action"]))]
)
def test_nan_stops_load_and_not_audit(write, role, hopper_episodes, tmp_path):
    episodes = [{name: values.copy() for name, values in each.items()} for each in hopper_episodes]
    episodes[0][role][4, 1] = np.nan
    path = write(episodes, tmp_path / "file")
    assert demograft.audit(path)["unusable_rows"] == 1
    with pytest.raises(DemograftError, match=rf"(row 4|line \d)\b.* has an {role} that is NaN"):
        loaded(path, tmp_path / "out", None)


def test_files_of_different_formats_merge(hopper_episodes, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
    files = [
        writers.vild(hopper_episodes[:2], tmp_path / "a/same"),
        writers.pandas_csv(hopper_episodes[2:4], tmp_path / "b/same"),
        writers.own_table(hopper_episodes[4:], tmp_path / "own"),
    ]
    table = loaded(files, tmp_path / "out")
    assert_holds(table, hopper_episodes)
    assert list(table["source_file"].unique()) == ["a/same", "b/same", "source"]
    np.testing.assert_array_equal(table["source_row"], table.groupby("source_file").cumcount())


def test_other_names_need_a_mapping(hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    path = writers.npz(
        tmp_path / "file",
        x=rows["observation"],
        u=rows["action"],
        r=rows["reward"],
        n=rows["episode"],
    )
    with pytest.raises(DemograftError, match=r"'x', 'u'.*--key observation=NAME"):
        loaded(path, tmp_path / "out")
    keys = {"observation": "x", "action": "u", "reward": "r", "episode": "n"}
    assert_holds(loaded(path, tmp_path / "out", keys=keys), hopper_episodes)
    path = writers.npz(tmp_path / "file", **rows, state=rows["qpos"])
    with pytest.raises(DemograftError, match="both 'observation' and 'state'"):
        loaded(path, tmp_path / "out")


def test_stacked_episodes_and_a_last_observation(tmp_path):
    episodes = make_episodes("Hopper-v5", 3, 5)
    arrays = {"obs": [writers.all_observations(each) for each in episodes]}
    arrays |= {name: [each[name] for each in episodes] for name in ("action", "reward")}
    assert_holds(loaded(writers.npz(tmp_path / "all", **arrays), tmp_path / "out"), episodes)
    one = writers.npz(tmp_path / "one", **{name: values[0] for name, values in arrays.items()})
    assert_holds(loaded(one, tmp_path / "out"), episodes[:1])


def test_our_own_table_loads_unchanged_with_columns_that_we_do_not_know(hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    drawn = np.random.default_rng(0).integers(len(rows["action"]), size=300)
    np.save(tmp_path / "rows.npy", np.hstack([rows["observation"], rows["action"]])[drawn])
    loaded(tmp_path / "rows.npy", tmp_path / "first")
    table = pq.read_table(tmp_path / "first")
    table = table.append_column("remark", pa.array([[str(n)] for n in range(len(table))]))
    pq.write_table(table, tmp_path / "edited.parquet")
    again = loaded(tmp_path / "edited.parquet", tmp_path / "second")
    pd.testing.assert_frame_equal(again, table.to_pandas())
    merged = loaded(
        [writers.d4rl(hopper_episodes, tmp_path / "plain"), tmp_path / "second"], tmp_path / "third"
    )
    assert merged["remark"].isna().sum() == len(rows["action"])


def test_discrete_actions_and_dict_observations_from_minari(tmp_path):
    from gymnasium import envs, spaces

    observations = spaces.Dict(goal=spaces.Box(-9, 9, (1,)), arm=spaces.Box(-9, 9, (2,)))
    spec = envs.registration.EnvSpec("NotInstalled-v0", "not_installed:Env", max_episode_steps=9)
    for kind in ("hdf5", "arrow"):
        (tmp_path / kind).mkdir()
        storage = writers.MinariStorage.new(
            tmp_path / kind / "data",
            observations,
            spaces.Discrete(3, start=5),
            spec,
            data_format=kind,
        )
        values = {"goal": np.float32([[7], [8], [9]]), "arm": np.float32([[1, 2], [3, 4], [5, 6]])}
        flags = {"terminations": [False, True], "truncations": [False, False]}
        storage.update_episodes(
            [
                writers.EpisodeBuffer(
                    id=0, observations=values, actions=np.array([7, 5]), rewards=[1, 2], **flags
                )
            ]
        )
        table = loaded(tmp_path / kind, tmp_path / "out", "NotInstalled-v0")
        columns = [0, 1, 2] if next(iter(observations)) == "arm" else [2, 0, 1]
        np.testing.assert_array_equal(
            matrix(table["observation"]), np.array([[1, 2, 7], [3, 4, 8]])[:, columns]
        )
        assert matrix(table["action"]).tolist() == [[2], [0]]
        assert list(table["terminated"]) == [False, True]
        if kind == "hdf5":
            demograft.export(tmp_path / "out", format="csv", out=tmp_path / "out.csv")
            assert list(pd.read_csv(tmp_path / "out.csv")["action_0"]) == [7, 5]


@pytest.mark.slow
def test_a_dataset_of_a_missing_environment_is_cloned_and_not_augmented(hopper_episodes, tmp_path):
    env, demos = "Elsewhere-v0", tmp_path / "demos"
    about = writers.minari(hopper_episodes, tmp_path / "minari") / "data/metadata.json"
    about.write_text(about.read_text().replace("Hopper-v5", env))
    table = loaded(tmp_path / "minari", demos, env)
    np.testing.assert_array_equal(matrix(table["action"]), flat(hopper_episodes)["action"])
    demograft.train("bc", env=env, demos=demos, out=tmp_path / "bc", steps=10)
    with pytest.raises(DemograftError, match="is not installed, so it cannot be simulated"):
        demograft.augment(demos, policy=tmp_path / "bc", out=tmp_path / "out")


@pytest.mark.parametrize("mode", ["r", "a"])
def test_an_hdf5_file_that_this_process_has_open_loads(mode, hopper_episodes, tmp_path):
    with h5py.File(path := writers.d4rl(hopper_episodes, tmp_path / "file"), mode) as file:
        assert_holds(loaded(path, tmp_path / "out"), hopper_episodes)
        assert len(file["actions"][:])


def test_a_width_that_an_argument_gives_names_the_argument(tmp_path):
    path = writers.d4rl(make_episodes("Ant-v4", 1, 2), tmp_path / "file")
    with pytest.raises(DemograftError, match="--env-arg include_cfrc_ext_in_observation=false"):
        loaded(path, tmp_path / "out", "Ant-v5")
