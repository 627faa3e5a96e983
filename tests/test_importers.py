import pickle

import gymnasium
import numpy as np
import pytest
import torch
import writers
from helpers import run
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

import demograft
from demograft import DemograftError
from demograft.interop.importers.sequential import from_sequential
from demograft.simulation.tasks import make_task

SMALL = {"buffer_size": 10}


def imported(path, env):
    demograft.import_policy(path, env=env, out=path.with_name("ours"))
    return demograft.load_policy(path.with_name("ours"))


def observations_of(env, count=64):
    return np.random.default_rng(0).normal(
        0, 2, (count, *gymnasium.make(env).observation_space.shape)
    )


def saved(algorithm, env, folder, **options):
    model = algorithm("MlpPolicy", env, seed=0, device="cpu", **options)
    with torch.no_grad():  # away from the near-zero outputs of a new policy
        for parameter in model.policy.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save(folder / "model.zip")
    return model


@pytest.mark.parametrize(
    ("algorithm", "env", "options"),
    [
        (PPO, "Hopper-v5", {}),
        (
            PPO,
            "Pendulum-v1",
            {"policy_kwargs": {"activation_fn": nn.ELU, "net_arch": {"pi": [9], "vf": [5]}}},
        ),
        (PPO, "Pendulum-v1", {"policy_kwargs": {"net_arch": []}}),
        (A2C, "CartPole-v1", {}),
        (SAC, "Pendulum-v1", SMALL),
        (SAC, "Hopper-v5", {**SMALL, "policy_kwargs": {"activation_fn": nn.LeakyReLU}}),
        (TD3, "Pendulum-v1", SMALL),
    ],
)
def test_actions_and_noise_are_those_of_stable_baselines(algorithm, env, options, tmp_path):
    model, observations = saved(algorithm, env, tmp_path, **options), observations_of(env)
    policy = imported(tmp_path / "model.zip", env)
    np.testing.assert_allclose(
        policy.predict(observations)[0],
        model.predict(observations, deterministic=True)[0],
        atol=1e-4,
    )
    if algorithm is not TD3:
        repeated = np.tile(observations[0] / 5, (20_000, 1))
        ours, theirs = (each.predict(repeated, deterministic=False)[0] for each in (policy, model))
        np.testing.assert_allclose(
            [ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.04
        )


@pytest.mark.parametrize("copies", [1, 2])
def test_td3_keeps_its_action_noise(copies, tmp_path):
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.05))
    model = TD3(
        "MlpPolicy", make_vec_env("Pendulum-v1", copies), action_noise=noise, seed=0, **SMALL
    )
    model.learn(4).save(tmp_path / "model.zip")
    actions, _ = imported(tmp_path / "model.zip", "Pendulum-v1").predict(
        np.zeros((20_000, 3)), deterministic=False
    )
    assert actions.std() == pytest.approx(2 * 0.05, rel=0.03)  # the bounds are ±2


def test_observation_statistics_come_along(tmp_path):
    env = VecNormalize(make_vec_env("Hopper-v5", seed=0), clip_obs=3.0)
    model = saved(PPO, env, tmp_path)
    env.reset()
    for _ in range(50):
        env.step(np.ones((1, 3)))
    env.save(tmp_path / "vecnormalize.pkl")
    observations = observations_of("Hopper-v5") / 5
    expected, _ = model.predict(env.normalize_obs(observations), deterministic=True)
    np.testing.assert_allclose(
        imported(tmp_path / "model.zip", "Hopper-v5").predict(observations)[0], expected, atol=1e-4
    )

    code = (
        "import sys, demograft; demograft.import_policy(sys.argv[1], env='Hopper-v5', out='again');"
        "print(sorted({'gym', 'stable_baselines3', 'torch'} & set(sys.modules)))"
    )
    assert run("python", "-c", code, tmp_path, cwd=tmp_path).stdout == "[]\n"


@pytest.mark.parametrize(
    ("algorithm", "env", "options", "message"),
    [
        (PPO, "Pendulum-v1", {"use_sde": True}, "gSDE"),
        (PPO, "Pendulum-v1", {"policy_kwargs": {"activation_fn": nn.Mish}}, "Mish"),
        (DQN, "CartPole-v1", SMALL, "dqn"),
    ],
)
def test_what_we_cannot_represent_is_refused_by_name(algorithm, env, options, message, tmp_path):
    saved(algorithm, env, tmp_path, **options)
    with pytest.raises(DemograftError, match=f"{message}.*cannot represent"):
        imported(tmp_path / "model.zip", env)


def test_another_tasks_policy_is_refused(tmp_path):
    saved(PPO, "Hopper-v5", tmp_path)
    with pytest.raises(DemograftError, match="another task: it maps 11 observations to 3 actions"):
        imported(tmp_path / "model.zip", "Swimmer-v5")


