"""robosuite's, robomimic's and MimicGen's files, into a table and out again."""

import json
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

import demograft
from demograft import DemograftError
from demograft.simulation import packages
from demograft.trajectories.reader import Table

needs_robosuite = pytest.mark.simulator("robosuite")
CUBE, STEPS = slice(50, 53), 16  # the cube's place in an observation; an episode's length
ARGUMENTS = {"robots": "Panda", "controller_configs": {"type": "OSC_POSE", "kp": 100}}


def matrix(column):
    return np.array(list(column))


def said(report):
    return " ".join(each["text"] for each in report["files"][0]["findings"])


def cube_size(xml):
    return np.array(re.search(r'name="cube_g0"[^>]* size="([^"]*)', xml)[1].split(), float)


def plain_env(name, kwargs):
    from demograft.simulation.robosuite.arguments import FIXED, imported

    return imported().make(name, **kwargs | FIXED)


def made_up(path, name, observed, kwargs=ARGUMENTS):
    """A file that no simulator has made."""
    with h5py.File(path, "w") as file:
        demo = file.create_group("data/demo_0")
        about = {"type": 1, "env_name": name, "env_kwargs": kwargs}
        file["data"].attrs["env_args"] = json.dumps(about)
        ramp = np.linspace(0, 1, 20)[:, None]
        demo["states"], demo["actions"] = ramp * np.ones(32), ramp**2 * np.ones(7)
        demo.update({"obs/object": ramp * np.ones(10)} if observed else {})
    return path


def edited(path, folder, change):
    with h5py.File(shutil.copy(path, folder), "a") as file:
        change(file["data"])
    return folder / path.name


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    """As robosuite's collecting script writes it, and what plain robosuite observed."""
    from demograft.simulation.robosuite.arguments import make_arguments

    path = tmp_path_factory.mktemp("collected") / "demo.hdf5"
    env = plain_env("Lift", make_arguments("Lift", ARGUMENTS))
    xml, start = env.sim.model.get_xml(), env.sim.get_state().flatten()
    env.reset_from_xml_string(xml)
    env.sim.reset()
    env.sim.set_state_from_flattened(start)
    env.sim.forward()
    actions, states, seen = np.random.default_rng(0).uniform(-1, 1, (STEPS, 7)), [], []
    for action in (actions := actions.astype(np.float32)):
        states.append(env.sim.get_state().flatten())
        parts = env.step(action.astype(float))[0]
        seen.append(np.append(parts["robot0_proprio-state"], parts["object-state"]))
    with h5py.File(path, "w") as file:
        file.create_group("data/demo_1").update(states=states, actions=actions)
        file["data/demo_1"].attrs["model_file"] = xml
        about = json.dumps({"env_name": "Lift", "has_renderer": True, **ARGUMENTS})
        file["data"].attrs.update(env="Lift", env_info=about, repository_version="1.5.2")
    demograft.load(path, out=path.with_name("table"), workers=1)
    return path, np.array(seen)


@pytest.mark.parametrize("observed", [True, False])
def test_without_robosuite_only_observations_load(observed, tmp_path, monkeypatch):
    monkeypatch.setattr(packages, "find_spec", lambda name: None)
    path = made_up(tmp_path / "demo.hdf5", "Lift", observed)
    if observed:
        report = demograft.audit(path)
        assert report["env"] is None
        assert "pip install --no-deps robosuite" in said(report)
    else:
        with pytest.raises(DemograftError, match=r"has no observations.*--no-deps robosuite"):
            demograft.audit(path)
        assert demograft.audit(path, keys={"observation": "states"})["rows"] == 20


@pytest.mark.parametrize("name", ["Square_D0", "Stack_D1", "Coffee_D2", "os.system"])
def test_a_task_that_is_not_robosuites_is_taken_for_no_other(name, tmp_path):
    report = demograft.audit(made_up(tmp_path / "demo.hdf5", name, True))
    assert report["env"] is None
    assert f"{name!r} is not one of robosuite's own tasks" in said(report)


