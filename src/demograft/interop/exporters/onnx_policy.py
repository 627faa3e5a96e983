"""A policy's deterministic `predict` as an ONNX graph, which is traced from the policy's own code.

A policy that remembers has a second input and output, its state. The state's first column is 0
before an episode's first step and 1 afterwards, so a state of zeros starts an episode. A student
has no state: it gives its whole chunk as a second output.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from demograft.base import spaces
from demograft.interop.exporters.onnx_graph import Graph
from demograft.policies.policy import Policy


def write(policy: Policy, path: Path, name: object) -> None:
    graph, task = Graph(), policy.task
    observation = graph.input("observation", task.observation_size)
    observation = observation - spaces.first_choices(task.observations)
    (_add_student if policy.architecture.student else _add_perceptron)(graph, policy, observation)
    about = {key: json.dumps(value) for key, value in task.model_dump().items()}
    path.write_bytes(graph.model(about).SerializeToString())


def _add_actions(graph: Graph, name: str, space: Space, actions: list[Any], *steps: int) -> None:
    values: Any = np.hstack([each + spaces.first_choices(space) for each in actions])
    if isinstance(space, spaces.Leaf):
        dtype = np.float32 if isinstance(space, Box) else np.int64
        graph.output(name, values, dtype, (*steps, *(space.shape or ())))
    else:
        graph.output(name, values, np.float32, (*steps, spaces.width(space)))


def _add_student(graph: Graph, student: Any, observation: Any) -> None:
    from demograft.interop.exporters.onnx_student import chunk_actions  # which imports torch

    actions = chunk_actions(graph, student, observation)
    _add_actions(graph, "action", student.action_space, actions[:1])
    if len(actions) > 1:
        _add_actions(graph, "chunk", student.action_space, actions, len(actions))


def _add_perceptron(graph: Graph, policy: Policy, observation: Any) -> None:
    task, context, width = policy.task, policy.architecture.context, policy.task.observation_size
    window: Any = observation
    # After its first column, the state has the earlier observations, or the LSTM's and the action.
    size = 1 + policy.window_size - width + (task.action_size if context else 0)
    if size > 1:
        state: Any = graph.input("state", size)
        going = state[:, :1]
        if context:
            memory, acted = state[:, 1 : -task.action_size], state[:, -task.action_size :]
            window = policy.step_context(memory, acted, observation, going)
        else:  # an episode's first observation fills the window
            filled = np.hstack([observation] * (policy.architecture.encoder.seq_len - 1))
            earlier = going.op("Greater", 0).op("Where", state[:, 1:], filled, width=size - 1)
            window = np.hstack([earlier, observation])
    action: Any = policy.act(window, None).action
    _add_actions(graph, "action", task.actions, [action])
    if size > 1:
        kept = [window[:, :-width], action] if context else [window[:, width:]]
        following: Any = np.hstack([going * 0 + 1, *kept])
        graph.output("next_state", following, np.float32, (size,))
