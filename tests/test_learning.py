import json
import math

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import contents, loaded, matrix

import demograft
from demograft import DemograftError
from demograft.learning import ppo
from demograft.learning import run as runs
from demograft.learning.critic import Critic
from demograft.learning.registry import LEARNERS
from demograft.learning.sampling import WeightedRows
from demograft.learning.tensors import Trainable
from demograft.simulation.simulator import RobotSimulator

ROUNDS = {"steps": 1280, "simulations": 8, "round_steps": 32, "curve_points": 2}
GROWN = {**ROUNDS, "clone_steps": 200, "critic_rounds": 1}
QUICK = {
    "bc": {"steps": 500, "augmentation_share": 0.2},
    "ppo": ROUNDS,
    **dict.fromkeys(("graft", "gail", "2iwil", "ic_gail"), GROWN),
    "td3_bc": {"steps": 150, "hidden": [16], "critic_hidden": [16], "curve_points": 2},
}


class Follow(gymnasium.Env):
    """Name the sign of the observation, and set a dial, whose bounds are 0 and 4, to 2 plus it."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Tuple(
        [gymnasium.spaces.Discrete(2), gymnasium.spaces.Box(0, 4, (1,))]
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        reward = float(action[0] == (self.x[0] > 0)) - abs(float(action[1][0] - 2 - self.x[0]))
        return self.reset()[0], reward, False, False, {}


gymnasium.register("Follow-v0", Follow, max_episode_steps=10)


def trained(algorithm, hopper, out, **settings):
    names = {"demos": "demos", "augmentations": "rollouts", "scores": "scores"}
    inputs = {
        key: hopper / name for key, name in names.items() if key in LEARNERS[algorithm].inputs
    }
    return demograft.train(
        algorithm, env="Hopper-v5", out=out, **inputs, **QUICK[algorithm] | settings
    )


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_bytes_depend_on_the_seed_and_not_on_the_workers(algorithm, hopper, tmp_path):
    for name, options in {
        "one": {"workers": 1},
        "two": {"workers": 2},
        "other": {"seed": 1},
    }.items():
        trained(algorithm, hopper, tmp_path / name, **options)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert (
        contents(tmp_path / "one")["policy.safetensors"]
        != contents(tmp_path / "other")["policy.safetensors"]
    )


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_a_run_stopped_after_every_checkpoint_ends_the_same(
    algorithm, hopper, tmp_path, monkeypatch
):
    trained(algorithm, hopper, tmp_path / "whole", checkpoints=True)
    save, stops = runs.Run._save, 0

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(runs, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    monkeypatch.setattr(runs.Run, "_save", save_and_stop)
    while not (tmp_path / "broken").exists() and stops < 20:
        try:
            trained(algorithm, hopper, tmp_path / "broken", checkpoints=True)
        except KeyboardInterrupt:
            stops += 1
    assert stops == {"bc": 5, "ppo": 5, "td3_bc": 2}.get(algorithm, 7)
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_the_saved_policy_is_the_one_last_measured(algorithm, hopper, tmp_path):
    training = trained(algorithm, hopper, tmp_path / "out")
    assert training == json.loads((tmp_path / "out/training.json").read_text())
    assert training["simulator_steps"] == (0 if "bc" in algorithm else 1280)
    again = demograft.evaluate(tmp_path / "out", env="Hopper-v5", episodes=2, seed=runs.CURVE_SEED)
    assert again["mean_return"] == training["curve"][-1]["return"]


def test_ppo_and_then_bc_learn_a_task_with_hybrid_actions(tmp_path):
    env = {"env": "Follow-v0"}
    settings = {
        "steps": 12_800,
        "simulations": 8,
        "gamma": 0.0,
        "learning_rate": 1e-2,
        "curve_episodes": 20,
    }
    curve = demograft.train("ppo", **env, out=tmp_path / "ppo", **settings)["curve"]
    assert curve[0]["return"] < 3
    assert curve[-1]["return"] > 9
    demograft.record(tmp_path / "ppo", **env, episodes=30, out=tmp_path / "demos")
    demograft.train("bc", **env, demos=tmp_path / "demos", out=tmp_path / "bc", steps=600)
    assert demograft.evaluate(tmp_path / "bc", **env, seed=1000)["mean_return"] > 9


def test_graft_beats_its_demonstrator(hopper, tmp_path):
    demonstrator = pd.read_parquet(hopper / "demos").groupby("episode_id")["reward"].sum().max()
    curve = trained(
        "graft", hopper, tmp_path / "out", steps=30_000, simulations=32, learning_rate=2e-3
    )["curve"]
    assert curve[-1]["return"] > 2 * max(demonstrator, curve[0]["return"])


def test_graft_draws_its_starts_by_score_and_a_share_from_resets(hopper, tmp_path, monkeypatch):
    demos = pd.read_parquet(hopper / "demos")
    demos[["episode_id", "step"]].assign(confidence=(demos["step"] == 5) * 1.0).to_parquet(
        tmp_path / "scores"
    )
    starts, restore = [], RobotSimulator.restore

    def watched(self, ids, qpos, qvel, steps):
        starts.extend(map(tuple, qpos))
        restore(self, ids, qpos, qvel, steps)

    monkeypatch.setattr(RobotSimulator, "restore", watched)
    settings = QUICK["graft"] | {"branch_steps": 1, "weight_floor": 0, "curve_points": 0}
    demograft.train(
        "graft",
        env="Hopper-v5",
        demos=hopper / "demos",
        scores=tmp_path / "scores",
        out=tmp_path / "out",
        **settings,
    )
    steps = pd.Series(starts).map(dict(zip(map(tuple, matrix(demos["qpos"])), demos["step"])).get)
    assert set(steps.dropna()) == {5}
    assert steps.isna().mean() == pytest.approx(0.25, abs=0.04)


def test_cloning_weights_rows_by_count_and_confidence(hopper_episodes, tmp_path):
    """One state, constant in every column, with the action +1 three times and -1 once."""
    state = hopper_episodes[0]["observation"][0]
    np.save(tmp_path / "rows.npy", [[*state, *[action] * 3] for action in (1, 1, -1, 1)])
    rows = loaded(tmp_path / "rows.npy", tmp_path / "demos")
    rows[["episode_id", "step"]].assign(confidence=[1 / 9, 1.0]).to_parquet(tmp_path / "scores")
    scores = tmp_path / "scores"
    for options, expected in (
        ({}, 0.5),
        ({"scores": scores}, -0.5),
        ({"distinct": True}, 0),
        ({"scores": scores, "filtered": True}, -1),
    ):
        demograft.train(
            "bc",
            env="Hopper-v5",
            demos=tmp_path / "demos",
            out=tmp_path / "out",
            steps=700,
            curve_points=0,
            **options,
        )
        np.testing.assert_allclose(
            demograft.load_policy(tmp_path / "out").predict(state)[0], expected, atol=0.05
        )


def test_advantages_bootstrap_through_time_outs_and_not_terminations():
    column = np.array([[1.0], [2.0], [3.0], [4.0]])
    terminated, truncated = (np.arange(4)[:, None] == row for row in (2, 1))
    batch = ppo.Batch(None, None, None, None, column, terminated, truncated)
    result = ppo.advantages(
        batch, value=np.ones((4, 1)), next_value=10 * column, gamma=0.5, gae_lambda=0.5
    )
    np.testing.assert_allclose(result[:, 0], [5 + 0.25 * 11, 11, 2, 23])


def test_the_surrogate_is_clipped_only_where_that_is_worse():
    log_ratio = torch.tensor([1.5, 1.5, 0.5, 0.5]).log()
    loss = ppo.clipped_loss(log_ratio, torch.tensor([1.0, -1.0, 1.0, -1.0]), 0.2)
    assert loss.item() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4)


def test_an_entropy_bonus_raises_entropy(hopper, tmp_path):
    plain, bonus = (
        trained("ppo", hopper, tmp_path / "out", entropy_weight=w)["curve"][-1]["entropy"]
        for w in (0, 1)
    )
    assert bonus > plain + 0.05


def test_rescaling_the_critic_changes_no_value():
    rng = np.random.default_rng(0)
    critic, inputs = Critic(3, [8], rng, "cpu"), torch.randn(10, 3, generator=torch.manual_seed(0))
    before = critic.value(inputs)
    critic.rescale(rng.normal(50, 20, 1000))
    np.testing.assert_allclose(critic.statistics[:2], [50, 20], rtol=0.05)
    np.testing.assert_allclose(critic.value(inputs), before, atol=1e-4)


def test_descent_is_torchs_adam_with_clipping_and_stops_at_nan():
    ours, theirs = (
        Trainable({"x": np.float32([3, -2])}, "cpu"),
        torch.tensor([3.0, -2.0], requires_grad=True),
    )
    optimiser = torch.optim.Adam([theirs], 0.3)
    for _ in range(20):
        ours.descend(ours.weights["x"].pow(4).sum(), 0.3, max_norm=2.0)
        optimiser.zero_grad()
        theirs.pow(4).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 2.0)
        optimiser.step()
    torch.testing.assert_close(ours.weights["x"], theirs, atol=1e-4, rtol=0)
    with pytest.raises(DemograftError, match="NaN"):
        ours.descend(ours.weights["x"].sum() * math.nan, 0.3)


def test_rows_are_drawn_in_proportion():
    drawn = WeightedRows(np.array([0, 1, 0, 3, 0])).draw(np.random.default_rng(0), 20_000)
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=5) / 20_000, [0, 0.25, 0, 0.75, 0], atol=0.01
    )


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_cuda_trains_or_is_refused_by_name(algorithm, hopper, tmp_path):
    if not torch.cuda.is_available():
        with pytest.raises(DemograftError, match="device: torch finds no CUDA device"):
            trained(algorithm, hopper, tmp_path / "out", device="cuda")
        return
    cpu, cuda = (
        trained(algorithm, hopper, tmp_path / name, device=name) for name in ("cpu", "cuda")
    )
    assert cuda["curve"][-1]["return"] == pytest.approx(cpu["curve"][-1]["return"], rel=0.3)
