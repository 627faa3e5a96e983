"""The classifier, and the learners that do without the task's reward."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import contents, loaded

import demograft
from demograft import DemograftError
from demograft.learning import classifier
from demograft.learning.algorithms import gail
from demograft.learning.classifier import label_weights, risk
from demograft.learning.rewards.gail import GAILReward, discriminator_loss


class Mirror(gymnasium.Env):
    """Repeat the observation. A miss by more than `edge` ends the episode, so living pays."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, sign=1, edge=1.5):
        self.sign, self.edge = sign, edge

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        miss = abs(float(action[0] - self.x[0]))
        return self.reset()[0], self.sign * (1 - miss), miss > self.edge, False, {}


gymnasium.register("Mirror-v0", Mirror, max_episode_steps=10)
FROM_SCRATCH = {
    "steps": 15_360,
    "simulations": 8,
    "round_steps": 32,
    "minibatches": 2,
    "clone_steps": 0,
    "critic_rounds": 0,
    "gamma": 0.5,
    "learning_rate": 5e-3,
    "discriminator_hidden": [32],
    "discriminator_batch_size": 128,
    "discriminator_learning_rate": 1e-2,
    "curve_points": 0,
}


@pytest.fixture(autouse=True)
def brief_classifier(monkeypatch):
    monkeypatch.setattr(classifier, "STEPS", 400)


def mixture(folder, good_share, labelled_share=0.2):
    """Good rows repeat the observation and poor ones negate it. Returns which rows are good."""
    rng = np.random.default_rng(0)
    x, good = rng.uniform(-1, 1, (1000, 1)), rng.random(1000) < good_share
    action = np.where(good[:, None], x, -x) + rng.normal(0, 0.1, x.shape)
    labels = np.where(rng.random(1000) < labelled_share, good, np.nan)
    np.savez(folder / "rows.npz", observation=x, action=action, confidence=labels)
    return good[loaded(folder / "rows.npz", folder / "demos", "Mirror-v0")["source_row"]]


def imitated(algorithm, folder, **settings):
    out = folder / "out"
    options = FROM_SCRATCH | settings
    training = demograft.train(
        algorithm, env="Mirror-v0", demos=folder / "demos", out=out, **options
    )
    return demograft.evaluate(out, env="Mirror-v0")["mean_return"], training["given"]


def test_the_risk_weights_each_row_by_its_own_label():
    labelled, confidence = torch.tensor([2.0, -1.0]), torch.tensor([1.0, 0.0])
    lose = {x: np.log1p(np.exp(x)) for x in (2, -2, -1, 0)}
    negative = (-0.5 * lose[2] + 0.5 * lose[-1]) / 2 + 0.5 * lose[2]
    found = risk(labelled, confidence, torch.tensor([2.0]), beta=0.5)
    assert found.item() == pytest.approx(lose[-2] / 2 + negative)
    clamped = risk(labelled, confidence, torch.tensor([-9.0]), beta=0.5)
    assert clamped.item() == pytest.approx(lose[-2] / 2)


def test_labelled_rows_stand_for_all_even_when_repeated_ones_are_labelled_more_often():
    labels = np.array([1, np.nan, np.nan, np.nan, 0, 0])
    np.testing.assert_allclose(
        label_weights(labels, np.array([1, 1, 1, 1, 5, 5])), [4, 0, 0, 0, 5, 5]
    )


@pytest.mark.parametrize("good_share", [0.25, 0.75])
@pytest.mark.slow
def test_the_classifier_keeps_the_labels_and_finds_the_rest(good_share, tmp_path):
    good = mixture(tmp_path, good_share)
    demograft.score(tmp_path / "demos", out=tmp_path / "scores", method="classifier")
    found, labels = (pd.read_parquet(tmp_path / name)["confidence"] for name in ("scores", "demos"))
    np.testing.assert_array_equal(found[labels.notna()], labels.dropna())
    assert ((found > 0.5) == good)[labels.isna()].mean() > 0.88


