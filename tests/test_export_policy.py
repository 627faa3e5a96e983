"""Policies that leave the project: as ONNX, as Stable-Baselines3 models, and by the manual."""

import re
import sys

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from helpers import ROOT, run
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO, SAC

import demograft
from demograft import DemograftError
from demograft.base import spaces
from demograft.base.spec import TaskSpec
from demograft.interop.exporters import exporting
from demograft.policies.context import Context
from demograft.policies.encoders import Encoder
from demograft.policies.file import save_policy
from demograft.policies.impedance import Impedance
from demograft.policies.network import ACTIVATIONS
from demograft.policies.policy import Architecture, Policy
from demograft.simulation.tasks import make_task

SEEN = Box(-np.inf, np.inf, (4,), np.float64)
LOPSIDED = Box(np.float32([-1, 0, 2]), np.float32([3, 0.5, 9]))
GOALS = Dict({name: Box(-9, 9, (2,)) for name in ("achieved_goal", "desired_goal", "observation")})
CNN = Encoder(kind="cnn", seq_len=3)
JOINTS = Impedance(
    positions=[0, 1, 0], velocities=[2, 3, 3], lowest=[-1] * 3, highest=[2] * 3,
    stiffness=[1, 2, 3], damping=[0.1] * 3,
)  # fmt: skip
# Each kind is its observations, its actions, its architecture, and its Stable-Baselines3 class or
# the words of the refusal.
KINDS = {
    "clip": (SEEN, LOPSIDED, {}, PPO),
    "linear": (SEEN, LOPSIDED, {"hidden": []}, PPO),
    "sac": (SEEN, LOPSIDED, {"bounding": "tanh", "state_dependent_std": True}, SAC),
    "td3": (SEEN, LOPSIDED, {"bounding": "tanh_mean", "activation": "relu"}, SAC),
    "goal": (GOALS, LOPSIDED, {"bounding": "tanh_mean", "relative_goal": True}, SAC),
    "matrices": (Box(-9, 9, (2, 3)), Box(-2, 2, (2, 2)), {"activation": "elu"}, PPO),
    "choice": (SEEN, Discrete(5), {}, PPO),
    "choices": (MultiDiscrete([3, 4]), MultiDiscrete([2, 5]), {}, PPO),
    "tanh_action": (SEEN, Box(-0.5, 2, (2,)), {"bounding": "tanh_action"}, "another range"),
    "unbounded": (SEEN, Box(-np.inf, np.inf, (2,)), {}, "unbounded actions"),
    "offset": (Discrete(6, start=-2), Discrete(4, start=3), {}, "another value than 0"),
    "mixed": (Tuple([Discrete(3, start=1), SEEN]), LOPSIDED, {}, "discrete ones"),
    "parts": (SEEN, Dict(aim=LOPSIDED, fire=Discrete(3, start=1)), {}, "several parts"),
    "window": (SEEN, LOPSIDED, {"encoder": Encoder(seq_len=3)}, "a window"),
    "gru": (SEEN, LOPSIDED, {"encoder": Encoder(kind="gru", seq_len=4, size=5)}, "a window"),
    "short gru": (SEEN, LOPSIDED, {"encoder": Encoder(kind="gru", size=5)}, "a window"),
    "cnn": (GOALS, LOPSIDED, {"encoder": CNN, "relative_goal": True}, "a window"),
    "context": (SEEN, LOPSIDED, {"context": Context(size=3, memory=7), "bounding": "tanh"}, "LSTM"),
    "impedance": (SEEN, Box(-4, 4, (3,)), {"impedance": JOINTS}, "impedance"),
    "impedance window": (SEEN, LOPSIDED, {"impedance": JOINTS, "encoder": CNN}, "a window"),
}  # fmt: skip


