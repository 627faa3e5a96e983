"""What is particular to robomimic, LeRobot and d3rlpy, beyond the suite for every format."""

import json
import pickle

import h5py
import minari
import numpy as np
import pandas as pd
import pytest
import writers
from helpers import flat, loaded, make_episodes, matrix, warnings_of

import demograft
from demograft import DemograftError
from demograft.formats.writers import lerobot as lerobot_writer
from demograft.trajectories import reader
from demograft.trajectories.reader import Table


@pytest.fixture(scope="module")
def episodes():
    return make_episodes("Hopper-v5", 12, 9, scale=0.5)


def notes_of(path, **options):
    findings = demograft.audit(path, **options)["files"][0]["findings"]
    return " ".join(each["text"] for each in findings)


def filtered(table, out, keep):
    rows = pd.read_parquet(table)
    rows[keep(rows)].to_parquet(out.with_suffix(".parquet"))
    demograft.load(out.with_suffix(".parquet"), out=out)
    return out


def write_scores(table, path):
    scores = pd.read_parquet(table, columns=["episode_id", "step"])
    scores["confidence"] = np.linspace(0.1, 1, len(scores), dtype=np.float32)
    scores[::-1].to_parquet(path)
    return scores["confidence"].to_numpy()


def test_the_public_lift_excerpt(public, tmp_path):
    path = public / "robomimic/lift_low_dim.hdf5"
    table = loaded(path, tmp_path / "out", None)
    by_name = table.groupby("source_episode")
    assert by_name.size().to_dict() == {"demo_0": 59, "demo_1": 58}
    assert list(by_name["reward"].sum()) == list(by_name["success"].sum()) == [5, 5]
    assert list(np.flatnonzero(table["terminated"] | table["truncated"])) == [58, 116]
    task = Table(tmp_path / "out").task
    assert (task.action_size, len(task.observations)) == (7, 11)
    assert len(loaded(path, tmp_path / "out", None, keys={"mask": "valid"})) == 59
    with pytest.raises(DemograftError, match=r"'obs/robot0_eef_vel_ang', 'obs/robot0_eef_vel_lin'"):
        demograft.audit(path, keys={"observation": "object,gripper"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "key", "images"),
    [
        (writers.robomimic, "velocity, obs/Position", "obs/agentview_image"),
        (writers.lerobot_3, "environment_state,observation.state", "observation.images.wrist"),
    ],
)
def test_a_key_picks_the_parts_and_images_are_no_part(write, key, images, episodes, tmp_path):
    path, rows = write(episodes, tmp_path / "file"), flat(episodes)
    assert images in notes_of(path).partition("Cameras, whose frames")[2]
    table = loaded(path, tmp_path / "out", None, keys={"observation": key})
    swapped = np.roll(np.float32(rows["observation"]), -5, axis=1)
    np.testing.assert_array_equal(matrix(table["observation"]), swapped)
    one = loaded(path, tmp_path / "one", None, keys={"observation": key.split(",")[0]})
    np.testing.assert_array_equal(matrix(one["observation"]), swapped[:, :6])
    with pytest.raises(DemograftError, match="only images or videos for the observation"):
        demograft.audit(path, keys={"observation": images})

    demograft.train("bc", demos=tmp_path / "out", out=tmp_path / "bc", steps=2)
    policy = demograft.load_policy(tmp_path / "bc")
    parts = dict(zip(policy.observation_space, np.hsplit(swapped, [6])))
    np.testing.assert_array_equal(policy.predict(parts)[0], policy.predict(swapped)[0])


@pytest.mark.parametrize("key", [None, "a,b,c", "observations/a,b,c", "observations", "first,c"])
def test_a_key_joins_the_arrays_of_an_hdf5_group(key, episodes, tmp_path):
    rows, arrays = flat(episodes), {}
    for role in ("observation", "next_observation"):
        arrays |= {f"{role}s/{n}": v for n, v in zip("abc", np.hsplit(rows[role], [2, 5]))}
    arrays["first/only"] = rows["observation"][:, :5]
    path = writers.hdf5(
        tmp_path / "file", **arrays, actions=rows["action"], episode=rows["episode"]
    )
    table = loaded(path, tmp_path / "out", keys={"observation": key} if key else {})
    np.testing.assert_array_equal(matrix(table["observation"]), np.float32(rows["observation"]))
    assert table["final_observation_simulated"].any() == (key == "first,c")


