"""What losses use beside arithmetic, for arrays, `Variable`s and torch's tensors alike."""

import sys
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from demograft.learning.networks.autograd import Tensor, Variable

IN_NUMPY = (np.ndarray, np.generic, Variable)


def _elementwise(value: Callable[..., Any], slope: Callable[..., Any]) -> Callable[..., Tensor]:
    """`slope` takes the input and the result. Torch's function has the name of NumPy's."""

    def function(x: Tensor) -> Tensor:
        if not isinstance(x, Variable):
            return value(x) if isinstance(x, IN_NUMPY) else getattr(x, value.__name__)()
        result = value(x.value)
        return x.then(result, lambda g: g * slope(x.value, result))

    return function


exp = _elementwise(np.exp, lambda x, y: y)
log = _elementwise(np.log, lambda x, y: 1 / x)
tanh = _elementwise(np.tanh, lambda x, y: 1 - y * y)


def softplus(x: Tensor) -> Tensor:
    if not isinstance(x, IN_NUMPY):
        return sys.modules["torch"].nn.functional.softplus(x)
    given = detach(x)
    result = np.maximum(given, 0) + np.log(1 + np.exp(-abs(given)))
    if isinstance(x, Variable):
        return x.then(result, lambda g: g * np.exp(given - result))
    return result


def log_softmax(x: Tensor) -> Tensor:
    """Of each row."""
    shifted = x - asarray(to_numpy(x).max(1, keepdims=True), x)
    return shifted - log(exp(shifted).sum(1))[:, None]


def minimum(a: Tensor, b: Tensor) -> Tensor:
    return np.minimum(a, b) if isinstance(a, np.ndarray) else a.minimum(b)


def join(parts: Sequence[Tensor]) -> Tensor:
    """Side by side."""
    if not isinstance(parts[0], IN_NUMPY):  # The first may be a stack, with a part for each twin.
        whole = [each.expand(*parts[0].shape[:-1], -1) for each in parts]
        return sys.modules["torch"].cat(whole, -1)
    if len(parts) == 1:
        return parts[0]
    joined = np.concatenate([detach(each) for each in parts], -1)
    if not any(isinstance(each, Variable) for each in parts):
        return joined
    ends = list(accumulate((each.shape[-1] for each in parts), initial=0))
    return Variable(joined, parts, lambda g: [g[..., a:b] for a, b in pairwise(ends)])


def detach(x: Tensor) -> Tensor:
    return getattr(x, "value", x) if isinstance(x, IN_NUMPY) else x.detach()


def with_gradient(x: Tensor) -> Tensor:
    """Return `x` as a leaf, whose gradient can be asked for."""
    return Variable(detach(x)) if isinstance(x, IN_NUMPY) else x.detach().requires_grad_()


def to_numpy(x: Tensor) -> np.ndarray:
    return detach(x) if isinstance(x, IN_NUMPY) else x.numpy(force=True)


def asarray(values: np.ndarray, like: Tensor) -> Tensor:
    return values if isinstance(like, IN_NUMPY) else like.new_tensor(values)
