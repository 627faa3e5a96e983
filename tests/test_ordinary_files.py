"""The containers and layouts of robot datasets, and what a refusal says. No simulator is needed."""

import json
import pickle
import resource
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import writers
import zarr
from helpers import loaded, matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from writers import read

import demograft
from demograft import DemograftError
from demograft.formats.lerobot import flat_names
from demograft.formats.registry import files_beside
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table


def walks(lengths=(5, 8, 6), shape=(3,), seed=0):
    """Episodes of which every second one succeeds."""
    rng = np.random.default_rng(seed)
    actions = [np.float32(rng.normal(size=(n, *shape))) for n in lengths]
    return [
        {"obs": np.cumsum(each, axis=0) - each + 1, "action": each, "success": number % 2 == 0}
        for number, each in enumerate(actions)
    ]


def through(episodes, name):
    return np.concatenate([each[name] for each in episodes])


def with_offsets(episodes):
    return {
        "data/state": through(episodes, "obs"),
        "data/action": through(episodes, "action"),
        "meta/episode_ends": np.cumsum([len(each["action"]) for each in episodes]),
        "meta/success": np.array([each["success"] for each in episodes]),
    }


def write_zarr(arrays, path, version=2):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    for name, values in arrays.items():
        root.create_array(name, data=values, chunks=(4, *values.shape[1:]))
    return path


def zarr_2(episodes, path):
    return write_zarr(with_offsets(episodes), path)


def zarr_3(episodes, path):
    return write_zarr(with_offsets(episodes), path, 3)


def zipped_zarr(episodes, path):
    return shutil.make_archive(path, "zip", zarr_2(episodes, path))


def zipped_zarr_folder(episodes, path):
    return shutil.make_archive(path, "zip", path.parent, zarr_3(episodes, path).name)


def zarr_groups(episodes, path):
    root = zarr.open_group(path, mode="w")
    for number, each in enumerate(episodes):
        group = root.create_group(f"episode_{number}", attributes={"success": each["success"]})
        for name in ("obs", "action"):
            group.create_array(name, data=each[name], chunks=(4, *each[name].shape[1:]))
    return path


def hdf5_offsets(episodes, path):
    with h5py.File(path, "w") as file:
        file.update(with_offsets(episodes))
    return path


def npz_lengths(episodes, path):
    arrays = {name.partition("/")[2]: values for name, values in with_offsets(episodes).items()}
    return writers.npz(path, traj_lengths=np.diff(arrays.pop("episode_ends"), prepend=0), **arrays)


def pickled_offsets(episodes, path):
    nested = {"data": {}, "meta": {}}
    for name, values in with_offsets(episodes).items():
        nested[name[:4]][name[5:]] = values
    path.write_bytes(pickle.dumps(nested))
    return path


def hdf5_groups(episodes, path, name="episode_{}"):
    with h5py.File(path, "w") as file:
        for number, each in enumerate(episodes):
            group = file.create_group(name.format(number))
            group.attrs["success"] = each["success"]
            if len(each["action"]):
                group["obs/joints"], group["actions"] = each["obs"], each["action"]
    return path


def isaac_lab(episodes, path):
    return hdf5_groups(episodes, path, "data/demo_{}")


def maniskill(episodes, path):
    """As its own demonstrations are: states and no observations, and success in the JSON alone."""
    with h5py.File(path, "w") as file:
        for number, each in enumerate(episodes):
            group = file.create_group(f"traj_{number}")
            group.create_group("obs")
            final = np.ones((1, *each["obs"].shape[1:]))
            group["env_states/actors/cube"] = np.concatenate([each["obs"], final])
            group["actions"] = each["action"]
            group["terminated"] = np.arange(len(each["action"])) > 0
    listed = [
        {"episode_id": number, "episode_seed": 2**60 + number, "info": {"success": e["success"]}}
        for number, e in enumerate(episodes)
    ]
    path.with_suffix(".json").write_text(json.dumps({"env_info": {}, "episodes": listed}))
    return path


