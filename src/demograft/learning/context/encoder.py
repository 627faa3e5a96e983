"""The context's LSTM in training, which reads whole episodes at once."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from demograft.learning.tensors import Trainable
from demograft.policies.context import PREFIX
from demograft.policies.policy import Policy


class Encoder(Trainable):
    def __init__(self, policy: Policy, device: str) -> None:
        assert policy.architecture.context is not None
        self._context = policy.architecture.context
        super().__init__({k: v for k, v in policy.weights.items() if k.startswith(PREFIX)}, device)

    def __call__(self, inputs: np.ndarray, weights: Mapping[str, Tensor] | None = None) -> Tensor:
        """(steps, episodes, inputs) → the context at each. Padding at the end reaches no other."""
        weights = weights or self.weights
        layer = [weights[PREFIX + name] for name in ("input", "state", "bias")]
        blank = self.tensor(np.zeros((1, inputs.shape[1], self._context.memory)))
        # cuDNN's kernel wants its weights in a layout of its own, and is not repeatable.
        with torch.backends.cudnn.flags(enabled=False):
            hidden, _, _ = torch.lstm(
                self.tensor(inputs), (blank, blank), [*layer, torch.zeros_like(layer[-1])],
                has_biases=True, num_layers=1, dropout=0.0, train=True, bidirectional=False,
                batch_first=False,
            )  # fmt: skip
        return self._context.read(weights, hidden)
