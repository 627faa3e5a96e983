"""The contrastive losses of CCM (Fu et al., 2021), and of SaTESAC and SaCCM (Yu et al., 2024)."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

TEMPERATURE = 0.1


def contrasts(
    mode: str, variant: np.ndarray, reward: np.ndarray, weight: float
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """For each variant that has both: its positive episodes, its negative ones, and their weight.

    `reward` is each episode's mean.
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
    """The mean over the variants. `queries` and `keys` are (steps, episodes, size)."""
    queries, keys = (normalize(each, dim=-1).flatten(0, 1) for each in (queries, keys))
    logits = (queries @ keys.T / TEMPERATURE).view(
        -1, len(variant), len(keys) // len(variant), len(variant)
    )
    near, far = (-logsigmoid(each).mean((0, 2)) for each in (logits, -logits))  # by two episodes
    loss = logits.new_zeros(())
    for positive, negative, share in contrasts(mode, variant, reward, weight):
        loss = loss + share * (
            near[positive][:, positive].mean() + far[positive][:, negative].mean()
        )
    return loss / len(np.unique(variant))
