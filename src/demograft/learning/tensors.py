"""The torch side of a network: its weights as tensors, with their optimiser."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from demograft.base.errors import DemograftError
from demograft.policies.policy import Policy
from demograft.rollouts.loop import one_blas_thread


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


class Trainable:
    """Tensors for NumPy `arrays`, trained by Adam. On the CPU the two share their memory."""

    def __init__(self, arrays: Mapping[str, np.ndarray], device: str) -> None:
        self._arrays, self.device = arrays, device
        self.weights = {name: self.tensor(array).requires_grad_() for name, array in arrays.items()}
        self._tensors = list(self.weights.values())
        # torch.optim.Adam would import the compiler, which takes longer than many of our runs.
        self._means = [torch.zeros_like(each) for each in self._tensors]
        self._squares = [torch.zeros_like(each) for each in self._tensors]
        self._counts = [torch.zeros((), device=device) for _ in self._tensors]

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def descend(self, loss: Tensor, learning_rate: float, max_norm: float | None = None) -> None:
        """One Adam step on `loss`."""
        gradients = list(torch.autograd.grad(loss, self._tensors))
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        if not torch.isfinite(norm + loss):
            raise DemograftError(
                "Training diverged: the loss is NaN or infinite. Lower learning_rate."
            )
        shrink = None if max_norm is None else (norm / max_norm).clamp(min=1)
        with torch.no_grad():
            adam(
                self._tensors, gradients, self._means, self._squares, [], self._counts,
                fused=True, grad_scale=shrink, amsgrad=False, beta1=0.9, beta2=0.999,
                lr=learning_rate, weight_decay=0.0, eps=1e-8, maximize=False,
            )  # fmt: skip

    def sync(self) -> None:
        """Bring the NumPy arrays up to date with the tensors."""
        if self.device != "cpu":
            for name, array in self._arrays.items():
                array[:] = self.weights[name].detach().cpu().numpy()

    def memory(self, prefix: str) -> dict[str, Tensor]:
        tensors = self._tensors + self._means + self._squares + self._counts
        return {f"{prefix}.{place}": each.detach() for place, each in enumerate(tensors)}


class Actor(Trainable):
    """A policy in training."""

    def __init__(self, policy: Policy, device: str) -> None:
        layers = {k: v for k, v in policy.weights.items() if not k.startswith("observation_")}
        super().__init__(layers, device)
        self.policy = policy
        if not policy.architecture.state_dependent_std:
            learned = self.tensor(~policy.log_std_outputs())
            self.weights[policy.last("weight")].register_hook(lambda gradient: gradient * learned)

    def outputs(self, normalised: Tensor) -> Tensor:
        return self.policy.outputs(normalised, self.weights, torch)

    def log_prob(self, outputs: Tensor, sample: Tensor) -> Tensor:
        """(n, heads)"""
        slots = self.policy.slots
        each = [s.head.log_prob(outputs[:, s.outputs], sample[:, s.columns], torch) for s in slots]
        return torch.stack(each, dim=1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """(n, heads)"""
        each = [slot.head.entropy(outputs[:, slot.outputs], torch) for slot in self.policy.slots]
        return torch.stack(each, dim=1)
