import gymnasium
import numpy as np
import pandas as pd
import pytest
from helpers import contents, flat, loaded, matrix, random_policy

import demograft
from demograft import DemograftError
from demograft.augmentation import shards


def augmented(hopper, out, **settings):
    demograft.augment(hopper / "demos", policy=hopper / "policy", out=out, **settings)
    return pd.read_parquet(out)


@pytest.mark.parametrize(
    "env_id", ["Swimmer-v5", "Hopper-v4", "HalfCheetah-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5"]
)
def test_every_rollout_replays_in_plain_gymnasium(env_id, tmp_path):
    policy, limit = random_policy(env_id, tmp_path / "policy"), {"max_episode_steps": 24}
    demograft.record(
        policy, env=env_id, env_args=limit, episodes=1, stochastic=True, out=tmp_path / "demos"
    )
    rows, env = augmented(tmp_path, tmp_path / "out", rollouts=2, stride=5), gymnasium.make(env_id)
    demos = pd.read_parquet(tmp_path / "demos")
    for _, rollout in rows.groupby("episode_id"):
        env.reset()
        env.unwrapped.set_state(rollout["qpos"].iloc[0].copy(), rollout["qvel"].iloc[0].copy())
        # Ant and Humanoid observe the forces of the step before, which `set_state` leaves at zero.
        seen = [demos["observation"][rollout["source_step"].iloc[0]]]
        observations, rewards, terminated, _, _ = zip(*(env.step(a) for a in rollout["action"]))
        stored = np.vstack([matrix(rollout["observation"]), matrix(rollout["final_observation"])])
        np.testing.assert_array_equal(stored, np.float32([*seen, *observations]))
        np.testing.assert_allclose(rollout["reward"], rewards, rtol=1e-6, atol=1e-6)
        assert list(rollout["terminated"]) == list(terminated)
        assert list(rollout["truncated"]) == [False] * (len(rollout) - 1) + [not terminated[-1]]
        assert rollout["qpos"].notna().sum() == 1


