"""Window encoders, impedance actions and observation noise, in policies and evaluations."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import matrix

import demograft
from demograft import DemograftError
from demograft.policies.encoders import Encoder
from demograft.policies.file import save_policy
from demograft.policies.impedance import Impedance
from demograft.policies.policy import Policy
from demograft.simulation.tasks import make_task


def saved(path, env="Walker2d-v5", kind="mlp", seq_len=3, impedance=False):
    task = make_task(env, {"max_episode_steps": 30})
    parts = {"encoder": Encoder(kind=kind, seq_len=seq_len, size=5)}
    parts |= {"impedance": Impedance.of(task.joints, 2.0, 0.1)} if impedance else {}
    policy = Policy.new(task.spec, [8], -1.0, np.random.default_rng(0), **parts)
    policy.weights["weight.1"] *= 50
    save_policy(policy, path)
    return path


def test_the_gru_and_the_convolution_are_torchs():
    torch.manual_seed(0)
    gru, convolution = torch.nn.GRU(4, 5, batch_first=True), torch.nn.Conv1d(4, 5, 2)
    window = torch.randn(7, 3, 4)
    weights = {
        "weight.input": gru.weight_ih_l0.T,
        "bias.input": gru.bias_ih_l0,
        "weight.state": gru.weight_hh_l0.T,
        "bias.state": gru.bias_hh_l0,
        "weight.pair": convolution.weight.permute(2, 1, 0).flatten(0, 1),
        "bias.pair": convolution.bias,
    }
    arrays = {name: each.detach().numpy() for name, each in weights.items()}
    twins = {name: torch.stack([torch.atleast_2d(each)] * 2) for name, each in weights.items()}
    features = {"gru": gru(window)[1][0], "cnn": convolution(window.mT).relu().mT.flatten(1)}
    for kind, expected in features.items():
        encoder, flat = Encoder(kind=kind, seq_len=3, size=5), window.flatten(1)
        due = torch.cat([expected, window[:, -1]], 1)
        torch.testing.assert_close(encoder(weights, flat, torch), due)
        torch.testing.assert_close(encoder(twins, flat, torch)[1], due)
        np.testing.assert_allclose(encoder(arrays, flat.numpy()), due.detach(), atol=1e-6)


@pytest.mark.parametrize(("kind", "impedance"), [("mlp", False), ("gru", True), ("cnn", False)])
def test_predict_in_plain_gymnasium_does_what_evaluate_does(kind, impedance, tmp_path):
    path, short = (
        saved(tmp_path / "policy", kind=kind, impedance=impedance),
        {"max_episode_steps": 12},
    )
    metrics = demograft.evaluate(path, env="Walker2d-v5", env_args=short, episodes=2)
    policy, env, state = demograft.load_policy(path), gymnasium.make("Walker2d-v5", **short), None
    for seed, expected in enumerate(metrics["returns"]):
        observation, rewards, ended = env.reset(seed=seed)[0], [], [False]
        while not any(ended):
            action, state = policy.predict(observation, state, episode_start=not rewards)
            observation, reward, *ended, _ = env.step(action)
            rewards.append(reward)
        assert sum(rewards) == pytest.approx(expected, rel=1e-3)


def test_each_environment_of_a_batch_has_its_own_window(tmp_path):
    policy = demograft.load_policy(saved(tmp_path / "policy"))
    first, second = np.random.default_rng(0).normal(size=(2, 2, 17))
    _, state = policy.predict(first)
    _, (window,) = policy.predict(second, state, np.array([False, True]))
    np.testing.assert_array_equal(
        window[:, :-6], [[*first[0], *first[0], *second[0]], [*second[1]] * 3]
    )
    np.testing.assert_array_equal(state[0][:, :-6], np.tile(first, 3))
    with pytest.raises(DemograftError, match="state and episode_start"):
        policy.predict(second[0], state)


@pytest.mark.parametrize("env", ["Walker2d-v5", "Ant-v5"])
def test_the_torque_is_the_impedance_law_on_each_actuators_own_joint(env, tmp_path):
    path = saved(tmp_path / "policy", env, impedance=True)
    demograft.evaluate(
        path, env=env, env_args={"max_episode_steps": 6}, episodes=1, out=tmp_path / "out"
    )
    rows, model = pd.read_parquet(tmp_path / "out"), gymnasium.make(env).unwrapped.model
    stiffness, damping, target = np.split(matrix(rows["policy_output"]), 3, axis=1)
    joints = [model.joint(each) for each in model.actuator_trnid[:, 0]]
    position = matrix(rows["qpos"])[:, [each.qposadr[0] for each in joints]]
    velocity = matrix(rows["qvel"])[:, [each.dofadr[0] for each in joints]]
    velocity = velocity.clip(-10, 10) if env == "Walker2d-v5" else velocity
    torque = stiffness * (target - position) - damping * velocity
    np.testing.assert_allclose(matrix(rows["action"]), torque.clip(-1, 1), atol=1e-5)
    assert min(stiffness.min(), damping.min()) >= 0
    assert np.abs(torque).max() > 1 > np.abs(torque).min()


def test_such_a_policy_teaches_but_ppo_does_not_continue_it(hopper, tmp_path):
    path = saved(tmp_path / "policy", "Hopper-v5", "gru", impedance=True)
    demograft.augment(hopper / "demos", policy=path, out=tmp_path / "out", rollouts=1, horizon=3)
    rows = pd.read_parquet(tmp_path / "out")
    assert (rows["policy_output"].isna() == (rows["step"] == 0)).all()
    with pytest.raises(DemograftError, match=r"policy: has .* a window encoder or impedance"):
        demograft.train("ppo", env="Hopper-v5", policy=path, out=tmp_path / "more")


def test_an_impedance_that_does_not_fit_is_refused(tmp_path):
    policy = demograft.load_policy(saved(tmp_path / "policy", impedance=True))
    policy.architecture.impedance.positions[0] = 17
    save_policy(policy, tmp_path / "policy")
    with pytest.raises(DemograftError, match="impedance does not fit"):
        demograft.load_policy(tmp_path / "policy")


def test_noise_is_on_the_joints_before_the_window_and_every_state_is_kept(tmp_path):
    path, out = saved(tmp_path / "policy"), tmp_path / "out"
    metrics = demograft.evaluate(
        path, env="Walker2d-v5", episodes=8, observation_noise=[0.2, 0], out=out
    )
    none, some = metrics["observation_noise"]
    assert (none["level"], some["level"]) == (0, 0.2)
    assert metrics["returns"] == none["returns"] != some["returns"]
    assert pd.read_parquet(out)["episode_id"].nunique() == 8
    assert {"_gait.png", "_observation_noise.png"} < {each.name for each in out.iterdir()}

    rows = pd.read_parquet(out / "_noise").query("observation_noise == 0.2")
    returns = rows.groupby("episode_id")["reward"].sum()
    np.testing.assert_allclose(returns, some["returns"], rtol=1e-5)
    np.testing.assert_allclose(
        matrix(rows["qpos"])[:, 1:], matrix(rows["observation"])[:, :8], 1e-6
    )
    noise = matrix(rows["noisy_observation"]) - matrix(rows["observation"])
    assert np.flatnonzero(~noise.any(axis=0)).tolist() == [0, 1, 8, 9, 10]
    assert noise[:, 2:8].std() == pytest.approx(0.2, rel=0.1)
    assert np.abs(noise).max() == pytest.approx(0.6, rel=1e-4)
    policy, state = demograft.load_policy(path), None
    for row in rows.itertuples():
        action, state = policy.predict(row.noisy_observation, state, row.step == 0)
        np.testing.assert_allclose(action, row.action, atol=1e-4)
