"""From another tool's layers to one of our policies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.spec import TaskSpec
from demograft.policies.file import check_weights
from demograft.policies.heads import GaussianHead
from demograft.policies.policy import Architecture, Policy

Layer = tuple[np.ndarray, np.ndarray]  # torch's weight (outputs, inputs), and bias

ACTIVATIONS = {
    "Tanh": "tanh", "ReLU": "relu", "LeakyReLU": "leaky_relu", "ELU": "elu", "SiLU": "silu",
    "Sigmoid": "sigmoid",
}  # fmt: skip
UNCLIPPED = float(np.finfo(np.float32).max)


def unsupported(source: object, what: str) -> DemograftError:
    return DemograftError(
        f"{source}: uses {what}, which a demograft policy cannot represent. Record some of its "
        "episodes with its own library, and load those instead."
    )


def activation_named(name: str, source: object) -> str:
    if name not in ACTIVATIONS:
        raise unsupported(source, f"the activation or layer {name}")
    return ACTIVATIONS[name]


def assemble(
    source: object,
    task: TaskSpec,
    layers: Sequence[Layer],
    log_std: Layer | np.ndarray | None,
    **architecture: Any,
) -> Policy:
    """The last of `layers` gives the means or the logits. `log_std` is a layer beside it, a
    constant, or None for a discrete policy. A clipped mean is in the action's own units."""
    (weight, bias), inputs = layers[-1], layers[0][0].shape[1]
    architecture = {"observation_clip": UNCLIPPED, **architecture}
    hidden = [len(bias) for _, bias in layers[:-1]]
    shape = Architecture(
        hidden=hidden, state_dependent_std=isinstance(log_std, tuple), **architecture
    )
    policy = Policy(task, shape, {})
    head = policy.slots[0].head
    outputs = np.count_nonzero(~policy.log_std_outputs())
    continuous = isinstance(head, GaussianHead)
    if (inputs, len(bias), log_std is not None) != (task.observation_size, outputs, continuous):
        kind = "logits" if log_std is None else "actions"
        raise DemograftError(
            f"{source}: was made for another task: it maps {inputs} observations to {len(bias)} "
            f"{kind}, and {task.env} has {task.observation_size} and {task.actions}. Check --env."
        )
    if isinstance(head, GaussianHead) and log_std is not None:
        std_weight, std_bias = log_std if isinstance(log_std, tuple) else (0 * weight, log_std)
        if shape.bounding == "clip":
            centre, half = head.scale
            weight, bias = weight / half[:, None], (bias - centre) / half
            std_bias = std_bias - np.log(half)
        weight, bias = np.vstack([weight, std_weight]), np.concatenate([bias, std_bias])
    for number, (each_weight, each_bias) in enumerate([*layers[:-1], (weight, bias)]):
        policy.weights[f"weight.{number}"] = np.ascontiguousarray(each_weight.T, np.float32)
        policy.weights[f"bias.{number}"] = each_bias.astype(np.float32)
    policy.set_statistics(np.zeros(inputs), np.ones(inputs))
    check_weights(policy)
    return policy