def test_a_files_arguments_name_no_path(tmp_path):
    path = made_up(tmp_path / "demo.hdf5", "Lift", False, {"controller_configs": "../own.json"})
    with pytest.raises(DemograftError, match="should hold only numbers and names"):
        demograft.audit(path)


@needs_robosuite
@pytest.mark.slow
def test_a_collected_file_gives_robosuites_own_observations(collected):
    path, seen = collected
    table, task = pd.read_parquet(path.with_name("table")), Table(path.with_name("table")).task
    assert (task.env, task.env_args) == ("robosuite:Lift", ARGUMENTS)
    found = np.vstack([matrix(table["observation"])[1:], table["final_observation"].iloc[-1]])
    # The script's first step aims from the nominal posture, where its controller was made.
    np.testing.assert_allclose(found[1:], seen[1:], atol=1e-4)
    assert table[["state_exact", "observation_simulated", "reward_simulated"]].all(axis=None)
    assert "recorded_observation" not in table


@needs_robosuite
@pytest.mark.slow
def test_given_arguments_win_and_are_checked(collected, tmp_path):
    path, env = collected[0], "robosuite:Lift"
    demograft.load(path, env=env, env_args={"horizon": 5}, out=tmp_path / "out")
    assert Table(tmp_path / "out").task.env_args == ARGUMENTS | {"horizon": 5}
    assert pd.read_parquet(tmp_path / "out")["state_exact"].sum() == STEPS
    report = demograft.audit(path, env=env, env_args={"control_freq": 10})
    assert report["mismatch"]
    assert report["inexact_rows"] == STEPS

    def rename(data):
        data.attrs["env"] = "Stack"

    with pytest.raises(DemograftError, match="was made for robosuite:Stack"):
        demograft.audit(edited(path, tmp_path, rename), env=env)


@needs_robosuite
@pytest.mark.slow
def test_shifted_actions_and_missing_values_are_found(collected, tmp_path):
    def shift(data):
        data["demo_1/actions"][:] = np.roll(data["demo_1/actions"], 1, axis=0)

    def spoil(data):
        data["demo_1/states"][3, 5] = np.nan

    path = edited(collected[0], tmp_path, shift)
    report = demograft.load(path, shift_actions=1, out=tmp_path / "out")
    assert (report["action_shift"], report["inexact_rows"]) == (1, 0)
    assert report["replay_error"] < 1e-4
    with pytest.raises(DemograftError, match=r"row 3 \(episode 'demo_1'\) has .* NaN"):
        demograft.load(edited(collected[0], tmp_path, spoil), out=tmp_path / "no")


@needs_robosuite
@pytest.mark.slow
def test_the_export_plays_in_plain_robosuite_and_loads_back(collected, tmp_path):
    path, table = collected[0], collected[0].with_name("table")
    demograft.export(table, format="robomimic", out=tmp_path / "out.hdf5")
    with h5py.File(tmp_path / "out.hdf5") as file, h5py.File(path) as original:
        about, demo = json.loads(file["data"].attrs["env_args"]), file["data/demo_0"]
        assert (about["type"], about["env_version"][:3]) == (1, "1.5")
        np.testing.assert_array_equal(demo["states"], original["data/demo_1/states"])
        env = plain_env(about["env_name"], about["env_kwargs"])
        env.reset_from_xml_string(env.edit_model_xml(demo.attrs["model_file"]))
        size = env.sim.model.geom_size[env.sim.model.geom_name2id("cube_g0")]
        np.testing.assert_array_equal(size, cube_size(original["data/demo_1"].attrs["model_file"]))
        env.sim.reset()
        for row in (0, 1):
            env.sim.set_state_from_flattened(demo["states"][row])
            env.sim.forward()
            seen = env.step(demo["actions"][row].astype(float))[0]
        seen["object"] = seen["object-state"]
        assert {"object", "robot0_eef_pos", "robot0_gripper_qpos"} < demo["next_obs"].keys()
        for key, values in demo["next_obs"].items():
            np.testing.assert_allclose(values[1], seen[key], atol=1e-4)

    demograft.load(tmp_path / "out.hdf5", out=tmp_path / "back", workers=1)
    assert Table(tmp_path / "back").task == Table(table).task
    first, again = pd.read_parquet(table), pd.read_parquet(tmp_path / "back")
    for name in first.columns.difference(["episode_id", "replay_drift"]):
        if not name.startswith("source_"):
            pd.testing.assert_series_equal(first[name], again[name])

    demograft.export(table, format="lerobot", out=tmp_path / "lerobot")
    info = json.loads((tmp_path / "lerobot/meta/info.json").read_text())
    assert info["fps"] == 20
    assert info["features"]["observation.state"]["names"][CUBE][0] == "cube_pos_0"


