"""States that a file lacks are recovered, and the table's rows are true transitions or say not."""

import pickle
from functools import cache

import gymnasium
import numpy as np
import pandas as pd
import pytest
import writers
from helpers import matrix
from loggers import joined

import demograft
from demograft import DemograftError
from demograft.simulation.restoring.starts import step_once
from demograft.simulation.tasks import make_task

DOOR = "AdroitHandDoorSparse-v1"


@cache
def played(env_id, count=3, steps=20, damping=1.0):
    """Smooth random actions in plain Gymnasium, with the seeds and the states."""
    make_task(env_id)  # which registers it
    env, episodes = gymnasium.make(env_id, max_episode_steps=steps), []
    env.action_space.seed(0)
    own = env.unwrapped
    own.model.dof_damping[:] *= damping
    for seed in (2**63 + 7, *range(901, 900 + count)):
        observation, action, rows = env.reset(seed=seed)[0], 0, []
        for step in range(steps):
            action = np.float32(0.8 * action + 0.2 * env.action_space.sample())
            seen = gymnasium.spaces.flatten(env.observation_space, observation)
            row = {"obs": seen, "actions": action, "timeouts": step == steps - 1}
            row |= {"qpos": own.data.qpos.copy(), "qvel": own.data.qvel.copy()}
            if env_id == DOOR:
                row["frame"] = own.model.body("frame").pos.copy()
            rows.append(row | {"seed": np.uint64(seed)})
            observation = env.step(action)[0]
        episodes.append({name: np.array([row[name] for row in rows]) for name in rows[0]})
    return episodes


def load(path, env=DOOR, **options):
    report = demograft.load(path, env=env, out=path.with_name("out"), workers=1, **options)
    return pd.read_parquet(path.with_name("out")), report["files"][0]["episode_reports"]


def as_npz(rows, path, *names, **more):
    return writers.npz(path, **{k: rows[k] for k in ("obs", "actions", "timeouts", *names)} | more)


def assert_exact_rows_are_true(table, env=DOOR):
    task = make_task(env)
    rows = table[table["state_exact"] & ~table["truncated"]]
    starts = {name: matrix(rows[name]) for name in (*task.state_widths, "observation")}
    after = step_once(task, starts, matrix(rows["action"]), 1).observation
    np.testing.assert_allclose(after, matrix(table["observation"][rows.index + 1]), atol=1.1e-3)


def door_file(form, path):
    episodes = played(DOOR)
    rows = joined(episodes)
    if form == "initial states":
        first = [{k: each[k][0] for k in ("qpos", "qvel", "frame")} for each in episodes]
        listed = [
            {"observations": each["obs"], "actions": each["actions"], "init_state_dict": state}
            for each, state in zip(episodes, first)
        ]
        path.write_bytes(pickle.dumps(listed))
        return path, {}
    if form == "listed parts":
        named = {"infos/a": rows["qpos"], "infos/b": rows["qvel"], "c": rows["frame"]}
        return as_npz(rows, path, **named), {"simulator_state": "a,b,c"}
    late = {name: np.roll(rows[name], -1, axis=0) for name in ("qpos", "qvel")}
    columns = {
        "states": (("qpos", "qvel", "frame"), {}),
        "late states and a wrong scene": ((), late | {"frame": rows["frame"][::-1]}),
        "seeds": (("seed",), {}),
        "wrong seeds": ((), {"seed": rows["seed"] + np.uint64(5)}),
    }
    return as_npz(rows, path, *columns[form][0], **columns[form][1]), {}


@pytest.mark.parametrize(
    ("form", "origin"),
    [
        ("states", "stored"),
        ("initial states", "stored"),
        ("listed parts", "stored"),
        ("late states and a wrong scene", "fitted"),
        ("seeds", "seed"),
        ("wrong seeds", "fitted"),
    ],
)
def test_the_door_is_recovered_by_the_best_means_that_its_file_allows(form, origin, tmp_path):
    path, keys = door_file(form, tmp_path / "file")
    (table, reports), rows = load(path, keys=keys), joined(played(DOOR))
    assert [each["state_from"] for each in reports] == [origin] * 3
    assert [(each["exact_rows"], each["success"]) for each in reports] == [(20, False)] * 3
    np.testing.assert_allclose(matrix(table["observation"]), rows["obs"], atol=1e-6)
    np.testing.assert_allclose(matrix(table["qvel"]), rows["qvel"], atol=1e-3)
    np.testing.assert_allclose(matrix(table["simulator_state"])[:, -3:], rows["frame"], atol=1e-4)
    assert (table["reward"] == np.float32(-0.1)).all()