def test_a_pickles_dict_observations_are_joined(episodes, tmp_path):
    listed = [
        {
            "obs": [{"a": row[:5], "b": row[5:]} for row in each["observation"]],
            "acts": each["action"],
        }
        for each in episodes
    ]
    (tmp_path / "file").write_bytes(pickle.dumps(listed))
    table = loaded(tmp_path / "file", tmp_path / "out", None)
    np.testing.assert_array_equal(
        matrix(table["observation"]), np.float32(flat(episodes)["observation"])
    )


def test_a_key_picks_the_parts_of_a_minari_dataset_and_its_images_are_a_camera(tmp_path):
    from gymnasium import spaces

    boxes = {"arm": spaces.Box(-9, 9, (2,)), "goal": spaces.Box(-9, 9, (1,))}
    space = spaces.Dict(boxes | {"pixels": spaces.Box(0, 255, (32, 32, 3), np.uint8)}, seed=0)
    seen = [space.sample() for _ in range(4)]
    values = {name: np.array([each[name] for each in seen]) for name in space}
    (tmp_path / "set").mkdir()
    storage = writers.MinariStorage.new(tmp_path / "set/data", space, spaces.Discrete(3))
    flags = {"terminations": [False] * 3, "truncations": [False, False, True]}
    steps = {"actions": np.arange(3), "rewards": [1, 2, 3], **flags}
    storage.update_episodes([writers.EpisodeBuffer(id=0, observations=values, **steps)])
    assert "'observations/pixels' as 'pixels'" in notes_of(tmp_path / "set")
    for keys, parts in (({}, ["arm", "goal"]), ({"observation": "goal,arm"}, ["goal", "arm"])):
        table = loaded(tmp_path / "set", tmp_path / "out", None, keys=keys)
        due = np.hstack([values[name] for name in parts])
        np.testing.assert_array_equal(matrix(table["observation"]), due[:3])


def test_the_layouts_of_mimicgen_libero_and_raw_recordings(episodes, tmp_path):
    path, rows = writers.robomimic(episodes, tmp_path / "file"), flat(episodes)
    with h5py.File(path, "a") as file:  # MimicGen's
        file["data"].attrs["env_args"] = ""
        for demo in file["data"].values():
            del demo["rewards"], demo["dones"], demo["next_obs"]
            demo["datagen_info/eef_pose"] = np.zeros((len(demo["actions"]), 4, 4))
            demo["src_demo_inds"] = [3, 1]
    table = loaded(path, tmp_path / "out", None)
    assert list(table["source_episode"].unique()) == [f"demo_{n}" for n in range(12)]
    np.testing.assert_array_equal(matrix(table["simulator_state"])[:, 1:7], rows["qpos"])
    assert table["reward"].isna().all()

    with h5py.File(path, "a") as file:  # LIBERO's
        about = {"type": 1, "env_name": "Tabletop", "env_kwargs": {"control_freq": 20}}
        file["data"].attrs.update(env_args=json.dumps(about), bddl_file_name="task.bddl")
        for demo in file["data"].values():
            demo["rewards"] = demo["dones"] = np.uint8(np.arange(9) == 8)
    assert "LIBERO records each observation after" in notes_of(path)
    table = loaded(path, tmp_path / "out", None)
    assert list(table["success"]) == list(table["terminated"]) == list(table["step"] == 8)
    demograft.export(tmp_path / "out", format="robomimic", out=tmp_path / "new", allow_missing=True)
    with h5py.File(tmp_path / "new") as file:
        assert json.loads(file["data"].attrs["env_args"]) == about
        assert (file["data"].attrs["total"], file["data/demo_11"].attrs["num_samples"]) == (108, 9)
        assert list(file["data/demo_11/obs"]) == ["position", "velocity"]
        assert file["data/demo_11/states"].shape == (9, 13)

    with h5py.File(path, "a") as file:
        del file["data/demo_3/obs/velocity"]
    with pytest.raises(
        DemograftError, match="episodes differ in the observation's part 'velocity'"
    ):
        demograft.audit(path)
    with h5py.File(path, "a") as file:  # as robosuite records it
        for demo in file["data"].values():
            del demo["obs"]
    assert matrix(loaded(path, tmp_path / "out", None)["observation"]).shape == (108, 13)


