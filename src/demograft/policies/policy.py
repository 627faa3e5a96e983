"""A policy: observation statistics, a network and action heads."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict
from pydantic import BaseModel, ConfigDict, field_validator

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.goals import GoalColumns, goal_columns
from demograft.base.scaling import divisor
from demograft.base.spec import TaskSpec
from demograft.policies.context import Context
from demograft.policies.controller import Choice
from demograft.policies.encoders import Encoder, slide
from demograft.policies.heads import Bounding, GaussianHead, lay_out
from demograft.policies.impedance import Impedance
from demograft.policies.network import ACTIVATIONS, mlp, mlp_shapes, new_mlp
from demograft.policies.senses import Senses

STATISTICS = ("observation_mean", "observation_std")
MOST_ONE_HOT = 2048  # inputs; with more choices than this, a discrete observation is a number


class Architecture(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    hidden: list[int]
    activation: str = "tanh"
    bounding: Bounding = "clip"
    state_dependent_std: bool = False  # if not, log σ is the last layer's bias alone
    observation_clip: float = 10.0
    one_hot: bool = False  # discrete observations enter so, after the other columns
    encoder: Encoder = Encoder()
    impedance: Impedance | None = None
    context: Context | None = None  # it enters before the observation
    relative_goal: bool = False  # the goal enters as its offset from what is achieved
    student: Senses | None = None  # with this, the policy is a `Student`

    @field_validator("activation")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in ACTIVATIONS:
            raise ValueError(f"should be one of {', '.join(ACTIVATIONS)}")
        return name


class Policy:
    """Maps observations to actions. Get one from `demograft.load_policy`."""

    always_samples = False
    # The fingerprints of the starts in each table of demonstrations that it has learned from.
    demonstrated_starts: Sequence[dict[str, np.ndarray]] = ()
    # Whether its task has been seen to report success, as some tasks do only when it is true.
    task_has_success = False

    def __init__(
        self, task: TaskSpec, architecture: Architecture, weights: dict[str, np.ndarray]
    ) -> None:
        self.task, self.architecture, self.weights = task, architecture, weights
        impedance = architecture.impedance
        self.output_space = impedance.space if impedance else task.actions
        self.slots = lay_out(self.output_space, architecture.bounding)
        self.output_size = self.slots[-1].columns.stop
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
        one_hot = takes_one_hot(task)
        policy = cls(task, Architecture(hidden=list(hidden), one_hot=one_hot, **architecture), {})
        policy.weights = new_mlp(policy._sizes(), rng, output_gain=0.01)
        policy.weights |= policy.architecture.encoder.new(policy.input_size, rng)
        if context := policy.architecture.context:
            policy.weights |= context.new(policy._context_inputs, rng)
        policy.weights[policy.last("weight")][:, policy.log_std_outputs()] = 0
        policy.set_log_std(log_std)
        policy.set_statistics(np.zeros(task.observation_size), np.ones(task.observation_size))
        return policy

    def copy(self) -> Self:
        weights = {name: array.copy() for name, array in self.weights.items()}
        return type(self)(self.task, self.architecture, weights)

    @property
    def input_size(self) -> int:
        """The width that `normalise` gives each observation."""
        context = self.architecture.context
        return self._standardised_size + (context.size if context else 0)

    @property
    def _context_inputs(self) -> int:
        return self.task.action_size + self._standardised_size

    @property
    def _standardised_size(self) -> int:
        choices = _choices(self.task)
        return self.task.observation_size + self.architecture.one_hot * int((choices - 1).sum())

    @property
    def window_size(self) -> int:
        """A *window* is the policy's state as a `Controller`. It ends with the newest observation,
        and before that come earlier ones, or the state of the context's LSTM."""
        context, steps = self.architecture.context, self.architecture.encoder.seq_len
        return steps * self.task.observation_size + (2 * context.memory if context else 0)

    def _sizes(self) -> list[int]:
        encoded = self.architecture.encoder.outputs(self.input_size)
        return [encoded, *self.architecture.hidden, self.slots[-1].outputs.stop]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of every array that this architecture needs."""
        return self.layer_shapes() | dict.fromkeys(STATISTICS, (self.task.observation_size,))

    def layer_shapes(self) -> dict[str, tuple[int, ...]]:
        layers = mlp_shapes(self._sizes()) | self.architecture.encoder.shapes(self.input_size)
        if context := self.architecture.context:
            layers |= context.shapes(self._context_inputs)
        return layers

    def last(self, kind: str) -> str:
        """The name of the last layer's "weight" or "bias"."""
        return f"{kind}.{len(self.architecture.hidden)}"

    def output_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """Views of the last layer's weight and bias, whose last axis is that of the outputs."""
        return self.weights[self.last("weight")], self.weights[self.last("bias")]

    def log_std_outputs(self) -> np.ndarray:
        """Which of the network's outputs are a log σ."""
        mask = np.zeros(self.slots[-1].outputs.stop, bool)
        for slot in self.slots:
            if isinstance(slot.head, GaussianHead):
                mask[slot.outputs][slot.head.size :] = True
        return mask

    def set_log_std(self, log_std: float | np.ndarray) -> None:
        self.output_layer()[1][..., self.log_std_outputs()] = log_std

    def statistics(self) -> dict[str, np.ndarray]:
        return {name: self.weights[name] for name in STATISTICS}

    def set_statistics(self, mean: np.ndarray, std: np.ndarray) -> None:
        self.weights["observation_mean"] = mean.astype(np.float32)
        self.weights["observation_std"] = divisor(std).astype(np.float32)

    def as_seen(self, observation: np.ndarray) -> np.ndarray:
        """The values that the statistics are of."""
        if not self.architecture.relative_goal:
            return observation
        desired, offset = self._goals.desired, self._goals.offset(observation)
        return np.hstack([observation[:, : desired.start], offset, observation[:, desired.stop :]])

    @cached_property
    def _goals(self) -> GoalColumns:
        return goal_columns(self.task)

    def new_state(self, size: int) -> np.ndarray:
        return np.zeros((size, self.window_size))

    def remember(
        self, window: np.ndarray, action: np.ndarray, observation: Any, first: np.ndarray
    ) -> np.ndarray:
        """The windows after `action` and `observation`, which may be the `first` of its episode."""
        if self.architecture.context is None:
            return slide(window, observation, first)
        memory = window[:, : -observation.shape[1]]
        return self.step_context(memory, action, observation, ~first[:, None])

    def step_context(
        self, memory: np.ndarray, action: np.ndarray, observation: np.ndarray, going: np.ndarray
    ) -> np.ndarray:
        """The next windows, from the LSTM's state. `going` is 0 where an episode begins."""
        assert self.architecture.context is not None
        inputs = np.hstack([self.unit(action) * going, self.standardise(observation)])
        memory = self.architecture.context.step(self.weights, memory * going, inputs)
        return np.hstack([memory, observation])

    def context_of(self, window: np.ndarray) -> np.ndarray:
        context = self.architecture.context
        assert context is not None
        return context.read(self.weights, window[:, : context.memory].astype(np.float32))

    def unit(self, output: np.ndarray) -> np.ndarray:
        """Continuous outputs, where their bounds are ±1."""
        centre, half = self._output_range
        return (output - centre) / half

    @cached_property
    def _output_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the half-width of each output's bounds."""
        low, high = spaces.bounds(self.output_space)
        return (low + high) / 2, np.where(low < high, (high - low) / 2, 1)

    def normalise(self, window: np.ndarray) -> np.ndarray:
        width = self.task.observation_size
        if self.architecture.context:
            return np.hstack([self.context_of(window), self.standardise(window[:, -width:])])
        standardised = self.standardise(window.reshape(-1, width))
        return standardised.reshape(-1, self.architecture.encoder.seq_len * standardised.shape[1])

    def standardise(self, observation: np.ndarray) -> np.ndarray:
        observation = self.as_seen(observation)
        centred = observation.astype(np.float32) - self.weights["observation_mean"]
        limit = self.architecture.observation_clip
        standardised = (centred / self.weights["observation_std"]).clip(-limit, limit)
        if not self.architecture.one_hot:
            return standardised
        plain, columns, values = self._one_hot_inputs
        return np.hstack([standardised[:, plain], observation[:, columns] == values])

    @cached_property
    def _one_hot_inputs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The other columns; and for each one-hot input, its column and the value that sets it."""
        discrete, choices = spaces.discrete_columns(self.task.observations), _choices(self.task)
        values = np.concatenate([np.arange(each) for each in choices])
        return ~discrete, np.repeat(np.flatnonzero(discrete), choices), values

    def outputs(self, normalised: Any) -> Any:
        encoded = self.architecture.encoder(self.weights, normalised)
        return mlp(self.weights, encoded, self.architecture.activation)

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        """`window` is (n, window_size). No `rng`, no noise."""
        return self.choose(self.outputs(self.normalise(window)), window, rng)

    def choose(
        self, outputs: np.ndarray, window: np.ndarray, rng: np.random.Generator | None
    ) -> Choice:
        samples = [slot.head.sample(outputs[:, slot.outputs], rng) for slot in self.slots]
        bounded = [slot.head.to_action(sample) for slot, sample in zip(self.slots, samples)]
        output = np.concatenate(bounded, axis=1, dtype=np.float32)
        return Choice(np.concatenate(samples, axis=1), output, self.to_actions(output, window))

    def to_actions(self, output: np.ndarray, window: np.ndarray) -> np.ndarray:
        if (impedance := self.architecture.impedance) is None:
            return output
        torque = impedance.torque(output, window[:, -self.task.observation_size :])
        return torque.astype(np.float32).clip(*spaces.bounds(self.action_space))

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

        This follows Stable-Baselines3. A policy that remembers keeps what it needs in `state`, and
        forgets it where `episode_start` is true. Sampled actions come from a stream that starts at
        seed 0 when the policy is loaded.
        """
        flat = self._flatten(observation, slice(None))
        window = flat.reshape(-1, flat.shape[-1])
        if remembers := self.window_size > window.shape[1]:
            window = self._recall(window, state, episode_start)
        action = self.act(window, None if deterministic else self._rng).action
        state = (np.hstack([window, action]),) if remembers else state
        return spaces.to_action(self.action_space, action.reshape(*flat.shape[:-1], -1)), state

    def _flatten(self, observation: Any, seen: slice | list[int]) -> np.ndarray:
        space = self.task.observations
        if isinstance(space, Dict) and not isinstance(observation, Mapping):  # a table's flat rows
            space = Box(-np.inf, np.inf, (self.task.observation_size,))
        flat = spaces.flatten(space, observation)
        if not np.isfinite(flat[..., seen]).all():
            raise DemograftError("The observation holds NaN or infinity.")
        return flat

    def _recall(self, observation: Any, state: Any, episode_start: Any) -> np.ndarray:
        """`state` holds each one's last window and action."""
        shape = len(np.asarray(observation)), self.window_size + self.task.action_size
        if state is None:
            state, episode_start = (np.zeros(shape),), True
        first = np.asarray(False if episode_start is None else episode_start, bool).ravel()
        if np.shape(state) != (1, *shape) or len(first) not in (1, shape[0]):
            raise DemograftError(
                f"state and episode_start must be those of these {shape[0]} observations. Pass the "
                "state that the last call gave, or None."
            )
        window, action = np.split(np.asarray(state[0]), [self.window_size], axis=1)
        return self.remember(window, action, observation, np.broadcast_to(first, shape[0]))


def takes_one_hot(task: TaskSpec) -> bool:
    return bool(0 < _choices(task).sum() <= MOST_ONE_HOT)


def _choices(task: TaskSpec) -> np.ndarray:
    """How many values each discrete column of the observation has."""
    highest = spaces.bounds(task.observations, np.float64)[1]
    return highest[spaces.discrete_columns(task.observations)].astype(np.int64) + 1