def test_a_replay_that_drifts_a_little_stands_in_for_its_recording(tmp_path):
    rows = joined(played(DOOR, 2, 40, damping=1.03))
    table, reports = load(as_npz(rows, tmp_path / "file"))
    assert all(each["replayed"] and 0 < each["drift"] < 0.25 for each in reports)
    assert (table["observation_simulated"] & table["state_exact"]).all()
    assert np.abs(matrix(table["observation"]) - rows["obs"]).max() > 2e-3
    assert_exact_rows_are_true(table)


def test_rows_that_no_replay_follows_are_kept_and_marked(tmp_path):
    rows = joined(played(DOOR, 2, 40))
    rows["actions"] = np.where(np.isin(np.arange(80), range(55, 80))[:, None], 1, rows["actions"])
    table, reports = load(as_npz(rows, tmp_path / "file", "qpos", "qvel"))
    np.testing.assert_allclose(matrix(table["observation"]), rows["obs"], atol=1e-6)
    assert [each["exact_rows"] for each in reports] == [40, 15]
    assert "observation_simulated" not in table
    for column in ("reward", "success"):  # which only a true state can give
        np.testing.assert_array_equal(table[column].notna(), table["state_exact"])
    assert_exact_rows_are_true(table)


@pytest.mark.slow
def test_a_replay_that_earns_another_return_replaces_nothing(tmp_path):
    dense, rows = "AdroitHandDoor-v1", joined(played(DOOR, 2, 40, damping=1.03))
    rewards = load(as_npz(rows, tmp_path / "file"), dense)[0]["reward"].to_numpy().copy()
    rewards[70:] += 1
    table, reports = load(as_npz(rows, tmp_path / "file", rewards=rewards), dense)
    assert [each["replayed"] for each in reports] == [True, False]
    np.testing.assert_allclose(matrix(table["observation"])[40:], rows["obs"][40:], atol=1e-6)
    np.testing.assert_array_equal(table["reward"][40:], rewards[40:])


@pytest.mark.slow
def test_scaled_actions_stop_a_task_whose_velocities_are_hidden(tmp_path):
    rows = joined(played(DOOR))
    with pytest.raises(DemograftError, match="multiplied by 2,"):
        load(path := as_npz(rows, tmp_path / "file", actions=rows["actions"] / 2))
    table, _ = load(path, accept_mismatch=True)
    np.testing.assert_allclose(matrix(table["observation"]), rows["obs"], atol=1e-6)
    assert (table["qpos"].notna() & ~table["state_exact"]).all()


@pytest.mark.parametrize(("names", "origin"), [((), "fitted"), (("seed",), "seed")])
def test_a_batched_task_is_recovered_too(names, origin, tmp_path):
    rows = joined(played("FetchPush-v4", 2))
    table, reports = load(as_npz(rows, tmp_path / "file", *names), "FetchPush-v4")
    assert [(each["state_from"], each["exact_rows"]) for each in reports] == [(origin, 20)] * 2
    assert_exact_rows_are_true(table, "FetchPush-v4")


def test_an_episode_longer_than_the_time_limit_stays_whole(tmp_path):
    rows = joined(played("Reacher-v5", 2, 120))
    table, _ = load(as_npz(rows, tmp_path / "file", timeouts=0 * rows["timeouts"]), "Reacher-v5")
    assert list(table.groupby("episode_id").size()) == [120, 120]
    np.testing.assert_allclose(matrix(table["qvel"]), rows["qvel"], atol=1e-3)


@pytest.mark.slow
def test_the_pen_keeps_its_recording_since_its_replay_earns_less(public, tmp_path):
    file, out = public / "d4rl/pen-human-v1.hdf5", tmp_path / "out"
    demograft.load(file, env="AdroitHandPen-v1", out=out, workers=1)
    table = pd.read_parquet(out)
    returns = table.groupby("episode_id")["reward"].sum().tolist()
    assert returns == pytest.approx([377, 9_849], abs=1)
    assert "observation_simulated" not in table