def saved(path, observations, actions, architecture, seed=0):
    """A policy in which every weight and statistic matters."""
    described = {
        "observation_space": spaces.to_json(observations),
        "action_space": spaces.to_json(actions),
    }
    spec, rng = (
        TaskSpec(env="Toy-v0", env_args={}, max_episode_steps=5, **described),
        np.random.default_rng(seed),
    )
    options = dict(architecture)
    policy = Policy.new(spec, options.pop("hidden", [8, 6]), 0, rng, **options)
    for name, values in policy.weights.items():
        values[:] = rng.normal(0, 0.3 if name.startswith("weight") else 0.5, values.shape)
    if not policy.architecture.state_dependent_std:
        policy.weights[policy.last("weight")][:, policy.log_std_outputs()] = 0
    policy.set_statistics(
        rng.normal(size=spec.observation_size), rng.uniform(0.2, 2, spec.observation_size)
    )
    save_policy(policy, path)
    return demograft.load_policy(path)


def observations_for(policy, rng, count=24):
    """Flat rows, from usual sizes to far larger ones, and the same as an environment gives them."""
    # A torque multiplies the rounding of its stiffness by the observation, which nothing clips.
    largest = 100 if policy.architecture.impedance else 1e6
    space = policy.observation_space
    rows = (
        rng.normal(size=(count, spaces.width(space))) * np.geomspace(0.5, largest, count)[:, None]
    )
    discrete, highest = spaces.discrete_columns(space), spaces.bounds(space)[1]
    rows[:, discrete] = rng.integers(highest[discrete] + 1, size=(count, discrete.sum()))
    rows = np.float32(rows)
    return np.float32(rows + spaces.first_choices(space)), spaces.unflatten(space, rows)


