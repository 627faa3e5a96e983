"""The context: what an LSTM makes of an episode so far, in a few numbers (Yu et al., 2024)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from demograft.base.settings import Settings
from demograft.policies.encoders import EncoderSize
from demograft.policies.network import ACTIVATIONS

PREFIX = "context."


class Context(Settings):
    """The LSTM has torch.nn.LSTM's equations and layout. Its state is (h, cell), side by side."""

    size: EncoderSize = 6
    memory: EncoderSize = 128

    def shapes(self, inputs: int) -> dict[str, tuple[int, ...]]:
        gates = 4 * self.memory
        shapes: dict[str, tuple[int, ...]] = {
            "input": (gates, inputs),
            "state": (gates, self.memory),
            "bias": (gates,),
            "output": (self.size, self.memory),
            "output_bias": (self.size,),
        }
        return {PREFIX + name: shape for name, shape in shapes.items()}

    def new(self, inputs: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        weights = {
            name: rng.normal(0, (len(shape) - 1) / np.sqrt(shape[-1]), shape).astype(np.float32)
            for name, shape in self.shapes(inputs).items()
        }
        # Each cell starts by keeping its value for 2 to 100 steps (Tallec and Ollivier, 2018).
        keep = np.log(rng.uniform(1, 100, self.memory), dtype=np.float32)
        weights[PREFIX + "bias"][: 2 * self.memory] = np.r_[-keep, keep]
        return weights

    def step(
        self, weights: Mapping[str, np.ndarray], state: np.ndarray, inputs: np.ndarray
    ) -> np.ndarray:
        hidden, cell = np.split(state.astype(np.float32), 2, axis=1)
        gates = inputs.astype(np.float32) @ weights[PREFIX + "input"].T + weights[PREFIX + "bias"]
        write, keep, new, show = np.split(gates + hidden @ weights[PREFIX + "state"].T, 4, axis=1)
        sigmoid = ACTIVATIONS["sigmoid"]
        cell = sigmoid(np, keep) * cell + sigmoid(np, write) * np.tanh(new)
        return np.hstack([sigmoid(np, show) * np.tanh(cell), cell])

    def read(self, weights: Mapping[str, Any], hidden: Any) -> Any:
        """c = W·relu(h) + b, in NumPy or torch."""
        return hidden.clip(0) @ weights[PREFIX + "output"].T + weights[PREFIX + "output_bias"]
