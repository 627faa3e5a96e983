"""A policy: observation statistics, a network and action heads."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.scaling import divisor
from demograft.base.spec import TaskSpec
from demograft.policies.heads import Bounding, GaussianHead, lay_out
from demograft.policies.network import ACTIVATIONS, mlp, mlp_shapes, new_mlp

MOST_ONE_HOT = 2048  # inputs; with more choices than this, a discrete observation is a number


class Architecture(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    hidden: list[int]
    activation: str = "tanh"
    bounding: Bounding = "clip"
    state_dependent_std: bool = False  # if not, log σ is the last layer's bias alone
    observation_clip: float = 10.0
    one_hot: bool = False  # discrete observations enter so, after the other columns

    @field_validator("activation")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in ACTIVATIONS:
            raise ValueError(f"should be one of {', '.join(ACTIVATIONS)}")
        return name


class Policy:
    """Maps observations to actions. Get one from `demograft.load_policy`."""

    def __init__(
        self, task: TaskSpec, architecture: Architecture, weights: dict[str, np.ndarray]
    ) -> None:
        self.task, self.architecture, self.weights = task, architecture, weights
        self.slots = lay_out(task.actions, architecture.bounding)
        self.observation_space, self.action_space = task.observations, task.actions
        self._rng = np.random.default_rng(0)

    @classmethod
    def new(
        cls,
        task: TaskSpec,
        hidden: Sequence[int],
        log_std: float,
        rng: np.random.Generator,
        **architecture: Any,
    ) -> Self:
        one_hot = 0 < _choices(task).sum() <= MOST_ONE_HOT
        policy = cls(task, Architecture(hidden=list(hidden), one_hot=one_hot, **architecture), {})
        policy.weights = new_mlp(policy._sizes(), rng, output_gain=0.01)
        policy.weights[policy.last("weight")][:, policy.log_std_outputs()] = 0
        policy.set_log_std(log_std)
        policy.set_statistics(np.zeros(task.observation_size), np.ones(task.observation_size))
        return policy

    def copy(self) -> "Policy":
        return Policy(self.task, self.architecture, {k: v.copy() for k, v in self.weights.items()})

    @property
    def input_size(self) -> int:
        """The width of what `normalise` gives."""
        choices = _choices(self.task)
        return self.task.observation_size + self.architecture.one_hot * int((choices - 1).sum())

    def _sizes(self) -> list[int]:
        return [self.input_size, *self.architecture.hidden, self.slots[-1].outputs.stop]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of every array that this architecture needs."""
        statistics = ("observation_mean", "observation_std")
        return mlp_shapes(self._sizes()) | dict.fromkeys(statistics, (self.task.observation_size,))

    def last(self, kind: str) -> str:
        """The name of the last layer's "weight" or "bias"."""
        return f"{kind}.{len(self.architecture.hidden)}"

    def log_std_outputs(self) -> np.ndarray:
        """Which of the network's outputs are a log σ."""
        mask = np.zeros(self.slots[-1].outputs.stop, bool)
        for slot in self.slots:
            if isinstance(slot.head, GaussianHead):
                mask[slot.outputs][slot.head.size :] = True
        return mask

    def set_log_std(self, log_std: float | np.ndarray) -> None:
        self.weights[self.last("bias")][self.log_std_outputs()] = log_std

    def set_statistics(self, mean: np.ndarray, std: np.ndarray) -> None:
        self.weights["observation_mean"] = mean.astype(np.float32)
        self.weights["observation_std"] = divisor(std).astype(np.float32)

    def normalise(self, observation: np.ndarray) -> np.ndarray:
        centred = observation.astype(np.float32) - self.weights["observation_mean"]
        limit = self.architecture.observation_clip
        standardised = (centred / self.weights["observation_std"]).clip(-limit, limit)
        if not self.architecture.one_hot:
            return standardised
        plain, columns, values = self._one_hot
        return np.hstack([standardised[:, plain], observation[:, columns] == values])

    @cached_property
    def _one_hot(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The other columns; and for each one-hot input, its column and the value that sets it."""
        discrete, choices = spaces.discrete_columns(self.observation_space), _choices(self.task)
        values = np.concatenate([np.arange(each) for each in choices])
        return ~discrete, np.repeat(np.flatnonzero(discrete), choices), values

    def outputs(self, normalised: Any, weights: Mapping[str, Any], xp: Any = np) -> Any:
        return mlp(weights, normalised, self.architecture.activation, xp)

    def act(
        self, observation: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Flat observations (n, size) → samples and actions (n, size). No `rng`, no noise."""
        outputs = self.outputs(self.normalise(observation), self.weights)
        samples = [slot.head.sample(outputs[:, slot.outputs], rng) for slot in self.slots]
        actions = [slot.head.to_action(sample) for slot, sample in zip(self.slots, samples)]
        return np.concatenate(samples, axis=1), np.concatenate(actions, axis=1, dtype=np.float32)

    def to_samples(self, action: np.ndarray) -> np.ndarray:
        samples = [slot.head.to_sample(action[:, slot.columns]) for slot in self.slots]
        return np.concatenate(samples, axis=1, dtype=np.float32)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """One raw observation or a batch → an action of the environment's space, and `state`.

        This follows Stable-Baselines3. Sampled actions come from a stream that starts at seed 0
        when the policy is loaded.
        """
        flat = spaces.flatten(self.observation_space, observation)
        if not np.isfinite(flat).all():
            raise DemograftError("The observation holds NaN or infinity.")
        rng = None if deterministic else self._rng
        _, action = self.act(flat.reshape(-1, flat.shape[-1]), rng)
        return spaces.to_action(self.action_space, action.reshape(*flat.shape[:-1], -1)), state


def _choices(task: TaskSpec) -> np.ndarray:
    """How many values each discrete column of the observation has."""
    highest = spaces.bounds(task.observations, np.float64)[1]
    return highest[spaces.discrete_columns(task.observations)].astype(np.int64) + 1
