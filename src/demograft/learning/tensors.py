"""The torch side of a network: its weights as tensors, with their optimiser."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from demograft.base.errors import NotFinite
from demograft.policies.policy import Policy
from demograft.rollouts.loop import one_blas_thread

WIDE = 128


@contextmanager
def one_thread() -> Iterator[None]:
    """Small networks gain little from more, and the result must not depend on the core count."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with one_blas_thread():
            yield
    finally:
        torch.set_num_threads(before)


def precision_type(precision: str, device: str, width: int) -> torch.dtype:
    """`auto` is bfloat16 on a CPU that multiplies it natively, for a network whose widest layer,
    of `width` outputs, repays the greater cost of each call."""
    if precision == "auto":
        native = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
        precision = "bfloat16" if native and device == "cpu" and width >= WIDE else "float32"
    return getattr(torch, precision)


class Trainable:
    """Tensors for NumPy `arrays`, trained by Adam. All are views of one vector, `flat`, since a
    step on many small tensors costs more than their gradients do.

    With a lower `precision`, all but the last layer are views of a `rounded` copy of it.
    """

    def __init__(
        self, arrays: Mapping[str, np.ndarray], device: str, precision: str = "float32"
    ) -> None:
        self.device = device
        self._shapes = {name: array.shape for name, array in arrays.items()}
        self.flat = self.tensor(np.concatenate(list(arrays.values()), axis=None))
        width = max(shape[-1] for shape in self._shapes.values())
        self.rounded = self.flat.to(precision_type(precision, device, width))
        self.weights = self.mixed(self.flat, self.rounded)
        for each in self.weights.values():
            each.requires_grad_()
        self._gradient = torch.zeros_like(self.flat)
        self._gradients = list(self.views(self._gradient).values())
        # torch.optim.Adam would import the compiler, which takes longer than many of our runs.
        self._mean, self._square = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        self._count = torch.zeros((), device=device)
        self.learned: Tensor | None = None  # 0 for a weight that stays as it is

    @property
    def descents(self) -> int:
        return int(self._count)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([math.prod(shape) for shape in self._shapes.values()])
        return {
            k: part.view(shape).detach() for (k, shape), part in zip(self._shapes.items(), parts)
        }

    def mixed(self, flat: Tensor, rounded: Tensor) -> dict[str, Tensor]:
        """The last layer stays exact: bfloat16 would round a value of 500 to the nearest 2."""
        last = sum(f"weight.{layer}" in self._shapes for layer in range(len(self._shapes))) - 1
        exact = {k: v for k, v in self.views(flat).items() if k.endswith(f".{last}")}
        return self.views(rounded) | exact

    def descend(
        self, loss: Tensor, learning_rate: float, max_norm: float | None = None, *also: Tensor
    ) -> tuple[Tensor, ...]:
        """One Adam step on `loss`. Gives its gradients for the tensors `also`."""
        parts = torch.autograd.grad(loss, [*self.weights.values(), *also])
        for place, part in zip(self._gradients, parts):
            place.copy_(part)
        gradient = self._gradient if self.learned is None else self._gradient.mul_(self.learned)
        norm = gradient.norm().item()
        if not math.isfinite(norm + loss.item()):
            raise NotFinite("Training diverged: the loss is NaN or infinite. Lower learning_rate.")
        if max_norm is not None and norm > max_norm:
            gradient.mul_(max_norm / norm)
        adam(
            [self.flat], [gradient], [self._mean], [self._square], [], [self._count], fused=True,
            amsgrad=False, beta1=0.9, beta2=0.999, lr=learning_rate, weight_decay=0.0, eps=1e-8,
            maximize=False,
        )  # fmt: skip
        self.rounded.copy_(self.flat)
        return parts[len(self.weights) :]

    def arrays(self) -> dict[str, np.ndarray]:
        """A copy of the weights."""
        return {k: each.numpy() for k, each in self.views(self.flat.to("cpu", copy=True)).items()}

    def memory(self, prefix: str) -> dict[str, Tensor]:
        tensors = (self.flat, self.rounded, self._mean, self._square, self._count)
        return {f"{prefix}.{place}": each for place, each in enumerate(tensors)}


class Actor(Trainable):
    """A policy in training."""

    def __init__(self, policy: Policy, device: str, precision: str = "float32") -> None:
        layers = {k: v for k, v in policy.weights.items() if k.startswith(("weight", "bias"))}
        super().__init__(layers, device, precision)
        self.policy = policy
        if not policy.architecture.state_dependent_std:
            self.learned = torch.ones_like(self.flat)
            self.views(self.learned)[policy.last("weight")][:, policy.log_std_outputs()] = 0

    def sync(self) -> None:
        """Bring the policy's NumPy arrays up to date with the tensors."""
        self.policy.weights |= self.arrays()

    def outputs(self, normalised: Tensor) -> Tensor:
        return self.policy.outputs(normalised, self.weights, torch)

    def gaussian(
        self, normalised: Tensor, weights: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The means and log σ, before any squashing, of a policy with only Gaussian heads."""
        outputs = self.policy.outputs(normalised, weights or self.weights, torch)
        parts = outputs.split([slot.head.size for slot in self.policy.slots for _ in range(2)], 1)
        if len(parts) == 2:
            return parts[0], parts[1]
        return torch.cat(parts[::2], 1), torch.cat(parts[1::2], 1)

    def log_prob(self, outputs: Tensor, sample: Tensor) -> Tensor:
        """(n, heads)"""
        slots = self.policy.slots
        each = [s.head.log_prob(outputs[:, s.outputs], sample[:, s.columns], torch) for s in slots]
        return torch.stack(each, dim=1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """(n, heads)"""
        each = [slot.head.entropy(outputs[:, slot.outputs], torch) for slot in self.policy.slots]
        return torch.stack(each, dim=1)
