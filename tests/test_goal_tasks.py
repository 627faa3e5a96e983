"""Fetch and PointMaze on the batched path, their states, and their scripted demonstrators."""

import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
from helpers import contents, matrix, random_policy

import demograft
from demograft import DemograftError
from demograft.base.goals import goal_columns
from demograft.base.spec import TaskSpec
from demograft.policies.scripted import Scripted
from demograft.simulation import packages
from demograft.simulation.restoring.starts import step_once
from demograft.simulation.tasks import make_task
from demograft.simulation.twin import compare_with_twin

PICK, U_MAZE = "FetchPickAndPlace-v4", "PointMaze_UMaze-v3"


@pytest.mark.parametrize(
    ("env", "arguments", "steps"),
    [
        ("FetchReach-v4", {"max_episode_steps": 5}, 40),
        ("FetchPush-v4", {}, 120),
        (PICK, {}, 120),
        ("FetchSlideDense-v4", {}, 120),
        (U_MAZE, {"continuing_task": False}, 400),
        ("PointMaze_Medium_Diverse_GRDense-v3", {}, 400),
    ],
)
@pytest.mark.slow
def test_a_task_equals_gymnasiums_while_its_script_plays(env, arguments, steps):
    task, rng = make_task(env, arguments), np.random.default_rng(0)
    script = Scripted("scripted:0.2", task)
    counts = compare_with_twin(task, steps, lambda seen: script.act(seen, rng).action)
    assert task.path == "batched"
    assert (counts["terminations"] > 0) == ("continuing_task" in arguments)


def test_other_arguments_leave_a_task_to_gymnasium_and_a_missing_extra_is_named(monkeypatch):
    assert make_task(U_MAZE, {"reset_target": True}).path == "gymnasium"
    with pytest.raises(DemograftError, match="maze_map: it needs a cell for the goal, and another"):
        make_task(U_MAZE, {"maze_map": [[1, 1, 1], [1, 0, 1], [1, 1, 1]]})
    monkeypatch.setattr(packages, "find_spec", lambda name: None)
    monkeypatch.delitem(gymnasium.registry, PICK)
    with pytest.raises(DemograftError, match=r"pip install gymnasium-robotics=="):
        make_task(PICK)


@pytest.fixture(scope="module")
def picks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("picks") / "demos"
    demograft.record("scripted:0.2", env=PICK, episodes=2, out=folder)
    return folder


def test_every_fetch_state_restores_with_its_mocap_and_goal(picks):
    rows, task = pd.read_parquet(picks), make_task(PICK)
    assert rows.groupby("episode_id")["success"].last().all()
    starts = {name: matrix(rows[name]) for name in task.state_widths}
    simulator = task.simulator(len(rows))
    simulator.restore(np.arange(len(rows)), starts, 1, None)
    seen = matrix(rows["observation"])
    np.testing.assert_array_equal(simulator.observation.astype(np.float32), seen)
    after = step_once(task, starts, matrix(rows["action"]), 1)
    within = rows["step"].to_numpy()[1:] > 0
    np.testing.assert_allclose(after.observation[:-1][within], seen[1:][within], atol=1e-6)
    np.testing.assert_array_equal(after.reward, rows["reward"])


def test_goal_demonstrations_are_audited_and_augmented(picks, tmp_path):
    assert demograft.audit(picks, env=PICK)["replay_error"] < 1e-4
    policy, out = random_policy(PICK, tmp_path / "policy"), tmp_path / "out"
    demograft.augment(picks, policy=policy, out=out, stride=20, rollouts=1, horizon=3)
    shown, rollouts = pd.read_parquet(picks).set_index(["episode_id", "step"]), pd.read_parquet(out)
    second = rollouts[rollouts["step"] == 1]
    due = shown.loc[list(zip(second["source_episode_id"], second["source_step"] + 1))]
    np.testing.assert_allclose(matrix(second["observation"]), matrix(due["observation"]), atol=1e-6)


