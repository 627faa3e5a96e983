"""A network in training, with its optimiser and its target copy."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from demograft.base.errors import NotFinite
from demograft.learning.checkpoints import Stateful
from demograft.learning.networks.autograd import Tensor, gradients
from demograft.learning.networks.functions import to_numpy
from demograft.learning.networks.weights import Weights
from demograft.policies.network import new_mlp


class Network(Stateful):
    """Trains the NumPy `arrays` with Adam: compiled, or with torch on the given `device`."""

    checkpointed: tuple[str, ...] = ("weights.flat", "_moments", "_steps")

    def __init__(
        self, arrays: Mapping[str, np.ndarray], device: str | None, precision: str = "float32"
    ) -> None:
        if device:
            from demograft.learning.networks.torch_weights import TorchWeights  # slow to import

        self.weights = TorchWeights(arrays, device, precision) if device else Weights(arrays)
        self.held, self.tensor = self.weights.held(), self.weights.tensor
        self.views = self.weights.views(self.weights.flat)  # through which the weights can be set
        self._moments = self.tensor(np.zeros((2, len(self.weights.flat))))
        self._steps = np.zeros((), np.int64)
        self.gradient_mask: Tensor | None = None  # 0 for a weight that stays as it is

    @property
    def optimiser_steps(self) -> int:
        return int(self._steps)

    def optimiser_step(
        self, loss: Tensor, learning_rate: float, max_norm: float = math.inf, *inputs: Tensor
    ) -> list[Tensor]:
        """Take one Adam step on `loss`, and return its gradients for any further `inputs`."""
        gradient, *others = gradients(loss, [self.weights.leaf, *inputs])
        if self.gradient_mask is not None:
            gradient *= self.gradient_mask
        step = gradient, self._moments, learning_rate, max_norm, self.optimiser_steps + 1
        if not (math.isfinite(loss.item()) and self.weights.adam(*step)):
            raise NotFinite("Training diverged: the loss is NaN or infinite. Lower learning_rate.")
        self._steps[...] = step[-1]
        return others

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Give the weights these values."""
        for name, each in self.views.items():
            each[...] = self.tensor(arrays[name])

    def forget_momentum(self) -> None:
        """Start Adam afresh, for another loss."""
        self._moments[...], self._steps[...] = 0, 0

    def arrays(self, weights: Weights | None = None) -> dict[str, np.ndarray]:
        """Return a copy of its own weights, or of its target's."""
        return self.weights.views(to_numpy((weights or self.weights).flat).copy())


class MLP(Network):
    """A perceptron with one output. `sizes` are the widths of its input and hidden layers."""

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, device: str | None) -> None:
        super().__init__(new_mlp([*sizes, 1], rng, output_gain=0.1), device)

    def __call__(self, inputs: Tensor, weights: Weights | None = None) -> Tensor:
        return (weights or self.weights).mlp(inputs, "tanh").reshape(-1)


class TargetNetwork(Stateful):
    """A Polyak average of a network's weights, used for TD targets."""

    checkpointed = ("weights.flat",)

    def __init__(self, network: Network) -> None:
        self._source = network.weights
        self.weights = self._source.held(flat=1 * self._source.flat)

    def update(self, rate: float) -> None:
        self.weights.flat *= 1 - rate
        self.weights.flat += rate * self._source.flat