@needs_robosuite
@pytest.mark.slow
def test_a_human_episode_of_an_older_version_can_be_branched_from(public, tmp_path):
    shutil.copyfile(public / "robosuite/lift_9.hdf5", path := tmp_path / "lift.hdf5")
    with h5py.File(path, "a") as file:
        for name in file["data"].keys() - {"demo_7"}:
            del file["data"][name]
        states = file["data/demo_7/states"][:]
    report = demograft.load(path, out=tmp_path / "out", workers=1)
    table = pd.read_parquet(tmp_path / "out")
    assert (report["action_shift"], report["mismatch"]) == (0, False)
    assert table["state_exact"].all()
    np.testing.assert_array_equal(matrix(table["qpos"]), states[:, 1:17])
    np.testing.assert_allclose(matrix(table["observation"])[:, CUBE], states[:, 10:13], atol=2e-3)
    assert list(table["success"][:-1]) == list(states[1:, 12] > 0.84)


@needs_robosuite
@pytest.mark.slow
def test_robomimics_observations_are_kept_and_exported(public, tmp_path):
    path, out = public / "robomimic/lift_low_dim.hdf5", tmp_path / "out"
    report = demograft.load(path, env="robosuite:Lift", keys={"mask": "valid"}, out=out, workers=1)
    table = pd.read_parquet(out)
    assert not [each for each in report["files"][0]["findings"] if each["level"] == "warning"]
    assert list(table["reward"]) == list(table["recorded_reward"]) == list(table["success"])
    demograft.export(out, format="robomimic", out=tmp_path / "out.hdf5")
    with h5py.File(path) as original, h5py.File(tmp_path / "out.hdf5") as file:
        due, demo = original["data"][table["source_episode"][0]], file["data/demo_0"]
        for key in ("states", "rewards", *(f"next_obs/{part}" for part in due["obs"])):
            np.testing.assert_allclose(demo[key], due[key], atol=1e-6)
        # Version 1.5 has the way from the cube to the gripper the other way round.
        seen = matrix(table["observation"])[:, -3:]
        np.testing.assert_allclose(seen[1:], -due["obs/object"][1:, -3:], atol=5e-3)


@needs_robosuite
@pytest.mark.slow
def test_a_table_that_was_loaded_without_robosuite_can_be_given_its_task(collected, tmp_path):
    demograft.load(collected[0], keys={"observation": "states"}, out=tmp_path / "bare")
    assert not Table(tmp_path / "bare").task.is_named
    demograft.load(tmp_path / "bare", env="robosuite:Lift", out=tmp_path / "out", workers=1)
    found, due = map(pd.read_parquet, (tmp_path / "out", collected[0].with_name("table")))
    np.testing.assert_allclose(matrix(found["qpos"]), matrix(due["qpos"]), atol=1e-6)
    sizes = [matrix(each["simulator_state"])[0] for each in (found, due)]
    np.testing.assert_allclose(*sizes, atol=1e-6)