def assert_onnx_agrees(policy, path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, rng = onnxruntime.InferenceSession(path, options), np.random.default_rng(0)
    ours, theirs = (
        None,
        {each.name: np.zeros((24, each.shape[1]), np.float32) for each in session.get_inputs()[1:]},
    )
    assert bool(theirs) == (policy.window_size > policy.task.observation_size)
    for _ in range(8):
        rows, raw = observations_for(policy, rng)
        starts = rng.random(len(rows)) < 0.2
        for state in theirs.values():
            state[starts] = 0
        due, ours = policy.predict(raw, ours, starts)
        action, *states = session.run(None, {"observation": rows, **theirs})
        theirs = dict(zip(theirs, states))
        if not isinstance(space := policy.action_space, spaces.Leaf):
            due = spaces.flatten(space, due) + spaces.first_choices(space)
        assert (action.shape, action.dtype.kind) == (due.shape, due.dtype.kind)
        np.testing.assert_allclose(action, due, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_agrees_with_predict(kind, tmp_path):
    policy = saved(tmp_path / "policy", *KINDS[kind][:3])
    demograft.export_policy(tmp_path / "policy", format="onnx", out=tmp_path / "out.onnx")
    assert_onnx_agrees(policy, tmp_path / "out.onnx")


def test_those_kinds_cover_every_field_of_an_architecture():
    varied = {name for _, _, architecture, _ in KINDS.values() for name in architecture}
    varied.add("student")  # whose export test_students.py checks
    assert set(Architecture.model_fields) - varied == {"one_hot", "observation_clip"}


@pytest.mark.parametrize("name", ["plain", "window", "context", "goal"])
def test_a_stored_policy_exports(name, tmp_path):
    path = ROOT / f"tests/released/1/{name}.safetensors"
    demograft.export_policy(path, format="onnx", out=tmp_path / "out.onnx")
    assert_onnx_agrees(demograft.load_policy(path), tmp_path / "out.onnx")


@given(
    activation=st.sampled_from(list(ACTIVATIONS)),
    bounding=st.sampled_from(["clip", "tanh", "tanh_mean", "tanh_action"]),
    actions=st.sampled_from([LOPSIDED, Box(-1, 1, (2,)), Box(0, np.inf, (1,))]),
    clip=st.sampled_from([5.0, 10.0]),
    seed=st.integers(0, 100),
)
def test_the_manuals_formula_and_onnx_agree_with_predict(
    tmp_path_factory, activation, bounding, actions, clip, seed
):
    folder = tmp_path_factory.mktemp("formula")
    architecture = {"activation": activation, "bounding": bounding, "observation_clip": clip}
    policy = saved(folder / "policy", SEEN, actions, architecture, seed)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/policies.md").read_text(), re.S)
    exec(next(each for each in blocks if "def act(" in each), manual := {})
    rows, raw = observations_for(policy, np.random.default_rng(seed))
    np.testing.assert_allclose(
        manual["act"](folder / "policy", rows), policy.predict(raw)[0], atol=1e-4
    )
    demograft.export_policy(folder / "policy", format="onnx", out=folder / "out.onnx")
    assert_onnx_agrees(policy, folder / "out.onnx")


@pytest.mark.parametrize("kind", KINDS)
def test_stable_baselines3_agrees_or_the_refusal_says_why(kind, tmp_path):
    policy, outcome, out = (
        saved(tmp_path / "policy", *KINDS[kind][:3]),
        KINDS[kind][3],
        tmp_path / "out.zip",
    )
    if isinstance(outcome, str):
        with pytest.raises(DemograftError, match=rf"{outcome}.*Export it with --format onnx"):
            demograft.export_policy(tmp_path / "policy", format="sb3", out=out)
        assert not out.exists()
        return
    demograft.export_policy(tmp_path / "policy", format="sb3", out=out)
    _, raw = observations_for(policy, np.random.default_rng(0))
    action = outcome.load(out).predict(raw, deterministic=True)[0]
    np.testing.assert_allclose(action, policy.predict(raw)[0], atol=1e-4)


TRAIN_ON = """
import sys
sys.modules["demograft"] = None  # so that importing it fails
import gymnasium, stable_baselines3
for name, options in (("PPO", {"n_steps": 64}), ("SAC", {"learning_starts": 32, "batch_size": 8})):
    path, env = f"{sys.argv[1]}/{name}", gymnasium.make("Pendulum-v1")
    getattr(stable_baselines3, name).load(path, env, seed=0, **options).learn(64).save(f"{path}-on")
"""


@pytest.mark.slow
def test_a_model_trains_on_without_demograft_and_is_imported_again(tmp_path):
    spec, policies = make_task("Pendulum-v1").spec, {}
    for name, architecture in (("PPO", {}), ("SAC", KINDS["sac"][2])):
        policies[name] = saved(
            tmp_path / f"{name}.own", spec.observations, spec.actions, architecture
        )
        demograft.export_policy(
            tmp_path / f"{name}.own", format="sb3", out=tmp_path / f"{name}.zip"
        )
    run(sys.executable, "-c", TRAIN_ON, tmp_path)
    for kind in (PPO, SAC):
        name, back = kind.__name__, tmp_path / "back"
        rows, _ = observations_for(policies[name], np.random.default_rng(0))
        trained = kind.load(tmp_path / f"{name}-on").predict(rows, deterministic=True)[0]
        assert 1e-4 < np.abs(trained - policies[name].predict(rows)[0]).max() < 0.5
        demograft.import_policy(tmp_path / f"{name}-on.zip", env="Pendulum-v1", out=back)
        np.testing.assert_allclose(demograft.load_policy(back).predict(rows)[0], trained, atol=1e-4)
        demograft.import_policy(tmp_path / f"{name}.zip", env="Pendulum-v1", out=back)
        for key, values in demograft.load_policy(back).weights.items():  # so σ is the same too
            np.testing.assert_allclose(values, policies[name].weights[key], atol=1e-6)


def test_mistakes_are_named_and_nothing_is_replaced(tmp_path, monkeypatch):
    saved(policy := tmp_path / "policy", *KINDS["clip"][:3])
    before = policy.read_bytes()
    with pytest.raises(DemograftError, match="already exists"):
        demograft.export_policy(policy, format="onnx", out=policy)
    assert policy.read_bytes() == before
    done = run(
        "demograft",
        "export-policy",
        policy,
        "--format",
        "tflite",
        "--out",
        tmp_path / "out",
        status=2,
    )
    assert "Choose from onnx, sb3" in done.stderr
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    with pytest.raises(demograft.MissingProgram, match="pip install stable-baselines3"):
        demograft.export_policy(policy, format="sb3", out=tmp_path / "out")
