"""The compiled perceptron, its Adam and the losses' gradients, against torch's."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from demograft import DemograftError
from demograft.learning.networks import functions, kernels
from demograft.learning.networks.autograd import gradients
from demograft.learning.networks.functions import to_numpy, with_gradient
from demograft.learning.networks.network import MLP, Network, TargetNetwork
from demograft.learning.rewards.gail import steepest_slope
from demograft.policies.network import ACTIVATIONS, mlp_shapes

DEVICES = None, "cpu"  # compiled, and in torch


def random_layers(sizes, twins, rng):
    def one(shape):
        stacked = (twins, *[1] * (2 - len(shape)), *shape) if twins else shape
        return rng.normal(0, 1 / math.sqrt(shape[0]), stacked).astype(np.float32)

    return {name: one(shape) for name, shape in mlp_shapes(sizes).items()}


def assert_near(ours, theirs, share=2e-5):
    due = to_numpy(theirs)
    assert to_numpy(ours).dtype == np.float32
    np.testing.assert_allclose(to_numpy(ours), due, rtol=0, atol=share * abs(due).max() + 1e-6)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([1, 3, 15, 16, 17, 64, 83, 130]), min_size=2, max_size=4),
    st.sampled_from([1, 5, 6, 7, 40]),
    st.integers(0, 3),
    st.sampled_from([*kernels.KINDS, *ACTIVATIONS]),
    st.integers(0, 99),
)
def test_a_perceptron_of_any_shape_has_torchs_outputs_and_gradients(sizes, rows, twins, kind, seed):
    rng, twins = np.random.default_rng(seed), twins * (kind in kernels.KINDS)
    layers, x = random_layers(sizes, twins, rng), rng.normal(0, 2, (rows, sizes[0]))
    slope, results = rng.normal(size=(*[twins] * bool(twins), rows, sizes[-1])), []
    for network in (Network(layers, device) for device in DEVICES):
        inputs = with_gradient(network.tensor(x))
        out = network.weights.mlp(inputs, kind)
        loss = (out * network.tensor(slope)).sum()
        first = network.weights.held(1 if twins else None).mlp(inputs, kind)
        of_first = gradients(first.sum(), [inputs])
        results.append([out, *gradients(loss, [network.weights.leaf, inputs]), first, *of_first])
    for ours, theirs in zip(*results):
        assert_near(ours, theirs, 1e-3 if kind == "normalised_relu" else 2e-5)


def test_a_rows_outputs_do_not_depend_on_its_batch():
    rng = np.random.default_rng(0)
    weights = Network(random_layers([9, 70, 70, 3], 0, rng), None).held
    x = rng.standard_normal((23, 9), np.float32)
    alone = np.vstack([weights.mlp(row[None], "normalised_relu") for row in x])
    np.testing.assert_array_equal(weights.mlp(x, "normalised_relu"), alone)
    assert weights.mlp(x[:0], "tanh").shape == (0, 3)
    with pytest.raises(ValueError, match="does not fit"):
        weights.mlp(x[:, :8], "tanh")


def test_the_compiled_tanh_is_within_a_few_roundings():
    one, zero = np.ones((1, 1), np.float32), np.zeros(1, np.float32)
    same = Network({"weight.0": one, "bias.0": zero, "weight.1": one, "bias.1": zero}, None)
    x = np.float32([*np.geomspace(1e-12, 1e3, 5000), np.inf])[:, None]
    for each in (x, -x):
        np.testing.assert_allclose(same.held.mlp(each, "tanh"), np.tanh(each, dtype=float), 6e-7)


FORMULAS = {
    "arithmetic": lambda a, b: (2 - a) * b / 3 + 1 - (-b) ** 2 + 0.5 * a,
    "broadcast": lambda a, b: a * b[0] + b[:, :1] - a.sum() + a.mean(0),
    "reshaped": lambda a, b: a.reshape(3, 4)[1:] * b.reshape(-1)[:4] + b.sum(1).mean(),
    "bounded": lambda a, b: functions.minimum(a.clip(-0.5, 0.5), b) + a.clip(0),
    "tied": lambda a, b: functions.minimum(a * b, a.clip(-9, 9) * b),
    "curved": lambda a, b: functions.log(functions.exp(a) + 1) * functions.tanh(b),
    "soft": lambda a, b: functions.softplus(40 * a) + functions.log_softmax(40 * b),
    "joined": lambda a, b: functions.join([a, functions.detach(a), b[:, 1:]]) ** 2,
}


@pytest.mark.parametrize("name", FORMULAS)
@given(st.integers(0, 999))
def test_each_operation_has_torchs_gradient(name, seed):
    pair, results = np.random.default_rng(seed).standard_normal((2, 4, 3), np.float32), []
    for kind in (np.asarray, torch.tensor):
        leaves = [with_gradient(kind(each)) for each in pair]
        out = FORMULAS[name](*leaves)
        results.append([out, *gradients((out**2).sum(), leaves)])
    for ours, theirs in zip(*results):
        assert_near(ours, theirs)
    assert_near(FORMULAS[name](*pair), results[1][0])


@pytest.mark.parametrize("device", DEVICES)
def test_descent_is_torchs_adam_with_clipping_and_stops_at_nan(device):
    ours, theirs = Network({"x": np.float32([3, -2])}, device), torch.tensor([3.0, -2.0])
    optimiser, target = torch.optim.Adam([theirs.requires_grad_()], 0.3), TargetNetwork(ours)
    for _ in range(20):
        ours.optimiser_step(((ours.weights.leaf**2) ** 2).sum(), 0.3, max_norm=2.0)
        optimiser.zero_grad()
        theirs.pow(4).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 2.0)
        optimiser.step()
    learned = ours.arrays()["x"]
    np.testing.assert_allclose(learned, theirs.detach(), atol=1e-4)
    target.update(0.25)
    assert_near(target.weights.flat, 0.25 * learned + 0.75 * np.float32([3, -2]))
    for factor in (math.nan, 1e30):  # The second loss is finite, and its gradient's norm is not.
        with pytest.raises(DemograftError, match="NaN"):
            ours.optimiser_step(ours.weights.leaf.sum() * factor, 0.3)
    np.testing.assert_array_equal(ours.arrays()["x"], learned)


def test_the_gradient_penalty_is_that_of_torchs_second_derivative():
    x = np.random.default_rng(0).standard_normal((32, 5), np.float32)
    ours, theirs = (MLP([5, 24, 24], np.random.default_rng(1), device) for device in DEVICES)
    inputs = torch.tensor(x, requires_grad=True)
    (slope,) = torch.autograd.grad(theirs(inputs).sum(), inputs, create_graph=True)
    results = [
        [each, *gradients(((each - 1) ** 2).mean(), [network.weights.leaf])]
        for each, network in ((steepest_slope(ours, x), ours), (slope.norm(dim=1), theirs))
    ]
    for pair in zip(*results):
        assert_near(*pair, 1e-3)


def test_a_perceptron_is_trained_without_torch_and_acts_without_the_compiler(tmp_path):
    train = f"train('sac', env='Hopper-v5', steps=200, curve_points=0, out={str(tmp_path / 'a')!r})"
    act = f"load_policy({str(tmp_path / 'a')!r}).predict([0] * 11)"
    for call, unused in ((train, "torch"), (act, "numba")):
        code = f"import demograft, sys; demograft.{call}; sys.exit({unused!r} in sys.modules)"
        subprocess.run([sys.executable, "-c", code], check=True)
