"""A network's weights as tensors, with their optimiser and their target copy.

This takes the place of `torch.nn` and `torch.optim`, which spend more time on each of a small
network's tensors than its gradient takes. `benchmarks/network_speed.py` measures the difference.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from demograft.base.errors import NotFinite
from demograft.learning.checkpoints import Stateful
from demograft.policies.network import mlp, new_mlp
from demograft.policies.student_network import one_torch_thread
from demograft.rollouts.loop import one_blas_thread

Weights = Mapping[str, Tensor]
WIDE = 128  # in narrower layers, bfloat16 does not repay the greater cost of each call


@contextmanager
def one_thread() -> Iterator[None]:
    """Small networks gain little from more, and the result must not depend on the core count."""
    with one_torch_thread(), one_blas_thread():
        yield


def precision_type(precision: str, device: str, width: int) -> torch.dtype:
    """`auto` is bfloat16 for a wide network on a CPU that multiplies that natively."""
    if precision == "auto":
        native = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
        precision = "bfloat16" if native and device == "cpu" and width >= WIDE else "float32"
    return getattr(torch, precision)


class Network(Stateful):
    """Trains the NumPy `arrays` with Adam. Its `weights` are all views of one vector, `flat`.

    With a lower `precision`, all but the last layer are views of a `rounded` copy of that vector.
    """

    checkpointed: tuple[str, ...] = ("flat", "rounded", "_adam")

    def __init__(
        self, arrays: Mapping[str, np.ndarray], device: str, precision: str = "float32"
    ) -> None:
        self.device = device
        self._shapes = {name: array.shape for name, array in arrays.items()}
        self.flat = self.tensor(np.concatenate(list(arrays.values()), axis=None))
        width = max(shape[-1] for shape in self._shapes.values())
        self.rounded = self.flat.to(precision_type(precision, device, width))
        self.weights = self.mixed_precision(self.flat, self.rounded)
        for each in self.weights.values():
            each.requires_grad_()
        self._gradient, mean, square = (torch.zeros_like(self.flat) for _ in range(3))
        self._gradients = list(self.views(self._gradient).values())
        self._adam = mean, square, torch.zeros((), device=device)  # two moments and a step count
        self.gradient_mask: Tensor | None = None  # 0 for a weight that stays as it is

    @property
    def optimiser_steps(self) -> int:
        return int(self._adam[-1])

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([math.prod(shape) for shape in self._shapes.values()])
        return {k: p.view(shape).detach() for (k, shape), p in zip(self._shapes.items(), parts)}

    def mixed_precision(self, flat: Tensor, rounded: Tensor) -> dict[str, Tensor]:
        """The last layer stays exact: bfloat16 would round a value of 500 to the nearest 2."""
        last = sum(f"weight.{layer}" in self._shapes for layer in range(len(self._shapes))) - 1
        exact = {k: v for k, v in self.views(flat).items() if k.endswith(f".{last}")}
        return self.views(rounded) | exact

    def optimiser_step(
        self, loss: Tensor, learning_rate: float, max_norm: float | None = None, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        """Take one Adam step on `loss`, and return its gradients for any further `inputs`."""
        parts = torch.autograd.grad(loss, [*self.weights.values(), *inputs])
        for place, part in zip(self._gradients, parts):
            place.copy_(part)
        gradient, (mean, square, count) = self._gradient, self._adam
        if self.gradient_mask is not None:
            gradient.mul_(self.gradient_mask)
        norm = gradient.norm().item()
        if not math.isfinite(norm + loss.item()):
            raise NotFinite("Training diverged: the loss is NaN or infinite. Lower learning_rate.")
        if max_norm is not None and norm > max_norm:
            gradient.mul_(max_norm / norm)
        adam(
            [self.flat], [gradient], [mean], [square], [], [count], fused=True, amsgrad=False,
            beta1=0.9, beta2=0.999, lr=learning_rate, weight_decay=0.0, eps=1e-8, maximize=False,
        )  # fmt: skip
        self.rounded.copy_(self.flat)
        return parts[len(self.weights) :]

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Give the weights these values."""
        for name, each in self.views(self.flat).items():
            each.copy_(self.tensor(arrays[name]))
        self.rounded.copy_(self.flat)

    def forget_momentum(self) -> None:
        """Start Adam afresh, for another loss."""
        for each in self._adam:
            each.zero_()

    def arrays(self) -> dict[str, np.ndarray]:
        """Return a copy of the weights."""
        return {k: each.numpy() for k, each in self.views(self.flat.to("cpu", copy=True)).items()}


class MLP(Network):
    """A perceptron with one output. `sizes` are the widths of its input and hidden layers."""

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, device: str) -> None:
        super().__init__(new_mlp([*sizes, 1], rng, output_gain=0.1), device)

    def __call__(self, inputs: Tensor) -> Tensor:
        return mlp(self.weights, inputs, "tanh", torch)[:, 0]


class TargetNetwork(Stateful):
    """A Polyak average of a network's weights, used for TD targets."""

    checkpointed = ("_flat", "_rounded")

    def __init__(self, network: Network) -> None:
        self._source, self._flat = network.flat, network.flat.clone()
        self._rounded = self._flat.to(network.rounded.dtype)
        self.weights = network.mixed_precision(self._flat, self._rounded)

    def update(self, rate: float) -> None:
        self._rounded.copy_(self._flat.lerp_(self._source, rate))
