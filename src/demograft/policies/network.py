"""A multilayer perceptron that acts with NumPy, and so needs no compiled code of ours.

Its parts also serve torch: weights are a dict of arrays of either library, whose module is `xp`.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: x.clip(0) if xp is np else x.relu_(),  # whose gradient is quicker
    "leaky_relu": lambda xp, x: x.clip(0) + 0.01 * x.clip(None, 0),
    "elu": lambda xp, x: x.clip(0) + (xp.exp(x.clip(None, 0)) - 1),
    "silu": lambda xp, x: x * (1 + xp.tanh(x / 2)) / 2,
    "sigmoid": lambda xp, x: (1 + xp.tanh(x / 2)) / 2,
}


def mlp_shapes(sizes: Sequence[int]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        shapes[f"weight.{layer}"], shapes[f"bias.{layer}"] = (inputs, outputs), (outputs,)
    return shapes


def new_mlp(
    sizes: Sequence[int], rng: np.random.Generator, output_gain: float
) -> dict[str, np.ndarray]:
    """Normal weights of variance 1 / inputs, the last layer's times `output_gain`; zero biases."""
    weights = {name: np.zeros(shape, np.float32) for name, shape in mlp_shapes(sizes).items()}
    for layer, shape in enumerate(pairwise(sizes)):
        gain = output_gain if layer == len(sizes) - 2 else 1.0
        weights[f"weight.{layer}"][:] = rng.normal(0, gain / np.sqrt(shape[0]), shape)
    return weights


def linear(weights: Mapping[str, Any], layer: int | str, x: Any, xp: Any = np) -> Any:
    """In torch, a stack of weights gives a stack of products."""
    weight, bias = weights[f"weight.{layer}"], weights[f"bias.{layer}"]
    if xp is np:
        return x @ weight + bias
    if weight.ndim == 2:
        return xp.addmm(bias, x, weight)
    return xp.baddbmm(bias, x.expand(len(weight), -1, -1), weight)


def mlp(weights: Mapping[str, Any], x: Any, activation: str) -> Any:
    """(n, inputs) → (n, outputs), with no activation on the last layer."""
    layer = 0
    while True:
        x = linear(weights, layer, x)
        layer += 1
        if f"weight.{layer}" not in weights:
            return x
        x = ACTIVATIONS[activation](np, x)
