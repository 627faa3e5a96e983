"""The parts of `context_sac`: batches of whole episodes, their encoder and its contrastive loss."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

from demograft.learning.buffers.replay import Transitions
from demograft.learning.networks.network import Network
from demograft.policies.context import PREFIX
from demograft.policies.policy import Policy

TEMPERATURE = 0.1


class EpisodeBatch(NamedTuple):
    """Episodes side by side, as (steps, episodes, ...). Beyond its length, each is padding."""

    inputs: np.ndarray  # the last action and the observation, for one step more than the longest
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray  # whether each episode's last step terminated it
    length: np.ndarray
    variant: np.ndarray

    def draw(self, rng: np.random.Generator, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of a random step of each of these episodes, which is never padding."""
        return rng.integers(self.length[episodes]), episodes

    def n_step_rewards(
        self, steps: np.ndarray, episodes: np.ndarray, gamma: float, n: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the discounted sum of up to `n` rewards from these steps, and how many it has."""
        count, ahead = np.minimum(n, self.length[episodes] - steps), np.arange(n)[:, None]
        later = self.reward[np.minimum(steps + ahead, steps + count - 1), episodes]
        return (gamma**ahead * later * (ahead < count)).sum(axis=0), count

    def mean_rewards(self) -> np.ndarray:
        return self.reward.mean(axis=0, where=np.arange(len(self.reward))[:, None] < self.length)


def side_by_side(episodes: list[Transitions], variant: np.ndarray, policy: Policy) -> EpisodeBatch:
    length, actions = np.array([len(each.reward) for each in episodes]), policy.task.action_size
    inputs = np.zeros((length.max() + 1, len(episodes), policy.context_inputs), np.float32)
    reward = np.zeros((length.max(), len(episodes)), np.float32)
    for place, (each, steps) in enumerate(zip(episodes, length)):
        seen = np.vstack([each.observation, each.next_observation[-1:]])
        inputs[: steps + 1, place, actions:] = policy.standardise(seen)
        inputs[1 : steps + 1, place, :actions] = policy.unit(each.action)
        reward[:steps, place] = each.reward
    terminated = np.array([each.terminated[-1] for each in episodes])
    return EpisodeBatch(inputs, inputs[1:, :, :actions], reward, terminated, length, variant)


class ContextEncoder(Network):
    """The context's LSTM in training, which reads whole episodes at once."""

    def __init__(self, policy: Policy, device: str) -> None:
        assert policy.architecture.context is not None
        self._context = policy.architecture.context
        super().__init__({k: v for k, v in policy.weights.items() if k.startswith(PREFIX)}, device)

    def __call__(self, inputs: np.ndarray, weights: Mapping[str, Tensor] | None = None) -> Tensor:
        """Return the context at each of the (steps, episodes). Padding affects no earlier step."""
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
        loss = loss + share * (
            alike[positive][:, positive].mean() + unlike[positive][:, negative].mean()
        )
    return loss / len(np.unique(variant))
