"""Action heads: each turns a slice of the network's output into some columns of the action.

A *sample* is what the distribution drew; the *action* is that sample within the space's bounds.
Learners score samples, never clipped actions. Sampling is NumPy; `log_prob` and `entropy` take
a loss's tensors, and `xp` is the module with their functions.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from demograft.base import spaces

# "clip": the sample is clipped. "tanh": the sample is squashed (SAC). "tanh_mean": the mean is
# squashed, and noise is added and clipped afterwards (TD3). "tanh_action": likewise, but the
# squashed mean is the action itself, not stretched to the bounds (a network that ends in Tanh).
Bounding = Literal["clip", "tanh", "tanh_mean", "tanh_action"]
LOG_STD_RANGE = (-20.0, 2.0)
NO_BOUND = 1e9  # some environments write the largest float for a bound that they lack


@dataclass(frozen=True)
class GaussianHead:
    """Independent normals, in units where the bounds are ±1. Outputs are [mean, log σ]."""

    low: np.ndarray
    high: np.ndarray
    bounding: Bounding

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def outputs(self) -> int:
        return 2 * self.size

    @cached_property
    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and half-width of each dimension; 0 and 1 where it is unbounded."""
        bounded = (self.low > -NO_BOUND) & (self.low < self.high) & (self.high < NO_BOUND)
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        return (low + high) / 2, (high - low) / 2

    def split(self, outputs: Any, xp: Any = np) -> tuple[Any, Any]:
        mean, log_std = outputs[:, : self.size], outputs[:, self.size :].clip(*LOG_STD_RANGE)
        if self.bounding == "tanh_action":
            centre, half = (each if xp is np else xp.asarray(each, mean) for each in self.scale)
            return (xp.tanh(mean) - centre) / half, log_std
        return xp.tanh(mean) if self.bounding == "tanh_mean" else mean, log_std

    def sample(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        mean, log_std = self.split(outputs)
        if rng is None:
            return mean
        return mean + np.exp(log_std) * rng.standard_normal(mean.shape, np.float32)

    def to_action(self, sample: np.ndarray) -> np.ndarray:
        centre, half = self.scale
        unit = np.tanh(sample) if self.bounding == "tanh" else sample
        return (centre + half * unit).clip(self.low, self.high)

    def to_sample(self, action: np.ndarray) -> np.ndarray:
        centre, half = self.scale
        unit = (action - centre) / half
        if self.bounding != "tanh":
            return unit
        unit = unit.clip(-0.999, 0.999).astype(np.float32)
        return np.log((1 + unit) / (1 - unit)) / 2  # NumPy's arctanh rounds by the CPU.

    def log_prob(self, outputs: Any, sample: Any, xp: Any) -> Any:
        mean, log_std = self.split(outputs, xp)
        z = (sample - mean) * xp.exp(-log_std)
        return (-0.5 * z**2 - log_std).sum(1) - 0.5 * math.log(2 * math.pi) * self.size

    def entropy(self, outputs: Any, xp: Any) -> Any:
        _, log_std = self.split(outputs, xp)
        return log_std.sum(1) + 0.5 * math.log(2 * math.pi * math.e) * self.size


@dataclass(frozen=True)
class CategoricalHead:
    """One choice among `outputs`. Outputs are logits, and the sample is the index."""

    outputs: int
    size: int = 1

    def sample(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        noisy = outputs if rng is None else outputs + rng.gumbel(size=outputs.shape)
        return noisy.argmax(axis=1, keepdims=True).astype(np.float32)

    def to_action(self, sample: np.ndarray) -> np.ndarray:
        return sample

    def to_sample(self, action: np.ndarray) -> np.ndarray:
        return action

    def log_prob(self, outputs: Any, sample: Any, xp: Any) -> Any:
        chosen = sample == xp.asarray(np.arange(self.outputs), sample)
        return (xp.log_softmax(outputs) * chosen).sum(1)

    def entropy(self, outputs: Any, xp: Any) -> Any:
        log_probs = xp.log_softmax(outputs)
        return -(xp.exp(log_probs) * log_probs).sum(1)


@dataclass(frozen=True)
class Slot:
    """A head, with its place among the network's outputs and among the action's columns."""

    name: str
    head: GaussianHead | CategoricalHead
    outputs: slice
    columns: slice


def lay_out(action_space: Space, bounding: Bounding) -> list[Slot]:
    """One Gaussian head for each Box in the space, and one categorical head for each choice."""
    heads: list[tuple[str, GaussianHead | CategoricalHead]] = []
    for path, leaf in zip(spaces.leaf_names(action_space), spaces.leaves(action_space)):
        name = path or "action"
        if isinstance(leaf, Box):
            heads.append((name, GaussianHead(*spaces.bounds(leaf), bounding)))
            continue
        for place, choices in enumerate(spaces.sizes(leaf)):
            heads.append((f"{name}.{place}" if leaf.shape else name, CategoricalHead(int(choices))))
    slots, output, column = [], 0, 0
    for name, head in heads:
        outputs, columns = slice(output, output + head.outputs), slice(column, column + head.size)
        slots.append(Slot(name, head, outputs, columns))
        output, column = outputs.stop, columns.stop
    return slots
