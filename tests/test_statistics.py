"""Each Stable-Baselines3 model gets its own VecNormalize statistics, and no other's."""

import shutil

import numpy as np
import pytest
import torch
from helpers import run
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import demograft
from demograft import DemograftError
from demograft.base.params_file import read_params

HOPPER, PENDULUM = "Hopper-v5", "Pendulum-v1"  # whose observations are float64 and float32
SMALL = {
    PPO: {"n_steps": 16, "batch_size": 16, "n_epochs": 1},
    SAC: {"buffer_size": 100, "learning_starts": 100},
}


def trained(algorithm, env=HOPPER, seed=0, normalise=True, callback=None, **wrapper):
    envs = make_vec_env(env, seed=seed)
    envs = VecNormalize(envs, **wrapper) if normalise else envs
    options = {"policy_kwargs": {"net_arch": [8]}, **SMALL[algorithm]}
    model = algorithm("MlpPolicy", envs, seed=seed, device="cpu", **options)
    with torch.no_grad():  # away from the near-zero outputs of a new policy
        for parameter in model.policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.learn(48, callback=callback)


def save(model, path, statistics=None):
    model.save(path)
    if statistics:
        statistics.parent.mkdir(exist_ok=True)
        model.env.save(statistics)


def assert_acts_as(model, path, env=HOPPER, wrapper=None, **options):
    out = path.parent / "ours.safetensors"
    demograft.import_policy(path, env=env, out=out, **options)
    raw = np.random.default_rng(0).normal(0, 0.3, (32, *model.observation_space.shape))
    wrapper = wrapper or model.get_vec_normalize_env()
    expected, _ = model.predict(wrapper.normalize_obs(raw) if wrapper else raw, deterministic=True)
    np.testing.assert_allclose(demograft.load_policy(out).predict(raw)[0], expected, atol=1e-4)


def assert_refused(path, message, env=HOPPER, **options):
    with pytest.raises(DemograftError, match=message):
        demograft.import_policy(path, env=env, out=path.parent / "refused", **options)
    assert not list(path.parent.glob("*refused*"))


def test_a_zoo_runs_models_share_the_statistics_in_its_inner_folder(tmp_path):
    model, folder = trained(PPO), tmp_path / "Hopper-v5_1"
    folder.mkdir()
    for name in ("best_model.zip", "rl_model_48_steps.zip"):
        save(model, folder / name)
    best = PPO.load(folder / "best_model.zip")
    model.learn(32, reset_num_timesteps=False)
    save(model, folder / "Hopper-v5.zip", folder / "Hopper-v5/vecnormalize.pkl")
    assert_acts_as(model, folder)
    for name in ("best_model.zip", "rl_model_48_steps.zip"):
        assert_acts_as(best, folder / name, wrapper=model.env)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_each_checkpoint_has_the_statistics_of_its_own_step(algorithm, tmp_path):
    folder = tmp_path / "checkpoints"
    trained(algorithm, callback=CheckpointCallback(8, folder, "my_run", save_vecnormalize=True))
    for steps, path in ((8, folder / "my_run_8_steps.zip"), (48, folder)):
        wrapper = VecNormalize.load(
            folder / f"my_run_vecnormalize_{steps}_steps.pkl", make_vec_env(HOPPER)
        )
        assert_acts_as(algorithm.load(folder / f"my_run_{steps}_steps.zip"), path, wrapper=wrapper)
    (folder / "my_run_vecnormalize_16_steps.pkl").unlink()
    assert_refused(folder / "my_run_16_steps.zip", "statistics were not found.*--statistics FILE")


@pytest.mark.parametrize(("algorithm", "env"), [(PPO, HOPPER), (SAC, HOPPER), (SAC, PENDULUM)])
@pytest.mark.parametrize("name", ["vecnormalize.pkl", "owner_vecnormalize.pkl", "vec_norm_2.pkl"])
def test_another_models_statistics_are_never_applied(algorithm, env, name, tmp_path):
    owner, raw = trained(algorithm, env), trained(algorithm, env, seed=1, normalise=False)
    save(owner, tmp_path / "owner.zip", tmp_path / name)
    save(raw, tmp_path / "raw.zip")
    assert_acts_as(owner, tmp_path / "owner.zip", env)
    assert_acts_as(raw, tmp_path / "raw.zip", env)
    (tmp_path / "owner.zip").unlink()
    assert_acts_as(raw, tmp_path / "raw.zip", env)


@pytest.mark.parametrize(("algorithm", "env"), [(PPO, HOPPER), (SAC, HOPPER), (SAC, PENDULUM)])
def test_a_model_is_refused_without_the_statistics_that_it_needs(algorithm, env, tmp_path):
    model, path, own = trained(algorithm, env), tmp_path / "model.zip", tmp_path / "far/away.pkl"
    save(model, path, own)
    assert_refused(path, "was trained with VecNormalize", env)
    save(trained(algorithm, env, seed=1), tmp_path / "other.zip", tmp_path / "vecnormalize.pkl")
    assert_refused(path, "Nothing ties it to vecnormalize.pkl", env)
    assert_acts_as(model, path, env, statistics=own)


def test_an_earlier_save_of_the_same_run_shares_its_plain_file(tmp_path):
    save(model := trained(PPO), tmp_path / "best_model.zip")
    best = PPO.load(tmp_path / "best_model.zip")
    model.set_parameters(best.get_parameters())
    started = model.start_time
    model.learn(32, reset_num_timesteps=False).start_time = started  # as in one call of `learn`
    save(model, tmp_path / "final.zip", tmp_path / "vec_normalize.pkl")
    assert_acts_as(best, tmp_path / "best_model.zip", wrapper=model.env)


def test_a_model_that_normalised_only_rewards_can_do_without(tmp_path):
    model, path = trained(PPO, norm_obs=False), tmp_path / "model.zip"
    save(model, path, tmp_path / "far/away.pkl")
    assert_refused(path, "--statistics none")
    assert_acts_as(model, path, statistics="none")
    assert_acts_as(model, path, statistics=tmp_path / "far/away.pkl")
    assert_refused(path, "but not a saved VecNormalize", statistics=path)


def test_statistics_are_a_flag_and_a_key_of_the_teacher(tmp_path):
    demograft.init(project := tmp_path / "project", recipe="swimmer")
    raw, model = project / "data/raw", trained(PPO, "Swimmer-v5")
    save(model, raw / "model.zip", raw / "stats.pkl")
    flags = ["--env", "Swimmer-v5", "--statistics", "stats.pkl", "--out", tmp_path / "by_flag"]
    run("demograft", "import-policy", "model.zip", *flags, cwd=raw)
    mean = demograft.load_policy(tmp_path / "by_flag").weights["observation_mean"]
    np.testing.assert_allclose(mean, model.env.obs_rms.mean, atol=1e-6)

    params = read_params(project)
    params["teacher"].update(source="file", policy="data/raw/model.zip")
    with pytest.raises(DemograftError, match=r"teacher\.statistics"):
        demograft.check(project, params)
    shutil.copy(raw / "stats.pkl", project)
    params["teacher"]["statistics"] = "stats.pkl"
    with pytest.raises(DemograftError, match="outside data/raw"):
        demograft.check(project, params)
    params["teacher"]["statistics"] = "data/raw/stats.pkl"
    assert demograft.check(project, params)["task"]["env"] == "Swimmer-v5"