def pickled_by_number(episodes, path):
    keyed = {np.int64(number): each for number, each in reversed([*enumerate(episodes)])}
    path.write_bytes(pickle.dumps(keyed | {"about": {"robot": "arm"}}))
    return path


def pickled_in_a_wrapper(episodes, path):
    path.write_bytes(
        pickle.dumps({"episodes": [each | {"joints": np.array(["hip"])} for each in episodes]})
    )
    return path


def pickled_columns(episodes, path):
    columns = {name: {n: each[name] for n, each in enumerate(episodes)} for name in episodes[0]}
    path.write_bytes(pickle.dumps(columns))
    return path


def npz_by_number(episodes, path):
    return writers.npz(path, **{f"ep{number}": each for number, each in enumerate(episodes)})


def npz_folder(episodes, path):
    path.mkdir()
    for number, each in enumerate(episodes):
        np.savez(path / f"take_{number}.npz", **each)
    (path / "README.md").write_text("Takes.")
    return path


def hdf5_folder(episodes, path):
    """As ALOHA's are, but each in a folder of its own."""
    for number, each in enumerate(episodes):
        (path / f"take_{number}").mkdir(parents=True)
        with h5py.File(path / f"take_{number}/episode.hdf5", "w") as file:
            file.attrs["success"] = str(each["success"])
            file["observations/qpos"], file["action"] = each["obs"], each["action"]
            file["observations/images/top"] = np.zeros((len(each["obs"]), 4, 4, 3), np.uint8)
    return path


def zarr_folder(episodes, path):
    for number, each in enumerate(episodes):
        write_zarr({k: np.atleast_1d(v) for k, v in each.items()}, path / f"take_{number}.zarr")
    return path


def npy_folders(episodes, path):
    for number, each in enumerate(episodes):
        (path / f"take_{number}").mkdir(parents=True)
        for name, values in each.items():
            np.save(path / f"take_{number}/{name}.npy", values)
    return path


def step_frame(episode):
    size = len(episode["action"])
    columns = {
        f"{name}_{place}": values
        for name in ("obs", "action")
        for place, values in enumerate(episode[name].reshape(size, episode[name].sum(0).size).T)
    }
    return pd.DataFrame(columns | {"success": episode["success"] & (np.arange(size) == size - 1)})


def csv_folder(episodes, path):
    path.mkdir()
    for number, each in enumerate(episodes):
        step_frame(each).to_csv(path / f"{number}.csv", index=False)
    return path


def parquet_folder(episodes, path):
    path.mkdir()
    for number, each in enumerate(episodes):
        step_frame(each).to_parquet(path / f"take_{number}.parquet")
    return path


def parquet_rows(episodes, path):
    rows = [each | {name: each[name].tolist() for name in ("obs", "action")} for each in episodes]
    pd.DataFrame(rows).to_parquet(path)
    return path


LAYOUTS = [
    zarr_2, zarr_3, zipped_zarr, zipped_zarr_folder, zarr_groups, hdf5_offsets, npz_lengths,
    pickled_offsets, hdf5_groups, isaac_lab, maniskill, pickled_by_number, pickled_in_a_wrapper,
    npz_by_number, npz_folder, hdf5_folder, csv_folder, parquet_folder, parquet_rows, zarr_folder,
    pickled_columns, npy_folders,
]  # fmt: skip


@pytest.mark.parametrize("write", LAYOUTS)
@settings(max_examples=3)
@given(
    lengths=st.lists(st.integers(0, 9), min_size=1, max_size=9),
    shape=st.sampled_from([(3,), (2, 3)]),
)
def test_a_layout_keeps_its_episodes_their_numbers_and_their_success(
    write, tmp_path_factory, lengths, shape
):
    episodes = walks([0, 7, *lengths, 4], shape)
    source = read(write(episodes, tmp_path_factory.mktemp("layout") / "file"))
    for role, name in (("observation", "obs"), ("action", "action")):
        found = np.float32(source.columns[role])
        np.testing.assert_array_equal(found, through(episodes, name).reshape(len(found), -1))
    names = [source.episode_names[place] for place in source.columns["episode"]]
    numbers = np.array([int("".join(filter(str.isdigit, name))) for name in names])
    assert list(numbers) == [n for n, each in enumerate(episodes) for _ in each["action"]]
    last = np.diff(numbers, append=-1) != 0
    np.testing.assert_array_equal(source.columns["success"].ravel(), last & (numbers % 2 == 0))


