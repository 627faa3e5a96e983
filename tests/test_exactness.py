"""A branch continues its row's episode, wherever the environment keeps its state, or none does."""

import json
from typing import ClassVar

import gates
import mujoco
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import contents, matrix, random_policy, warnings_of

import demograft
from demograft import DemograftError
from demograft.augmentation import shards
from demograft.policies.file import save_policy
from demograft.simulation.gym import pool
from demograft.simulation.restoring.starts import stored_starts
from demograft.simulation.restoring.verification import snapshot_fault
from demograft.simulation.tasks import make_task, task_for
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import concatenate, take

GATE = "gates:Gate-v0"


def load(folder, env=GATE, without=(), change=None, **arguments):
    log = gates.logged(env, arguments)
    log |= change(log) if change else {}
    np.savez(folder / "log.npz", **{k: v for k, v in log.items() if k not in without})
    report = demograft.load(
        folder / "log.npz", env=env, env_args=arguments, out=folder / "demos", workers=1
    )
    table = pd.read_parquet(folder / "demos")
    np.testing.assert_allclose(matrix(table["observation"]), log["observations"], atol=1e-6)
    return table, report, log


def parts(folder):
    return [each["name"] for each in Table(folder / "demos").metadata.state_layout]


def assert_branches_continue(folder, atol=1e-4, ahead=6):
    """Each row is restored in a used copy and given the episode's next actions."""
    table, rng = Table(folder / "demos"), np.random.default_rng(0)
    task = task_for(table, None, None)
    names = ["episode_id", "action", "reward", "state_exact"]
    rows = concatenate(list(stored_starts(task, table, names)))
    assert rows["state_exact"].all()
    simulator, size = task.simulator(2), table.rows
    for pair in rng.permutation(size)[: size // 2 * 2].reshape(-1, 2):
        starts = take({name: rows[name] for name in task.start_columns}, pair)
        simulator.restore(np.arange(2), starts, ahead, rng)
        while (ids := simulator.running()).size:
            at = pair[ids] + simulator.age[ids]
            np.testing.assert_allclose(
                simulator.observation[ids], rows["observation"][at], atol=atol
            )
            outcome = simulator.step(ids, rows["action"][at])
            np.testing.assert_allclose(outcome.reward, rows["reward"][at], atol=atol)
            ends = np.append(np.diff(rows["episode_id"]), 1)[at] != 0
            simulator.steps_left[ids[ends]] = 0


def augment(folder, out="rollouts", **options):
    spec = Table(folder / "demos").task
    policy = random_policy(spec.env, folder / "policy", env_args=spec.env_args)
    options = {"rollouts": 1, "horizon": 2, "workers": 1} | options
    demograft.augment(folder / "demos", policy=policy, out=folder / out, **options)
    return pd.read_parquet(folder / out)


@pytest.mark.parametrize("without", [(), ("seed",)], ids=["seeds", "no seeds"])
@pytest.mark.parametrize(
    ("env", "arguments", "part"),
    [
        (GATE, {"memory": "flag"}, "env.lock"),
        (GATE, {"memory": "none"}, "env.lock"),
        (GATE, {"memory": "key"}, "env.lock['gate']"),
        (GATE, {"memory": "numbers"}, "env.lock"),
        (GATE, {"memory": "words"}, "env.lock"),
        (GATE, {"memory": "text"}, "replay"),
        (GATE, {"memory": "closure"}, "replay"),
        (GATE, {"memory": "by copy"}, "replay"),
        (GATE, {"memory": "global"}, "replay"),
        ("gates:Stale-v0", {}, "model.jnt_range[rail]"),
        ("gates:Offset-v0", {}, "env.lock"),
        (GATE, {"memory": "text", "scenes": "own"}, "replay"),
        ("gates:Guarded-v0", {}, "env.lock"),
        ("gates:Barrier-v0", {}, "model.jnt_range[rail]"),
    ],
    ids=str,
)
def test_state_that_only_demonstrations_change_is_restored(env, arguments, part, without, tmp_path):
    table, _, log = load(tmp_path, env, without, **arguments)
    np.testing.assert_array_equal(table["reward"], log["rewards"])
    assert part in parts(tmp_path)
    assert ("replay" in parts(tmp_path)) == (part == "replay")
    assert_branches_continue(tmp_path)


def test_files_that_show_different_parts_of_the_state_are_merged(tmp_path):
    log = gates.logged(GATE, {})
    np.savez(tmp_path / "short.npz", **take(log, slice(5)), episode=np.zeros(5))
    np.savez(tmp_path / "whole.npz", **log)
    demograft.load(sorted(tmp_path.iterdir()), env=GATE, out=tmp_path / "demos", workers=1)
    assert "env.lock" in parts(tmp_path)
    assert_branches_continue(tmp_path)


@pytest.mark.parametrize("memory", ["flag", "text"])
def test_a_random_episode_is_restored_and_its_branches_differ(memory, tmp_path):
    table, *_ = load(tmp_path, memory=memory, noise=0.01)
    assert table["state_exact"].all()
    assert ("replay" in parts(tmp_path)) == (memory == "text")
    rows = augment(tmp_path, rollouts=2, horizon=1).query("source_step > 15")
    moved = matrix(rows["final_observation"])[:, 0] - matrix(rows["observation"])[:, 0]
    assert np.abs(moved - 0.3 * matrix(rows["action"])[:, 0]).max() < 0.05
    assert (moved[::2] != moved[1::2]).all()


@pytest.fixture
def high_seeds(monkeypatch):
    """The log's seeds lie beyond those that are searched."""
    monkeypatch.setattr("demograft.demonstrations.recovery.environment.SEARCHED_SEEDS", 8)


@pytest.mark.usefixtures("high_seeds")
def test_a_random_episode_that_no_seed_and_no_snapshot_gives_is_left_out(tmp_path):
    table, report, _ = load(tmp_path, without=("seed",), memory="text", noise=0.01)
    assert table.query("episode_id == 2")["simulator_state"].isna().all()
    assert "observation 0 differs by up to" in warnings_of(report)
    assert "no snapshot holds env.lock" in warnings_of(report)


@pytest.mark.usefixtures("high_seeds")
def test_a_fitted_state_that_misses_its_next_observation_earns_nothing(tmp_path):
    table, *_ = load(tmp_path, without=("seed", "rewards"), noise=0.01, dense=True)
    assert 0 < table["state_exact"].sum() < len(table)
    assert (table["reward"].notna() == table["state_exact"]).all()
    assert (table["success"].notna() == table["state_exact"]).all()


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    ("scenes", "without"),
    [("seed", ("seed",)), ("own", ()), ("own", ("rewards",)), ("count", ())],
    ids=str,
)
def test_a_goal_that_a_file_does_not_give_is_not_made_up(dense, scenes, without, tmp_path):
    table, report, log = load(tmp_path, without=without, hidden=True, dense=dense, scenes=scenes)
    assert not table["state_exact"].any()
    assert table["simulator_state"].isna().all()
    due = np.nan if "rewards" in without else log["rewards"]
    np.testing.assert_allclose(table["reward"], due, atol=1e-6)
    assert "as with a hidden goal" in warnings_of(report)


