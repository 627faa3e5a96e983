import numpy as np
import pandas as pd
import pytest
from helpers import flat, loaded, made_table, random_policy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import mannwhitneyu

import demograft
from demograft import DemograftError
from demograft.curation.returns import path_values, split
from demograft.curation.spans import Spans
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import scores_know_nothing, scores_origin


def scored(demos, rollouts, out, **settings):
    demograft.score(demos, augmentations=rollouts, out=out, **settings)
    return pd.read_parquet(out)


@given(arrays(np.float64, st.integers(1, 40), elements=st.floats(-1e4, 1e4)))
def test_confidence_is_bounded_and_keeps_the_order(values):
    confidence = split(values)[np.argsort(values)]
    assert np.all((confidence >= 0) & (confidence <= 1))
    assert np.all(np.diff(confidence) >= 0)
    assert confidence[-1] > 0.99


def test_two_groups_are_told_apart_whatever_their_sizes():
    confidence = split(np.array([-5.0] * 90 + [7.0] * 10))
    np.testing.assert_allclose(confidence[[0, -1]], [1 / (1 + np.exp(6)), 1 / (1 + np.exp(-6))])


@pytest.mark.parametrize("shuffle", [False, True])
def test_values_follow_the_episode_even_when_its_rows_are_shuffled(
    hopper_episodes, tmp_path, shuffle
):
    episode = next(each for each in hopper_episodes if each["terminated"][-1])
    size = len(episode["action"])
    returns, expected, value = np.arange(size) + 1.0, np.zeros(size), 0.0
    for row in reversed(range(size)):
        expected[row] = value = 0.1 * returns[row] + 0.9 * value
    order = np.random.default_rng(0).permutation(size) if shuffle else np.arange(size)
    np.save(tmp_path / "rows.npy", np.hstack([episode["observation"], episode["action"]])[order])
    assert loaded(tmp_path / "rows.npy", tmp_path / "demos")["step"].any() != shuffle
    found = path_values(Spans(Table(tmp_path / "demos")), returns[order], 0.9)
    np.testing.assert_allclose(found, expected[order], rtol=1e-3)


@pytest.mark.slow
def test_label_free_scores_read_no_labels(hopper, hopper_episodes, tmp_path, monkeypatch):
    monkeypatch.setattr("demograft.learning.classifier.STEPS", 50)
    rows = flat(hopper_episodes)
    labels = np.where(np.arange(len(rows["action"])) % 2, np.nan, rows["episode"] % 2)
    results = {}
    for name, confidence in {"given": labels, "flipped": 1 - labels}.items():
        np.savez(tmp_path / "rows.npz", **rows, confidence=confidence)
        loaded(tmp_path / "rows.npz", tmp_path / name)
        demograft.augment(
            tmp_path / name,
            policy=hopper / "policy",
            out=tmp_path / "rollouts",
            rollouts=1,
            stride=3,
        )
        results[name] = scored(tmp_path / name, tmp_path / "rollouts", tmp_path / "scores")
    pd.testing.assert_frame_equal(results["given"], results["flipped"])
    assert list(results["given"]) == ["episode_id", "step", "confidence"]
    assert results["given"]["confidence"].between(0, 1).all()

    confidence = scored(
        tmp_path / "given", tmp_path / "rollouts", tmp_path / "scores", method="labels"
    )["confidence"]
    np.testing.assert_array_equal(confidence[::2], labels[::2])
    assert confidence.between(0, 1).all()

    plain, helped = (
        scored(tmp_path / "given", tmp_path / "rollouts", tmp_path / "scores", method=method)
        for method in ("classifier", "classifier_rollouts")
    )
    np.testing.assert_array_equal(helped["confidence"][::2], labels[::2])
    assert not plain.equals(helped)
    assert scores_origin(tmp_path / "scores")[0] == ["labels", "task reward", "teacher"]


def test_scores_change_with_augmentations_that_they_do_not_read(hopper, tmp_path):
    """Experiments that read the augmentations are retrained when the scores' bytes change."""
    demos, out = hopper / "demos", tmp_path / "scores"
    demograft.augment(demos, policy=hopper / "policy", out=tmp_path / "other", horizon=1)
    first, content = scored(demos, hopper / "rollouts", out, method="rewards"), out.read_bytes()
    assert scored(demos, tmp_path / "other", out, method="rewards").equals(first)
    assert out.read_bytes() != content