def test_the_public_pusht_buffer(public, tmp_path):
    path = public / "pusht/pusht_cchi_v7_replay.zarr"
    table, root = loaded(path, tmp_path / "out", None), zarr.open_group(path, mode="r")
    assert (table["episode_id"].nunique(), len(table)) == (206, 25_650)
    np.testing.assert_array_equal(matrix(table["observation"]), root["data/state"][:])
    assert list(table.groupby("episode_id").size().cumsum()) == list(root["meta/episode_ends"][:])


def test_maniskills_flags_after_success_split_nothing_and_its_seeds_are_exact(tmp_path):
    columns = read(maniskill(walks(), tmp_path / "file.h5")).columns
    assert list(np.flatnonzero(columns["terminated"])) == [4, 12, 18]
    assert [*dict.fromkeys(columns["seed"])] == [2**60, 2**60 + 1, 2**60 + 2]
    assert (columns["next_observation"][[4, 12, 18]] == 1).all()


def test_the_files_that_are_read_beside_a_named_one_are_known(hopper_episodes, tmp_path):
    assert files_beside(maniskill(walks(), tmp_path / "a.h5")) == [tmp_path / "a.json"]
    (tmp_path / "b.json").write_text("{}")
    assert not files_beside(hdf5_groups(walks(), tmp_path / "b.h5"))
    data = writers.minari(hopper_episodes[:1], tmp_path / "minari") / "data"
    assert files_beside(data / "main_data.hdf5") == [data / "metadata.json"]
    assert files_beside(data / "metadata.json") == [data / "main_data.hdf5"]


@pytest.mark.parametrize("named", ["folder", "folder/file.h5"])
def test_maniskills_json_is_among_the_inputs_of_its_table(named, tmp_path):
    (tmp_path / "folder").mkdir()
    about, inputs = maniskill(walks(), tmp_path / "folder/file.h5").with_suffix(".json"), []
    for word in ("true", "false"):
        about.write_text(about.read_text().replace("true", word))
        demograft.load(tmp_path / named, out=tmp_path / word)
        inputs.append(Table(tmp_path / word).metadata.inputs)
    assert inputs[0] != inputs[1]


def test_success_may_be_given_for_some_episodes_or_beside_flags(tmp_path):
    with h5py.File(path := isaac_lab(walks(), tmp_path / "file"), "a") as file:
        del file["data/demo_0"].attrs["success"]
    np.testing.assert_array_equal(read(path).columns["success"][[4, 12, 18]], [np.nan, 0, 1])
    arrays = {name: through(walks(), name) for name in ("obs", "action")}
    done = np.isin(np.arange(19), [4, 12, 18])
    source = read(writers.npz(path, **arrays, done=done, success=[False, True, True]))
    assert list(np.flatnonzero(source.columns["success"])) == [12, 18]
    assert read(writers.npz(path, **arrays, done=done, success=[1, 0])).ignored == ["success"]


def test_matrices_are_told_from_stacked_episodes(tmp_path):
    episodes, number = walks(shape=(2, 3)), np.repeat([0, 1, 2], [5, 8, 6])
    arrays = {name: through(episodes, name) for name in ("obs", "action")}
    pd.DataFrame({k: v.tolist() for k, v in arrays.items()} | {"episode": number}).to_parquet(
        tmp_path / "parquet"
    )
    writers.npz(tmp_path / "npz", **arrays, episode=number)
    writers.npz(tmp_path / "flags", **arrays, terminals=np.diff(number, append=3))
    for name in ("parquet", "npz", "flags"):
        source = read(tmp_path / name)
        assert source.inner_axis is None
        np.testing.assert_array_equal(source.columns["action"].reshape(19, 2, 3), arrays["action"])
    assert read(writers.npz(tmp_path / "npz", **arrays, reward=np.ones((19, 2)))).inner_axis == 2


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_list_of_steps_is_not_taken_for_a_list_of_episodes(width, tmp_path):
    episodes = walks()
    listed = [
        [{"obs": {"arm": a}, "action": b[:width]} for a, b in zip(each["obs"], each["action"])]
        for each in episodes
    ]
    (tmp_path / "all").write_bytes(pickle.dumps(listed))
    (tmp_path / "folder").mkdir()
    for number, each in enumerate(listed):
        (tmp_path / f"folder/{number}.pkl").write_bytes(pickle.dumps(each))
    for name in ("all", "folder"):
        columns = read(tmp_path / name).columns
        assert list(np.bincount(columns["episode"])) == [5, 8, 6]
        np.testing.assert_array_equal(columns["action"], through(episodes, "action")[:, :width])


