"""A policy's deterministic `predict`, step for step, as an ONNX graph.

A policy that remembers has a second input and output, its state. The state's first column is 0
before an episode's first step and 1 afterwards, so a state of zeros starts an episode.
"""

import json
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from demograft.base import spaces
from demograft.base.goals import goal_columns
from demograft.interop.exporters.onnx_graph import Graph, Value, join
from demograft.policies.context import PREFIX
from demograft.policies.heads import GaussianHead, Slot
from demograft.policies.policy import Policy

ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "tanh": lambda x: x.op("Tanh"),
    "relu": lambda x: x.op("Relu"),
    "leaky_relu": lambda x: x.op("LeakyRelu", alpha=0.01),
    "elu": lambda x: x.op("Elu"),
    # Runtimes approximate the sigmoid's tails, and a large x would multiply that error.
    "silu": lambda x: x / (x.op("Neg").op("Exp") + 1),
    "sigmoid": lambda x: x.op("Sigmoid"),
}
tanh, relu, sigmoid = (ACTIVATIONS[name] for name in ("tanh", "relu", "sigmoid"))


def write(policy: Policy, path: Path, name: object) -> None:
    graph, task, own = Graph(), policy.task, policy.architecture
    width, earlier = task.observation_size, own.encoder.seq_len - 1
    observation = graph.input("observation", width) - spaces.first_choices(task.observations)
    size = 1 + (2 * own.context.memory + task.action_size if own.context else earlier * width)
    state = graph.input("state", size) if size > 1 else None
    kept: list[Value] = []  # the next state, after its first column
    if state is None:
        steps = [_standardise(policy, observation)]
    elif own.context:
        seen = _standardise(policy, observation)
        context, *kept = _context(policy, state[1:size] * state[0:1], state[0:1], seen)
        steps = [join([context, seen])]
    else:  # an episode's first observation fills the window
        going, stored = state[0:1].op("Greater", 0), state[1:size].split(earlier, width)
        window = [*(going.op("Where", each, observation) for each in stored), observation]
        steps, kept = [_standardise(policy, each) for each in window], window[1:]

    outputs = _encode(policy, steps)
    for layer in range(len(own.hidden)):
        outputs = ACTIVATIONS[own.activation](_linear(policy, layer, outputs))
    outputs = _linear(policy, len(own.hidden), outputs)
    action = _to_actions(policy, join([_head(each, outputs) for each in policy.slots]), observation)

    space, values = task.actions, action + spaces.first_choices(task.actions)
    if isinstance(space, spaces.Leaf):
        dtype = np.float32 if isinstance(space, Box) else np.int64
        graph.output("action", values, dtype, space.shape or ())
    else:
        graph.output("action", values, np.float32, (task.action_size,))
    if state is not None:
        kept = [state[0:1] * 0 + 1, *kept, *([action] if own.context else [])]
        graph.output("next_state", join(kept), np.float32, (size,))
    about = {key: json.dumps(value) for key, value in task.model_dump().items()}
    path.write_bytes(graph.model(about).SerializeToString())


def _linear(policy: Policy, layer: int | str, x: Value) -> Value:
    return x @ policy.weights[f"weight.{layer}"] + policy.weights[f"bias.{layer}"]


def _standardise(policy: Policy, observation: Value) -> Value:
    own, seen, width = policy.architecture, observation, policy.task.observation_size
    if own.relative_goal:
        goals = goal_columns(policy.task)
        achieved, is_desired = np.arange(width), np.zeros(width)
        achieved[goals.desired], is_desired[goals.desired] = np.arange(width)[goals.achieved], 1
        seen = observation - observation[achieved] * is_desired
    scaled = (seen - policy.weights["observation_mean"]) / policy.weights["observation_std"]
    standardised = scaled.clip(-own.observation_clip, own.observation_clip)
    if not own.one_hot:
        return standardised
    plain, columns, values = policy.one_hot_inputs
    one_hot = observation[columns].op("Equal", values.astype(np.float32)).astype(np.float32)
    return join([standardised[np.flatnonzero(plain)], one_hot]) if plain.any() else one_hot


def _context(policy: Policy, state: Value, going: Value, seen: Value) -> tuple[Value, Value, Value]:
    """One step of the LSTM: the context, and its new hidden state and cell."""
    assert policy.architecture.context is not None
    memory, actions = policy.architecture.context.memory, policy.task.action_size
    weights = {
        k.removeprefix(PREFIX): v.T for k, v in policy.weights.items() if k.startswith(PREFIX)
    }
    (hidden, cell), (centre, half) = state.split(2, memory), policy.output_range
    action = (state[2 * memory : 2 * memory + actions] - centre) / half * going
    gates = join([action, seen]) @ weights["input"] + weights["bias"] + hidden @ weights["state"]
    write, keep, new, show = gates.split(4, memory)
    cell = sigmoid(keep) * cell + sigmoid(write) * tanh(new)
    hidden = sigmoid(show) * tanh(cell)
    return relu(hidden) @ weights["output"] + weights["output_bias"], hidden, cell


def _encode(policy: Policy, steps: list[Value]) -> Value:
    encoder = policy.architecture.encoder
    if encoder.kind == "mlp":
        return join(steps)
    if encoder.kind == "cnn":
        pairs = [relu(_linear(policy, "pair", join(list(pair)))) for pair in pairwise(steps)]
        return join([*pairs, steps[-1]])
    state = steps[0][0:1] @ np.zeros((1, encoder.size))
    for step in steps:
        reset, keep, new = _linear(policy, "input", step).split(3, encoder.size)
        state_reset, state_keep, state_new = _linear(policy, "state", state).split(3, encoder.size)
        new = tanh(new + sigmoid(reset + state_reset) * state_new)
        state = new - sigmoid(keep + state_keep) * (new - state)
    return join([state, steps[-1]])


def _head(slot: Slot, outputs: Value) -> Value:
    """A head's most likely output, within its bounds."""
    head, first = slot.head, slot.outputs.start
    if not isinstance(head, GaussianHead):
        return outputs[slot.outputs].op("ArgMax", axis=1).astype(np.float32)
    mean, (centre, half) = outputs[first : first + head.size], head.scale
    unit = mean if head.bounding == "clip" else tanh(mean)
    action = unit if head.bounding == "tanh_action" else unit * half + centre
    return action.clip(head.low, head.high)


def _to_actions(policy: Policy, output: Value, observation: Value) -> Value:
    if (impedance := policy.architecture.impedance) is None:
        return output
    stiffness, damping, target = output.split(3, policy.task.action_size)
    position, velocity = observation[impedance.positions], observation[impedance.velocities]
    torque = stiffness * (target - position) - damping * velocity
    return torque.clip(*spaces.bounds(policy.task.actions))