@pytest.mark.parametrize("without", [(), ("rewards",)], ids=str)
def test_a_seed_gives_a_hidden_goal(without, tmp_path):
    table, _, log = load(tmp_path, without=without, hidden=True, dense=True)
    np.testing.assert_allclose(table["reward"], log["rewards"], atol=1e-6)
    assert_branches_continue(tmp_path)


def test_a_row_with_another_reward_is_not_exact_and_starts_no_rollout(tmp_path):
    bonus = lambda log: {"rewards": log["rewards"] + (np.arange(len(log["seed"])) == 4)}  # noqa: E731
    table, *_ = load(tmp_path, change=bonus, dense=True)
    assert np.flatnonzero(~table["state_exact"]).tolist() == [4]
    assert set(augment(tmp_path)["source_row"]) == set(table.index) - {4}
    assert 4 in set(augment(tmp_path, "all", exact_starts=False)["source_row"])


def recorded(folder, **arguments):
    """By a policy that always walks on and knocks."""
    path = random_policy(GATE, folder / "policy", env_args=arguments)
    policy = demograft.load_policy(path)
    policy.weights["weight.1"][:], policy.weights["bias.1"][:] = 0, 9
    save_policy(policy, path)
    demograft.record(path, env=GATE, env_args=arguments, episodes=2, out=folder / "demos", seed=8)
    return pd.read_parquet(folder / "demos")


@pytest.mark.parametrize(("memory", "part"), [("flag", "env.lock"), ("closure", "replay")])
def test_record_stores_the_seeds_and_learns_the_state(memory, part, tmp_path):
    table = recorded(tmp_path, memory=memory)
    assert table.groupby("episode_id")["seed"].unique().map(list).tolist() == [["8"], ["9"]]
    assert table["success"].sum() == 2
    assert part in parts(tmp_path)
    assert_branches_continue(tmp_path)


def rename_in_table(folder, old, new, drop=()):
    """As if the table were from before an attribute was renamed."""
    (part,) = (folder / "demos").glob("*.parquet")
    table = pq.read_table(part).drop_columns(list(drop))
    about = table.schema.metadata[b"demograft"].decode().replace(old, new)
    pq.write_table(table.replace_schema_metadata({"demograft": about}), part)


@pytest.mark.parametrize("name", ["goal", "lock"])
def test_a_layout_that_no_longer_fits_is_restored_by_replay(name, tmp_path):
    recorded(tmp_path, hidden=True, dense=True)
    rename_in_table(tmp_path, name, "former")
    assert_branches_continue(tmp_path)
    table = Table(tmp_path / "demos")
    assert "after a snapshot, " in snapshot_fault(task_for(table, None, None), table)


