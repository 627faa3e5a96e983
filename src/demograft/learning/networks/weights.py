"""A network's weights as the named parts of one vector, on which the compiled kernels work."""

import math
from collections.abc import Mapping
from copy import copy
from itertools import accumulate
from typing import Any, Self

import numpy as np

from demograft.learning.networks import functions, kernels
from demograft.learning.networks.autograd import Tensor, Variable
from demograft.learning.networks.functions import detach, with_gradient
from demograft.policies.network import ACTIVATIONS


class Weights:
    """Stacked parts are those of twin networks. `leaf` stands for the vector `flat` in a loss."""

    twins: int | None = None

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.shapes = {name: each.shape for name, each in arrays.items()}
        self.flat = self.tensor(np.concatenate(list(arrays.values()), axis=None))
        self.leaf = with_gradient(self.flat)
        starts = dict(zip(arrays, accumulate((each.size for each in arrays.values()), initial=0)))
        names = [(f"weight.{k}", f"bias.{k}") for k in range(len(arrays)) if f"bias.{k}" in arrays]
        self.layers = np.array([(starts[w], starts[b], *self.shapes[w][-2:]) for w, b in names])
        self._starts = starts

    def tensor(self, array: np.ndarray) -> Tensor:
        return np.asarray(array, np.float32)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Return the named parts of a vector like `flat`."""
        parts = ((name, flat[start:], self.shapes[name]) for name, start in self._starts.items())
        return {name: rest[: math.prod(shape)].reshape(shape) for name, rest, shape in parts}

    def held(self, twins: int | None = None, flat: Tensor = None) -> Self:
        """Return these weights, or those in `flat`, without a gradient, for the first `twins`."""
        other = copy(self)
        other.flat = other.leaf = self.flat if flat is None else flat
        other.twins = twins
        return other

    def encoded(self, encoder: Any, window: Tensor) -> Tensor:
        """Torch has all the encoders that do more than pass the window on."""
        return window

    def mlp(self, x: Tensor, activation: str) -> Tensor:
        """(n, inputs) → ([twins,] n, outputs), with no activation on the last layer."""
        if activation in kernels.KINDS:
            return self._through(self.layers, x, kernels.KINDS.index(activation))
        for layer in self.layers[:-1]:  # Only imported policies have other activations.
            x = ACTIVATIONS[activation](functions, self._through(layer[None], x))
        return self._through(self.layers[-1:], x)

    def _through(self, layers: np.ndarray, x: Tensor, kind: int = 0) -> Tensor:
        inputs = np.ascontiguousarray(detach(x))
        if inputs.dtype != np.float32 or inputs.shape[1] != layers[0, 2]:  # Kernels check nothing.
            raise ValueError(f"{inputs.shape} of {inputs.dtype} does not fit this perceptron.")
        stack = self.shapes["weight.0"][:-2]
        twins = self.twins or math.prod(stack)
        out, hidden = kernels.forward(self.flat, layers, kind, inputs, twins)
        wanted = isinstance(self.leaf, Variable), isinstance(x, Variable)

        def back(gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            given = np.ascontiguousarray(gradient, np.float32).reshape(out.shape)
            return kernels.backward(self.flat, layers, kind, inputs, hidden, given, *wanted)

        value = out if stack else out[0]
        return Variable(value, (self.leaf, x), back) if any(wanted) else value

    def adam(self, gradient: Tensor, moments: Tensor, rate: float, limit: float, step: int) -> bool:
        """Take Adam's `step`-th step on the gradient, cut to the norm `limit`, if it is finite."""
        return kernels.adam(self.flat, gradient, moments, float(rate), float(limit), step)
