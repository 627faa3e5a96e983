"""Exports hold what was recorded, mark what was not, and suit the trainers of their formats."""

import json

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import loaded, matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from writers import read

import demograft
from demograft import DemograftError
from demograft.formats.writers import lerobot
from demograft.simulation.tasks import make_task
from demograft.trajectories.schema import Metadata
from demograft.trajectories.writer import write_table

FORMATS = ["minari", "d4rl", "csv", "robomimic", "lerobot"]
NAMES = {"observation": ["x", "y", "speed"], "action": ["torque"]}


def steps(lengths, seed=0, action_size=1):
    """The columns of a table of smooth episodes with three observations, as Pendulum has."""
    rng, step = np.random.default_rng(seed), np.concatenate([np.arange(n) for n in lengths])
    last, walk = np.append(step[1:] == 0, True), rng.normal(0, 0.01, (len(step), 3)).cumsum(axis=0)
    return {
        "episode_id": np.cumsum(step == 0) - 1,
        "step": step,
        "observation": np.float32(walk),
        "action": np.float32(rng.uniform(-1, 1, (len(step), action_size))),
        "reward": np.float32(rng.normal(size=len(step))),
        "terminated": last & False,
        "truncated": last,
        "final_observation": np.float32(np.where(last[:, None], walk + 0.01, np.nan)),
    }


def stored(folder, rows, env="Pendulum-v1", **origin):
    about = Metadata(kind="demonstrations", task=make_task(env).spec, origin=origin)
    write_table(folder, [rows], about)
    return folder


def exported(table, format, name="out", **options):
    demograft.export(table, format=format, out=table.with_name(name), **options)
    return table.with_name(name)


def marked_rows(path, format, mark):
    """The rows that an export marks, read as its own library would."""
    if format in ("csv", "lerobot"):
        frame = pd.read_csv(path) if format == "csv" else pd.read_parquet(path / "data")
        return list(np.flatnonzero(frame.filter(regex=f"^(is_)?{mark}$").any(axis=1)))
    found = []
    with h5py.File(path / "data/main_data.hdf5" if format == "minari" else path) as file:
        file.visititems(
            lambda name, item: found.append(item[:]) if name.split("/")[-1] == mark else None
        )
    found = [each[:-1] for each in found] if format == "minari" else found
    return list(np.flatnonzero(np.concatenate([[], *found])))


@pytest.fixture
def replayed():
    """What a file recorded of two episodes, and a table in which a replay stands for the second."""
    recorded, second = steps([4, 4]), np.arange(8) >= 4
    recorded["action"][1] = 3
    rows = recorded | {
        "observation": recorded["observation"] + np.float32(second[:, None]),
        "action": recorded["action"].clip(-2, 2),
        "reward": np.where(second | (np.arange(8) == 0), np.float32(-9), recorded["reward"]),
        "final_observation": recorded["final_observation"] + np.float32(second[:, None]),
        "simulator_state": np.ones((8, 2)),
        "success": np.ones(8, bool),
        "observation_simulated": second,
        "reward_simulated": second | (np.arange(8) == 0),  # the file had none in its first row
        "final_observation_simulated": np.arange(8) == 7,
        "recorded_action": np.where(recorded["action"] > 2, recorded["action"], np.nan),
        "recorded_reward": np.where(second, recorded["reward"], np.nan),
    }
    for name in ("observation", "final_observation"):
        rows[f"recorded_{name}"] = np.where(second[:, None], recorded[name], np.nan)
    recorded["reward"][0] = -9
    return recorded, rows


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("values", ["recorded", "simulated"])
def test_the_chosen_values_are_exported_and_the_simulated_ones_marked(
    format, values, replayed, tmp_path, caplog
):
    recorded, rows = replayed
    out = exported(stored(tmp_path / "table", rows), format, values=values)
    again, due = read(out).columns, recorded if values == "recorded" else rows
    for name in ("observation", "action", "reward"):
        np.testing.assert_array_equal(np.float32(again[name]).ravel(), due[name].ravel())
    finals = np.float32(again["next_observation"][3::4])
    np.testing.assert_array_equal(finals, due["final_observation"][3::4])
    replay = [4, 5, 6, 7] if values == "simulated" else []
    assert marked_rows(out, format, "observation_simulated") == replay
    assert marked_rows(out, format, "reward_simulated") == [0, *replay]
    assert f"The reward of {1 + len(replay)} rows is simulated" in caplog.text
    for name in ("simulator_state", "success"):  # a replay's go only beside its own observations
        assert list(np.flatnonzero(again[name].reshape(8, -1)[:, 0] == 1)) == [0, 1, 2, 3, *replay]


