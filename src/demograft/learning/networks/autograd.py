"""Reverse-mode gradients of NumPy arithmetic, for the losses of perceptrons.

Torch's take several times as long as a small network's products, and round by the CPU. A loss uses
only what a `Variable`, an array and torch's tensors have in common, and `functions` for the rest.
"""

from collections.abc import Callable, Sequence
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np

Tensor = Any  # an array, a `Variable` if it has a gradient, or one of torch's
_numbers, _number_of = count(), attrgetter("number")


def _operator(function: Callable[..., Any], *rules: Callable[..., Any]) -> tuple[Any, Any]:
    """Return its method and the reflected one. Each rule gives one operand's gradient."""

    def apply(a: Tensor, b: Tensor) -> "Variable":
        x, y = getattr(a, "value", a), getattr(b, "value", b)
        return Variable(
            function(x, y),
            (a, b),
            lambda g: (x is not a and rules[0](g, x, y), y is not b and rules[1](g, x, y)),
        )

    return apply, lambda b, a: apply(a, b)


class Variable:
    """`back` turns the gradient of `value` into one for each of the `inputs` that it came from."""

    __slots__ = ("back", "inputs", "number", "shape", "value")
    __array_ufunc__ = None  # so that an array leaves its operators to this

    def __init__(self, value: Any, inputs: Sequence[Tensor] = (), back: Any = None) -> None:
        self.value, self.shape, self.inputs, self.back = value, value.shape, inputs, back
        self.number = next(_numbers)

    def then(self, value: Any, back: Callable[[Any], Any]) -> "Variable":
        return Variable(value, (self,), lambda g: (back(g),))

    __add__, __radd__ = _operator(np.add, lambda g, x, y: g, lambda g, x, y: g)
    __sub__, __rsub__ = _operator(np.subtract, lambda g, x, y: g, lambda g, x, y: -g)
    __mul__, __rmul__ = _operator(np.multiply, lambda g, x, y: g * y, lambda g, x, y: g * x)
    minimum = _operator(np.minimum, lambda g, x, y: g * (x <= y), lambda g, x, y: g * (x > y))[0]

    def __neg__(self) -> "Variable":
        return self.then(-self.value, np.negative)

    def __truediv__(self, constant: Any) -> "Variable":
        return self.then(self.value / constant, lambda g: g / constant)

    def __pow__(self, power: int) -> "Variable":
        assert power == 2
        return self.then(self.value * self.value, lambda g: 2 * g * self.value)

    def __getitem__(self, index: Any) -> "Variable":
        """By slices and integers, which take no entry twice."""
        return self.then(self.value[index], lambda g: _placed(g, self.shape, index))

    def reshape(self, *shape: int) -> "Variable":
        return self.then(self.value.reshape(shape), lambda g: g.reshape(self.shape))

    def clip(self, low: Any, high: Any = None) -> "Variable":
        clipped = self.value.clip(low, high)
        return self.then(clipped, lambda g: g * (clipped == self.value))

    def sum(self, axis: int | None = None) -> "Variable":
        kept = np.add.reduce(self.value, axis, keepdims=True)
        return self.then(kept.squeeze(axis), lambda g: _placed(g.reshape(kept.shape), self.shape))

    def mean(self, axis: int | None = None) -> "Variable":
        return self.sum(axis) / (self.value.size if axis is None else self.shape[axis])

    def item(self) -> float:
        return float(self.value)


def _placed(values: np.ndarray, shape: tuple[int, ...], index: Any = ...) -> np.ndarray:
    whole = np.zeros(shape, np.float32)
    whole[index] = values
    return whole


def gradients(loss: Tensor, leaves: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return the gradient of `loss` for each of the `leaves`, which were computed from nothing."""
    if not isinstance(loss, Variable):
        import torch

        return torch.autograd.grad(loss, leaves)
    pending, found = {loss: np.ones(loss.shape, np.float32)}, {}
    while pending:  # The newest has had the gradients of all that were computed from it.
        gradient = pending.pop(newest := max(pending, key=_number_of))
        if newest.back is None:
            found[newest] = gradient
            continue
        for each, part in zip(newest.inputs, newest.back(gradient)):
            if isinstance(each, Variable):
                part = part if part.shape == each.shape else _unbroadcast(part, each.shape)
                pending[each] = pending[each] + part if each in pending else part
    return [found[each] for each in leaves]


def _unbroadcast(gradient: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    return gradient.sum(tuple(k for k, size in enumerate(padded) if size == 1)).reshape(shape)