def test_bytes_depend_on_the_seed_and_not_on_the_workers(hopper, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_STEPS", 200)
    for name, options in {
        "one": {"workers": 1},
        "two": {"workers": 2},
        "other": {"seed": 1},
    }.items():
        augmented(hopper, tmp_path / name, rollouts=3, horizon=10, stride=3, **options)
    assert len(contents(tmp_path / "one")) > 10
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    one, other = (pd.read_parquet(tmp_path / name).query("step == 1") for name in ("one", "other"))
    assert (matrix(one["action"]) != matrix(other["action"])).any(axis=1).all()
    assert len(np.unique(matrix(one["action"]), axis=0)) == len(one)


def test_rollouts_start_at_their_row_with_its_action(hopper):
    demos, rollouts = pd.read_parquet(hopper / "demos"), pd.read_parquet(hopper / "rollouts")
    first = rollouts.query("step == 0")
    sources = demos.set_index(["episode_id", "step"]).loc[
        list(zip(first["source_episode_id"], first["source_step"]))
    ]
    assert len(first) == 3 * len(demos)
    for name in ("observation", "action", "qpos", "qvel"):
        np.testing.assert_array_equal(matrix(first[name]), matrix(sources[name]))


def test_the_summary_is_the_mean_over_each_states_real_steps(hopper):
    rollouts, starts = (
        pd.read_parquet(hopper / "rollouts"),
        pd.read_parquet(hopper / "rollouts/_starts.parquet"),
    )
    by_state = rollouts.groupby(["source_episode_id", "source_step"])["reward"]
    np.testing.assert_allclose(starts["mean_return"], by_state.sum() / 3, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(starts["mean_length"], by_state.size() / 3)
    assert starts["mean_length"].min() == 1
    assert starts["mean_length"].max() == 12


def test_stride_whole_episodes_and_the_policys_first_action(hopper, tmp_path):
    rows = augmented(
        hopper, tmp_path / "out", rollouts=2, stride=20, horizon="episode", first_action="policy"
    )
    first = rows.query("step == 0")
    assert list(first["source_row"]) == list(
        np.repeat(range(0, len(pd.read_parquet(hopper / "demos")), 20), 2)
    )
    assert len(np.unique(matrix(first["action"]), axis=0)) == len(first)
    assert rows.groupby("episode_id")["terminated"].last().all()


def test_a_repeated_state_is_augmented_once(hopper, hopper_episodes, tmp_path):
    rows = flat(hopper_episodes[:1] * 2)
    np.savez(tmp_path / "twice.npz", **rows)
    demos = loaded(tmp_path / "twice.npz", tmp_path / "demos")
    options = {"policy": hopper / "policy", "out": tmp_path / "out", "rollouts": 1, "horizon": 3}
    assert demograft.augment(tmp_path / "demos", **options)["states"] == len(demos) / 2
    assert demograft.score(tmp_path / "demos", augmentations=tmp_path / "out", out=tmp_path / "s")[
        "rows"
    ] == len(demos)


def test_a_task_with_no_state_is_augmented_from_its_resets(tmp_path):
    policy = random_policy(env := "own_envs:Bandit", tmp_path / "policy")
    demograft.record(policy, env=env, episodes=1, out=tmp_path / "demos")
    rollouts = augmented(tmp_path, tmp_path / "out", rollouts=2)
    assert list(rollouts["reward"]) == 2 * list(pd.read_parquet(tmp_path / "demos")["reward"])


def test_a_users_reward_takes_the_place_of_the_tasks(hopper, tmp_path):
    options = {"rollouts": 1, "horizon": 4, "stride": 9}
    plain = augmented(hopper, tmp_path / "plain", **options)
    rows = augmented(hopper, tmp_path / "out", reward="own_envs:rise", **options)
    height, last = matrix(rows["observation"])[:, 0], rows["final_observation"].notna()
    following = np.roll(height, -1)
    following[last] = matrix(rows["final_observation"])[:, 0]
    due = following - height - matrix(rows["action"])[:, 0]
    np.testing.assert_allclose(rows["reward"], due, atol=1e-6)
    np.testing.assert_array_equal(height, matrix(plain["observation"])[:, 0])
    returns = pd.read_parquet(tmp_path / "out/_starts.parquet")["mean_return"]
    np.testing.assert_allclose(returns, np.bincount(rows["episode_id"], due), atol=1e-5)


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("rise", "Write it as module:function"),
        ("own_envs:fall", "no such function"),
        ("own_envs:sideways", "own_envs:sideways: failed with TypeError"),
        ("own_envs:one_reward", r"gave shape \(\) for a batch of 7"),
        ("own_envs:undefined_reward", "NaN or infinity for 1 of a batch of 7"),
    ],
)
def test_a_faulty_reward_is_refused_before_any_work(reward, message, hopper, tmp_path):
    with pytest.raises(DemograftError, match=message):
        augmented(hopper, tmp_path / "out", reward=reward)
    assert not list(tmp_path.iterdir())


def test_arguments_that_pay_another_reward_than_the_tables_are_refused(hopper, tmp_path, caplog):
    def under(**env_args):
        options = {"rollouts": 1, "horizon": 1, "env": "Hopper-v5", "env_args": env_args}
        augmented(hopper, tmp_path / "out", **options)

    with pytest.raises(DemograftError, match=r"different rewards \(0\.\d+ against 1[01]"):
        under(healthy_reward=11)
    under(max_episode_steps=7)
    assert not caplog.text
    under(reset_noise_scale=0.1)
    assert "Check that both mean the same task" in caplog.text


def test_approximate_starts_are_counted(hopper, hopper_episodes, tmp_path, caplog):
    rows = flat(hopper_episodes)
    rows["observation"][[3, 8], -1] = 10  # a velocity that was clipped
    np.save(tmp_path / "rows.npy", np.hstack([rows["observation"], rows["action"]]))
    inexact = (~loaded(tmp_path / "rows.npy", tmp_path / "demos")["state_exact"]).sum()
    options = {"policy": hopper / "policy", "out": tmp_path / "out", "rollouts": 1, "horizon": 1}
    assert demograft.augment(tmp_path / "demos", **options)["approximate_states"] == inexact >= 2
    assert f"{inexact} of the {len(rows['action'])} start states are approximate" in caplog.text