def test_ic_gail_shows_its_discriminator_the_rows_that_its_settings_ask_for(
    hopper_episodes, tmp_path, monkeypatch
):
    state = hopper_episodes[0]["observation"][0]
    np.save(tmp_path / "rows.npy", [[*state, *[action] * 3] for action in (1, 1, 1, -1)])
    np.save(tmp_path / "labels.npy", [0.6, 0.6, 0.6, 0.2])
    loaded(tmp_path / "rows.npy", tmp_path / "demos", confidence=tmp_path / "labels.npy")
    shown, rng = [], np.random.default_rng(0)

    def watch(run, settings, term):
        shown.append(
            [each.draw(rng, 10_000).mean() for each in (term.positives, term.negatives.rows)]
        )
        raise KeyboardInterrupt

    monkeypatch.setattr(gail, "gail", watch)
    for settings in ({}, {"distinct": True}, {"filtered": True}):
        with pytest.raises(KeyboardInterrupt):
            demograft.train(
                "ic_gail", env="Hopper-v5", demos=tmp_path / "demos", out=tmp_path / "o", **settings
            )
    np.testing.assert_allclose(shown, [[1 / 4, 0.8 / 2], [1 / 2, 0.8 / 1.2], [1 / 4, 1]], atol=0.02)


def test_the_discriminator_losses():
    agent, demos, poor = torch.tensor([[0.8], [0.3], [0.6]]).logit()
    plain = discriminator_loss([agent, demos, poor], 0)
    assert plain.item() == pytest.approx(-np.log(0.8) - np.log(0.7))
    mixed = discriminator_loss([agent, demos, poor], 0.25)
    assert mixed.item() == pytest.approx(-np.log(0.7) - 0.75 * np.log(0.8) - 0.25 * np.log(0.6))


@pytest.mark.slow
def test_real_demonstrations_beat_random_ones_and_a_constant_reward(tmp_path, monkeypatch):
    mixture(tmp_path, 1.0)
    real, given = imitated("gail", tmp_path)
    assert given == ["demonstrations"]
    with monkeypatch.context() as patch:
        patch.setattr(GAILReward, "__call__", lambda _, rows: np.ones(len(rows.reward)))
        constant, _ = imitated("gail", tmp_path)
    x, action = np.random.default_rng(0).uniform(-1, 1, (2, 1000, 1))
    np.savez(tmp_path / "rows.npz", observation=x, action=action)
    loaded(tmp_path / "rows.npz", tmp_path / "demos", "Mirror-v0")
    assert real > max(8.5, constant + 0.5, imitated("gail", tmp_path)[0] + 0.5)


@pytest.mark.slow
def test_labels_lead_past_a_poor_majority_and_gail_follows_it(tmp_path):
    mixture(tmp_path, 0.3)
    assert imitated("gail", tmp_path)[0] < 5
    for algorithm, settings in {"2iwil": {}, "ic_gail": {"least_agent_share": 0}}.items():
        found, given = imitated(algorithm, tmp_path, **settings)
        assert found > 8, algorithm
        assert given == ["demonstrations", "labels"]


@pytest.mark.parametrize("algorithm", ["gail", "2iwil", "ic_gail"])
@pytest.mark.slow
def test_the_tasks_reward_is_never_read(algorithm, tmp_path):
    mixture(tmp_path, 0.5, labelled_share=1)
    weights = []
    for sign in (1, -1):
        imitated(algorithm, tmp_path, steps=512, env_args={"sign": sign})
        weights.append(demograft.load_policy(tmp_path / "out").weights)
    np.testing.assert_equal(*weights)


@pytest.mark.parametrize("algorithm", ["2iwil", "ic_gail"])
def test_missing_labels_are_named_and_nothing_is_written(algorithm, hopper, tmp_path):
    with pytest.raises(DemograftError, match="has no labels"):
        demograft.train(algorithm, env="Hopper-v5", demos=hopper / "demos", out=tmp_path / "out")
    assert not contents(tmp_path)