def test_rows_can_be_scored_by_their_own_rewards_without_rollouts(hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    np.savez(tmp_path / "rows.npz", **rows | {"reward": rows["episode"] % 2 * 1.0})
    loaded(tmp_path / "rows.npz", tmp_path / "demos", accept_mismatch=True)
    with pytest.raises(DemograftError, match="rollouts needs rollouts"):
        scored(tmp_path / "demos", None, tmp_path / "scores")
    found = scored(tmp_path / "demos", None, tmp_path / "scores", method="rewards", gamma=0)
    np.testing.assert_array_equal(found["confidence"] > 0.5, rows["episode"] % 2)
    assert scores_origin(tmp_path / "scores") == (["task reward"], 0)


def paid(folder, rewards, **columns):
    """The scores of episodes with these rewards, as (episodes, steps)."""
    path = np.linspace(0, 1, len(rewards[0]))[:, None]
    episodes = [
        {"observation": np.hstack([path, 0 * path + 9 * place]), "action": path, "reward": each}
        | {name: np.broadcast_to(value, len(each)) for name, value in columns.items()}
        for place, each in enumerate(rewards)
    ]
    found = scored(made_table(folder / "demos", episodes), None, folder / "s", method="rewards")
    return found["confidence"].to_numpy().reshape(len(rewards), -1)


@pytest.mark.parametrize("count", [1, 6])
def test_the_approach_to_a_late_reward_is_kept(count, tmp_path):
    late = [np.arange(400) > 300 + 2 * place for place in range(count)]
    assert paid(tmp_path, np.array(late, float)).min() > 0.5


def test_an_episode_that_misses_the_late_reward_is_told_from_the_others(tmp_path):
    confidence = paid(tmp_path, np.outer([1, 1, 0, 1], np.arange(100) > 70))
    assert confidence[[0, 1, 3]].min() > 0.9
    assert confidence[2].max() < 0.5


def test_a_fall_is_poor_even_if_every_episode_ends_in_one(tmp_path):
    confidence = paid(tmp_path, np.ones((3, 600)), terminated=np.arange(600) == 599)
    assert confidence[:, :400].min() > 0.9
    assert confidence[:, -20:].max() < 0.1
    assert scores_know_nothing(tmp_path / "s") is None


@pytest.mark.parametrize("reward", [0, -0.1])
def test_scores_say_when_they_know_nothing(reward, tmp_path, caplog):
    assert (paid(tmp_path, np.full((3, 40), reward), success=False) == 1).all()
    assert scores_know_nothing(tmp_path / "s") == "nothing succeeds, so the reward never varies"
    assert "The scores know nothing: nothing succeeds" in caplog.text
    varied = paid(tmp_path, np.outer([0, 0, 1], np.ones(40)), success=False)
    assert (varied.mean(axis=1) > 0.5).tolist() == [False, False, True]
    assert scores_know_nothing(tmp_path / "s") is None
    assert "know nothing of success" in caplog.text


def test_rollouts_of_other_demonstrations_are_refused(hopper, tmp_path):
    policy = random_policy("Hopper-v5", tmp_path / "policy", seed=5)
    demograft.record(policy, env="Hopper-v5", episodes=9, out=tmp_path / "demos")
    with pytest.raises(DemograftError, match="branches from other demonstrations"):
        scored(tmp_path / "demos", hopper / "rollouts", tmp_path / "scores")
    with pytest.raises(DemograftError, match="does not score the rows"):
        demograft.train(
            "bc",
            env="Hopper-v5",
            demos=tmp_path / "demos",
            scores=hopper / "scores",
            out=tmp_path / "out",
        )


@pytest.mark.slow
def test_the_public_swimmer_mixture_is_scored_and_cloned_without_labels(public, tmp_path):
    file, env, demos = public / "2iwil/Swimmer-v2_mixture.npy", "Swimmer-v5", tmp_path / "demos"
    rows = loaded(file, demos, env)
    good = np.load(public / "2iwil/Swimmer-v2_mixture_conf.npy")[rows["source_row"], 0] > 0.5
    cloning = {"env": env, "demos": demos, "curve_points": 0}
    demograft.train("bc", **cloning, out=(teacher := tmp_path / "teacher"), noise=0.3)
    demograft.augment(demos, policy=teacher, out=tmp_path / "rollouts", rollouts=1, stride=2)
    confidence = scored(demos, tmp_path / "rollouts", tmp_path / "scores")["confidence"]
    wins = mannwhitneyu(confidence[good], confidence[~good]).statistic
    assert wins / good.sum() / (~good).sum() > 0.99
    demograft.train("bc", **cloning, scores=tmp_path / "scores", out=tmp_path / "weighted")
    plain, weighted = (
        demograft.evaluate(tmp_path / name, env=env, episodes=6)["mean_return"]
        for name in ("teacher", "weighted")
    )
    assert weighted > max(300, plain + 100)
