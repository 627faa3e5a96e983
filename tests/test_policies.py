import gymnasium
import numpy as np
import pytest
import safetensors.numpy
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import data_equivalence
from helpers import policy_for, random_policy, run
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import demograft
from demograft import DemograftError
from demograft.base import spaces
from demograft.learning.networks.actor import Actor
from demograft.policies.file import save_policy
from demograft.policies.network import ACTIVATIONS

SPACES = [
    Box(np.float32([-3, 0]), np.float32([1, 10])),
    Box(-1, 1, (2, 2)),
    Discrete(3, start=-1),
    MultiDiscrete([2, 4]),
    Tuple([Discrete(3), Box(-2, 2, (2,)), Discrete(2)]),
    Dict(aim=Box(0, 1, (2,)), move=MultiDiscrete([3, 3])),
    Tuple([Box(0, 1, ()), MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [0, -2]])]),
]
LARGEST = np.finfo(np.float32).max
ODD_BOUNDS = [Box(-0.1, 0.1, (2,), np.float64), Box(0, np.inf, (1,)), Box(-LARGEST, LARGEST, (1,))]


@given(space=st.sampled_from(SPACES), seed=st.integers(0, 1000))
def test_spaces_and_their_values_round_trip(space, seed):
    assert spaces.from_json(spaces.to_json(space)) == space
    space.seed(seed)
    value = space.sample()
    row = spaces.flatten(space, value)
    low, high = spaces.bounds(space)
    assert np.all((low <= row) & (row <= high))
    assert data_equivalence(spaces.unflatten(space, row), value, exact=True)


@pytest.mark.parametrize("space", SPACES + ODD_BOUNDS)
def test_predictions_are_in_the_space_and_survive_the_file(space, tmp_path):
    policy, observations = policy_for(space), np.random.default_rng(1).normal(0, 3, (50, 3))
    save_policy(policy, tmp_path / "policy")
    opened = demograft.load_policy(tmp_path / "policy")
    for observation in observations:
        assert space.contains(opened.predict(observation, deterministic=False)[0])
    batch, state = opened.predict(observations)
    assert state is None
    flat = np.float32(spaces.flatten(space, batch))
    np.testing.assert_array_equal(flat, policy.act(observations, None)[1])
    assert np.abs(flat).max() < 100


def test_log_probabilities_and_entropies_are_those_of_torchs_distributions():
    policy = policy_for(SPACES[4])
    observation = np.random.default_rng(0).normal(size=(20, 3))
    actor = Actor(policy, "cpu")
    sample = actor.tensor(policy.act(observation, np.random.default_rng(1))[0])
    outputs = actor.outputs(actor.tensor(policy.normalise(observation)))
    first, last = (
        torch.distributions.Categorical(logits=outputs[:, s]) for s in (slice(3), slice(7, 9))
    )
    middle = torch.distributions.Normal(outputs[:, 3:5], np.exp(0.5))
    log_probs = [
        first.log_prob(sample[:, 0]),
        middle.log_prob(sample[:, 1:3]).sum(1),
        last.log_prob(sample[:, 3]),
    ]
    entropies = [first.entropy(), middle.entropy().sum(1), last.entropy()]
    torch.testing.assert_close(actor.log_prob(outputs, sample), torch.stack(log_probs, 1))
    torch.testing.assert_close(actor.entropy(outputs), torch.stack(entropies, 1))


def test_choices_are_drawn_with_their_probabilities():
    policy = policy_for(Discrete(3))
    policy.weights["weight.1"][:] = 0
    policy.weights["bias.1"][:] = np.log([0.1, 0.3, 0.6])
    action = policy.act(np.zeros((20_000, 3)), np.random.default_rng(0)).action
    np.testing.assert_allclose(
        np.bincount(action[:, 0].astype(int)) / 20_000, [0.1, 0.3, 0.6], atol=0.01
    )


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_agree_with_torchs(name):
    x = torch.linspace(-90, 90, 1001)
    expected = getattr(torch.nn.functional, name)(x)
    np.testing.assert_allclose(ACTIVATIONS[name](np, x.numpy()), expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(ACTIVATIONS[name](torch, x), expected, rtol=1e-5, atol=1e-5)


def test_stable_baselines_evaluates_our_policy_to_our_figure(tmp_path):
    path = random_policy("Hopper-v5", tmp_path / "policy")
    env = Monitor(gymnasium.make("Hopper-v5"))
    env.reset(seed=0)
    env.unwrapped.np_random = np.random.default_rng(7)
    theirs, _ = evaluate_policy(demograft.load_policy(path), env, n_eval_episodes=1)
    ours = demograft.evaluate(path, env="Hopper-v5", episodes=1, seed=7)
    assert theirs == pytest.approx(ours["mean_return"], rel=1e-5)


@pytest.mark.slow
def test_running_a_policy_needs_no_torch(hopper):
    code = (
        "import sys, demograft; demograft.evaluate(sys.argv[1], env='Hopper-v5', episodes=1);"
        "print('torch' in sys.modules)"
    )
    assert run("python", "-c", code, hopper / "policy").stdout == "False\n"


def test_a_policy_for_another_task_runs_with_a_warning_if_its_spaces_fit(tmp_path, caplog):
    path = random_policy("Walker2d-v4", tmp_path / "policy")
    assert demograft.evaluate(path, env="Walker2d-v5", episodes=1)["episodes"] == 1
    assert demograft.evaluate(path, env="HalfCheetah-v5", episodes=1)["episodes"] == 1
    assert "made for Walker2d-v4, and now runs on HalfCheetah-v5" in caplog.text
    with pytest.raises(DemograftError, match="has 17 observations"):
        demograft.evaluate(
            path, env="Walker2d-v5", env_args={"exclude_current_positions_from_observation": False}
        )


def test_damaged_policy_files_are_refused(hopper, tmp_path):
    content, path = (hopper / "policy").read_bytes(), tmp_path / "policy"
    damaged = {
        "cannot be read": content[:-10],
        "do not fit": content.replace(b"[16], ", b"[61], "),
        "NaN": content[:-4] + np.float32("nan").tobytes(),
        "format version 7": content.replace(b'version\\": 1', b'version\\": 7'),
        "not a demograft policy": safetensors.numpy.save({"a": np.zeros(1)}),
    }
    for message, bad in damaged.items():
        path.write_bytes(bad)
        with pytest.raises(DemograftError, match=message):
            demograft.load_policy(path)


def test_a_git_lfs_pointer_is_named_in_the_place_of_a_policy(tmp_path):
    (path := tmp_path / "model.zip").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(DemograftError, match="is a Git LFS pointer"):
        demograft.load_policy(path)
    with pytest.raises(DemograftError, match="is a Git LFS pointer"):
        demograft.import_policy(path, env="Hopper-v5", out=tmp_path / "out")
