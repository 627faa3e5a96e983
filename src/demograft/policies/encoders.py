"""Encoders of a window of observations, for NumPy and torch alike.

A window is (n, seq_len × width), oldest first. The first observation of an episode fills it.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from demograft.base.settings import Settings
from demograft.policies.network import ACTIVATIONS, linear

EncoderKind = Literal["mlp", "gru", "cnn"]
SeqLen = Annotated[int, Field(ge=1, le=256)]
EncoderSize = Annotated[int, Field(ge=1, le=4096)]


class Encoder(Settings):
    """`mlp` passes the window on. The others give their features and the newest observation."""

    kind: EncoderKind = "mlp"
    seq_len: SeqLen = 1
    size: EncoderSize = 32  # the GRU's state, or the convolution's channels

    def outputs(self, width: int) -> int:
        features = {"mlp": (self.seq_len - 1) * width, "gru": self.size}
        return features.get(self.kind, (self.seq_len - 1) * self.size) + width

    def shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        layers = {
            "mlp": {},
            "gru": {"input": (width, 3 * self.size), "state": (self.size, 3 * self.size)},
            "cnn": {"pair": (2 * width, self.size)},
        }[self.kind]
        weights = {f"weight.{name}": shape for name, shape in layers.items()}
        return weights | {f"bias.{name}": shape[1:] for name, shape in layers.items()}

    def new(self, width: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {
            name: rng.normal(0, ("weight" in name) / np.sqrt(shape[0]), shape).astype(np.float32)
            for name, shape in self.shapes(width).items()
        }

    def __call__(self, weights: Mapping[str, Any], window: Any, xp: Any = np) -> Any:
        if self.kind == "mlp":
            return window
        steps = _split(window, self.seq_len, xp)
        if self.kind == "gru":
            return join([_gru(weights, steps, xp), steps[-1]], xp)
        pairs = (linear(weights, "pair", join(list(pair), xp), xp) for pair in pairwise(steps))
        return join([*(ACTIVATIONS["relu"](xp, each) for each in pairs), steps[-1]], xp)


def slide(window: np.ndarray, observation: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The windows once `observation` has arrived, which may be the `first` of its episode."""
    width = observation.shape[1]
    moved = np.concatenate([window[:, width:], observation], axis=1)
    if window.shape[1] > width:
        moved[first] = np.tile(observation[first], window.shape[1] // width)
    return moved


def join(parts: list[Any], xp: Any) -> Any:
    """Side by side. In torch the first decides whether they are a pair of twins'."""
    if xp is np:
        return np.concatenate(parts, axis=-1)
    return xp.cat([each.expand(*parts[0].shape[:-1], -1) for each in parts], -1)


def _split(x: Any, parts: int, xp: Any) -> list[Any]:
    return np.split(x, parts, -1) if xp is np else x.chunk(parts, -1)


def _gru(weights: Mapping[str, Any], steps: list[Any], xp: Any) -> Any:
    """The last state of a GRU that starts from zero, with torch.nn.GRU's equations."""
    sigmoid, state = ACTIVATIONS["sigmoid"], None
    for x in steps:
        remembered = weights["bias.state"] if state is None else linear(weights, "state", state, xp)
        reset, keep, new = _split(linear(weights, "input", x, xp), 3, xp)
        state_reset, state_keep, state_new = _split(remembered, 3, xp)
        new = xp.tanh(new + sigmoid(xp, reset + state_reset) * state_new)
        state = new - sigmoid(xp, keep + state_keep) * (new if state is None else new - state)
    return state
