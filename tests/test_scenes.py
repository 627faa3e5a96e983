"""`augment --scenes` and `--noise`, on a task whose best policy is known."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from helpers import contents, matrix, policy_for
from hypothesis import given
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.augmentation import shards
from demograft.augmentation.noise import Noisy
from demograft.augmentation.scenes import until_last_success
from demograft.policies.file import save_policy
from demograft.policies.policy import Policy
from demograft.rollouts.success import succeeded
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table

ENV, LIMIT = "test_scenes:Dock-v0", 30


class Dock(gymnasium.Env):
    """Move to 0 from either side. `tells` is how it reports that: in its "info", by its "reward"
    alone, or only "when true"."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-2, 2, (1,))

    def __init__(self, tells="info"):
        self.tells = tells

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(0.8, 1) * (1 if seed is None or seed % 2 else -1)
        return np.float32([self.place]), {}

    def step(self, action):
        self.place += 0.05 * float(action[0])
        docked = abs(self.place) < 0.1
        says = self.tells == "info" or (self.tells == "when true" and docked)
        info = {"success": docked} if says else {}
        return np.float32([self.place]), float(docked), False, False, info


gymnasium.register("Dock-v0", Dock, max_episode_steps=LIMIT)


def steering(path, gain=-8.0, bias=0.0):
    """A policy whose action is 2 (gain × place + bias), within the bounds."""
    policy = Policy.new(make_task(ENV).spec, [], -1.0, np.random.default_rng(0))
    policy.weights["weight.0"][0, 0], policy.weights["bias.0"][0] = gain, bias
    save_policy(policy, path)
    return path


def demonstrated(folder, **env_args):
    """One episode, which begins on the right."""
    task, good = {"env": ENV, "env_args": env_args}, steering(folder / "good")
    demograft.record(good, **task, episodes=1, seed=1, out=folder / "demos")

    def augment(name, policy=good, **settings):
        counts = demograft.augment(
            folder / "demos", **task, policy=policy, out=folder / name, **settings
        )
        return pd.read_parquet(folder / name), counts

    return augment


@pytest.fixture
def augment(tmp_path):
    return demonstrated(tmp_path)


def test_scenes_follow_the_branches_and_replay_from_their_seeds(augment, tmp_path):
    alone, _ = augment("alone", rollouts=1, stride=10, horizon=4, noise=0.2)
    rows, counts = augment("both", rollouts=1, stride=10, horizon=4, noise=0.2, scenes=5, hold=10)
    branches, scenes = rows[rows["seed"].isna()], rows[rows["seed"].notna()]
    np.testing.assert_array_equal(matrix(branches["action"]), matrix(alone["action"]))
    assert scenes[["source_episode_id", "source_step", "source_row"]].isna().all(axis=None)
    assert list(scenes["episode_id"].unique()) == [counts["rollouts"] + k for k in range(5)]
    assert rows["simulator_state"].notna().all()
    assert scenes["seed"].astype(int).min() > 2_000_000
    env = gymnasium.make("Dock-v0")
    for _, scene in scenes.groupby("episode_id"):
        seen = [env.reset(seed=int(scene["seed"].iloc[0]))[0]]
        seen += [env.step(action)[0] for action in scene["action"]]
        stored = np.vstack([matrix(scene["observation"]), matrix(scene["final_observation"])])
        np.testing.assert_array_equal(stored, seen)
        assert scene["success"].sum() == 10
        assert list(scene["truncated"]) == [False] * (len(scene) - 1) + [True]
    summary = pd.read_parquet(tmp_path / "both/_scenes.parquet")
    assert list(summary["length"]) == list(scenes.groupby("episode_id").size())
    assert summary["success"].all()