class MLPGaussianActor(nn.Module):
    """Has the attributes that Spinning Up's class of this name saves."""

    def __init__(self, *layers):
        super().__init__()
        self.log_std = nn.Parameter(torch.tensor([-2.0]))
        self.mu_net = nn.Sequential(*layers)


class MLPActorCritic(nn.Module):
    def __init__(self, pi):
        super().__init__()
        self.pi = pi


@pytest.mark.filterwarnings("ignore:Couldn't retrieve source code")
@pytest.mark.parametrize("zipped", [True, False])
def test_spinning_up_saves_old_and_new(zipped, tmp_path):
    torch.manual_seed(0)
    actor, path = (
        MLPGaussianActor(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1), nn.Identity()),
        tmp_path / "run/pyt_save/model.pt",
    )
    path.parent.mkdir(parents=True)
    torch.save(MLPActorCritic(actor), path, _use_new_zipfile_serialization=zipped)
    policy, observations = imported(tmp_path / "run", "Pendulum-v1"), observations_of("Pendulum-v1")
    expected = actor.mu_net(torch.tensor(observations).float()).detach().clamp(-2, 2)
    np.testing.assert_allclose(policy.predict(observations)[0], expected, atol=1e-5)
    assert policy.predict(np.zeros((20_000, 3)), deterministic=False)[0].std() == pytest.approx(
        np.exp(-2), rel=0.03
    )

    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DemograftError, match="cannot be read"):
        imported(path, "Pendulum-v1")
    actor.mu_net[1] = nn.LayerNorm(8)
    torch.save(MLPActorCritic(actor), path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(DemograftError, match="LayerNorm"):
        imported(path, "Pendulum-v1")


def perceptron(*layers):
    torch.manual_seed(0)
    return nn.Sequential(*(each() if callable(each) else nn.Linear(*each) for each in layers))


@pytest.mark.parametrize(
    ("env", "layers"),
    [
        ("Hopper-v5", [(11, 8), nn.ReLU, (8, 3), nn.Tanh]),
        ("Pendulum-v1", [(3, 8), nn.ReLU, (8, 1), nn.Tanh]),  # its bounds are ±2
        ("Pendulum-v1", [nn.Flatten, (3, 3), (3, 8, False), nn.SiLU, nn.Dropout, (8, 1)]),
        ("CartPole-v1", [(4, 8), nn.Tanh, (8, 2)]),
        ("CartPole-v1", [(4, 2), lambda: nn.Softmax(-1)]),
    ],
)
def test_a_sequential_perceptron_acts_as_it_does_in_torch(env, layers):
    network, spec, observations = perceptron(*layers), make_task(env).spec, observations_of(env)
    policy = from_sequential(network, spec)
    outputs = network.eval()(torch.tensor(observations).float()).detach().numpy()
    expected = outputs.argmax(1) if env == "CartPole-v1" else outputs.clip(-2, 2)
    np.testing.assert_allclose(policy.predict(observations)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([(3, 8), lambda: nn.LayerNorm(8), (8, 1)], "has a LayerNorm layer"),
        ([(3, 8), nn.ReLU, (8, 8), nn.Tanh, (8, 1)], "mixes the activations ReLU and Tanh"),
        ([(3, 8), lambda: nn.LeakyReLU(0.3), (8, 1)], "computes something else"),
        ([(3, 1), nn.Sigmoid], r"has the layers \[Linear, Sigmoid\]"),
        ([(3, 8), nn.ReLU, (7, 1)], "sizes do not fit"),
        ([(4, 1)], "maps 4 observations to 1 actions"),
    ],
)
def test_other_sequentials_are_refused_with_the_reason(layers, message):
    with pytest.raises(DemograftError, match=message):
        from_sequential(perceptron(*layers), make_task("Pendulum-v1").spec)


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (writers.d4rl, "an HDF5 file"),
        (lambda episodes, path: writers.npz(path, **episodes[0]), "a NumPy archive"),
        (lambda episodes, path: path.write_bytes(pickle.dumps(episodes)), "a pickle"),
        (lambda episodes, path: path.write_text("obs_0,action_0\n1,2\n"), "a text file"),
    ],
)
def test_a_sound_file_of_another_kind_is_named_for_what_it_is(
    write, kind, hopper_episodes, tmp_path
):
    write(hopper_episodes, path := tmp_path / "model.npz")
    with pytest.raises(DemograftError, match=f"is {kind}, not a policy.*demograft load"):
        demograft.import_policy(path, env="Hopper-v5", out=tmp_path / "out")
    with pytest.raises(DemograftError, match=f"is {kind}, not a policy"):
        demograft.load_policy(path)
