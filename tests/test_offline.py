"""The replay buffer, and the learners that read only stored tables."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import loaded, matrix
from hypothesis import given
from hypothesis import strategies as st

import demograft
from demograft import DemograftError
from demograft.learning.algorithms import td3_bc
from demograft.learning.buffers.replay import NONE, ReplayBuffer, Transitions
from demograft.learning.buffers.tables import read_episodes
from demograft.learning.inputs import mix
from demograft.learning.labelled import rollout_shares
from demograft.learning.off_policy.agent import Batch, td_target
from demograft.simulation.simulator import Simulator
from demograft.simulation.tasks import make_task
from demograft.trajectories import reader

HOPPER = make_task("Hopper-v5").spec


class Detour(gymnasium.Env):
    """Only described: the first action costs its size, and the second step repays it threefold."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Box(0, 4, (1,))


gymnasium.register("Detour-v0", Detour, max_episode_steps=5, disable_env_checker=True)


@given(st.integers(1, 9), st.lists(st.integers(0, 12), max_size=6))
def test_the_ring_keeps_the_latest(capacity, sizes):
    replay, total = ReplayBuffer(11, 3, capacity), 0
    for size in sizes:
        numbers = total + np.arange(size)
        wide = numbers[:, None]
        replay.add(Transitions(wide, wide, numbers, wide, numbers), np.full(size, NONE))
        total += size
    stored = replay[np.arange(len(replay))]
    assert sorted(stored.reward) == list(range(total))[-capacity:]
    np.testing.assert_array_equal(stored.next_observation[:, 5], stored.reward)


@pytest.mark.parametrize("batch_rows", [1, 7, 10**6])
def test_no_stored_transition_crosses_an_episode(hopper, batch_rows, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", batch_rows)
    rows = pd.read_parquet(hopper / "demos")
    stored, ages, _ = read_episodes(reader.Table(hopper / "demos"), None, None)
    assert ages.tolist() == rows["step"].tolist()
    following = rows.groupby("episode_id")["observation"].shift(-1)
    expected = matrix(following.fillna(rows["final_observation"]))
    np.testing.assert_array_equal(stored.next_observation, expected)
    np.testing.assert_array_equal(stored.terminated, rows["terminated"])


def test_the_td3_bc_losses():
    next_values = torch.tensor([[5.0, 1.0, 9.0], [3.0, 2.0, 9.0]])
    batch = Batch(None, None, torch.ones(3), None, torch.tensor([0.0, 0, 1]), 0.5)
    target = td_target(batch, next_values)
    assert target.tolist() == [2.5, 1.5, 1]
    value = torch.tensor([6.0, -2.0], requires_grad=True)
    loss = td3_bc.actor_loss(value, torch.tensor([[1.0], [0.0]]), torch.zeros(2, 1), 2.5)
    assert loss.item() == pytest.approx(0.5 - 2.5 * 2 / 4)
    assert torch.autograd.grad(loss, value)[0].tolist() == [-2.5 / 4 / 2] * 2


@pytest.mark.slow
def test_td3_bc_pays_now_for_a_later_reward_and_cloning_does_not(tmp_path):
    first, second = np.random.default_rng(0).uniform(0, 4, (2, 300))
    start, middle = np.zeros((300, 2)), np.stack([np.ones(300), first / 4], axis=1)
    np.savez(
        tmp_path / "rows.npz",
        observation=np.stack([start, middle], axis=1).reshape(-1, 2),
        action=np.stack([first, second], axis=1).reshape(-1, 1),
        reward=np.stack([-first, 3 * first], axis=1).ravel(),
        terminated=np.tile([False, True], 300),
    )
    loaded(tmp_path / "rows.npz", tmp_path / "demos", "Detour-v0")
    small = {"steps": 600, "hidden": [32], "curve_points": 0, "out": tmp_path / "out"}
    actions = {}
    for name, algorithm, settings in (
        ("far", "td3_bc", {"value_weight": 2.5}),
        ("near", "td3_bc", {"value_weight": 2.5, "gamma": 0}),
        ("clone", "bc", {}),
    ):
        demograft.train(algorithm, env="Detour-v0", demos=tmp_path / "demos", **small, **settings)
        actions[name] = demograft.load_policy(tmp_path / "out").predict(np.zeros(2))[0][0]
    assert actions["near"] < 1.5 < actions["clone"] < 2.5 < 3 < actions["far"]


def test_rollouts_of_one_state_are_each_others_baseline():
    returns = np.array([[100.0, 102.0], [7.0, 7.0]])
    better = 1 / (1 + np.exp(-2))
    np.testing.assert_allclose(rollout_shares(returns, False), [[1 - better, better], [0.5, 0.5]])
    np.testing.assert_allclose(rollout_shares(returns, True), [[0, 1], [0.5, 0.5]])
    np.testing.assert_allclose(mix(np.array([1.0, 3]), np.array([50.0]), 0.2), [0.2, 0.6, 0.2])


@pytest.mark.parametrize("algorithm", ["bc", "td3_bc"])
def test_offline_learners_read_the_rollouts_and_never_simulate(
    algorithm, hopper, tmp_path, monkeypatch
):
    monkeypatch.delattr(Simulator, "step")
    options = {"env": "Hopper-v5", "demos": hopper / "demos", "steps": 20, "curve_points": 0}
    options |= {"out": tmp_path / "out"}
    alone = demograft.train(algorithm, **options, augmentation_share=0)
    before = demograft.load_policy(tmp_path / "out").weights["weight.0"]
    both = demograft.train(
        algorithm, **options, augmentations=hopper / "rollouts", augmentation_share=0.5
    )
    assert not np.array_equal(before, demograft.load_policy(tmp_path / "out").weights["weight.0"])
    assert (alone["augmentation_steps"], "teacher" in alone["given"]) == (0, False)
    assert both["augmentation_steps"] == len(pd.read_parquet(hopper / "rollouts"))
    assert both["given"] == ["demonstrations", "task reward", "teacher"]


def test_td3_bc_names_what_it_lacks(tmp_path):
    np.savez(tmp_path / "rows.npz", observation=np.eye(2), action=np.ones((2, 1)))
    loaded(tmp_path / "rows.npz", tmp_path / "demos", "Detour-v0")
    with pytest.raises(DemograftError, match="no row has both a reward"):
        demograft.train("td3_bc", env="Detour-v0", demos=tmp_path / "demos", out=tmp_path / "out")
    np.savez(tmp_path / "rows.npz", observation=np.eye(4) / 10, action=[0, 1, 0, 1])
    loaded(tmp_path / "rows.npz", tmp_path / "demos", "CartPole-v1")
    with pytest.raises(DemograftError, match="needs continuous, bounded"):
        demograft.train("td3_bc", env="CartPole-v1", demos=tmp_path / "demos", out=tmp_path / "out")