@pytest.mark.parametrize("format", FORMATS)
def test_a_replays_final_observation_is_left_out(format, replayed, tmp_path):
    recorded, rows = replayed
    del rows["recorded_final_observation"]
    out = exported(stored(tmp_path / "table", rows), format)
    again = loaded(out, tmp_path / "again", None)
    np.testing.assert_array_equal(again["reward"], recorded["reward"])
    assert list(np.flatnonzero(again["final_observation"].notna())) == [3]
    assert not marked_rows(out, format, "final_observation_simulated")


def test_a_table_that_lost_its_recording_to_a_replay_says_so(replayed, tmp_path, caplog):
    rows = {name: each for name, each in replayed[1].items() if not name.startswith("recorded_")}
    out = exported(stored(tmp_path / "table", rows), "d4rl")
    assert "4 rows are a replay, and the table has not kept" in caplog.text
    assert marked_rows(out, "d4rl", "observation_simulated") == [4, 5, 6, 7]
    with pytest.raises(DemograftError, match="values"):
        exported(tmp_path / "table", "d4rl", "other", values="replayed")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("start", [0, 1.7e9])
def test_timestamps_seeds_names_and_the_frame_rate_come_back(format, start, tmp_path):
    rows = steps([6, 6])
    rows["timestamp"] = start + rows["step"] / 8 + rows["step"] % 2 / 256
    rows["seed"] = np.array([str(2**63 + 1), "7"], object)[rows["episode_id"]]
    out = exported(stored(tmp_path / "table", rows, fps=8, value_names=NAMES), format)
    again = read(out)
    assert list(again.columns["timestamp"]) == list(rows["timestamp"])
    assert [*map(int, again.columns["seed"].ravel())] == [*map(int, rows["seed"])]
    if format != "csv":  # whose header has to be the one that `load` knows
        assert (again.origin["fps"], again.value_names) == (8, NAMES)


def test_lerobots_policies_find_both_states_under_their_names(tmp_path):
    nested = {"action": [["torque"]]}  # as version 0.1.0 kept them
    for name, origin in (("new", {"value_names": NAMES}), ("old", {"names": nested})):
        out = exported(stored(tmp_path / name, steps([4]), **origin), "lerobot", f"{name} out")
        features = json.loads((out / "meta/info.json").read_text())["features"]
        inputs = {k: v["names"] for k, v in features.items() if k.startswith("observation")}
        due = NAMES["observation"] if name == "new" else None
        assert inputs == {"observation.state": due, "observation.environment_state": due}
        assert features["action"]["names"] == ["torque"]


@settings(max_examples=5)
@given(lengths=st.lists(st.integers(1, 9), min_size=1, max_size=8), seed=st.integers(0, 99))
def test_lerobots_statistics_are_those_of_all_rows(tmp_path_factory, monkeypatch, lengths, seed):
    monkeypatch.setattr(lerobot, "SORTED_VALUES", 2 * sum(lengths))
    rows = steps(lengths, seed)
    out = exported(stored(tmp_path_factory.mktemp("all") / "table", rows), "lerobot", fps=5)
    whole, listed = (
        json.loads((out / "meta/stats.json").read_text()),
        pd.read_parquet(out / "meta/episodes"),
    )
    functions = {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std} | {
        f"q{p:02d}": lambda x, axis, p=p: np.percentile(x, p, axis) for p in (1, 10, 50, 90, 99)
    }
    values = np.float64(rows["observation"])
    for key, function in functions.items():
        np.testing.assert_allclose(whole["observation.state"][key], function(values, axis=0))
        due = [function(each, axis=0) for each in np.split(values, np.cumsum(lengths)[:-1])]
        np.testing.assert_allclose(matrix(listed[f"stats/observation.state/{key}"]), due)
        known = np.float64(rows["final_observation"][rows["truncated"]])
        np.testing.assert_allclose(whole["final_observation"][key], function(known, axis=0))
    assert (whole["action"]["count"], whole["final_observation"]["count"]) == (
        [sum(lengths)],
        [len(lengths)],
    )