def test_noise_is_executed_and_the_meant_action_is_the_label(augment, tmp_path):
    rows, _ = augment("noisy", rollouts=1, stride=7, horizon=3, scenes=40, noise=0.1, hold=None)
    meant, action = matrix(rows["teacher_action"]), matrix(rows["action"])
    np.testing.assert_allclose(meant, (-16 * matrix(rows["observation"])).clip(-2, 2), atol=1e-6)
    free = (abs(meant[:, 0]) < 1) & rows["seed"].notna()
    assert (action - meant)[free].std() == pytest.approx(0.1 * 2, rel=0.1)
    assert abs(action).max() == 2
    assert len(rows[rows["seed"].notna()]) == 40 * LIMIT
    plain, _ = augment("plain", rollouts=0, scenes=2)
    assert "teacher_action" not in plain
    seen = matrix(plain["observation"])
    np.testing.assert_allclose(matrix(plain["action"]), (-16 * seen).clip(-2, 2), atol=1e-6)


def test_noise_draws_a_share_of_the_discrete_choices():
    policy = policy_for(Dict({"gear": Discrete(4), "push": Box(-1, 1, (1,))}))
    window = np.zeros((4000, 3))
    meant = policy.act(window, None).action
    action = Noisy(policy, 0.4).act(window, np.random.default_rng(0)).action
    assert set(action[:, 0]) == {0, 1, 2, 3}
    assert (action[:, 0] != meant[:, 0]).mean() == pytest.approx(0.4 * 3 / 4, abs=0.03)