def test_a_filter_key_is_read_and_is_added_to_a_copy(episodes, tmp_path, caplog):
    path = writers.robomimic(episodes, tmp_path / "file")
    with h5py.File(path, "a") as file:
        file["mask/train"] = np.array(["demo_10", "demo_77", "demo_9", "demo_2"], "S")
        file["mask/valid"] = np.array(["demo_9"], "S")
        file["mask/gone"] = np.array(["demo_77"], "S")
    before = path.read_bytes()
    table = loaded(path, tmp_path / "train", None, keys={"mask": "train"})
    assert list(table["source_episode"].unique()) == ["demo_2", "demo_9", "demo_10"]
    for mask, cause in (("gone", "has none of the demos"), ("tarin", "among .'gone', 'train'")):
        with pytest.raises(DemograftError, match=cause):
            demograft.audit(path, keys={"mask": mask})

    kept = filtered(
        tmp_path / "train", tmp_path / "kept", lambda t: t.eval("episode_id > 2 and step > 1")
    )
    scores, out = write_scores(kept, tmp_path / "scores"), tmp_path / "copy"
    demograft.export(kept, format="robomimic", source=path, scores=tmp_path / "scores", out=out)
    assert "those that the table has trimmed (2)" in caplog.text
    with h5py.File(out) as copy:
        assert list(copy["mask/demograft"]) == [b"demo_9", b"demo_10"]
        assert (len(copy["data"]), len(copy["mask"])) == (12, 6)
        assert [list(copy[f"mask/demograft_{each}"]) for each in ("train", "valid")] == [
            [b"demo_10"],
            [b"demo_9"],
        ]
        assert "agentview_image" in copy["data/demo_9/obs"]
        np.testing.assert_array_equal(copy["data/demo_10/confidence"], [0, 0, *scores[7:]])
        assert not copy["data/demo_2/confidence"][:].any()

    other = writers.robomimic(episodes[::-1], tmp_path / "other")
    for options, cause in (
        ({"source": other}, "has no demo 'demo_9' with the actions"),
        ({"source": writers.d4rl(episodes, tmp_path / "flat")}, "is no robomimic file"),
        ({"source": path, "mask": "train"}, "has the filter key 'train' already"),
        ({"source": path, "mask": "../data"}, "mask"),
        ({"source": path, "out": path}, "already exists"),
        ({"source": path, "format": "csv"}, "source: goes with --format robomimic"),
    ):
        with pytest.raises(DemograftError, match=cause):
            demograft.export(kept, **{"format": "robomimic", "out": tmp_path / "no", **options})
    assert path.read_bytes() == before
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize("write", [writers.lerobot_2, writers.lerobot_3])
def test_a_selection_goes_back_to_lerobot(write, episodes, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 20)
    monkeypatch.setattr(lerobot_writer, "FILE_MEGABYTES", 0.002)
    loaded(write(episodes, tmp_path / "file"), tmp_path / "all", None)
    kept = filtered(tmp_path / "all", tmp_path / "kept", lambda t: t["episode_id"] > 2)
    demograft.export(kept, format="lerobot", out=(out := tmp_path / "out"), allow_missing=True)
    info, table = json.loads((out / "meta/info.json").read_text()), pd.read_parquet(kept)
    assert (info["fps"], info["total_episodes"], info["total_frames"]) == (10, 9, 81)
    assert info["features"]["observation.environment_state"]["shape"] == [6]
    assert list(pd.read_parquet(out / "meta/tasks.parquet").index) == ["Hop again.", "Hop."]
    listed = pd.read_parquet(out / "meta/episodes")
    assert listed["data/file_index"].nunique() > 1
    for (_, row), (_, ours) in zip(listed.iterrows(), table.groupby("episode_id"), strict=True):
        place = {name: row[f"data/{name}"] for name in ("chunk_index", "file_index")}
        frames = pd.read_parquet(out / info["data_path"].format(**place)).set_index("index")
        frames = frames.loc[row["dataset_from_index"] : row["dataset_to_index"] - 1]
        np.testing.assert_array_equal(matrix(frames["action"]), matrix(ours["action"]))
        np.testing.assert_allclose(frames["timestamp"], np.arange(9) / 10, atol=1e-6)
        assert set(frames["episode_index"]) == {row["episode_index"]}
        assert list(row["tasks"]) == [ours["task"].iloc[0]]
    found, actions = json.loads((out / "meta/stats.json").read_text()), matrix(table["action"])
    for name, due in {"min": np.min, "mean": np.mean, "std": np.std, "q50": np.median}.items():
        np.testing.assert_allclose(found["action"][name], due(actions, axis=0), atol=1e-6)