def test_a_key_may_name_a_group_within_the_observation(tmp_path):
    parts = {f"traj_0/obs/{name}": np.ones((4, 2)) for name in ("agent/q", "agent/v", "extra/goal")}
    path = writers.hdf5(tmp_path / "file", **parts, **{"traj_0/actions": np.ones((3, 1))})
    assert read(path, observation="agent").observation_parts == {"agent/q": 2, "agent/v": 2}


def test_shards_of_one_parquet_table_are_not_taken_for_episodes(tmp_path):
    for file in parquet_folder(walks(), tmp_path / "folder").iterdir():
        file.rename(file.with_name(file.name.replace("take_", "part-")))
    assert "episode" not in read(tmp_path / "folder").columns


@pytest.mark.parametrize("write", [writers.imitation_npz, writers.imitation_arrow])
def test_imitations_longest_episodes_are_timeouts(write, tmp_path):
    episodes = [
        {"observation": e["obs"], "next_observation": e["obs"] + e["action"], **e}
        | dict.fromkeys(("reward", "terminated", "truncated"), np.zeros(len(e["obs"])))
        for e in walks([8, 5, 8])
    ]
    for each in episodes:
        del each["success"]
    table = loaded(write(episodes, tmp_path / "file"), tmp_path / "out", None)
    assert list(np.flatnonzero(table["terminated"])) == [12]
    assert list(np.flatnonzero(table["truncated"])) == [7, 20]


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["0.5", "", "1.5"], [0.5, np.nan, 1.5]),
        (["1970-01-02 00:00:00.5", "1970-01-02T00:00:01Z", ""], [86_400.5, 86_401, np.nan]),
        (["00:01:02.5", "00:01:03", "00:01:04"], [62.5, 63, 64]),
        ([f"1700000000{n}00" for n in (0, 5, 5)], [1.7e9, 1.7e9 + 0.5, 1.7e9 + 0.5]),
        (["morning", "noon", "night"], None),
    ],
)
def test_timestamps_become_seconds_and_listed_columns_name_the_values(cells, seconds, tmp_path):
    frame = pd.DataFrame({"Time": cells, "x": [1, 2, 3], "y": [4, 5, 6], "action_0": [0, 1, 2]})
    frame.to_csv(tmp_path / "csv")
    frame.replace("", None).to_parquet(tmp_path / "parquet")
    for name in ("csv", "parquet"):
        source = read(tmp_path / name, observation="y,x")
        np.testing.assert_array_equal(source.columns.get("timestamp"), seconds)
        assert source.value_names == {"observation": ["y", "x"]}
        assert "timestamp" not in read(tmp_path / name, observation="y,x", timestamp="").columns


@pytest.mark.parametrize(
    ("names", "shape", "due"),
    [
        (["a", "b"], [2], ["a", "b"]),
        ([["a", "b"]], [2], ["a", "b"]),
        ({"left": ["a"], "right": ["b"]}, [2], ["a", "b"]),
        ({"b": 1, "a": 0}, [2], ["a", "b"]),
        ([["l", "r"], ["a", "b"]], [2, 2], ["l.a", "l.b", "r.a", "r.b"]),
        (["state"], [8], []),
        (None, [8], []),
    ],
)
def test_the_forms_of_lerobots_names(names, shape, due):
    assert flat_names(names, shape) == due


