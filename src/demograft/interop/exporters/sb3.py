"""A policy as the actor of a Stable-Baselines3 model, whose critic is new.

A policy that clips its actions or makes choices becomes PPO's, and one that squashes them SAC's.
"""

import inspect
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from stable_baselines3 import PPO, SAC

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.goals import goal_columns
from demograft.base.progress import log
from demograft.interop.exporters import sb3_extractor
from demograft.interop.importers.assemble import ACTIVATIONS
from demograft.interop.importers.sb3 import EXPORTED
from demograft.policies.heads import LOG_STD_RANGE, GaussianHead
from demograft.policies.policy import Policy

Layer = tuple[np.ndarray, np.ndarray]  # the weight (inputs, outputs), and the bias


class _Spaces(gymnasium.Env):
    """Stable-Baselines3 builds a model from an environment, of which it reads only the spaces."""

    def __init__(self, policy: Policy) -> None:
        self.observation_space = spaces.without_images(policy.observation_space)
        self.action_space = policy.action_space


class _ExtractorSource:
    """Unpickles as the extractor's class, which is defined anew from its source text.

    The class itself would be pickled as a name, which needs demograft, or as bytecode, which needs
    this version of Python.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        text = inspect.getsource(sb3_extractor)
        module, name = EXPORTED.split(".")
        return eval, (f"exec({text!r}, scope := dict(__name__={module!r})) or scope[{name!r}]", {})

    def __repr__(self) -> str:
        return f"<class '{EXPORTED}'>"


def write(policy: Policy, path: Path, name: object) -> None:
    if obstacle := _obstacle(policy):
        raise DemograftError(
            f"{name}: {obstacle}, which the policies of Stable-Baselines3 cannot. Export it with "
            "--format onnx."
        )
    own, head = policy.architecture, policy.slots[0].head
    squashes = isinstance(head, GaussianHead) and own.bounding != "clip"
    activation = next(theirs for theirs, ours in ACTIVATIONS.items() if ours == own.activation)
    arguments = {"net_arch": own.hidden, "activation_fn": getattr(torch.nn, activation)}
    arguments |= _extractor_arguments(policy)
    kind = "MultiInputPolicy" if isinstance(policy.observation_space, Dict) else "MlpPolicy"
    with torch.random.fork_rng(devices=[]):  # so that the critic is the same in every export
        torch.manual_seed(0)
        model = (SAC if squashes else PPO)(
            kind, _Spaces(policy), policy_kwargs=arguments, device="cpu"
        )
    _fill(model.policy, policy, squashes)
    if "features_extractor_class" in arguments:
        model.policy_kwargs = model.policy_kwargs | {"features_extractor_class": _ExtractorSource()}
    with path.open("wb") as file:
        model.save(file)
    log.info("Open it with stable_baselines3.%s.load.", type(model).__name__)


def _obstacle(policy: Policy) -> str | None:
    own, actions = policy.architecture, policy.action_space
    seen = spaces.without_images(policy.observation_space)
    head, parts = policy.slots[0].head, seen.values() if isinstance(seen, Dict) else [seen]
    low, high = spaces.bounds(actions)
    choices_only = isinstance(seen, Discrete | MultiDiscrete) and own.one_hot
    obstacles = {
        "sees or acts as a student does (cameras, state, chunk)": own.student,
        "keeps a context in an LSTM": own.context,
        "reads a window of observations": own.encoder.seq_len > 1 or own.encoder.kind != "mlp",
        "acts through impedance": own.impedance,
        "has actions in several parts": not isinstance(actions, spaces.Leaf),
        "has unbounded actions": not np.isfinite([low, high]).all(),
        "observes nested parts, or discrete ones that are not all of its observation": not (
            choices_only or all(isinstance(part, Box) for part in parts)
        ),
        "numbers its choices from another value than 0, or along several axes": any(
            spaces.first_choices(each).any()
            or (isinstance(each, MultiDiscrete) and len(each.shape) > 1)
            for each in (seen, actions)
        ),
        "squashes its actions to another range than their bounds": isinstance(head, GaussianHead)
        and own.bounding == "tanh_action"
        and not (np.all(low == -1) and np.all(high == 1)),
    }
    return next((text for text, present in obstacles.items() if present), None)


def _extractor_arguments(policy: Policy) -> dict[str, Any]:
    if policy.architecture.one_hot:  # as Stable-Baselines3 encodes discrete observations itself
        return {}
    space, size, goals = policy.observation_space, policy.task.observation_size, []
    if policy.architecture.relative_goal:
        columns = goal_columns(policy.task)
        goals = [list(range(size)[each]) for each in (columns.desired, columns.achieved)]
    keys = list(dict(spaces.parts(space))) if isinstance(space, Dict) else []
    return {
        "features_extractor_class": sb3_extractor.Standardise,
        "features_extractor_kwargs": {"size": size, "keys": keys, "goals": goals},
        "normalize_images": False,
    }


def _fill(network: Any, policy: Policy, squashes: bool) -> None:
    weights, own, head = policy.weights, policy.architecture, policy.slots[0].head
    *body, (weight, bias) = [
        (weights[f"weight.{layer}"], weights[f"bias.{layer}"])
        for layer in range(len(own.hidden) + 1)
    ]
    is_std = policy.log_std_outputs()
    mean, log_std = (weight[:, ~is_std], bias[~is_std]), (weight[:, is_std], bias[is_std])
    prefix = "actor.latent_pi" if squashes else "mlp_extractor.policy_net"
    layers: dict[str, Layer] = {f"{prefix}.{2 * place}": each for place, each in enumerate(body)}
    values = {}
    if squashes:
        layers |= {"actor.mu": mean, "actor.log_std": log_std}
    elif isinstance(head, GaussianHead):  # PPO's Gaussian is in the action's own units
        centre, half = head.scale
        layers["action_net"] = mean[0] * half, mean[1] * half + centre
        values["log_std"] = log_std[1].clip(*LOG_STD_RANGE) + np.log(half)
        if log_std[0].any():
            log.warning("PPO's σ cannot depend on the state, so only its constant part is kept.")
    else:
        layers["action_net"] = mean
    for name, (own_weight, own_bias) in layers.items():
        values |= {f"{name}.weight": own_weight.T, f"{name}.bias": own_bias}
    statistics = {
        "mean": weights["observation_mean"],
        "std": weights["observation_std"],
        "limit": np.full(policy.task.observation_size, own.observation_clip),
    }
    for name, module in network.named_modules(remove_duplicate=False):
        if isinstance(module, sb3_extractor.Standardise):
            values |= {f"{name}.{key}": each for key, each in statistics.items()}
    tensors = {name: torch.tensor(np.float32(each)) for name, each in values.items()}
    network.load_state_dict(network.state_dict() | tensors)
