"""Weights in torch, which serves CUDA, bfloat16, and recurrent and convolutional networks."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from demograft.learning.networks.weights import Weights
from demograft.policies.network import ACTIVATIONS, linear


class TorchWeights(Weights):
    def __init__(self, arrays: Mapping[str, np.ndarray], device: str, precision: str) -> None:
        self._device, self._is_rounded = device, precision == "bfloat16"
        super().__init__(arrays)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)

    def named(self) -> dict[str, Tensor]:
        parts = self.leaf.split([math.prod(shape) for shape in self.shapes.values()])
        return {k: p.view(shape)[: self.twins] for (k, shape), p in zip(self.shapes.items(), parts)}

    def encoded(self, encoder: Any, window: Tensor) -> Tensor:
        return encoder(self.named(), window, torch)

    def mlp(self, x: Tensor, activation: str) -> Tensor:
        """The last layer stays exact: bfloat16 would round a value of 500 to the nearest 2."""
        weights, last = self.named(), len(self.layers) - 1
        with torch.autocast(self._device, torch.bfloat16, self._is_rounded):
            for layer in range(last):
                x = linear(weights, layer, x, torch)
                if activation == "normalised_relu":
                    x = torch.layer_norm(x, x.shape[-1:]).relu()
                else:
                    x = ACTIVATIONS[activation](torch, x)
        return linear(weights, last, x.float(), torch)

    def adam(self, gradient: Tensor, moments: Tensor, rate: float, limit: float, step: int) -> bool:
        if not math.isfinite(norm := gradient.norm().item()):
            return False
        clipped = gradient * (limit / norm) if norm > limit else gradient
        adam(
            [self.flat], [clipped], [moments[0]], [moments[1]], [], [moments.new_tensor(step - 1)],
            fused=True, amsgrad=False, beta1=0.9, beta2=0.999, lr=rate, weight_decay=0.0, eps=1e-8,
            maximize=False,
        )  # fmt: skip
        return True