def test_one_of_lerobots_states_may_be_the_tasks_whole_observation(hopper_episodes, tmp_path):
    path = writers.lerobot_3(hopper_episodes, tmp_path / "file")
    whole = read(path).columns["observation"]
    found = read(path, make_task("Acrobot-v1").spec).columns["observation"]  # which has 6 values
    np.testing.assert_array_equal(found, whole[:, 5:])


def test_zarr_never_decodes_a_pickle_and_opens_no_array_without_a_role(tmp_path):
    class Planted:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path = zarr_2(walks(), tmp_path / "file")
    about = json.loads((path / "data/action/.zarray").read_text())
    (path / "data/img").mkdir()
    image = {"shape": [19, 9, 9, 3], "chunks": [1, 9, 9, 3], "compressor": {"id": "not_installed"}}
    (path / "data/img/.zarray").write_text(json.dumps(about | image))
    assert read(path).images == ["img"]
    (path / "data/action/0.0").write_bytes(content := pickle.dumps(Planted()))
    for codecs in ({"compressor": {"id": "pickle"}}, {"filters": [{"id": "pickle"}]}):
        (path / "data/action/.zarray").write_text(json.dumps(about | {"compressor": None} | codecs))
        with pytest.raises(DemograftError, match=r"'data/action' (uses the|has a) codec .*pickle"):
            read(path)
    assert not (tmp_path / "ran").exists()
    pickle.loads(content)
    assert (tmp_path / "ran").exists()


def test_a_zarr_buffer_that_is_not_whole_is_refused(tmp_path):
    (zarr_2(walks(), tmp_path / "copied") / "data/state/2.0").unlink()
    with pytest.raises(DemograftError, match="'data/state' lacks 1 of its 5 chunks"):
        read(tmp_path / "copied")
    write_zarr(with_offsets(walks()) | {"meta/episode_ends": np.array([5, 13])}, tmp_path / "cut")
    with pytest.raises(DemograftError, match=r"'episode_ends' .* 19 rows, but runs from 5 to 13"):
        read(tmp_path / "cut")


