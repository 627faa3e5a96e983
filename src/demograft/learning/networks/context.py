"""The LSTM of `context_sac` in training, and its contrastive loss. Torch computes both."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

from demograft.learning.networks.network import Network
from demograft.learning.networks.torch_weights import TorchWeights
from demograft.policies.context import PREFIX
from demograft.policies.policy import Policy

TEMPERATURE = 0.1  # of the contrastive loss


class ContextEncoder(Network):
    """The context's LSTM in training, which reads whole episodes at once."""

    weights: TorchWeights

    def __init__(self, policy: Policy, device: str) -> None:
        assert policy.architecture.context is not None
        self._context = policy.architecture.context
        super().__init__({k: v for k, v in policy.weights.items() if k.startswith(PREFIX)}, device)

    def __call__(self, inputs: np.ndarray, given: Any = None) -> Tensor:
        """Return the context at each of the (steps, episodes). Padding affects no earlier step."""
        weights = (given or self.weights).named()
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


def contrasts(
    mode: str, variant: np.ndarray, reward: np.ndarray, weight: float
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Yield the positive episodes, the negative ones and their weight, for each variant that has
    both kinds. `reward` holds each episode's mean reward.
    """
    for own in (variant == each for each in np.unique(variant)):
        if mode == "ccm":
            positive, negative = own, ~own
        else:
            among = own if mode == "satesac" else np.ones_like(own)
            worse = np.flatnonzero(among)[np.argsort(reward[among], kind="stable")]
            negative = np.isin(np.arange(len(own)), worse[: len(worse) // 2])
            positive = own & (reward > reward[negative].max(initial=-np.inf))
        if positive.any() and negative.any():
            lead = 1 if mode == "ccm" else reward[positive].mean() - reward[negative].mean()
            yield positive, negative, float(np.clip(weight * lead, 0, 1))


def contrastive_loss(
    mode: str, queries: Tensor, keys: Tensor, variant: np.ndarray, reward: np.ndarray, weight: float
) -> Tensor:
    """Return the mean loss over the variants. `queries` and `keys` are (steps, episodes, size)."""
    size = len(variant)
    queries, keys = (normalize(each, dim=-1).flatten(0, 1) for each in (queries, keys))
    logits = (queries @ keys.T / TEMPERATURE).view(-1, size, len(keys) // size, size)
    # For each pair of episodes, these are the losses of calling them alike and unlike.
    alike, unlike = (-logsigmoid(each).mean((0, 2)) for each in (logits, -logits))
    loss = logits.new_zeros(())
    for positive, negative, share in contrasts(mode, variant, reward, weight):
        pull, push = alike[positive][:, positive].mean(), unlike[positive][:, negative].mean()
        loss = loss + share * (pull + push)
    return loss / len(np.unique(variant))