@pytest.mark.slow
def test_a_file_without_our_state_is_completed_from_its_observations(picks, maze, tmp_path):
    for env, table, states in ((PICK, picks, ["qpos", "qvel"]), (U_MAZE, maze / "demos", [])):
        rows = pd.read_parquet(table)
        columns = {name: matrix(rows[name]) for name in ("observation", "action", *states)}
        np.savez(file := tmp_path / f"{env}.npz", **columns, truncated=rows["truncated"])
        demograft.load(file, env=env, out=tmp_path / env)
        loaded = pd.read_parquet(tmp_path / env)
        np.testing.assert_array_equal(loaded["reward"], rows["reward"])
        states = (matrix(each["simulator_state"]) for each in (loaded, rows))
        np.testing.assert_allclose(*states, atol=2e-3)
        assert demograft.audit(file, env=env)["replay_error"] < 0.01


@pytest.mark.parametrize("env", ["FetchReach-v4", "FetchPush-v4", U_MAZE])
@pytest.mark.slow
def test_a_script_solves_its_task_and_its_noise_costs_return(env):
    clean, noisy = (
        demograft.evaluate(name, env=env, episodes=4) for name in ("scripted", "scripted:2")
    )
    assert clean["success_rate"] == 1
    assert noisy["mean_return"] < clean["mean_return"]


def test_scripts_are_recorded_by_name_and_repeat(tmp_path):
    options = {"env": U_MAZE, "env_args": {"max_episode_steps": 9}, "episodes": 2}
    for out in "ab":
        returns = demograft.record(["scripted", "Scripted:.5"], **options, out=tmp_path / out)
    assert list(returns) == ["scripted", "Scripted:.5"]
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    for name, env, cause in (
        ("scripted:-1", U_MAZE, "a number from 0"),
        ("scripted:0,3", U_MAZE, "a number from 0"),
        ("scripted", "Hopper-v5", "none for Hopper-v5"),
    ):
        with pytest.raises(DemograftError, match=cause):
            demograft.record(name, env=env, out=tmp_path / "c")


def test_goals_are_found_in_any_order_of_the_keys():
    spec = make_task(U_MAZE).spec
    parts = dict(reversed(spec.observation_space["subspaces"].items()))
    turned = TaskSpec(
        **spec.model_dump() | {"observation_space": {"type": "Dict", "subspaces": parts}}
    )
    assert goal_columns(spec) == (slice(0, 2), slice(2, 4), slice(4, 8))
    assert goal_columns(turned) == (slice(6, 8), slice(4, 6), slice(0, 4))


def test_the_maze_knows_its_walls_and_the_way_around_them():
    grid = make_task(U_MAZE).batched.grid
    top_left, bottom_left, wall = np.array([[-1.2, 0.9], [-0.9, -1.3], [-1.0, 0.0]])
    assert grid.is_free(np.array([top_left, wall, [9, 9]])).tolist() == [True, False, False]
    assert grid.apart(np.array([top_left] * 2), np.array([bottom_left, wall])).tolist() == [
        6,
        np.inf,
    ]
    assert grid.waypoints(top_left[None], bottom_left[None]).tolist() == [[0, 1]]


@pytest.mark.slow
def test_a_goal_policy_runs_in_plain_gymnasium(maze, tmp_path):
    settings = {"steps": 100, "hidden": [8], "relative_goals": True, "curve_points": 0}
    demograft.train("goal_bc", env=U_MAZE, demos=maze / "demos", out=tmp_path / "p", **settings)
    demograft.record(tmp_path / "p", env=U_MAZE, episodes=1, seed=7, out=tmp_path / "episode")
    policy, (seen, _) = demograft.load_policy(tmp_path / "p"), gymnasium.make(U_MAZE).reset(seed=7)
    first = pd.read_parquet(tmp_path / "episode")["action"][0]
    np.testing.assert_allclose(policy.predict(seen)[0], first, atol=1e-6)
    flat = np.float32([[1, 2, 4, 6, 0, 0, 0, 0]])
    assert policy.as_seen(flat).tolist() == [[1, 2, 3, 4, 0, 0, 0, 0]]
    assert json.loads((tmp_path / "p/training.json").read_text())["given"] == ["demonstrations"]