def test_missing_action_chunks_are_taken_for_a_rest_only_if_others_have_a_part_of_it(tmp_path):
    (zarr_2(walks(), tmp_path / "copied") / "data/action/2.0").unlink()
    with pytest.raises(DemograftError, match="'data/action' lacks 1 of its 5 chunks"):
        read(tmp_path / "copied")
    arrays = with_offsets(walks())
    arrays["data/action"][7:12] = 0
    source = read(write_zarr(arrays, tmp_path / "rest"))
    np.testing.assert_array_equal(source.columns["action"], arrays["data/action"])
    assert "lacks 1 of its 5 chunks" in source.warnings[0]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (json.dumps({"0": {"obs": [[1, 2]], "action": [[3]]}}), "JSON"),
        (json.dumps([{"obs": [1, 2], "action": [3]}], indent=2), "JSON"),
        ("[[1, 2, 3, 4],\n [5, 6, 7, 8]]", "JSON"),
        ("<!DOCTYPE html>\n<p>Sign in to download</p>", "HTML or XML"),
    ],
)
def test_text_that_is_no_table_is_called_what_it_is(text, kind, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(DemograftError, match=f"is {kind}, which is not read"):
        read(tmp_path / "file")
    (tmp_path / "file").write_text('{"title": "A table"}\nobs,action\n1,2\n')
    assert read(tmp_path / "file").columns["action"].tolist() == [[2]]


def test_a_name_that_a_key_has_taken_gets_no_second_role(tmp_path):
    columns = {"obs": [1.0, 2.0], "action": [3.0, 4.0], "is_terminal": [0, 1]}
    pd.DataFrame(columns).to_csv(tmp_path / "csv", index=False)
    for path in (tmp_path / "csv", writers.npz(tmp_path / "npz", **columns)):
        assert "terminated" in read(path).columns
        found = read(path, truncated="is_terminal").columns
        assert (list(found["truncated"]), "terminated" in found) == ([0, 1], False)


def test_stacked_episodes_are_read_by_the_rules_of_single_ones(tmp_path):
    arrays = {"obs": np.ones((2, 10, 3)), "action": np.ones((2, 9, 3))}
    success = np.arange(10) == [[9], [0]]  # the first entry is the reset's
    columns = read(writers.npz(tmp_path / "file", **arrays, success=success)).columns
    assert list(np.flatnonzero(columns["success"])) == [8]
    writers.npz(tmp_path / "file", **arrays, success=success[:, 1:], reward=[5.0, 7.0])
    with pytest.raises(DemograftError, match=r"2 × 9 actions, but the reward has shape \(2,\)"):
        read(tmp_path / "file")


@pytest.mark.parametrize(
    "form",
    [
        lambda steps: steps,
        lambda steps: [list(each) for each in steps],
        lambda steps: tuple(np.array(each) for each in zip(*steps)),
        lambda steps: np.array(steps),
    ],
)
def test_a_pickle_may_hold_the_tuples_of_a_tasks_space(form, tmp_path):
    steps = [(12, 4, 0), (15, 4, 1), (19, 4, 0), (21, 4, 0)]
    (tmp_path / "file").write_bytes(pickle.dumps([{"obs": form(steps), "action": [1, 1, 1, 0]}]))
    found = read(tmp_path / "file", make_task("Blackjack-v1").spec).columns["observation"]
    np.testing.assert_array_equal(found, steps)


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize("write", [*writers.WRITERS[:-2], "npz_folder", "zarr_2"])
def test_a_git_lfs_pointer_is_called_one(write, hopper_episodes, tmp_path):
    root = tmp_path / "file"
    path = write(hopper_episodes, root) if callable(write) else globals()[write](walks(), root)
    files = [each for each in (root, *root.rglob("*")) if each.is_file()]
    for file in files:
        if file.suffix not in (".json", ".jsonl", ".md") and not file.name.startswith("."):
            file.write_text(POINTER)
    with pytest.raises(DemograftError, match=r"file.*: is a Git LFS pointer"):
        read(path)


@pytest.mark.parametrize("write", [npz_folder, parquet_folder, hdf5_folder])
def test_the_one_file_of_many_that_is_cut_short_is_named(write, tmp_path):
    folder = write(walks(), tmp_path / "folder")
    file = next(e for e in folder.rglob("*.*") if "take_1" in str(e.relative_to(folder)))
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(DemograftError, match=r"take_1.*cannot be read"):
        read(folder)


@pytest.mark.parametrize("write", [pickled_by_number, npz_folder, parquet_rows])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"obs": np.zeros((8, 4))}, "has 4 observation values in a step, and the first .* 3"),
        ({"obs": np.zeros((3, 3))}, r"has 8 actions, but the observation has shape \(3, 3\)"),
    ],
)  # fmt: skip
def test_a_misshapen_episode_is_named_with_its_shape(write, change, cause, tmp_path):
    episodes = walks()
    episodes[1] |= change
    with pytest.raises(DemograftError, match=rf"(episode 1|take_1.npz): {cause}"):
        read(write(episodes, tmp_path / "file"))


def test_ragged_steps_are_not_called_damage(tmp_path):
    ragged = {"obs": [[1.0, 2.0], [3.0]], "action": [[1.0], [2.0]]}
    (tmp_path / "pickle").write_bytes(pickle.dumps([ragged]))
    pd.DataFrame(ragged).to_parquet(tmp_path / "parquet")
    for name in ("pickle", "parquet"):
        with pytest.raises(DemograftError, match=r"'obs' is no \w+ of numbers") as refusal:
            read(tmp_path / name)
        assert "damaged" not in str(refusal.value)


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("room", [0, 100])
def test_a_full_temporary_folder_is_not_called_damage(room, tmp_path, monkeypatch):
    path = isaac_lab(walks(), tmp_path / "file")
    monkeypatch.setattr(tempfile, "tempdir", None)  # so that Python looks for one again
    with pytest.raises(DemograftError, match=r"is full.*set TMPDIR"), files_of_at_most(room):
        demograft.audit(path)