def test_other_lerobot_vectors_stand_in_for_a_missing_state(episodes, tmp_path):
    path = writers.lerobot_3(episodes, tmp_path / "file")
    names = {"observation.environment_state": "observation.b", "observation.state": "observation.a"}
    for part in path.glob("data/*/*"):
        pd.read_parquet(part).rename(columns=names).to_parquet(part)
    info = json.loads((path / "meta/info.json").read_text())
    info["features"] = {names.get(name, name): each for name, each in info["features"].items()}
    info["features"]["observation.language"] = {"dtype": "string", "shape": [1]}
    (path / "meta/info.json").write_text(json.dumps(info))
    assert "Not read: 'observation.language'. The observation joins b (6), a (5)" in notes_of(path)


def test_an_incomplete_or_unknown_lerobot_folder_is_named_as_such(episodes, tmp_path):
    path = writers.lerobot_3(episodes, tmp_path / "file")
    (path / "data/chunk-000/file-001.parquet").unlink()
    assert "counts 108 frames, and its files hold 72" in warnings_of(demograft.audit(path))
    info = path / "meta/info.json"
    info.write_text(info.read_text().replace("v3.0", "v4.0"))
    with pytest.raises(DemograftError, match=r"version v4\.0, and versions 2 and 3 are read"):
        demograft.audit(path)


def test_d3rlpys_tuples_are_joined_in_order_and_its_images_are_refused(episodes, tmp_path):
    path = writers.d3rlpy_2(episodes, tmp_path / "file", lambda seen: np.hsplit(seen, 11))
    table = loaded(path, tmp_path / "out", None)
    np.testing.assert_array_equal(
        matrix(table["observation"]), np.float32(flat(episodes)["observation"])
    )
    writers.d3rlpy_2(episodes, path, lambda seen: np.zeros((len(seen), 1, 8, 8), np.uint8))
    with pytest.raises(DemograftError, match="only images or videos for the observation"):
        demograft.audit(path)


@pytest.mark.parametrize("format", ["minari", "d4rl", "csv", "robomimic", "lerobot"])
def test_scores_are_exported_as_the_confidence(format, episodes, tmp_path):
    table = writers.own_table(episodes, tmp_path / "table")
    scores = write_scores(table, tmp_path / "scores")
    demograft.export(table, format=format, scores=tmp_path / "scores", out=tmp_path / "exported")
    again = loaded(tmp_path / "exported", tmp_path / "again", None)
    np.testing.assert_array_equal(again["confidence"], scores)


@pytest.mark.slow
def test_every_export_keeps_the_dynamics_variant(hopper, tmp_path):
    varied, sets = tmp_path / "varied", {"heavy": [{"mass": 3}, {"mass": 0.5, "friction": 2}]}
    options = {"rollouts": 2, "horizon": 12, "stride": 20, "variants": sets}
    demograft.augment(hopper / "demos", policy=hopper / "policy", out=varied, **options)
    due = pd.read_parquet(varied)[["variant_set", "variant"]]
    for format in ("minari", "d4rl", "csv", "robomimic", "lerobot"):
        demograft.export(varied, format=format, out=tmp_path / format)
        env = "Hopper-v5" if format == "d4rl" else None  # one audit with the simulator is enough
        again = loaded(tmp_path / format, tmp_path / "again", env)
        pd.testing.assert_frame_equal(again[[*due]], due)
    assert (
        minari.MinariDataset(tmp_path / "minari/data")[0].infos["variant"][0] == "mass ×3".encode()
    )
    assert json.loads((tmp_path / "lerobot/meta/info.json").read_text())["fps"] == 125
    demograft.export(varied, format="npz-per-state", out=tmp_path / "npz")
    names = np.load(tmp_path / "npz/all_variants_0.npz")["arr_0"]
    assert names.tolist() == due.drop_duplicates().to_numpy().tolist()


def test_a_variants_name_stays_text_in_a_spreadsheet(episodes, tmp_path):
    rows = writers.frame(episodes).assign(variant_set="=1+1", variant='a "b", c')
    rows.to_csv(tmp_path / "file")
    loaded(tmp_path / "file", tmp_path / "table", None)
    demograft.export(tmp_path / "table", format="csv", out=tmp_path / "out.csv")
    first = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert (first["variant_set"], first["variant"]) == ("'=1+1", 'a "b", c')
