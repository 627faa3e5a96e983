"""A `torch.nn.Sequential` perceptron, as a user's own learner returns it."""

import copy
from collections.abc import Iterator
from operator import methodcaller
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.spec import TaskSpec
from demograft.interop.importers.assemble import ACTIVATIONS, Layer, assemble
from demograft.policies.heads import GaussianHead, lay_out
from demograft.policies.policy import Policy

NOISE = 0.1  # σ of sampled actions where the bounds are ±1, since the network gives only a mean
IDLE_LAYERS = ("Identity", "Flatten", "Dropout")  # these change nothing in a trained perceptron
ENDINGS = {  # the layers that may follow a discrete policy's logits, and what each computes
    "Tanh": methodcaller("tanh"),
    "Softmax": methodcaller("softmax", -1),
    "LogSoftmax": methodcaller("log_softmax", -1),
}
TRIED_OBSERVATIONS = 32


def from_sequential(module: Any, task_spec: TaskSpec, source: object = "the network") -> Policy:
    """The policy that acts as `module` does. `source` names the network in error messages.

    The network takes raw observations, flattened as in a table. For a continuous task it gives
    the environment's actions, which are then clipped to their bounds, and it may end in Tanh. For
    a discrete task it gives logits, and may end in a softmax.
    """
    import torch  # whoever made the module has imported it already

    if not isinstance(module, torch.nn.Sequential):
        raise _refusal(source, f"is a {type(module).__name__}, not a torch.nn.Sequential")
    network = copy.deepcopy(module).to("cpu", torch.float32).eval()
    heads = [slot.head for slot in lay_out(task_spec.actions, "clip")]
    continuous = any(isinstance(head, GaussianHead) for head in heads)
    if continuous and len(heads) > 1:
        raise DemograftError(
            f"{source}: a perceptron can be read for one Box of actions or for discrete ones, and "
            f"{task_spec.env} has {task_spec.actions}. Return a policy file instead."
        )

    parts, ending = list(_parts(network)), None
    if parts and _kind(parts[-1]) in (("Tanh",) if continuous else ENDINGS):
        ending = _kind(parts.pop())
    layers, activation = _layers(parts, source)
    if not all(np.isfinite(array).all() for layer in layers for array in layer):
        raise DemograftError(f"{source}: its weights hold NaN or infinity. Mend its training.")

    log_std, bounding = None, "clip"
    if isinstance(head := heads[0], GaussianHead):
        centre, half = head.scale
        log_std = np.log(NOISE * (np.ones_like(half) if ending else half))
        if ending:
            bounding = "tanh_mean" if (centre == 0).all() and (half == 1).all() else "tanh_action"
    policy = assemble(source, task_spec, layers, log_std, activation=activation, bounding=bounding)
    _require_same_outputs(network, ending, policy, source)
    return policy


def _kind(part: Any) -> str:
    return type(part).__name__


def _parts(network: Any) -> Iterator[Any]:
    """The layers that compute something, in order, with nested Sequentials opened."""
    for part in network:
        if _kind(part) == "Sequential":
            yield from _parts(part)
        elif _kind(part) not in IDLE_LAYERS:
            yield part


def _layers(parts: list[Any], source: object) -> tuple[list[Layer], str]:
    """The linear layers, and the one activation that lies between them."""
    kinds = [_kind(part) for part in parts]
    if unknown := [kind for kind in kinds if kind not in ("Linear", *ACTIVATIONS)]:
        raise _refusal(source, f"has a {unknown[0]} layer")
    if not kinds or kinds[0] != "Linear" or kinds[-1] != "Linear":
        raise _refusal(source, f"has the layers [{', '.join(kinds)}]")
    activations = sorted(set(kinds) - {"Linear"})
    if len(activations) > 1:
        raise _refusal(source, f"mixes the activations {' and '.join(activations)}")

    layers: list[Layer] = []
    for part, kind, previous in zip(parts, kinds, [None, *kinds]):
        if kind != "Linear":
            if previous != "Linear":
                raise _refusal(source, "has two activations in a row")
            continue
        weight = part.weight.detach().numpy()
        bias = np.zeros(len(weight)) if part.bias is None else part.bias.detach().numpy()
        if layers and weight.shape[1] != len(layers[-1][1]):
            raise _refusal(source, "has layers whose sizes do not fit each other")
        if previous == "Linear":  # two linear layers in a row are one, as when inputs are scaled
            inner_weight, inner_bias = layers.pop()
            weight, bias = weight @ inner_weight, weight @ inner_bias + bias
        layers.append((weight, bias))
    return layers, ACTIVATIONS[activations[0]] if activations else "tanh"


def _require_same_outputs(network: Any, ending: str | None, policy: Policy, source: object) -> None:
    """Layers' names do not tell of another slope or of an overridden `forward`. Running does."""
    import torch

    shape = TRIED_OBSERVATIONS, policy.task.observation_size
    observations = np.random.default_rng(0).standard_normal(shape, np.float32)
    with torch.no_grad():
        theirs = network(torch.from_numpy(observations.copy())).numpy()
    if isinstance(policy.slots[0].head, GaussianHead):
        ours = policy.act(observations, None).action
        theirs = theirs.clip(*spaces.bounds(policy.task.actions))
    else:
        logits = torch.from_numpy(policy.outputs(observations))
        ours = (ENDINGS[ending](logits) if ending else logits).numpy()
    tolerance = 1e-2 * max(float(np.abs(theirs).max()), 0.01)
    if theirs.shape != ours.shape or not np.allclose(ours, theirs, atol=tolerance):
        raise _refusal(source, "computes something else than its layers do with their defaults")


def _refusal(source: object, problem: str) -> DemograftError:
    return DemograftError(
        f"{source}: {problem}. Give a torch.nn.Sequential of Linear layers with one of "
        f"{', '.join(ACTIVATIONS)} between them, and at most a Tanh after the last."
    )