class Clocked(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (3,)), gymnasium.spaces.Box(-1, 1)

    def __init__(self, shown, clock):
        self.metadata = {"render_fps": shown, "render_modes": []}
        vars(self).update(clock)

    def reset(self, *, seed=None, options=None):
        return np.zeros(3, np.float32), {}

    def step(self, action):
        return np.zeros(3, np.float32), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("shown", "clock", "fps"),
    [(30, {"dt": 0.01, "control_hz": 10}, 10), (10, {"dt": 0.01}, 10), (30, {"dt": 0.05}, 20)],
)
def test_the_frame_rate_is_that_of_steps_and_not_of_substeps(
    shown, clock, fps, tmp_path, monkeypatch
):
    name = f"Clocked{shown}At{fps}-v0"
    spec = gymnasium.envs.registration.EnvSpec(
        name, Clocked, kwargs={"shown": shown, "clock": clock}
    )
    monkeypatch.setitem(gymnasium.registry, name, spec)
    out = exported(stored(tmp_path / "table", steps([3]), name), "lerobot")
    assert json.loads((out / "meta/info.json").read_text())["fps"] == fps


@pytest.mark.parametrize(("count", "valid"), [(1, 0), (2, 1), (20, 2)])
@pytest.mark.parametrize("mask", [None, "good"])
def test_robomimic_gets_disjoint_keys_to_train_and_validate_on(count, valid, mask, tmp_path):
    out = exported(stored(tmp_path / "table", steps([2] * count)), "robomimic", mask=mask)
    with h5py.File(out) as file:
        keys = {name.removeprefix("good_"): list(each) for name, each in file["mask"].items()}
    assert len(keys.setdefault("valid", [])) == valid
    assert sorted(keys["train"] + keys["valid"]) == sorted(b"demo_%d" % n for n in range(count))
    assert len(keys.get("good", [])) == (count if mask else 0)


def test_robomimics_actions_are_within_one_and_give_back_the_tasks(tmp_path):
    rows = steps([5, 5])
    rows["action"] = rows["action"] + np.float32(0.9)
    with h5py.File(exported(stored(tmp_path / "table", rows), "robomimic")) as file:
        data = file["data"]
        scaled = np.concatenate([each["actions"] for each in data.values()])
        undone = scaled * data.attrs["action_scale"] + data.attrs["action_offset"]
    assert (scaled.min(), scaled.max()) == (-1, 1)
    np.testing.assert_allclose(undone, rows["action"], atol=1e-6)
    again = loaded(tmp_path / "out", tmp_path / "again", None)
    np.testing.assert_array_equal(matrix(again["action"]), rows["action"])


@pytest.mark.parametrize("format", FORMATS)
def test_a_recording_that_is_wider_than_the_task_comes_back_whole(format, tmp_path):
    rows = steps([4, 4]) | {"simulator_state": np.ones((8, 2))}
    for name in ("observation", "final_observation"):
        rows[f"recorded_{name}"] = np.tile(rows[name], 2)
    out = exported(stored(tmp_path / "table", rows, recorded_observation_size=6), format)
    again = read(out).columns
    np.testing.assert_array_equal(np.float32(again["observation"]), rows["recorded_observation"])
    finals = rows["recorded_final_observation"][3::4]
    np.testing.assert_array_equal(np.float32(again["next_observation"][3::4]), finals)
    assert (again["simulator_state"] == 1).all()


@pytest.mark.parametrize("format", FORMATS)
def test_simulated_values_are_still_marked_when_an_export_is_loaded(format, replayed, tmp_path):
    rows = replayed[1]
    out = exported(stored(tmp_path / "table", rows), format, values="simulated")
    again = loaded(out, tmp_path / "again", None)
    for mark in ("observation_simulated", "reward_simulated", "final_observation_simulated"):
        assert list(again[mark]) == list(rows[mark])
    assert not loaded(out, tmp_path / "none", None, keys={"reward": ""})["reward_simulated"].any()


def test_a_folder_of_exports_keeps_their_marks(replayed, tmp_path):
    (tmp_path / "folder").mkdir()
    unmarked = steps([4]) | {"simulator_state": np.ones((4, 2))}
    for name, rows in (("1.csv", unmarked), ("2.csv", replayed[1])):
        table = stored(tmp_path / name, rows)
        demograft.export(table, format="csv", out=tmp_path / "folder" / name, values="simulated")
    again = loaded(tmp_path / "folder", tmp_path / "again", None)
    assert list(np.flatnonzero(again["reward_simulated"])) == [4, 8, 9, 10, 11]