def test_scenes_depend_on_the_seed_alone(augment, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_STEPS", 200)
    options = {"rollouts": 0, "scenes": 40, "noise": 0.3}
    one, _ = augment("one", **options, workers=1)
    augment("two", **options, workers=2)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    other, _ = augment("other", **options, seed=1)
    assert not set(one["seed"]) & set(other["seed"])
    branched, _ = augment("branched", **options | {"rollouts": 2})
    scenes = branched[branched["seed"].notna()]
    np.testing.assert_array_equal(matrix(scenes["action"]), matrix(one["action"]))


@pytest.mark.parametrize("tells", ["info", "reward", "when true"])
def test_failed_scenes_are_known_however_the_task_reports_success(tells, tmp_path):
    augment = demonstrated(tmp_path, tells=tells)
    leftwards = steering(tmp_path / "leftwards", gain=0, bias=-1)  # which overshoots
    rows, counts = augment("out", leftwards, rollouts=0, scenes=8)
    on_the_right = matrix(rows.query("step == 0")["observation"])[:, 0] > 0
    assert list(succeeded(Table(tmp_path / "out"))) == list(on_the_right)
    assert counts["failed_scenes"] == 4
    assert list(rows.groupby("episode_id").size() < LIMIT) == list(on_the_right)
    augment("none", steering(tmp_path / "still", gain=0), rollouts=0, scenes=3)
    assert not succeeded(Table(tmp_path / "none")).any()


def test_every_scene_counts_where_there_is_no_success_signal(hopper, tmp_path):
    varied = {"masses": [{"mass": 0.5}, {"mass": 2.0}]}
    counts = demograft.augment(
        hopper / "demos", policy=hopper / "policy", out=tmp_path / "out", rollouts=0, scenes=4,
        min_success=1, variants=varied,
    )  # fmt: skip
    assert counts["failed_scenes"] == 0
    assert succeeded(Table(tmp_path / "out")).all()
    assert pd.read_parquet(tmp_path / "out/_scenes.parquet")["variant"].nunique() == 2


@pytest.mark.parametrize(
    ("policy", "noise", "cause"),
    [
        ({}, 10, "Without noise it succeeds in 100% of 32. Lower noise from 10"),
        ({"gain": 0, "bias": -1}, 0, "from the start of demonstration 0, and has not carried"),
        ({"gain": -0.3}, 0, r"from step \d+ of demonstration 0 on, and is stuck at step \d+"),
        ({"gain": 0, "bias": 1}, 0, "fails even from step"),
    ],
)
def test_a_failing_teacher_is_diagnosed(policy, noise, cause, augment, tmp_path):
    teacher = steering(tmp_path / "teacher", **policy)
    with pytest.raises(DemograftError, match=f"of 20 new scenes, where min_success is 1.*{cause}"):
        augment("out", teacher, rollouts=0, scenes=20, noise=noise, min_success=1)
    assert not (tmp_path / "out").exists()


def test_auto_is_the_most_noise_that_a_teacher_bears(augment, tmp_path):
    def chosen(policy, limit):
        demograft.augment(
            tmp_path / "demos", env=ENV, env_args={"max_episode_steps": limit}, policy=policy,
            out=tmp_path / "out", rollouts=0, scenes=4, noise="auto",
        )  # fmt: skip
        return Table(tmp_path / "out").metadata.settings["noise"]

    assert chosen(tmp_path / "good", LIMIT) == 0.3
    assert 0 < chosen(tmp_path / "good", 9) < 0.3  # It has no step to spare.
    with pytest.raises(DemograftError, match="auto needs scenes"):
        augment("out", noise="auto")
    for wrong in (-1, "loud", float("nan")):
        with pytest.raises(
            DemograftError, match='noise: should be a number from 0 to 10, or "auto"'
        ):
            augment("out", noise=wrong)


def test_a_teacher_that_fails_under_every_noise_is_refused_after_the_trials(augment, tmp_path):
    away, many = steering(tmp_path / "away", gain=8), {"rollouts": 0, "noise": "auto"}
    with pytest.raises(DemograftError, match=r"only 0 of 32 new scenes.*is stuck at step"):
        augment("out", away, scenes=5000, min_success=0.5, **many)
    assert not (tmp_path / "out").exists()
    rows, counts = augment("out", away, scenes=40, **many)
    assert counts["failed_scenes"] == 40
    np.testing.assert_array_equal(matrix(rows["action"]), matrix(rows["teacher_action"]))


def has_moved(observation):
    return observation[0] > 0.05


def test_auto_tries_the_noise_under_the_variants(tmp_path):
    task = {"env": "InvertedPendulum-v5", "success": "test_scenes:has_moved"}
    policy = Policy.new(make_task(task["env"]).spec, [], -1.0, np.random.default_rng(0))
    policy.weights["weight.0"][:], policy.weights["bias.0"][0] = 0, 1
    save_policy(policy, pushing := tmp_path / "pushing")
    demograft.record(pushing, **task, episodes=1, out=tmp_path / "demos")
    with pytest.raises(DemograftError, match=r"only 0 of 32 new scenes.*Without the variants"):
        demograft.augment(
            tmp_path / "demos", **task, policy=pushing, out=tmp_path / "out", rollouts=0,
            scenes=64, noise="auto", min_success=0.5, variants={"stuck": [{"crippled": [0]}]},
        )  # fmt: skip


def test_asking_for_nothing_is_refused(augment):
    with pytest.raises(DemograftError, match="leaves nothing to do"):
        augment("out", rollouts=0)


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=6), min_size=1, max_size=5))
def test_an_episode_that_ever_succeeds_is_cut_to_end_so(episodes):
    step = np.concatenate([np.arange(len(each)) for each in episodes])
    ends, seen = np.append(step[1:] == 0, True), np.arange(len(step))[:, None] * 1.0
    rows = {"step": step, "success": np.concatenate(episodes), "truncated": ends}
    rows |= {"observation": seen, "final_observation": np.where(ends[:, None], seen + 1, np.nan)}
    cut = until_last_success(rows)
    pieces = np.split(cut["success"], np.flatnonzero(cut["step"] == 0)[1:])
    assert [*map(list, pieces)] == [
        each[: len(each) - each[::-1].index(True)] if any(each) else each for each in episodes
    ]
    ends = np.append(cut["step"][1:] == 0, True)
    np.testing.assert_array_equal(cut["truncated"], ends)
    due = np.where(ends[:, None], cut["observation"] + 1, np.nan)
    np.testing.assert_array_equal(cut["final_observation"], due)
