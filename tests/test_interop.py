"""What other libraries get from a table."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import writers
from gymnasium.utils.env_checker import check_env
from helpers import flat, matrix, random_policy
from stable_baselines3 import SAC, HerReplayBuffer

import demograft
from demograft import DemograftError
from demograft.base import spaces


def test_transitions_are_the_steps_that_gymnasium_took(hopper_episodes, tmp_path):
    file = writers.d4rl(hopper_episodes, tmp_path / "file.hdf5")
    demograft.load(file, env="Hopper-v5", out=tmp_path / "demos")
    found, true = demograft.transitions(tmp_path / "demos"), flat(hopper_episodes)
    for name in ("observation", "action", "reward", "next_observation"):
        assert found[f"{name}s"].dtype == np.float32
        np.testing.assert_allclose(found[f"{name}s"], true[name], atol=1e-4)
    np.testing.assert_array_equal(found["terminals"], true["terminated"])
    np.testing.assert_array_equal(found["timeouts"], true["truncated"])
    np.testing.assert_array_equal(found["weights"], np.ones(len(true["reward"])))


def test_weights_hold_repeats_and_confidence(hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    order = np.random.default_rng(0).integers(60, size=200)
    np.save(tmp_path / "rows.npy", np.hstack([rows["observation"], rows["action"]])[order])
    demograft.load(tmp_path / "rows.npy", env="Hopper-v5", out=tmp_path / "demos")
    table = pd.read_parquet(tmp_path / "demos")
    assert demograft.transitions(tmp_path / "demos")["weights"].sum() == 200
    scores = table[["episode_id", "step"]].assign(confidence=np.linspace(0, 1, len(table)))
    scores[::-1].to_parquet(tmp_path / "scores")
    weights = demograft.transitions(tmp_path / "demos", tmp_path / "scores")["weights"]
    np.testing.assert_allclose(weights, table["count"] * scores["confidence"], rtol=1e-6)


def test_a_rollout_weighs_as_the_row_that_it_branches_from(hopper, maze):
    rollouts, scores = pd.read_parquet(hopper / "rollouts"), pd.read_parquet(hopper / "scores")
    sources = pd.MultiIndex.from_frame(rollouts[["source_episode_id", "source_step"]])
    expected = scores.set_index(["episode_id", "step"])["confidence"].reindex(sources)
    found = demograft.transitions(hopper / "rollouts", scores=hopper / "scores")
    np.testing.assert_array_equal(found["weights"], expected)
    with pytest.raises(DemograftError, match="does not score the demonstrations"):
        demograft.transitions(hopper / "rollouts", scores=maze / "scores")


def test_a_policy_is_not_evaluated_on_the_resets_that_were_recorded(hopper, tmp_path):
    demograft.evaluate(hopper / "policy", env="Hopper-v5", episodes=4, out=tmp_path / "episodes")
    recorded, evaluated = (
        {*map(tuple, matrix(pd.read_parquet(each).query("step == 0")["observation"]))}
        for each in (hopper / "demos", tmp_path / "episodes")
    )
    assert len(recorded | evaluated) == 8


@pytest.fixture(scope="module")
def tables(hopper, maze, tmp_path_factory):
    """Demonstrations of a built-in robot, of a goal task, and of a task with snapshots."""
    folder = tmp_path_factory.mktemp("reacher")
    policy = random_policy("Reacher-v5", folder / "policy")
    demograft.record(policy, env="Reacher-v5", episodes=3, stochastic=True, out=folder / "demos")
    folders = {"Hopper-v5": hopper, "PointMaze_UMaze-v3": maze, "Reacher-v5": folder}
    return {env: each / "demos" for env, each in folders.items()}


@pytest.mark.parametrize("name", ["Hopper-v5", "PointMaze_UMaze-v3", "Reacher-v5"])
@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped version)")
def test_an_environment_starts_from_a_row_and_repeats_its_step(name, tables):
    env, rows = demograft.make_env(name, starts=tables[name]), demograft.transitions(tables[name])
    check_env(env)
    places = pd.read_parquet(tables[name]).reset_index().set_index(["episode_id", "step"])["index"]
    seen = set()
    for seed in [0] + [None] * 15:
        observation, info = env.reset(seed=seed)
        seen.add(row := places[info["episode_id"], info["step"]])
        following, reward, *_ = env.step(rows["actions"][row])
        for found, key in ((observation, "observations"), (following, "next_observations")):
            flat = spaces.flatten(env.observation_space, found)
            np.testing.assert_allclose(flat, rows[key][row], atol=1e-4)
        assert reward == pytest.approx(rows["rewards"][row], abs=1e-4)
    assert len(seen) > 10


def test_starts_follow_the_scores_and_the_share_of_resets_and_get_the_whole_time_limit(
    tables, tmp_path
):
    demos = tables["Reacher-v5"]
    scores = pd.read_parquet(demos)[["episode_id", "step"]]
    scores.assign(confidence=1.0 * (scores["step"] == 49)).to_parquet(tmp_path / "scores")
    env = demograft.make_env("Reacher-v5", demos, scores=tmp_path / "scores", reset_share=0.25)
    steps = [env.reset(seed=seed)[1].get("step") for seed in range(200)]
    assert set(steps) == {49, None}
    assert 35 < steps.count(None) < 65
    ordinary, _ = gymnasium.make("Reacher-v5").reset(seed=steps.index(None))
    np.testing.assert_array_equal(env.reset(seed=steps.index(None))[0], ordinary)
    env.reset(seed=steps.index(49))
    assert [env.step(np.zeros(2))[3] for _ in range(50)] == [False] * 49 + [True]


def test_another_library_trains_on_branches(tables):
    env = demograft.make_env("Hopper-v5", starts=tables["Hopper-v5"])
    model = SAC("MlpPolicy", env, buffer_size=200, learning_starts=190, batch_size=8, seed=0)
    first = model.learn(200).replay_buffer.observations[0, 0]
    assert (demograft.transitions(tables["Hopper-v5"])["observations"] == first).all(axis=1).any()
    env = demograft.make_env("PointMaze_UMaze-v3", starts=tables["PointMaze_UMaze-v3"])
    settings = {"buffer_size": 50, "learning_starts": 40, "batch_size": 8, "seed": 0}
    model = SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, **settings)
    assert model.learn(45).replay_buffer.sample(64).rewards.max() == 1  # a relabelled goal is met


def test_an_environment_refuses_what_it_cannot_start_from(tables):
    with pytest.raises(DemograftError, match="was made for Hopper-v5"):
        demograft.make_env("Walker2d-v5", starts=tables["Hopper-v5"])
    with pytest.raises(DemograftError, match="should be an environment's id"):
        demograft.make_env(gymnasium.make("Hopper-v5"), starts=tables["Hopper-v5"])
    with pytest.raises(DemograftError, match="reset_share"):
        demograft.make_env("Hopper-v5", starts=tables["Hopper-v5"], reset_share=2)