def test_a_variant_begins_where_the_replay_ends(tmp_path):
    table, *_ = load(tmp_path, "gates:Barrier-v0")
    rename_in_table(tmp_path, "jnt_range", "former")
    rows = augment(tmp_path, horizon=1, stride=7, variants=[{"damping": 9}])
    due = table.loc[rows["source_row"]]
    np.testing.assert_allclose(matrix(rows["qpos"]), matrix(due["qpos"]), atol=1e-9)
    assert matrix(rows["final_observation"])[:, 1].max() < 0.5 < matrix(due["qvel"]).max()


def test_a_layout_that_no_longer_fits_is_refused_without_seeds(tmp_path):
    recorded(tmp_path, hidden=True, dense=True)
    rename_in_table(tmp_path, "goal", "former", drop=["seed"])
    with pytest.raises(DemograftError, match=r"the reward differs by up to .* env\.former"):
        augment(tmp_path)


@pytest.mark.parametrize("path", [[[0, False], ["__class__", True], ["lock", True]], [[7]], 3])
def test_a_table_cannot_name_what_the_environment_does_not_hold(path):
    entry = {"name": "env.x", "size": 1, "path": path, "form": [20000, [], False]}
    task = make_task(GATE)
    assert task.with_state_layout([json.loads(json.dumps(entry))]).state_layout == task.state_layout


def test_replayed_starts_work_in_processes_checkpoints_and_gymnasium(tmp_path, monkeypatch):
    table, *_ = load(tmp_path, memory="text")
    env = demograft.make_env(GATE, tmp_path / "demos")
    for seed in range(12):
        seen, info = env.reset(seed=seed)
        row = table.set_index(["episode_id", "step"]).loc[info["episode_id"], info["step"]]
        due = min(seen[0] + 0.3, np.inf if seen[0] > seen[1] else seen[1])
        if seen[0] != seen[1]:
            assert env.step(np.float32([1, 0]))[0][0] == pytest.approx(due, abs=1e-5)
        np.testing.assert_array_equal(seen, row["observation"])

    demos, ids = Table(tmp_path / "demos"), np.arange(2)
    task = task_for(demos, None, None)
    first, second = task.simulator(2), task.simulator(2)
    first.restore(
        ids, take(next(stored_starts(task, demos)), [5, 18]), 30, np.random.default_rng(0)
    )
    for _ in range(7):
        first.step(ids, np.full((2, 2), [0.9, 1]) * [[1, 1], [0.1, 1]])
    second.load_state_dict(first.state_dict())
    after = [each.step(ids, np.ones((2, 2))).observation for each in (first, second)]
    np.testing.assert_array_equal(*after)
    assert (after[0][:, 0] > after[0][:, 1]).all()


@pytest.mark.slow
def test_worker_processes_replay_to_the_same_bytes(tmp_path, monkeypatch):
    load(tmp_path, memory="closure")
    monkeypatch.setattr(pool, "SHORTEST_JOB_SECONDS", 0)
    monkeypatch.setattr(shards, "SHARD_STEPS", 1)
    augment(tmp_path, "here")
    monkeypatch.delattr(shards, "_simulate")  # so that only another process can do it
    augment(tmp_path, "processes", workers=2)
    assert contents(tmp_path / "processes") == contents(tmp_path / "here")


class Delayed(demograft.BatchedTask):
    """A motor that acts 0.03 s late, and a push that stays until the next one."""

    derived = ("qfrc_applied",)
    XML: ClassVar = """<mujoco><option timestep=".01"/><worldbody><body><geom size=".1"/>
      <joint name="rail" type="slide" axis="1 0 0"/></body></worldbody><actuator>
      <motor joint="rail" ctrlrange="-1 1" delay=".03" nsample="5"/></actuator></mujoco>"""

    @property
    def model(self):
        return mujoco.MjModel.from_xml_string(self.XML)

    def prepare(self, action, now):
        return {"qfrc_applied": np.where(action > 0.5, action, now["qfrc_applied"])}

    def observe(self, now):
        return now["qvel"]

    def reward(self, before, action, now):
        return now["qpos"][:, 0]


def test_a_batched_state_holds_delays_and_the_inputs_that_the_task_sets():
    task, actions = make_task("test_exactness:Delayed"), np.float32([[0.9], [-1], [0.3], [-0.2]])
    first, second = task.instance(), task.instance()
    first.reset(0)
    for action in actions:
        first.step(action)
    second.restore(first.save())
    due, found = ([each.step(-a).observation for a in actions**2] for each in (first, second))
    np.testing.assert_allclose(found, due, rtol=1e-12)
    assert np.isnan(task.adapt_state(np.zeros((1, 0)))).all()
